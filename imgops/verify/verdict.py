"""Checks a verdict of `compare`: its counts, bounding box, metrics and outcome.

One pass recomputes the counts and sums that all of those follow from, and more are made only for SSIM and regions.
Which pixels --antialiasing forgives is not checked: only that the differing and the forgiven pixels add up.

Every new metric needs a case in `_compute_metric`, and any new sum that it needs goes in `_sum_for_metrics`.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import inf, isclose, isfinite, log10, prod, sqrt
from typing import Any, NamedTuple, Self, assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import common_type, full_scale
from imgops.core.option_types import Tolerance
from imgops.core.params import VerdictParams
from imgops.core.recipe import Recipe
from imgops.core.results import MOST_REGIONS, ChangedRegion, Metric, Verdict
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement
from imgops.errors import MismatchError
from imgops.verify import cv
from imgops.verify.colour_difference import SLACK, colour_differences
from imgops.verify.compare import compares_steps, compute_distance, count_ulps, round_like, values_to_compare
from imgops.verify.regions import list_regions
from imgops.verify.samples import ReferenceSamples, any_of, mask_is_on
from imgops.verify.storing import channel_for_constant

# How far a verdict's metric may be from the verifier's, because of rounding.
_RELATIVE_SLACK = 1e-9
_ABSOLUTE_SLACK = {"psnr": 1e-9, "sqnr": 1e-9, "cosine": 1e-9, "ssim": 2e-5, "deltae": SLACK}

# SSIM's Gaussian window, and its two constants for a peak of 1.
_SSIM_RADIUS = 5
_SSIM_SIGMA = 1.5
_SSIM_C1 = 1e-4
_SSIM_C2 = 9e-4


def confirm_verdict(
    verdict: Verdict,
    recipe: Recipe[VerdictParams],
    alpha_only_masks: dict[int, bool],
    make_pass: Callable[[Measurement], Any],
    name: str,
) -> None:
    """Raise a MismatchError unless the verdict's fields are those that the verifier computes.

    `make_pass` runs a measurement over the inputs. `alpha_only_masks` says, by input index, which masks of --ignore
    have their shape only in their alpha.
    """
    expected_fields = _recompute_fields(verdict, recipe, alpha_only_masks, make_pass)
    expected_fields["equal"] = _should_be_equal(verdict, recipe.params)
    for field, expected in expected_fields.items():
        actual = getattr(verdict, field)
        if actual == expected:
            continue
        are_numbers = isinstance(expected, float) and actual is not None
        slack = _ABSOLUTE_SLACK.get(field, 0)
        if not (are_numbers and isclose(actual, expected, rel_tol=_RELATIVE_SLACK, abs_tol=slack)):
            raise MismatchError(f"{name}: verification failed: {field} is {actual}, but OpenCV makes it {expected}")


def _recompute_fields(
    verdict: Verdict,
    recipe: Recipe[VerdictParams],
    alpha_only_masks: dict[int, bool],
    make_pass: Callable[[Measurement], Any],
) -> dict[str, Any]:
    """Return what the verdict's counts, box, metrics and peak should be, by the names of its fields."""
    params = recipe.params
    totals = make_pass(_DifferenceMeasurement(alpha_only_masks))
    sums, maxima = totals.sums, totals.maxima

    # Pixels whose colour difference is very near the tolerance may or may not differ. These sums have them differ.
    most_differing = sums["differing"] - (verdict.forgiven or 0) - (verdict.below_min_area or 0)
    expected: dict[str, Any] = {
        "pixels": sums["pixels"] * (recipe.shape[-1] if params.counts_samples else 1),
        "differing": min(max(verdict.differing or 0, most_differing - sums["borderline"]), most_differing),
    }
    if not verdict.forgiven and not sums["borderline"]:  # otherwise it is not known just which pixels differ
        left, top = -maxima["negated left"], -maxima["negated top"]
        expected["bbox"] = (left, top, maxima["right"] - left, maxima["bottom"] - top) if sums["differing"] else None
        if params.lists_regions:
            expected |= _recompute_regions(make_pass(_DifferingPixelsMeasurement(alpha_only_masks)), recipe)

    # An alpha that is opaque everywhere is left out of the metrics.
    channels = recipe.shape[-1]
    if _has_kept_alpha(recipe) and not maxima["is translucent"]:
        channels -= 1
    peak = params.peak or maxima["magnitude of a"]
    quant = recipe.operands[0].quant
    real_peak = peak * max(quant.scales) if quant and compares_steps(recipe) else peak

    def measure_ssim() -> _Totals:
        return make_pass(_SsimMeasurement(alpha_only_masks, channels, real_peak or 1))

    metrics: tuple[Metric, ...] = ("max", "mae", "rmse", "psnr", *params.metrics)
    for metric in metrics:
        expected[metric] = _compute_metric(metric, totals, channels, peak, measure_ssim)
    if params.assumes_peak_of_one and verdict.peak is None:  # the decision that 1 is not the peak goes unchecked
        expected["psnr"] = None
    else:
        expected["peak"] = float(peak)
    return expected


