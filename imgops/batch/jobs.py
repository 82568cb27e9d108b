"""One job from start to finish: open, compute, verify, publish. A bad file gives a Result too."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from imgops.engine.stream import Pace
from imgops.errors import ImgopsError, MismatchError
from imgops.files.publish import Output
from imgops.job.inputs import Cache, Inputs, open_inputs
from imgops.job.write import check_result, write_result
from imgops.model import T
from imgops.resources import free_memory
from imgops.spec.given import Constant
from imgops.spec.header import Input
from imgops.spec.options import Options
from imgops.spec.preview import Preview
from imgops.spec.result import Result
from imgops.spec.verdict import Verdict

_MODEST_BYTES = 128 << 20  # a job that needs less is not worth asking the system about
_LIGHT_BYTES = 32 << 20
Progress = Callable[[float], None] | None


class Task(NamedTuple):
    """What all the jobs of a batch have in common."""

    verb: str
    options: Options
    cache: Cache
    number: Constant | None = None
    extension: str | None = None  # of the format asked for
    statistics: Any = None  # --shared
    threads: int = 1
    workers: int = 1  # how many jobs share the machine's memory


class Job(NamedTuple):
    a: Input
    b: Input | None = None
    output: Output | None = None
    extension: str | None = None  # None leaves the format to the result, as on standard output
    mark: str | None = None  # for a highlight

    def result(self, status: str, message: str | None = None, *, output: str | None = None, **details: Any) -> Result:
        return Result(self.a.name, self.b and self.b.name, output, status, message, **details)


class Crowded(Exception):
    """The job needs more than its share of the memory, and is to be run apart from others like it."""


def _attempt(task: Task, job: Job, action: Callable[[Inputs], T]) -> T | Result | Crowded:
    try:
        with ExitStack() as files:
            operands = [each for each in (job.a, job.b, task.number) if each]
            inputs = open_inputs(task.verb, task.options, operands, files, task.cache)
            # Half the memory is for the workers, and half for the one job that runs apart.
            if task.workers > 1 and inputs.memory > _MODEST_BYTES and inputs.memory > free_memory() / 2 / task.workers:
                return Crowded()
            return action(inputs)
    except MismatchError as error:
        return job.result("mismatch", str(error), verified=False)
    except ImgopsError as error:
        return job.result("error", str(error))
    except BrokenPipeError:
        raise
    except MemoryError:
        return job.result("error", f"{job.a.name}: there is not enough memory; TIFF and NPY need the least")
    except Exception as error:
        return job.result("error", f"{job.a.name}: imgops failed ({type(error).__name__}: {error}); please report this")


def _written(task: Task, job: Job, inputs: Inputs, pace: Pace) -> Result:
    assert job.output
    details = write_result(inputs, job.output, job.extension, pace, task.statistics)._asdict()
    del details["gave_way"]
    return job.result("ok", output=job.output.name, verified=True if details["checked"] else None, **details)


def _judged(task: Task, job: Job, inputs: Inputs, pace: Pace) -> Result:
    from imgops.comparing.verdict import judge

    if job.output:
        inputs = inputs.for_several_passes(pace.threads)
    verdict = judge(inputs, pace)
    details: dict[str, Any] = {"verdict": verdict}
    if "verify" in task.options:
        details |= {"verified": True, "checked": "the figures" if verdict.pixels else "nothing, as the headers decide"}
    if job.output and not verdict.equal:
        from imgops.comparing.highlight import write_highlight

        write_highlight(inputs, verdict, job.output, job.mark)
        details["output"] = job.output.name
    return job.result("equal" if verdict.equal else "different", verdict.message, **details)


def _threads_for(task: Task, inputs: Inputs) -> int:
    """Threads cost more than they save on a few megabytes that need neither decoding nor much arithmetic."""
    heavy = task.options["method"] in ("lrn", "lcn") or task.extension == "png" or "compression" in task.options
    light = not heavy and all(source.streams and not source.footprint for source in inputs.sources)
    return 1 if light and inputs.sources[0].header.form.nbytes < _LIGHT_BYTES else task.threads


def run(task: Task, job: Job, progress: Progress = None) -> Result | Crowded:
    action = _judged if task.verb == "verdict" else _written
    return _attempt(task, job, lambda inputs: action(task, job, inputs, Pace(_threads_for(task, inputs), progress)))


def rehearse(task: Task, job: Job) -> Result | Crowded:
    """--dry-run: everything that headers can decide."""

    def action(inputs: Inputs) -> Result:
        name = job.output and job.output.name
        if task.verb == "verdict":
            from imgops.comparing.verdict import check_pair

            if (verdict := check_pair(inputs)) is not None:
                return job.result("different", verdict.message, verdict=verdict)
            return job.result("skipped", "dry run", output=name)
        written = check_result(inputs, name, job.extension)
        if not name:
            return job.result("skipped", "dry run")
        return job.result("skipped", "dry run", output=name, shape=written.shape, dtype=written.dtype)

    return _attempt(task, job, action)


def describe(task: Task, job: Job) -> Any:
    from imgops.job.shared import kind_of

    return _attempt(task, job, kind_of)


def tally(task: Task, job: Job, measurement: Callable[[Inputs, Pace], Any]) -> Any:
    """One file's part in a pass of --shared: a Tally, or None if it has no samples."""
    return _attempt(task, job, lambda inputs: measurement(inputs, Pace(task.threads)))


def illustrate(task: Task, failure: tuple[Job, Verdict], most_pixels: int) -> Preview | Result | Crowded:
    from imgops.comparing.preview import preview

    job, verdict = failure
    if job.a == job.b:
        task = task._replace(options=Options({key: value for key, value in task.options.items() if key != "ignore"}))
        job = job._replace(b=None)
    return _attempt(task, job, lambda inputs: preview(inputs.for_several_passes(), verdict, most_pixels))
