"""`Job` and `Batch`, and the steps that compute or check one job.

A job is the work for one result, and a batch is what all the jobs of a command share. A step is a function
`step(batch, job)` that a worker can run, and `attempt_step` turns its failure into a Result. The code that handles
samples is imported inside the functions, so that a batch that decodes nothing loads no numpy.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from imgops.batch.naming import name_own_output
from imgops.core.cache import Cache
from imgops.core.inputs import Constant, FrameSet, InputFile
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import ImgopsError, MismatchError
from imgops.io.formats import estimate_encoding_memory
from imgops.io.geo.find_sidecars import find_sidecars
from imgops.io.publish import Output
from imgops.resources import describe_unexpected_error, free_memory

if TYPE_CHECKING:
    from imgops.core.recipe import Statistics
    from imgops.engine.bands import PassSettings
    from imgops.ops.base import Operation
    from imgops.pipeline.context import JobContext
    from imgops.report.preview_data import Preview

_MEMORY_CHECK_FROM_BYTES = 128 << 20  # for a job that needs less, asking the system for its free memory is not worth it
_SMALL_IMAGE_BYTES = 32 << 20

JobOperand = InputFile | Constant | FrameSet


class Job(NamedTuple):
    """The work for one result: its operands, such as a file or a pair, and its output once that is planned."""

    title: str  # the first file's path relative to its input folder, or else its base name; it names the output
    operands: tuple[JobOperand, ...]
    early_result: Result | None = None  # known without running the job, as for an unpaired file or a kept output
    options: Options | None = None  # what --rules gives this job; None means the batch's options
    output: Output | None = None
    extension: str | None = None  # the output's file extension; with None the format is chosen to suit the result
    ownership_mark: str | None = None  # the comment in a highlight by which a later run knows that it may replace it
    output_folder: str | None = None  # set in place of `output` if the job names its own output; see `naming.py`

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
        """The names of the operands that are not numbers."""
        return [operand.name for operand in self.operands if not isinstance(operand, Constant)]

    def has_early_status(self, status: str) -> bool:
        """Return whether its result is known without running it, and has this status."""
        return self.early_result is not None and self.early_result.status == status

    def make_result(
        self, status: str, message: str | None = None, *, output: str | None = None, **details: Any
    ) -> Result:
        """Return a Result that names this job's A and B. `details` are further fields of the Result."""
        if self.early_result:  # a file that only B has must still be reported as B
            a, b = self.early_result.a, self.early_result.b
        else:
            a, b, *_ = (*self.names, None)  # b is None if there is only one name
        return Result(a, b, output, status, message, **details)


class ResultWithPreview(NamedTuple):
    """The result of a pair that failed its verdict, with its images for the report."""

    result: Result
    preview: Preview


class Batch(NamedTuple):
    """What all the jobs of a command have in common."""

    # A function and not the operation itself, so that a batch that decodes nothing loads no numpy.
    load_operation: Callable[[Options], Operation[Any]]
    options: Options
    cache: Cache  # keeps the inputs that every job reads, such as a single B
    extension: str | None = None  # the file extension of every output; None if each gets its own
    statistics: Statistics | None = None  # measured over all the files, under --shared
    preview_bytes: int | None = None  # the size limit of a failing pair's preview; None if none is to be made
    threads: int = 1  # for each job
    workers: int = 1  # how many jobs share the machine's memory
    progress: Callable[[float], None] | None = None  # is called with the fraction of the job that is done

    @property
    def operation(self) -> Operation[Any]:
        """The command's operation, which is imported on first use."""
        return self.load_operation(self.options)

    def options_for(self, job: Job) -> Options:
        """Return the job's own options if --rules gave it any, and otherwise the batch's."""
        return self.options if job.options is None else job.options


T = TypeVar("T")
JobStep = Callable[[Batch, Job], T]


class NeedsMoreMemory(Exception):
    """The job needs more memory than a worker's share. `Workers.map` runs such jobs again, one at a time."""


@contextmanager
def open_context(batch: Batch, job: Job) -> Iterator[JobContext]:
    """Open the job's inputs and yield its context. Raise NeedsMoreMemory if it is too large for one of many workers."""
    from imgops.pipeline.run import open_job

    with ExitStack() as files:
        options = batch.options_for(job).for_output(job.extension)
        context = open_job(batch.operation, options, job.operands, files, batch.cache)
        _require_share_of_memory(batch, context, job.extension)
        yield context


