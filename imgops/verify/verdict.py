"""A verdict's counts and metrics, recomputed."""

from collections.abc import Callable, Sequence
from math import inf, isclose, isfinite, log10, sqrt
from typing import Any, NamedTuple, Self, assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import common_type, full_scale
from imgops.core.recipe import Recipe, VerdictParams
from imgops.core.results import Metric, Verdict
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement
from imgops.errors import MismatchError
from imgops.verify import cv
from imgops.verify.comparison import apart, compared, in_steps, number_for, ulps_apart
from imgops.verify.sides import Side, any_of, is_on
from imgops.verify.storing import channel

_SSIM_REACH = 5
_SLACK = {"psnr": 1e-9, "sqnr": 1e-9, "cosine": 1e-9, "ssim": 2e-5}  # besides a billionth of any figure


class Recount(NamedTuple):
    added: dict[str, float]
    greatest: dict[str, float]

    def merge(self, other: Self) -> Self:
        added = {name: value + other.added[name] for name, value in self.added.items()}
        return type(self)(added, {name: max(value, other.greatest[name]) for name, value in self.greatest.items()})


class _BothSides(Measurement):
    def __init__(self, silhouettes: dict[int, bool]) -> None:
        self._silhouettes = silhouettes

    def sides(self, block: Block, recipe: Recipe[VerdictParams]) -> list[Side]:
        return [Side.of(block, recipe, index, with_alpha=recipe.spec.alpha) for index in recipe.with_role("operand")]

    def values(self, sides: Sequence[Side], recipe: Recipe[VerdictParams], steps: bool) -> list[Array]:
        values = compared(sides, steps)
        if recipe.spec.alpha and recipe.alpha == "keep" and not any(side.operand.quant for side in sides):
            for x, side in zip(values, sides, strict=True):
                x[..., -1:] = side.alpha_as(common_type(*(each.operand.working_dtype for each in sides)))
        return values

    def reals(self, sides: Sequence[Side], recipe: Recipe[VerdictParams]) -> Sequence[Array]:
        a, *b = self.values(sides, recipe, steps=False)
        number = np.array([number_for(sides[0], each) for each in recipe.params.number or ()])
        return np.broadcast_arrays(a, b[0] if b else number)

    def counted(self, block: Block, recipe: Recipe[VerdictParams]) -> Array:
        y, x = np.ogrid[block.frame[-2], block.frame[-1]]
        counted = np.ones(block.extent, bool)
        for left, top, width, height in recipe.params.rectangles:
            counted &= ~((left <= x) & (x < left + width) & (top <= y) & (y < top + height))
        for index in recipe.with_role("ignore"):
            counted &= ~is_on(block.arrays[index], recipe.operands[index], self._silhouettes[index])[..., 0]
        return counted