def _recompute_regions(pieces: "_DifferingPixels", recipe: Recipe[VerdictParams]) -> dict[str, Any]:
    """Return the fields of a verdict that follow from its regions. One page at a time is labelled whole."""
    *outer, rows, columns, _ = recipe.shape
    pages, y, x, distances = (np.concatenate(parts) for parts in zip(*pieces.pieces, strict=True))
    regions: list[ChangedRegion] = []
    for page in np.unique(pages).tolist():
        on_page = pages == page
        differs, plane = np.zeros((rows, columns), bool), np.zeros((rows, columns))
        differs[y[on_page], x[on_page]] = True
        plane[y[on_page], x[on_page]] = distances[on_page]
        regions += list_regions(differs, plane, recipe.params.min_area, page if prod(outer) > 1 else None)

    regions.sort(key=lambda region: (-region.pixels, region.page, region.bbox[1], region.bbox[0]))
    expected: dict[str, Any] = {"regions": tuple(regions[:MOST_REGIONS]), "region_count": len(regions), "bbox": None}
    if regions:
        lefts, tops, widths, heights = np.array([region.bbox for region in regions]).T
        left, top = lefts.min(), tops.min()
        expected["bbox"] = left, top, (lefts + widths).max() - left, (tops + heights).max() - top
    if not recipe.params.counts_samples:
        expected["differing"] = sum(region.pixels for region in regions)
    return expected


def _should_be_equal(verdict: Verdict, params: VerdictParams) -> bool:
    """Return whether the verdict's own counts and metrics satisfy --allow and --require."""
    assert verdict.pixels is not None and verdict.differing is not None
    allowed, is_percentage = params.allow or (0, False)
    too_many = verdict.differing * 100 > allowed * verdict.pixels if is_percentage else verdict.differing > allowed
    if (too_many and params.checks_differing_count) or verdict.max == inf:
        return False

    values = verdict._asdict()
    if verdict.max == 0:
        values["psnr"] = inf
    return all(
        values[metric] is not None and (values[metric] >= limit if at_least else values[metric] <= limit)
        for metric, at_least, limit in params.requirements
    )


class _Totals(NamedTuple):
    """Named numbers from a pass, of which some merge by adding and some by their maximum."""

    sums: dict[str, float]
    maxima: dict[str, float]

    def merge(self, other: Self) -> Self:
        """Return the totals of both sets of blocks together."""
        sums = {name: value + other.sums[name] for name, value in self.sums.items()}
        maxima = {name: max(value, other.maxima[name]) for name, value in self.maxima.items()}
        return type(self)(sums, maxima)


def _compute_metric(
    metric: Metric, totals: _Totals, channels: int, peak: float, measure_ssim: Callable[[], _Totals]
) -> float | None:
    """Return a metric from the totals of `_DifferenceMeasurement`, or None where it is undefined."""
    sums, maxima = totals
    samples = (sums["pixels"] * channels - sums["missing"]) or 1
    max_distance = maxima["distance"]
    rmse = sqrt(sums["squared distances"] / samples)
    match metric:
        case "max":
            return max_distance
        case "mae":
            return sums["distances"] / samples
        case "rmse":
            return rmse
        case "psnr":
            if not 0 < rmse < inf:
                return None
            return 20 * log10(peak) - 20 * log10(rmse) if peak else -inf
        case "ulp":
            return inf if max_distance == inf else maxima["ulps"]
        case "sqnr" | "cosine":
            return _compute_product_metric(metric, totals)
        case "ssim":
            if max_distance == inf or (max_distance and not peak):
                return None
            ssim = measure_ssim().sums
            return ssim["total"] / ssim["windows"] if ssim["windows"] and isfinite(ssim["total"]) else None
        case "deltae":
            has_value = sums["coloured pixels"] and max_distance != inf
            return sums["colour differences"] / sums["coloured pixels"] if has_value else None
    assert_never(metric)


