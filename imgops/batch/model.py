"""A batch, and its jobs. Both are plain data that travels to the workers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from imgops.files.publish import Output
from imgops.job.cache import Cache
from imgops.spec.given import Constant, Frames
from imgops.spec.header import Input
from imgops.spec.options import Options
from imgops.spec.result import Result

if TYPE_CHECKING:
    from imgops.spec.preview import Preview

Operand = Input | Constant | Frames


class Job(NamedTuple):
    """All that one result is about: a file, a pair, or more."""

    title: str  # its place in the tree
    operands: tuple[Operand, ...]
    known: Result | None = None  # its result, where that is known without running it
    options: Options | None = None  # if --rules gives it others than the batch's
    output: Output | None = None
    extension: str | None = None  # None leaves the format to the result, as on standard output
    mark: str | None = None  # for a highlight

    @property
    def files(self) -> list[Input]:
        """Its input files, A first."""
        files: list[Input] = []
        for operand in self.operands:
            if isinstance(operand, Frames):
                files += operand.origins
            elif isinstance(operand, Input):
                files.append(operand)
        return files

    @property
    def names(self) -> list[str]:
        """Of the operands that are no numbers."""
        return [operand.name for operand in self.operands if not isinstance(operand, Constant)]

    def result(self, status: str, message: str | None = None, *, output: str | None = None, **details: Any) -> Result:
        a, b, *_ = self.known or (*self.names, None)  # a file that only B has stays on B's side
        return Result(a, b, output, status, message, **details)


class Previewed(NamedTuple):
    """The result of a pair that failed, with its pictures for the report."""

    result: Result
    preview: "Preview"


class Batch(NamedTuple):
    """What all the jobs of a command have in common."""

    verb: str
    options: Options
    cache: Cache
    extension: str | None = None  # of the format asked for
    statistics: Any = None  # of --shared
    preview_room: int | None = None  # in bytes, if a pair that fails is to bring its pictures for the report along
    threads: int = 1  # for each job
    workers: int = 1  # how many jobs share the machine's memory
    progress: Callable[[float], None] | None = None  # told the share of a job that is done

    def options_of(self, job: Job) -> Options:
        return self.options if job.options is None else job.options