class Recounter(_BothSides):
    def _distances(self, sides: Sequence[Side], recipe: Recipe[VerdictParams]) -> tuple[Array, Array]:
        params, steps = recipe.params, in_steps(recipe)
        a, *b = self.values(sides, recipe, steps)
        seconds: Sequence[Any] = params.number or b
        parts = [
            apart(channel(a, i, len(seconds)), each, sides, steps, params.tolerance, params.rtol)
            for i, each in enumerate(seconds)
        ]
        gap, differs = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        if (missing := any_of(side.missing for side in sides)) is not None:
            absent = np.sum([side.missing for side in sides if side.missing is not None], axis=0)
            lone = (absent == 1) & ~np.logical_and(*map(np.isnan, self.reals(sides, recipe)))
            gap[missing], differs[missing] = np.where(lone, inf, 0)[missing], lone[missing]
        return gap, differs

    def accumulate(self, block: Block, recipe: Recipe[VerdictParams]) -> Recount:
        params, sides, counted = recipe.params, self.sides(block, recipe), self.counted(block, recipe)
        gap, differs = self._distances(sides, recipe)
        gap, differs = gap[counted], differs & counted[..., None]
        *_, rows, columns = np.nonzero(differs.any(axis=-1))
        rows, columns = rows + block.region[-2].start, columns + block.region[-1].start
        missing = any_of(side.missing for side in sides)
        added: dict[str, Any] = {
            "pixels": len(gap),
            "missing": 0 if missing is None else np.count_nonzero(missing[counted]),
            "differing": np.count_nonzero(differs) if params.counts_samples else rows.size,
            "total": cv.total(gap),
            "squares": cv.total(cv.multiply(gap, gap)) if gap.size else 0,
        }
        translucent = [(side.alpha != full_scale(side.operand.dtype))[..., 0] & counted for side in sides]
        # The box's left and top are negated, so that all four edges merge by their maximum.
        edges = {"left": -columns, "top": -rows, "right": columns + 1, "bottom": rows + 1}
        greatest = {name: float(edge.max()) if edge.size else -inf for name, edge in edges.items()}
        greatest |= {"max": float(gap.max(initial=0)), "shows alpha": float(np.any(translucent))}
        if params.metrics or params.peak is None:
            self._add_metrics(added, greatest, sides, recipe, counted)
        return Recount(added, greatest)

    def _add_metrics(
        self,
        added: dict[str, Any],
        greatest: dict[str, float],
        sides: Sequence[Side],
        recipe: Recipe[VerdictParams],
        counted: Array,
    ) -> None:
        a, b = self.reals(sides, recipe)
        missing = any_of(side.missing for side in sides)
        present = counted[..., None] & np.ones(a.shape, bool) & (True if missing is None else ~missing)
        own = counted[..., None] & np.isfinite(a) & (True if sides[0].missing is None else ~sides[0].missing)
        greatest["reach"] = float(np.abs(a[own]).max(initial=0))
        if "ulp" in recipe.params.metrics:
            greatest["ulp"] = float(ulps_apart(a, b, sides)[present].max(initial=0))
        if not {"sqnr", "cosine"} & set(recipe.params.metrics):
            return
        a, b = (np.where(present & np.isfinite(a) & np.isfinite(b), x, 0) for x in (a, b))
        error, colours = cv.subtract(a, b), a.shape[-1] - (recipe.spec.alpha and recipe.alpha == "keep")
        for name, (x, y) in {"aa": (a, a), "bb": (b, b), "ab": (a, b), "errors": (error, error)}.items():
            products = cv.multiply(x, y)
            added[name], added[f"alpha {name}"] = cv.total(products[..., :colours]), cv.total(products[..., colours:])


class Similarity(_BothSides):
    halo = _SSIM_REACH

    def __init__(self, silhouettes: dict[int, bool], channels: int, peak: float) -> None:
        super().__init__(silhouettes)
        self._channels, self._peak = channels, peak

    def accumulate(self, block: Block, recipe: Recipe[VerdictParams]) -> Recount:
        sides = self.sides(block, recipe)
        a, b = self.reals(sides, recipe)
        present = self.counted(block, recipe)[..., None] & np.isfinite(a)
        if (missing := any_of(side.missing for side in sides)) is not None:
            present &= ~missing
        a, b = (cv.divide(np.where(present, x, 0), self._peak) for x in (a, b))
        taps = cv.exp(-(np.arange(-_SSIM_REACH, _SSIM_REACH + 1.0) ** 2) / 4.5)
        mean_a, mean_b, aa, bb, ab = (cv.filter_planes(x, taps / taps.sum()) for x in (a, b, a * a, b * b, a * b))
        levels, cross = mean_a * mean_a + mean_b * mean_b, mean_a * mean_b
        similarity = cv.divide(
            (2 * cross + 1e-4) * (2 * (ab - cross) + 9e-4), (levels + 1e-4) * (aa + bb - levels + 9e-4)
        )
        is_whole = cv.filter_planes(present, np.ones(taps.size)) > taps.size**2 - 0.5
        wanted = (*block.inner, slice(0, self._channels))
        kept = similarity[wanted][is_whole[wanted]]
        return Recount({"windows": kept.size, "total": cv.total(kept)}, {})