def _compute_product_metric(metric: Metric, totals: _Totals) -> float | None:
    """Return the SQNR or the cosine similarity, or None if a distance is infinite or a sum overflows or underflows."""
    sums, maxima = totals

    def sum_of(name: str) -> float:
        return sums[name] + (sums[f"alpha {name}"] if maxima["is translucent"] else 0)

    aa, bb, ab, errors = map(sum_of, ("aa", "bb", "ab", "errors"))  # Σa², Σb², Σab and Σ(a − b)²
    if maxima["distance"] == inf or not isfinite(aa + bb + errors) or (maxima["distance"] > 0 and not errors):
        return None
    if metric == "sqnr":
        if not errors:
            return inf
        return 10 * (log10(aa) - log10(errors)) if aa else -inf
    if not errors:
        return 1.0
    return ab / sqrt(aa) / sqrt(bb) if aa and bb else 0.0


class _VerdictMeasurement(Measurement):
    """Base class for the passes over A and B that leave out the ignored pixels."""

    def __init__(self, alpha_only_masks: dict[int, bool]) -> None:
        self._alpha_only_masks = alpha_only_masks

    def _counted_pixels(self, block: Block, recipe: Recipe[VerdictParams]) -> Array:
        """Return which of the block's pixels lie outside all the rectangles and masks of --ignore."""
        y, x = np.ogrid[block.outer_region[-2], block.outer_region[-1]]
        counted = np.ones(block.extent, bool)
        for left, top, width, height in recipe.params.rectangles:
            counted &= ~((left <= x) & (x < left + width) & (top <= y) & (y < top + height))
        for index in recipe.indices_with_role("ignore"):
            counted &= ~mask_is_on(block.arrays[index], recipe.operands[index], self._alpha_only_masks[index])[..., 0]
        return counted


class _DifferenceMeasurement(_VerdictMeasurement):
    """The pass that every field of a verdict but SSIM follows from."""

    def accumulate(self, block: Block, recipe: Recipe[VerdictParams]) -> _Totals:
        """Return a block's counts, the box around its differing pixels, and the sums and maximum of |a − b|."""
        params = recipe.params
        operands = _read_operands(block, recipe)
        counted = self._counted_pixels(block, recipe)
        missing = any_of(samples.missing for samples in operands)
        distance, differs = _compute_distances(operands, missing, recipe)
        colour_sums = {"borderline": 0.0}
        if params.needs_colour_differences:
            differs, colour_sums = _apply_colour_differences(operands, differs, counted, missing, recipe)
        distance = distance[counted]
        differs = differs & counted[..., None]

        *_, rows, columns = np.nonzero(differs.any(axis=-1))
        rows = rows + block.region[-2].start
        columns = columns + block.region[-1].start
        sums: dict[str, Any] = {
            "pixels": len(distance),
            "missing": 0 if missing is None else np.count_nonzero(missing[counted]),
            "differing": np.count_nonzero(differs) if params.counts_samples else rows.size,
            "distances": cv.total(distance),
            "squared distances": cv.total(cv.multiply(distance, distance)) if distance.size else 0,
            **colour_sums,
        }

        # The box's left and top are negated, so that all four edges merge by their maximum.
        edges = {"negated left": -columns, "negated top": -rows, "right": columns + 1, "bottom": rows + 1}
        maxima = {name: float(edge.max()) if edge.size else -inf for name, edge in edges.items()}
        maxima["distance"] = float(distance.max(initial=0))
        translucent = [(samples.alpha != full_scale(samples.operand.dtype))[..., 0] & counted for samples in operands]
        maxima["is translucent"] = float(np.any(translucent))

        if params.metrics or params.peak is None:
            extra = _sum_for_metrics(operands, counted, missing, recipe)
            sums |= extra.sums
            maxima |= extra.maxima
        return _Totals(sums, maxima)


class _DifferingPixels(NamedTuple):
    """For each block: the page, y, x and largest distance of each of its differing pixels."""

    pieces: list[tuple[Array, ...]]

    def merge(self, other: Self) -> Self:
        """Return the pixels of both sets of blocks."""
        self.pieces.extend(other.pieces)
        return self


