"""A verdict on two sources."""

from collections.abc import Sequence

from imgops.comparing.differences import Judge
from imgops.engine.stream import Pace, sweep
from imgops.job.inputs import Inputs, once_if_identical
from imgops.job.passes import for_several_passes, is_silhouette, measure
from imgops.model import Source
from imgops.spec.geometry import ShapeError
from imgops.spec.options import Options
from imgops.spec.recipe import Judgement, Recipe
from imgops.spec.resolve import resolve
from imgops.spec.verdict import Verdict


def judge_for(sources: Sequence[Source], recipe: Recipe, pace: Pace) -> Judge:
    assert isinstance(recipe.operation, Judgement)
    masks = list(zip(sources, recipe.operands, strict=True))[1 if recipe.operation.number else 2 :]
    return Judge(recipe, recipe.operation, [is_silhouette(*mask, recipe, pace) for mask in masks])


def _read_through(source: Source, pace: Pace) -> None:
    for _ in sweep([source], resolve("read", Options(), [source.header]), lambda band: None, pace):
        pass


def check_pair(inputs: Inputs) -> Verdict | None:
    """--dry-run: the verdict, if the headers decide it."""
    try:
        inputs.recipe()
    except ShapeError as error:
        return Verdict(False, message=str(error))
    return None


def judge(inputs: Inputs, pace: Pace) -> Verdict:
    """Whether B equals A. Operands that disagree in size or meaning are different, and damage is an error."""
    headers, verify = [source.header for source in inputs.sources], "verify" in inputs.options
    sources = once_if_identical(inputs.sources)
    if verify:
        sources = for_several_passes(sources, pace.threads)
    try:
        recipe = inputs.recipe(None, headers)
    except ShapeError as error:
        for source in sources[:2]:  # damage outranks a difference
            _read_through(source, pace)
        return Verdict(False, message=str(error))
    probe = judge_for(sources, recipe, pace)
    verdict = probe.verdict(measure(probe, sources, recipe, pace), headers[0].name)
    if verify:
        from imgops.job import witness

        assert isinstance(recipe.operation, Judgement)
        witness.recount(verdict, sources, recipe, recipe.operation)
    return verdict
