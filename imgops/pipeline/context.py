"""An open job: its operation, its options and its opened inputs, and the device on which it is computed.

A job is computed on the device that --device names. Without that option it is computed where its arrays are, which for
files and numpy arrays is the host: numpy on the CPU.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import ExitStack, closing
from functools import cache
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from imgops.core.arrays import T
from imgops.core.cache import Cache
from imgops.core.inputs import Constant, FrameSet, InputInfo, NumberOperands
from imgops.core.options import Options
from imgops.core.recipe import Recipe
from imgops.core.source import ArraySource, Source, cached_in_memory
from imgops.devices import HOST, Device, device_of
from imgops.errors import Disagreement, MismatchError, OperandError, ReadError
from imgops.kernels.expression import input_value
from imgops.kernels.formula import Formula
from imgops.ops.base import Operation
from imgops.pipeline.opening import Origin
from imgops.pipeline.plan.recipe import plan_recipe

if TYPE_CHECKING:
    from imgops.pipeline.prepare.preparation import Preparation
    from imgops.verify.verifier import Verifier

_SMALL_BYTES = 64 << 20  # a source that streams is kept in memory between passes only up to this size


class JobContext(NamedTuple):
    """A job whose inputs are open and whose headers have been read. `run.open_job` makes it."""

    operation: Operation[Any]
    options: Options
    inputs: Sequence[InputInfo]  # each input's role and header
    sources: Sequence[Source]  # each input's samples, in the same order
    operands: Sequence[Origin | FrameSet | Constant]  # as the caller gave them; unlike `inputs`, with any numbers
    files: ExitStack  # closes the job's own files when it ends
    cache: Cache  # what the jobs of a batch share
    preparation: "Preparation | None" = None  # how --crop, --align and the like have changed the sources
    disagreement: Disagreement | None = None  # why they could not, if the inputs do not fit each other

    @property
    def names(self) -> list[str]:
        """Each input's name, for messages."""
        return [info.header.name for info in self.inputs]

    @property
    def numbers(self) -> NumberOperands:
        """For each operand, its values if it is a number, and otherwise None."""
        return tuple([operand.values if isinstance(operand, Constant) else None for operand in self.operands])

    @property
    def memory_bytes(self) -> int:
        """An estimate of the memory that reading the inputs needs."""
        return sum(
            source.buffer_bytes + (0 if source.is_streamed else source.header.spec.nbytes) for source in self.sources
        )

    @property
    def combines_frames(self) -> bool:
        """Whether the job's only input is a reduction of frames, as in `combine`."""
        return isinstance(self.operands[0], FrameSet)

    def plan(self, extension: str | None = None) -> Recipe[Any]:
        """Check that the headers agree, and return the recipe. `extension` is the output file's, if there is one."""
        if self.disagreement:
            raise self.disagreement
        return self.once_for_these_headers(
            ("recipe", extension),
            lambda: plan_recipe(self.operation, self.options, self.inputs, self.numbers, extension),
        )

    def once_for_these_headers(self, purpose: Hashable, make: Callable[[], T]) -> T:
        """Return `make()`, or what it gave for an earlier job of the batch with the same options and headers.

        The files' names do not count, so `make` may use them only in errors, which are never kept. Metadata counts as
        the same only if it is one object, as the readers of PNG, JPEG and TIFF make it for equal bytes.
        """
        headers = [
            (role, header.spec, header.format, header.page, id(header.metadata), id(frame_header), page_counts)
            for role, header, frame_header, page_counts in self.inputs
        ]
        key = purpose, self.operation, self.options, self.numbers, *headers
        # Keeping the inputs with the value keeps their ids from being given to other objects.
        value, _ = self.cache.get_recent_or_create(key, lambda: (make(), self.inputs))
        return value

    def make_verifier(self) -> "Verifier | None":
        """Return a verifier for this job's results, or None without --verify."""
        if not self.options.verify:
            return None
        from imgops.verify.verifier import Verifier  # imported late, because it loads OpenCV

        if self.combines_frames:  # the reduction belongs to this job alone, so the batch's cache must not keep it
            job_cache = self.files.enter_context(closing(Cache()))
            return Verifier(self.sources, job_cache.get_or_create, self.files)
        return Verifier(self.sources, self.cache.get_or_create, self.cache.files)

    def cache_sources(self, threads: int = 1, only: Collection[int] | None = None) -> "JobContext":
        """Return a context whose sources keep their samples in memory, so that several passes decode them only once.

        `only` limits this to the inputs at those indices. A source that `_is_worth_caching` rejects stays as it is.
        """
        chosen = [source for index, source in enumerate(self.sources) if only is None or index in only]
        cached = {source: cached_in_memory(source, threads) for source in chosen if _is_worth_caching(source)}
        return self._replace(sources=[cached.get(source, source) for source in self.sources])

    def require_within_max_pixels(self) -> None:
        """Raise a ReadError if A has more pixels than --max-pixels allows.

        A file that streams is not checked when it is opened, so call this before holding a whole result in memory.
        """
        source, limit = self.sources[0], self.options.max_pixels
        spec = source.header.spec
        pixels = prod(spec.shape[:-1]) if spec.is_image else 0  # tensors are not limited here
        if source.is_streamed and pixels > limit:
            raise ReadError(
                f"{source.header.name}: its {pixels} pixels would be held at once, and the limit is {limit}; "
                f"write a TIFF or NPY file, which is written in parts, or give --max-pixels {pixels}"
            )