class _DifferingPixelsMeasurement(_VerdictMeasurement):
    """The pass that collects the differing pixels, from which the regions follow."""

    def accumulate(self, block: Block, recipe: Recipe[VerdictParams]) -> _DifferingPixels:
        """Return a block's differing pixels."""
        operands = _read_operands(block, recipe)
        counted = self._counted_pixels(block, recipe)
        missing = any_of(samples.missing for samples in operands)
        distance, differs = _compute_distances(operands, missing, recipe)
        if recipe.params.needs_colour_differences:
            differs, _ = _apply_colour_differences(operands, differs, counted, missing, recipe)
        found = np.nonzero(differs.any(axis=-1) & counted)
        *outer, y, x = (indices + span.start for indices, span in zip(found, block.region, strict=True))
        return _DifferingPixels([(np.ravel_multi_index(outer, recipe.shape[:-3]), y, x, distance[found].max(axis=-1))])


def _apply_colour_differences(
    operands: Sequence[ReferenceSamples],
    differs: Array,
    counted: Array,
    missing: Array | None,
    recipe: Recipe[VerdictParams],
) -> tuple[Array, dict[str, float]]:
    """Return which samples differ under any tolerance in de, given those that are not equal; and the sums for ΔE."""
    params, colours = recipe.params, recipe.colour_count
    differences = colour_differences(operands, params.number, colours)[..., 0]
    has_colour = counted if missing is None else counted & ~missing.any(axis=-1)
    sums = {"coloured pixels": float(has_colour.sum()), "colour differences": cv.total(differences[has_colour])}
    if params.tolerance.unit != "de":
        return differs, sums | {"borderline": 0}
    excess = differences - float(params.tolerance.amount)
    is_forgiven = np.broadcast_to((excess <= -SLACK)[..., None], differs.shape).copy()
    is_forgiven[..., colours:] = False  # alpha
    if missing is not None:
        is_forgiven &= ~missing
    return differs & ~is_forgiven, sums | {"borderline": float(np.count_nonzero(counted & (abs(excess) < SLACK)))}


class _SsimMeasurement(_VerdictMeasurement):
    """The pass for SSIM, over the first `channels` channels."""

    halo = _SSIM_RADIUS

    def __init__(self, alpha_only_masks: dict[int, bool], channels: int, peak: float) -> None:
        super().__init__(alpha_only_masks)
        self._channels = channels
        self._peak = peak

    def accumulate(self, block: Block, recipe: Recipe[VerdictParams]) -> _Totals:
        """Return the number and the total SSIM of a block's windows that have no ignored or missing sample."""
        operands = _read_operands(block, recipe)
        a, b = _real_value_pair(operands, recipe)
        counted = self._counted_pixels(block, recipe)[..., None] & np.isfinite(a)
        missing = any_of(samples.missing for samples in operands)
        if missing is not None:
            counted &= ~missing
        a, b = (cv.divide(np.where(counted, values, 0), self._peak) for values in (a, b))

        gaussian = cv.exp(-(np.arange(-_SSIM_RADIUS, _SSIM_RADIUS + 1.0) ** 2) / (2 * _SSIM_SIGMA**2))
        taps = gaussian / gaussian.sum()
        mean_a, mean_b, mean_aa, mean_bb, mean_ab = (cv.filter_planes(x, taps) for x in (a, b, a * a, b * b, a * b))
        squared_means = mean_a * mean_a + mean_b * mean_b
        product_of_means = mean_a * mean_b
        covariance = mean_ab - product_of_means
        variances = mean_aa + mean_bb - squared_means
        ssim = cv.divide(
            (2 * product_of_means + _SSIM_C1) * (2 * covariance + _SSIM_C2),
            (squared_means + _SSIM_C1) * (variances + _SSIM_C2),
        )

        window_is_complete = cv.filter_planes(counted, np.ones(taps.size)) > taps.size**2 - 0.5
        wanted = (*block.inner, slice(0, self._channels))
        windows = ssim[wanted][window_is_complete[wanted]]
        return _Totals({"windows": windows.size, "total": cv.total(windows)}, {})


def _has_kept_alpha(recipe: Recipe) -> bool:
    """Return whether the last channel that is compared is an alpha, and is not treated as data."""
    return recipe.spec.has_alpha and recipe.alpha_mode == "keep"


