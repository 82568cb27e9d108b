"""What is done with one job. Each step takes the batch and the job; `attempt` turns its failure into a Result.

The pixel code is imported late, so that a batch that decodes nothing loads no numpy.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from imgops.batch.model import Batch, Job
from imgops.errors import ImgopsError, MismatchError
from imgops.files import named
from imgops.files.publish import Output
from imgops.formats import encoding_memory
from imgops.resources import advice_on_failure, free_memory
from imgops.spec.options import Options
from imgops.spec.result import Result
from imgops.spec.sidecars import find_sidecars

if TYPE_CHECKING:
    from imgops.engine.stream import PassSettings
    from imgops.job.inputs import Inputs

T = TypeVar("T")
Step = Callable[[Batch, Job], T]

_MODEST_BYTES = 128 << 20  # a job that needs less is not worth asking the system about
_SMALL_BYTES = 32 << 20
_HEAVY_OPTIONS = {"compression", "metrics", "require", "antialiasing"}


class NeedsMoreMemory(Exception):
    """The job needs more than a worker's share of the memory, and is to be run apart from others like it."""


def _in_memory(value: Any, name: str, options: Options) -> Any:
    from imgops.job.memory import memory_source

    return memory_source(value, name, options)


def with_files(options: Options, temporaries: ExitStack) -> Options:
    return named.with_files(options, temporaries, _in_memory)


@contextmanager
def opened(batch: Batch, job: Job) -> Iterator[Inputs]:
    from imgops.job.inputs import open_inputs

    with ExitStack() as files:
        options = batch.options_of(job).for_output(job.extension)
        inputs = open_inputs(batch.verb, options, job.operands, files, batch.cache)
        memory = inputs.memory + encoding_memory(job.extension, inputs.sources[0].header.form, inputs.options)
        # Half the memory is for the workers, and half for the one job that runs apart.
        if batch.workers > 1 and memory > _MODEST_BYTES and memory > free_memory() / 2 / batch.workers:
            raise NeedsMoreMemory
        yield inputs


def settings_for(batch: Batch, inputs: Inputs) -> PassSettings:
    """Threads cost more than they save on a few megabytes that need neither decoding nor much arithmetic."""
    from imgops.engine.stream import PassSettings

    options = inputs.options
    heavy = (
        batch.verb in ("combine", "calc")
        or options["method"] in ("lrn", "lcn")
        or batch.extension == "png"
        or not _HEAVY_OPTIONS.isdisjoint(options)
    )
    decodes = any(source.footprint or not source.streams for source in inputs.sources)
    small = inputs.sources[0].header.form.nbytes < _SMALL_BYTES
    return PassSettings(1 if small and not heavy and not decodes else batch.threads, batch.progress)


def attempt(step: Step[T], batch: Batch, job: Job) -> T | Result:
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
    from imgops.job.write import write_result

    assert job.output
    with opened(batch, job) as inputs:
        written = write_result(inputs, job.output, job.extension, settings_for(batch, inputs), batch.statistics)
    verified = True if written.checked else None
    return job.result("ok", _old_sidecar(job.output), output=job.output.name, verified=verified, **written._asdict())


def check(batch: Batch, job: Job) -> Result:
    """--dry-run: everything that the headers decide."""
    from imgops.job.write import check_result

    name = job.output and job.output.name
    with opened(batch, job) as inputs:
        written = check_result(inputs, name, job.extension)
    if not name:
        return job.result("skipped", "dry run")
    return job.result("skipped", "dry run", output=name, shape=written.shape, dtype=written.dtype)