def _is_worth_caching(source: Source) -> bool:
    """Return whether to keep a source in memory between passes.

    A source that streams is not kept if it is large, or if it needs no buffer and so is as quick to read as a copy.
    """
    return not source.is_streamed or (source.buffer_bytes > 0 and source.header.spec.nbytes <= _SMALL_BYTES)


def device_for(context: JobContext) -> Device:
    """Return the device on which a job is computed."""
    if context.options.device:
        return require_device(context.options)
    for info, source in zip(context.inputs, context.sources, strict=True):
        if source.device_array is not None and info.role == "operand":
            return device_of(source.device_array)
    return HOST


def tested_device_for(formula: Formula | None, context: JobContext) -> Device:
    """Return the device for a pass with this formula, after a self-test of the formula there.

    A device that fails the self-test could report different samples as equal. The failure raises a MismatchError if
    --device named the device. If it is only where the arrays lie, the host is returned in its place.
    """
    device = device_for(context)
    if formula and device is not HOST:
        from imgops.kernels.self_test import self_test_device

        try:
            self_test_device(formula, device)
        except MismatchError:
            if context.options.device:
                raise
            return HOST
    return device


def require_device(options: Options) -> Device:
    """Return the device that --device names. Raise an error if it is missing or fails the simplest self-test."""
    return _find_working_device(options.device)


@cache
def _find_working_device(name: str) -> Device:
    """Return the device of this name, once it has computed an absolute difference of bytes correctly."""
    from imgops.devices.find import named_device
    from imgops.kernels.self_test import self_test_device

    device = named_device(name)
    self_test_device(Formula(abs(input_value(0, "uint8", 1) - input_value(1, "uint8", 1))), device)
    return device


def require_one_device(operands: Sequence[Any], options: Options) -> None:
    """Raise an OperandError if the arrays among the operands, or the frames to combine, lie on different devices.

    The caller's arrays are never moved implicitly. Numbers, masks and single files do go to the arrays' device.
    """
    frames = operands[0].origins if isinstance(operands[0], FrameSet) else ()
    on_devices = [
        origin for origin in frames or operands if isinstance(origin, Source) and origin.device_array is not None
    ]
    if not on_devices:
        return
    unmovable = operands[:1] if options.mask else operands  # under --mask, B is the mask
    on_host = [operand for operand in unmovable if isinstance(operand, ArraySource)]

    name_by_device = {}
    for origin in frames or [*on_devices, *on_host]:
        if isinstance(origin, Source):
            name_by_device[device_of(origin.device_array)] = origin.header.name
        else:  # a file among the frames
            name_by_device[HOST] = origin.name
    if len(name_by_device) > 1:
        first, second, *_ = (f"{name} is on {device.name}" for device, name in name_by_device.items())
        raise OperandError(f"{first} but {second}; move them to one library and device")
