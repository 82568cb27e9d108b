"""A job's inputs, opened and each with its role."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from imgops.core.cache import Cache
from imgops.core.inputs import Constant, FrameSet, InputInfo, NumberOperands
from imgops.core.options import Options
from imgops.core.recipe import Recipe
from imgops.core.source import Source, cached_in_memory
from imgops.errors import ReadError
from imgops.ops.base import Operation
from imgops.pipeline.opening import Origin
from imgops.pipeline.plan.recipe import plan_recipe

if TYPE_CHECKING:
    from imgops.verify.verifier import Verifier

_SMALL_BYTES = 64 << 20


class JobContext(NamedTuple):
    operation: Operation[Any]
    options: Options
    inputs: Sequence[InputInfo]
    sources: Sequence[Source]  # one for each of `given`
    operands: Sequence[Origin | FrameSet | Constant]  # as they were given
    files: ExitStack
    cache: Cache

    @property
    def names(self) -> list[str]:
        return [each.header.name for each in self.inputs]

    @property
    def numbers(self) -> NumberOperands:
        return tuple([each.values if isinstance(each, Constant) else None for each in self.operands])

    @property
    def memory(self) -> int:
        """About how many bytes a job on them needs."""
        return sum(each.buffer_bytes + (0 if each.streams else each.header.spec.nbytes) for each in self.sources)

    @property
    def combines_frames(self) -> bool:
        """Whether its one input is a reduction of frames, as in `combine`."""
        return isinstance(self.operands[0], FrameSet)

    def plan(self, extension: str | None = None) -> Recipe[Any]:
        """Check that the headers agree, and return the recipe. `extension` is the output file's, if there is one."""
        return plan_recipe(self.operation, self.options, self.inputs, self.numbers, extension)

    def verifier(self) -> "Verifier | None":
        """What checks the results, under --verify. Only then is OpenCV loaded."""
        if not self.options.verify:
            return None
        from imgops.verify.verifier import Verifier

        if self.combines_frames:  # its reduction is this job's alone, so the batch must not keep it
            return Verifier(self.sources, self.files.enter_context(closing(Cache())).once, self.files)
        return Verifier(self.sources, self.cache.once, self.cache.files)

    def for_several_passes(self, threads: int = 1, only: Collection[int] | None = None) -> "JobContext":
        """The same inputs, or only these of them, each kept in memory unless it is large or as quick to read again."""

        def is_kept(source: Source) -> bool:
            return not source.streams or (source.buffer_bytes > 0 and source.header.spec.nbytes <= _SMALL_BYTES)

        chosen = [source for index, source in enumerate(self.sources) if only is None or index in only]
        kept = {source: cached_in_memory(source, threads) for source in chosen if is_kept(source)}
        return self._replace(sources=[kept.get(source, source) for source in self.sources])

    def require_within_limit(self) -> None:
        """A file that streams escapes --max-pixels, unless the result is to be held whole."""
        source, limit = self.sources[0], self.options.max_pixels
        pixels = prod(source.header.spec.shape[:3]) if source.header.spec.is_image else 0
        if source.streams and pixels > limit:
            raise ReadError(
                f"{source.header.name}: its {pixels} pixels would be held at once, and the limit is {limit}; "
                "write TIFF or NPY, which stream, or raise --max-pixels"
            )
