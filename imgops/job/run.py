"""One job from start to finish: open, compute, verify, publish. A bad file gives a Result too."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from math import isfinite, prod
from typing import Any, NamedTuple

from imgops.engine.stream import Pace
from imgops.errors import ImgopsError, MismatchError
from imgops.formats import Input, open_encoder
from imgops.formats.atomic import Output, publishing
from imgops.formats.common import Target
from imgops.formats.metadata import carried_over
from imgops.job.compute import Computation, with_floors
from imgops.job.passes import for_several_passes, measure
from imgops.job.resources import free_memory
from imgops.job.workbench import Task, Workbench, once_if_identical, require_within_limit
from imgops.model import Probe, Source, T
from imgops.spec.filetypes import automatic_format, require_fit, written_format
from imgops.spec.geometry import ShapeError
from imgops.spec.recipe import Recipe, Statistics
from imgops.spec.result import Preview, Result, Verdict

_MODEST_BYTES = 128 << 20  # a job that needs less is not worth asking the system about
_LIGHT_BYTES = 32 << 20
Progress = Callable[[float], None] | None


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


def _attempt(bench: Workbench, job: Job, action: Callable[[list[Source]], T]) -> T | Result | Crowded:
    try:
        with ExitStack() as files:
            sources = bench.sources(job.a, job.b, files)
            need = sum(source.footprint + (0 if source.streams else source.header.form.nbytes) for source in sources)
            workers = bench.task.workers
            # Half the memory is for the workers, and half for the one job that runs apart.
            if workers > 1 and need > _MODEST_BYTES and need > free_memory() / 2 / workers:
                return Crowded()
            return action(sources)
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


def _figures(statistics: Statistics) -> dict[str, Any]:
    def plain(value: Any) -> float:
        return int(value) if isfinite(value) and value == int(value) and abs(value) < 2**53 else float(value)

    return {
        name: plain(each[0]) if len(each) == 1 else list(map(plain, each)) for name, each in statistics.figures.items()
    }


def target_for(bench: Workbench, sources: Sequence[Source], recipe: Recipe, name: str, extension: str | None) -> Target:
    a = sources[0].header
    kind = written_format(extension, recipe.shape[-1]) if extension else automatic_format(a, recipe.form)
    require_fit(kind, recipe.form, name)
    return Target(name, kind, recipe, carried_over(a, recipe), bench.task.options)


def write(
    bench: Workbench, sources: Sequence[Source], output: Output, extension: str | None, pace: Pace, count: bool
) -> tuple[Computation, Target]:
    """Compute, verify if asked, and publish."""
    recipe = bench.recipe([source.header for source in sources])
    target = target_for(bench, sources, recipe, output.name, extension)
    encoder = open_encoder(target)
    reads_back = target.format == "png" and "verify" in bench.task.options
    if encoder.holds_all or reads_back:
        require_within_limit(sources[0], bench.task.options)
    computation = bench.computation(sources, recipe, pace, count)
    if computation.checker and reads_back:
        computation.checker.keep_bands()
    with publishing(output, encoder.least_size) as file, closing(computation.bands(encoder)) as bands:
        encoder.write(file, bands)
        if computation.checker and reads_back:
            from imgops.job import witness

            witness.read_back(computation.checker, file)
    return computation, target


def _written(bench: Workbench, job: Job, sources: list[Source], pace: Pace) -> Result:
    assert job.output
    computation, target = write(bench, sources, job.output, job.extension, pace, count=True)
    recipe, details = target.recipe, dict[str, Any]()
    if computation.measured:
        details["measured"] = _figures(computation.measured.statistics)
    if "verify" in bench.task.options:
        covered = [
            f"every sample ({prod(recipe.shape)})",
            *["the statistics"] * bool(details.get("measured")),
            *["the PNG as read back"] * (target.format == "png"),
        ]
        details |= {"verified": True, "checked": " and ".join(covered)}
    return job.result(
        "ok",
        output=job.output.name,
        shape=recipe.array_shape,
        dtype=recipe.store.dtype,
        clipped=computation.clipped,
        **details,
    )


def _judged(bench: Workbench, job: Job, sources: list[Source], pace: Pace) -> Result:
    from imgops.job.judge import judge

    verdict, kept = judge(bench, sources, pace, again=job.output is not None)
    details: dict[str, Any] = {"verdict": verdict}
    if "verify" in bench.task.options:
        details |= {"verified": True, "checked": "the figures" if verdict.pixels else "nothing, as the headers decide"}
    if job.output and not verdict.equal:
        from imgops.job.highlight import Painter, write_highlight

        write_highlight(Painter(bench, kept, verdict), job.output, job.mark)
        details["output"] = job.output.name
    return job.result("equal" if verdict.equal else "different", verdict.message, **details)


def _threads_for(task: Task, sources: Sequence[Source]) -> int:
    """Threads cost more than they save on a few megabytes that need neither decoding nor much arithmetic."""
    heavy = task.mode in ("lrn", "lcn") or task.extension == "png" or "compression" in task.options
    light = not heavy and all(source.streams and not source.footprint for source in sources)
    return 1 if light and sources[0].header.form.nbytes < _LIGHT_BYTES else task.threads


def run(bench: Workbench, job: Job, progress: Progress = None) -> Result | Crowded:
    action = _judged if bench.task.mode == "verdict" else _written
    return _attempt(
        bench, job, lambda sources: action(bench, job, sources, Pace(_threads_for(bench.task, sources), progress))
    )


def rehearse(bench: Workbench, job: Job) -> Result | Crowded:
    """--dry-run: everything that headers can decide."""

    def action(sources: list[Source]) -> Result:
        name = job.output and job.output.name
        try:
            recipe = bench.recipe([source.header for source in sources])
        except ShapeError as error:
            if bench.task.mode != "verdict":
                raise
            return job.result("different", str(error), verdict=Verdict(False, message=str(error)))
        if bench.task.mode == "verdict" or not name:
            return job.result("skipped", "dry run", output=name)
        open_encoder(target_for(bench, sources, recipe, name, job.extension))
        return job.result("skipped", "dry run", output=name, shape=recipe.array_shape, dtype=recipe.store.dtype)

    return _attempt(bench, job, action)


def describe(bench: Workbench, job: Job) -> tuple[str, int] | Result | Crowded:
    """A's type, and how many channels are computed."""

    def action(sources: list[Source]) -> tuple[str, int]:
        recipe = bench.recipe([source.header for source in sources])
        return recipe.operands[0].dtype, recipe.channels

    return _attempt(bench, job, action)


def tally(bench: Workbench, job: Job, probe: Probe, witnessed: bool) -> Any:
    """One file's part in a pass of --shared: a Tally, or None if it has no samples."""

    def action(sources: list[Source]) -> Any:
        recipe, pace = bench.recipe([source.header for source in sources]), Pace(bench.task.threads)
        if not prod(recipe.shape):
            return None
        if witnessed:
            from imgops.job import witness

            return witness.measure(probe, sources, recipe)
        return measure(probe, *with_floors(sources, recipe, pace), pace)

    return _attempt(bench, job, action)


def illustrate(bench: Workbench, failure: tuple[Job, Verdict], most_pixels: int) -> Preview | Result | Crowded:
    from imgops.job.highlight import Painter
    from imgops.job.preview import preview

    job, verdict = failure

    def action(sources: list[Source]) -> Preview:
        painter = Painter(bench, for_several_passes(once_if_identical(sources)), verdict)
        pictures = preview(painter, verdict, most_pixels)
        return pictures._replace(layers=pictures.layers[:1]) if job.a == job.b else pictures

    return _attempt(bench, job, action)
