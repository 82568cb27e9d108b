"""The verifier's side of a job. Importing this loads OpenCV."""

from collections.abc import Sequence
from typing import BinaryIO

from imgops.formats.shared.quiet import muted
from imgops.job.passes import alone, conduct
from imgops.model import Source
from imgops.spec.recipe import Judgement, Operand, Recipe, Statistics
from imgops.spec.verdict import Verdict
from imgops.verify.check import Checker
from imgops.verify.comparison import Recounter, check_verdict
from imgops.verify.operands import Ink, measure
from imgops.verify.statistics import audit

__all__ = ["Checker", "audit", "audit_statistics", "is_silhouette", "measure", "read_back", "recount"]


def is_silhouette(mask: Source, operand: Operand, recipe: Recipe) -> bool:
    return operand.alpha and measure(Ink(), [mask], alone(recipe, operand)).silhouette


def audit_statistics(statistics: Statistics, sources: Sequence[Source], recipe: Recipe) -> float:
    survey = audit(recipe.operation, statistics, sources[0].header.name)
    return conduct(survey, lambda probe: measure(probe, sources, recipe))


def recount(verdict: Verdict, sources: Sequence[Source], recipe: Recipe, operation: Judgement) -> None:
    first_mask = 1 if operation.number else 2
    silhouettes = [
        is_silhouette(*mask, recipe) for mask in list(zip(sources, recipe.operands, strict=True))[first_mask:]
    ]
    check_verdict(
        verdict, measure(Recounter(operation, silhouettes), sources, recipe), operation, sources[0].header.name
    )


def read_back(checker: Checker, png: BinaryIO) -> None:
    png.seek(0)
    with muted():  # libpng has opinions on colour profiles
        checker.check_png(png.read())