def _metric(
    metric: Metric, found: dict[str, float], channels: int, peak: float, similarity: Callable[[], Recount]
) -> float | None:
    samples = found["pixels"] * channels - found["missing"] or 1
    rmse, undefined = sqrt(found["squares"] / samples), found["max"] == inf
    aa, bb, ab, errors = (
        found.get(name, 0) + (found.get(f"alpha {name}", 0) if found["shows alpha"] else 0)
        for name in ("aa", "bb", "ab", "errors")
    )
    out_of_range = undefined or not isfinite(aa + bb + errors) or (found["max"] > 0 and not errors)
    match metric:
        case "max":
            return found["max"]
        case "mae":
            return found["total"] / samples
        case "rmse":
            return rmse
        case "psnr":
            return (20 * log10(peak) - 20 * log10(rmse) if peak else -inf) if 0 < rmse < inf else None
        case "ulp":
            return inf if undefined else found["ulp"]
        case "sqnr":
            return None if out_of_range else inf if not errors else 10 * (log10(aa) - log10(errors)) if aa else -inf
        case "cosine":
            return None if out_of_range else 1.0 if not errors else ab / sqrt(aa) / sqrt(bb) if aa and bb else 0.0
        case "ssim":
            windows, total = (0, 0) if undefined or (found["max"] and not peak) else similarity().added.values()
            return total / windows if windows and isfinite(total) else None
    assert_never(metric)


def _passes(verdict: Verdict, params: VerdictParams) -> bool:
    """Whether the verdict's own figures, which have been confirmed, make it equal."""
    assert verdict.pixels is not None and verdict.differing is not None
    amount, percent = params.allow or (0, False)
    too_many = verdict.differing * (100 if percent else 1) > amount * (verdict.pixels if percent else 1)
    if too_many and params.limits_differing:
        return False
    values = verdict._asdict() | ({"psnr": inf} if verdict.max == 0 else {})
    return verdict.max != inf and all(
        values[metric] is not None and (values[metric] >= limit if at_least else values[metric] <= limit)
        for metric, at_least, limit in params.requirements
    )


def check(
    verdict: Verdict,
    recipe: Recipe[VerdictParams],
    silhouettes: dict[int, bool],
    make_pass: Callable[[Measurement], Any],
    name: str,
) -> None:
    """What --antialiasing forgives is not judged: the differing and the forgiven pixels are checked together."""
    params: VerdictParams = recipe.params
    recount = make_pass(Recounter(silhouettes))
    found = recount.added | recount.greatest
    channels = recipe.shape[-1] - (recipe.spec.alpha and recipe.alpha == "keep" and not found["shows alpha"])
    peak = params.peak or found["reach"]
    real_peak = peak * (max(recipe.operands[0].quant.scales) if recipe.operands[0].quant and in_steps(recipe) else 1)
    left, top, right, bottom = -found["left"], -found["top"], found["right"], found["bottom"]
    expected: dict[str, Any] = {
        "pixels": found["pixels"] * (recipe.shape[-1] if params.counts_samples else 1),
        "differing": found["differing"] - (verdict.forgiven or 0),
    }
    if not verdict.forgiven:
        expected["bbox"] = (left, top, right - left, bottom - top) if found["differing"] else None
    metrics: Any = ("max", "mae", "rmse", "psnr", *params.metrics)
    for metric in metrics:
        expected[metric] = _metric(
            metric, found, channels, peak, lambda: make_pass(Similarity(silhouettes, channels, real_peak or 1))
        )
    if params.assumes_peak and verdict.peak is None:  # like the choice of types, this is taken as given
        expected["psnr"] = None
    else:
        expected["peak"] = float(peak)
    for figure, theirs in (expected | {"equal": _passes(verdict, params)}).items():
        ours = getattr(verdict, figure)
        comparable = isinstance(theirs, float) and ours is not None
        if ours != theirs and not (comparable and isclose(ours, theirs, rel_tol=1e-9, abs_tol=_SLACK.get(figure, 0))):
            raise MismatchError(f"{name}: verification failed: {figure} is {ours}, but OpenCV makes it {theirs}")
