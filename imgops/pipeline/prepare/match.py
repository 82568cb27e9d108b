"""Brings each channel of a page of B to the median of A's, by a gain or an offset, for --match."""

from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import INTEGER_RANGES, may_differ_in_units
from imgops.core.header import Header
from imgops.core.options import Options
from imgops.errors import OperandError
from imgops.pipeline.prepare.pages import Page, store_as

_TABULATED_TYPES = ("uint8", "uint16")  # these have few enough values for a histogram and a look-up table


class Units(NamedTuple):
    """How one channel's stored values give the values that are matched: stored × scale + offset."""

    scale: float = 1
    offset: float = 0


class Matched(NamedTuple):
    """A page of B after matching."""

    page: Page
    amounts: list[float]  # the gain or the offset of each colour channel
    clipped: int  # how many valid samples no longer fitted B's type


def require_matchable(a: Header, b: Header, options: Options) -> None:
    """Raise an OperandError unless each of B's channels has one in A to be matched with."""
    if a.spec.colour_count not in (1, b.spec.colour_count):
        raise OperandError(
            f"--match {options.match}: {a.name} has {a.spec.colour_count} channels but {b.name} has "
            f"{b.spec.colour_count}; add --gray, or pick the same channels of both with --select"
        )


def match_page(page: Page, b: Header, reference: Page, a: Header, options: Options) -> Matched:
    """Return a page of B with the medians that the `reference` page of A has, over the pixels that count in both."""
    valid_in_b = page.valid_samples(b.spec)
    conditions = [reference.valid_samples(a.spec), valid_in_b, _visible(reference, a), _visible(page, b)]
    samples = np.array(page.samples, order="C")
    amounts, clipped = [], 0
    for channel in range(b.spec.colour_count):
        channel_of_a = min(channel, a.spec.colour_count - 1)
        counted = _all_of([_channel(condition, channel) for condition in conditions if condition is not None])
        values_of_a, values_of_b = reference.samples[..., channel_of_a], page.samples[..., channel]
        if counted is not None and not counted.any():
            raise OperandError(f"--match: {a.name} and {b.name} have no valid pixel in common; leave it out")

        units_of_a, units_of_b = _units(a, channel_of_a, a, options), _units(b, channel, a, options)
        median_of_a = _median(values_of_a, counted, a.name, units_of_a, options)
        median_of_b = _median(values_of_b, counted, b.name, units_of_b, options)
        gain, offset = (median_of_a / median_of_b, 0.0) if options.match == "gain" else (1.0, median_of_a - median_of_b)
        amounts.append(gain if options.match == "gain" else offset)

        # The same change, in B's stored values.
        stored_offset = (units_of_b.offset * (gain - 1) + offset) / units_of_b.scale
        valid = None if valid_in_b is None else _channel(valid_in_b, channel)
        clipped += _apply(samples[..., channel], gain, stored_offset, valid, b)
    return Matched(page._replace(samples=samples), amounts, clipped)


def _visible(page: Page, header: Header) -> Array | None:
    """Return which pixels are not fully transparent, or None without alpha."""
    return page.samples[..., -1:] != 0 if header.spec.has_alpha else None


def _channel(condition: Array, channel: int) -> Array:
    """Return one channel of a condition, which may have a single channel for all."""
    return condition[..., min(channel, condition.shape[-1] - 1)]


def _all_of(conditions: list[Array]) -> Array | None:
    """Return where all the conditions hold, or None if there are none."""
    return np.logical_and.reduce(conditions) if conditions else None


def _units(header: Header, channel: int, a: Header, options: Options) -> Units:
    """Return the units in which an image's channel is matched: its real values, or else A's stored values."""
    spec = header.spec
    if options.mixed == "raw":
        return Units()
    if spec.scaling and spec.has_scale:
        return Units(spec.scaling.scales[channel], spec.scaling.offsets[channel])
    is_rescaled = may_differ_in_units(spec.dtype, a.spec.dtype) or spec.dtype == a.spec.dtype
    if options.mixed == "scale" and is_rescaled and not a.spec.has_scale:
        return Units(a.spec.full_scale / spec.full_scale)
    return Units()


def _median(samples: Array, counted: Array | None, name: str, units: Units, options: Options) -> float:
    """Return the median of the counted samples in these units. Raise an OperandError if no gain can be based on it."""
    values = samples.ravel() if counted is None else samples[counted]
    if samples.dtype.name not in INTEGER_RANGES:
        plain = refined = float(np.median(values.astype(np.float64)))
    elif samples.dtype.name in _TABULATED_TYPES:
        histogram = np.bincount(values)
        levels = np.flatnonzero(histogram)
        plain, refined = _median_of_levels(levels, histogram[levels])
    else:
        plain, refined = _median_of_levels(*np.unique(values, return_counts=True))

    lowest = min(median * units.scale + units.offset for median in (plain, refined))
    if options.match == "gain" and not lowest > 0:
        raise OperandError(
            f"--match gain: {name} has a median of {plain * units.scale + units.offset:g}, and a gain needs one "
            "above 0; use --match offset, or --crop to an area that is lit"
        )
    return refined * units.scale + units.offset


def _median_of_levels(levels: Array, counts: Array) -> tuple[float, float]:
    """Return the median of integers that have these distinct values and counts; and that median between two steps.

    Two dark frames may both have the median 4, although one is 10% brighter. So the second result also uses how the
    samples divide around that level. That makes sense only where the levels are the steps of a quantized signal.
    """
    ends = np.cumsum(counts)
    total = int(ends[-1])
    lower, upper = np.searchsorted(ends, [(total - 1) // 2, total // 2], side="right")
    plain = (float(levels[lower]) + float(levels[upper])) / 2
    if lower != upper:
        return plain, plain

    centres = ends - counts / 2  # the rank in the middle of each level
    direction = 1 if total / 2 > centres[lower] else -1
    gap, opposite_gap = (
        abs(float(levels[index]) - plain) if 0 <= index < len(levels) else None
        for index in (lower + direction, lower - direction)
    )
    is_quantization_step = gap is not None and gap in (1, opposite_gap)
    return plain, float(np.interp(total / 2, centres, levels)) if is_quantization_step else plain


def _apply(samples: Array, gain: float, offset: float, valid: Array | None, header: Header) -> int:
    """Change the valid samples of one channel in place, rounding once. Return how many of them are clipped."""
    spec = header.spec
    if (gain, offset) == (1, 0):
        return 0
    is_tabulated = spec.dtype in _TABULATED_TYPES
    inputs = np.arange(INTEGER_RANGES[spec.dtype][1] + 1) if is_tabulated else samples
    values = inputs.astype(np.float64) * gain + offset
    stored = store_as(values, spec)
    if spec.dtype in INTEGER_RANGES:
        rounded = np.rint(values)
        is_clipped = (rounded < INTEGER_RANGES[spec.dtype][0]) | (rounded > spec.full_scale)
    else:
        is_clipped = np.isinf(stored)

    if is_tabulated:
        is_clipped = is_clipped.take(samples) if is_clipped.any() else np.array(False)
        stored = stored.take(samples)
    np.copyto(samples, stored, where=True if valid is None else valid)
    return int(np.count_nonzero(is_clipped if valid is None else is_clipped & valid))