def _require_share_of_memory(batch: Batch, context: JobContext, extension: str | None) -> None:
    """Raise NeedsMoreMemory if reading an open job and writing it in this format is too much for one of the workers."""
    if batch.workers == 1:
        return
    first_spec = context.sources[0].header.spec
    memory = context.memory_bytes + estimate_encoding_memory(extension, first_spec, context.options.quality)
    # The workers share half of the free memory. The other half is for the one large job that runs separately.
    if memory > _MEMORY_CHECK_FROM_BYTES and memory > free_memory() / 2 / batch.workers:
        raise NeedsMoreMemory


@contextmanager
def _open_for_output(batch: Batch, job: Job) -> Iterator[tuple[Job, JobContext]]:
    """Open the job's inputs, name its output if that is still to do, and yield the job and its context."""
    with ExitStack() as opened:
        context = opened.enter_context(open_context(batch, job))
        if job.output_folder:
            job = name_own_output(batch, job, context)
            if context.options.for_output(job.extension) is context.options:
                _require_share_of_memory(batch, context, job.extension)
            else:  # the format changes how the inputs are read
                opened.close()
                context = opened.enter_context(open_context(batch, job))
        yield job, context


def pass_settings_for(batch: Batch, context: JobContext) -> PassSettings:
    """Return the number of threads and the progress callback for an open job's passes.

    A small image that needs neither decoding nor much arithmetic gets one thread, as further threads would slow it.
    """
    from imgops.engine.bands import PassSettings

    options = context.options
    has_slow_option = options.compression or options.metrics or options.require or options.antialiasing
    is_slow = context.operation.is_slow or batch.extension == "png" or has_slow_option
    needs_decoding = any(source.buffer_bytes or not source.is_streamed for source in context.sources)
    is_small = context.sources[0].header.spec.nbytes < _SMALL_IMAGE_BYTES
    threads = 1 if is_small and not is_slow and not needs_decoding else batch.threads
    return PassSettings(threads, batch.progress)


def attempt_step(step: JobStep[T], batch: Batch, job: Job) -> T | Result:
    """Return `step(batch, job)`, or a Result with the status "error" or "mismatch" if it raises.

    A closed output pipe and NeedsMoreMemory are not faults of the job, and reach the caller.
    """
    try:
        return step(batch, job)
    except MismatchError as error:
        return job.make_result("mismatch", str(error), verified=False)
    except ImgopsError as error:
        return job.make_result("error", str(error))
    except (BrokenPipeError, NeedsMoreMemory):
        raise
    except MemoryError:
        return job.make_result("error", f"{job.names[0]}: there is not enough memory; TIFF and NPY need the least")
    except Exception as error:
        return job.make_result("error", f"{job.names[0]}: {describe_unexpected_error(error)}")


def write_job(batch: Batch, job: Job) -> Result:
    """Compute the job, write its output file and return its result."""
    from imgops.pipeline.run import write_file

    with _open_for_output(batch, job) as (job, context):
        assert job.output
        written = write_file(context, job.output, job.extension, pass_settings_for(batch, context), batch.statistics)
    verified = True if written.checked else None
    warning = _stale_sidecar_warning(job.output) or written.message
    written = written._replace(message=warning and f"{job.output.name}: {warning}")
    return job.make_result("ok", output=job.output.name, verified=verified, **written._asdict())


def _stale_sidecar_warning(output: Output) -> str | None:
    """Return a warning if an old sidecar, such as a world file, still lies beside an output that was replaced."""
    if not output.may_replace:
        return None
    sidecar = next(filter(None, find_sidecars(output.path)), None)
    if not sidecar:
        return None
    return f"{os.path.basename(sidecar)} lies beside it from before; remove that if it is no longer true"


def check_job(batch: Batch, job: Job) -> Result:
    """Check the job from its headers alone, as --dry-run does, and return a "skipped" result."""
    from imgops.pipeline.run import plan_file

    with _open_for_output(batch, job) as (job, context):
        name = job.output.name if job.output else None
        planned = plan_file(context, name, job.extension)
    if not name:
        return job.make_result("skipped", "dry run")
    return job.make_result(
        "skipped", "dry run", output=name, shape=planned.shape, axes=planned.axes, dtype=planned.dtype
    )
