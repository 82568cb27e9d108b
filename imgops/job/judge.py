"""A verdict on two sources."""

from collections.abc import Sequence

from imgops.engine.stream import Pace, sweep
from imgops.job.passes import for_several_passes, is_silhouette, measure
from imgops.job.workbench import Workbench, once_if_identical
from imgops.model import Source
from imgops.ops.verdict import Judge
from imgops.spec.geometry import ShapeError
from imgops.spec.options import Options
from imgops.spec.recipe import Judgement, Recipe
from imgops.spec.resolve import resolve
from imgops.spec.result import Verdict


def judge_for(sources: Sequence[Source], recipe: Recipe, pace: Pace) -> Judge:
    assert isinstance(recipe.operation, Judgement)
    masks = list(zip(sources, recipe.operands, strict=True))[1 if recipe.operation.number else 2 :]
    return Judge(recipe, recipe.operation, [is_silhouette(*mask, recipe, pace) for mask in masks])


def _read_through(source: Source, pace: Pace) -> None:
    for _ in sweep([source], resolve("read", Options(), [source.header]), lambda band: None, pace):
        pass


def judge(
    bench: Workbench, sources: Sequence[Source], pace: Pace, again: bool = False
) -> tuple[Verdict, Sequence[Source]]:
    """The verdict; and the sources, ready for more passes if `again` says that some may follow."""
    headers, verify = [source.header for source in sources], "verify" in bench.task.options
    sources = once_if_identical(sources)
    if again or verify:
        sources = for_several_passes(sources, pace.threads)
    try:
        recipe = bench.recipe(headers)
    except ShapeError as error:
        for source in sources[:2]:  # damage outranks a difference
            _read_through(source, pace)
        return Verdict(False, message=str(error)), sources
    probe = judge_for(sources, recipe, pace)
    verdict = probe.verdict(measure(probe, sources, recipe, pace), headers[0].name)
    if verify:
        from imgops.job import witness

        assert isinstance(recipe.operation, Judgement)
        witness.recount(verdict, sources, recipe, recipe.operation)
    return verdict, sources
