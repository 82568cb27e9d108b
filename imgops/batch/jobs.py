"""What is done with one job. Each step takes the batch and the job; `attempt` turns its failure into a Result.

The pixel code is imported late, so that a batch that decodes nothing loads no numpy.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from imgops.core.cache import Cache
from imgops.core.inputs import Constant, FrameSet, InputFile
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import ImgopsError, MismatchError
from imgops.io.find_sidecars import find_sidecars
from imgops.io.formats import encoding_memory
from imgops.io.publish import Output
from imgops.resources import advice_on_failure, free_memory

if TYPE_CHECKING:
    from imgops.engine.bands import PassSettings
    from imgops.ops.base import Operation
    from imgops.pipeline.context import JobContext
    from imgops.report.preview_data import Preview


JobOperand = InputFile | Constant | FrameSet


class Job(NamedTuple):
    """All that one result is about: a file, a pair, or more."""

    title: str  # its place in the tree
    operands: tuple[JobOperand, ...]
    early_result: Result | None = None  # its result, where that is known without running it
    options: Options | None = None  # if --rules gives it others than the batch's
    output: Output | None = None
    extension: str | None = None  # None leaves the format to the result, as on standard output
    mark: str | None = None  # for a highlight

    @property
    def files(self) -> list[InputFile]:
        """Its input files, A first."""
        files: list[InputFile] = []
        for operand in self.operands:
            if isinstance(operand, FrameSet):
                files += operand.origins
            elif isinstance(operand, InputFile):
                files.append(operand)
        return files

    @property
    def names(self) -> list[str]:
        """Of the operands that are no numbers."""
        return [operand.name for operand in self.operands if not isinstance(operand, Constant)]

    def result(self, status: str, message: str | None = None, *, output: str | None = None, **details: Any) -> Result:
        a, b, *_ = self.early_result or (*self.names, None)  # a file that only B has stays on B's side
        return Result(a, b, output, status, message, **details)


class Previewed(NamedTuple):
    """The result of a pair that failed, with its pictures for the report."""

    result: Result
    preview: Preview


class Batch(NamedTuple):
    """What all the jobs of a command have in common."""

    load_operation: Callable[
        [Options], Operation[Any]
    ]  # a function, so that a batch that decodes nothing loads no numpy
    options: Options
    cache: Cache
    extension: str | None = None  # of the format asked for
    statistics: Any = None  # of --shared
    preview_room: int | None = None  # in bytes, if a pair that fails is to bring its pictures for the report along
    threads: int = 1  # for each job
    workers: int = 1  # how many jobs share the machine's memory
    progress: Callable[[float], None] | None = None  # told the share of a job that is done

    @property
    def operation(self) -> Operation[Any]:
        return self.load_operation(self.options)

    def options_of(self, job: Job) -> Options:
        return self.options if job.options is None else job.options


T = TypeVar("T")
JobStep = Callable[[Batch, Job], T]

_MODEST_BYTES = 128 << 20  # a job that needs less is not worth asking the system about
_SMALL_BYTES = 32 << 20


class NeedsMoreMemory(Exception):
    """The job needs more than a worker's share of the memory, and is to be run apart from others like it."""


@contextmanager
def opened(batch: Batch, job: Job) -> Iterator[JobContext]:
    from imgops.pipeline.run import open_job

    with ExitStack() as files:
        options = batch.options_of(job).for_output(job.extension)
        context = open_job(batch.operation, options, job.operands, files, batch.cache)
        memory = context.memory + encoding_memory(job.extension, context.sources[0].header.spec, options.for_writing())
        # Half the memory is for the workers, and half for the one job that runs apart.
        if batch.workers > 1 and memory > _MODEST_BYTES and memory > free_memory() / 2 / batch.workers:
            raise NeedsMoreMemory
        yield context


def settings_for(batch: Batch, context: JobContext) -> PassSettings:
    """Threads cost more than they save on a few megabytes that need neither decoding nor much arithmetic."""
    from imgops.engine.bands import PassSettings

    options = context.options
    has_slow_option = options.compression or options.metrics or options.require or options.antialiasing
    heavy = context.operation.is_slow or batch.extension == "png" or has_slow_option
    decodes = any(source.buffer_bytes or not source.streams for source in context.sources)
    small = context.sources[0].header.spec.nbytes < _SMALL_BYTES
    return PassSettings(1 if small and not heavy and not decodes else batch.threads, batch.progress)


def attempt(step: JobStep[T], batch: Batch, job: Job) -> T | Result:
    try:
        return step(batch, job)
    except MismatchError as error:
        return job.result("mismatch", str(error), verified=False)
    except ImgopsError as error:
        return job.result("error", str(error))
    except (BrokenPipeError, NeedsMoreMemory):
        raise
    except MemoryError:
        return job.result("error", f"{job.names[0]}: there is not enough memory; TIFF and NPY need the least")
    except Exception as error:
        return job.result("error", f"{job.names[0]}: {advice_on_failure(error)}")


def _old_sidecar(output: Output) -> str | None:
    """Warn of a sidecar that was left from before, such as a world file, as it now applies to the new file."""
    if not output.replace or not (found := next(filter(None, find_sidecars(output.path)), None)):
        return None
    return f"{output.name}: {os.path.basename(found)} lies beside it from before; remove that if it is no longer true"


def write(batch: Batch, job: Job) -> Result:
    from imgops.pipeline.run import write_file

    assert job.output
    with opened(batch, job) as context:
        written = write_file(context, job.output, job.extension, settings_for(batch, context), batch.statistics)
    verified = True if written.checked else None
    return job.result("ok", _old_sidecar(job.output), output=job.output.name, verified=verified, **written._asdict())


def check(batch: Batch, job: Job) -> Result:
    """--dry-run: everything that the headers decide."""
    from imgops.pipeline.run import check_file

    name = job.output and job.output.name
    with opened(batch, job) as context:
        written = check_file(context, name, job.extension)
    if not name:
        return job.result("skipped", "dry run")
    return job.result("skipped", "dry run", output=name, shape=written.shape, dtype=written.dtype)