def _read_operands(block: Block, recipe: Recipe) -> list[ReferenceSamples]:
    """Return the samples of A, and of B unless that is a number."""
    indices = recipe.indices_with_role("operand")
    return [ReferenceSamples.from_block(block, recipe, index, with_alpha=recipe.spec.has_alpha) for index in indices]


def _values_with_common_alpha(operands: Sequence[ReferenceSamples], recipe: Recipe, in_steps: bool) -> list[Array]:
    """Return `values_to_compare`, with both operands' alphas converted to one type, so that opaque equals opaque."""
    arrays = values_to_compare(operands, in_steps)
    if _has_kept_alpha(recipe) and not any(samples.operand.quant for samples in operands):
        common = common_type(*(samples.operand.converted_dtype for samples in operands))
        for values, samples in zip(arrays, operands, strict=True):
            values[..., -1:] = samples.alpha_as(common)
    return arrays


def _real_value_pair(operands: Sequence[ReferenceSamples], recipe: Recipe[VerdictParams]) -> Sequence[Array]:
    """Return the real values of A and B, broadcast to one shape."""
    arrays = _values_with_common_alpha(operands, recipe, in_steps=False)
    if len(arrays) == 1:
        arrays.append(np.array([round_like(number, operands[0].operand) for number in recipe.params.number or ()]))
    return np.broadcast_arrays(*arrays)


def _compute_distances(
    operands: Sequence[ReferenceSamples], missing: Array | None, recipe: Recipe[VerdictParams]
) -> tuple[Array, Array]:
    """Return each sample's distance |a − b|, and whether it differs.

    A sample that is missing in both operands has the distance 0. A sample that is missing in only one operand is
    infinitely far from the other, unless both are NaN.
    """
    params = recipe.params
    tolerance = Tolerance(Fraction(0)) if params.tolerance.unit == "de" else params.tolerance
    in_steps = compares_steps(recipe)
    a, *b_arrays = _values_with_common_alpha(operands, recipe, in_steps)
    b_values: Sequence[Any] = params.number or b_arrays  # one number for all channels, one for each, or a single array
    parts = []
    for index, b in enumerate(b_values):
        a_channel = channel_for_constant(a, index, len(b_values))
        parts.append(compute_distance(a_channel, b, operands, in_steps, tolerance, params.rtol))
    distance, differs = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))

    if missing is not None:
        times_missing = np.sum([samples.missing for samples in operands if samples.missing is not None], axis=0)
        a_real, b_real = _real_value_pair(operands, recipe)
        missing_in_one = (times_missing == 1) & ~(np.isnan(a_real) & np.isnan(b_real))
        distance[missing] = np.where(missing_in_one, inf, 0)[missing]
        differs[missing] = missing_in_one[missing]
    return distance, differs


def _sum_for_metrics(
    operands: Sequence[ReferenceSamples], counted_pixels: Array, missing: Array | None, recipe: Recipe[VerdictParams]
) -> _Totals:
    """Return A's largest magnitude, and if those metrics are asked for, the most ulps and the sums of products."""
    metrics = recipe.params.metrics
    a, b = _real_value_pair(operands, recipe)
    counted = np.broadcast_to(counted_pixels[..., None], a.shape)
    counted_in_a = counted & np.isfinite(a)
    if operands[0].missing is not None:
        counted_in_a &= ~operands[0].missing
    counted_in_both = counted if missing is None else counted & ~missing

    maxima = {"magnitude of a": float(np.abs(a[counted_in_a]).max(initial=0))}
    if "ulp" in metrics:
        maxima["ulps"] = float(count_ulps(a, b, operands)[counted_in_both].max(initial=0))

    sums = {}
    if "sqnr" in metrics or "cosine" in metrics:
        is_usable = counted_in_both & np.isfinite(a) & np.isfinite(b)
        a, b = np.where(is_usable, a, 0), np.where(is_usable, b, 0)
        error = cv.subtract(a, b)
        colours = a.shape[-1] - _has_kept_alpha(recipe)
        for name, (x, y) in {"aa": (a, a), "bb": (b, b), "ab": (a, b), "errors": (error, error)}.items():
            products = cv.multiply(x, y)
            sums[name] = cv.total(products[..., :colours])
            sums[f"alpha {name}"] = cv.total(products[..., colours:])
    return _Totals(sums, maxima)
