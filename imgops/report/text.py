"""Formats verdicts, metrics and numbers as plain text, for the terminal and for use inside the other reports."""

import re
from collections.abc import Mapping, Sequence
from math import hypot, inf, isnan
from typing import Any

from imgops.core.results import ADJUSTMENTS, NEED_A_PEAK, Result, Sample, Verdict

_MOST_REGIONS_SHOWN = 5
_MOST_VALUES_SHOWN = 8  # of a statistic that has a value for each channel

# Control characters, undecodable bytes, and marks that break or reorder a line. In a file name they could forge output.
_UNPRINTABLE = "[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def escape_unprintable(text: str) -> str:
    """Return the text with control characters and the like written as backslash escapes."""
    return text if text.isprintable() else re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def format_number(value: float | None, digits: int = 6) -> str:
    """Return an integer in full, a float with this many significant digits, and None as "nodata"."""
    if value is None:
        return "nodata"
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def format_count(count: int, noun: str) -> str:
    """Return the count with its noun in the singular or the plural, such as "1 file" or "3 files"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


# Verdicts.


def outcome_word(result: Result) -> str:
    """Return what the text calls the outcome of a comparison. It is more exact than the status, which JSON has.

    A pair that differs, but within what the options allow, has "passed". A file that only one folder has was "removed"
    from A or "added" in B.
    """
    verdict = result.verdict
    if result.status == "equal" and verdict is not None and (verdict.max or verdict.differing or verdict.forgiven):
        return "passed"
    if result.status == "unpaired":
        return "removed" if result.a else "added"
    return result.status


def verdict_lines(verdict: Verdict) -> list[str]:
    """Return the lines that describe a verdict: its counts, message, worst sample, bounding box and metrics."""
    lines = []
    if verdict.pixels is not None:
        lines.append(format_differing(verdict))
    if verdict.message:
        lines.append(verdict.message)
    if verdict.worst:
        if worst_skips_forgiven(verdict):
            largest = "largest remaining difference"
        else:
            largest = f"largest difference {format_number(verdict.max)}"
        lines.append(f"{largest} at {format_position(verdict.worst)}: {format_sample_values(verdict.worst)}")
    if verdict.bbox:
        x, y, width, height = verdict.bbox
        lines.append(f"bounding box x={x}, y={y}, width {width}, height {height}")
    if names := metrics_to_show(verdict):
        lines.append(_format_metrics(verdict, names))
    adjustments = {name: getattr(verdict, name) for name in ADJUSTMENTS if getattr(verdict, name) is not None}
    if adjustments:
        lines.append(f"B was adjusted for {format_statistics(adjustments)}")
    for region in (verdict.regions or ())[:_MOST_REGIONS_SHOWN]:
        x, y, width, height = region.bbox
        page = "" if region.page is None else f" of page {region.page}"
        lines.append(
            f"region at x={x}, y={y}{page}, width {width}, height {height}: "
            f"{format_count(region.pixels, 'pixel')}, largest difference {format_number(region.max)}"
        )
    return lines


def format_statistics(values_by_name: Mapping[str, Any]) -> str:
    """Return named numbers, or lists of them, as in "low 3, high [200, 210, 190]"."""
    return ", ".join(
        _format_adjustment(name, value) if name in ADJUSTMENTS else f"{name} {_format_statistic(value)}"
        for name, value in values_by_name.items()
    )


def _format_adjustment(name: str, value: Any) -> str:
    """Return what --align or --match did. For several pages or frames, return only the largest shift, or the range."""
    if name == "angle":
        return f"angle {min(value):g}° to {max(value):g}°" if isinstance(value, list) else f"angle {value:g}°"
    if not isinstance(value, list):  # a flat field's gain has this name too
        return f"{name} {format_number(value)}"
    if not isinstance(value[0], list):
        return f"{name} {_format_statistic(value if len(value) > 1 else value[0])}"
    if name == "shift":
        return f"shift up to {format_number(max(hypot(*shift) for shift in value), 4)} pixels"
    amounts = [amount for of_channels in value for amount in of_channels]
    return f"{name} {format_number(min(amounts))} to {format_number(max(amounts))}"


def format_region_boxes(verdict: Verdict) -> str:
    """Return the boxes of the largest regions on one line, in the form that --crop and --ignore take."""
    regions = verdict.regions or ()
    boxes = [",".join(map(str, region.bbox)) for region in regions[:_MOST_REGIONS_SHOWN]]
    return f"regions as X,Y,W,H: {' '.join(boxes)}{' ...' if len(regions) > len(boxes) else ''}"


def _format_statistic(value: Any) -> str:
    """Return a number, or the first few of a list of numbers, as text."""
    if not isinstance(value, list):
        return format_number(value)
    shown = list(map(format_number, value[:_MOST_VALUES_SHOWN]))
    if len(value) > _MOST_VALUES_SHOWN:
        shown.append("...")
    return f"[{', '.join(shown)}]"


def format_differing(verdict: Verdict) -> str:
    """Return how many pixels differ, such as "5 of 100 pixels differ (5%), 2 forgiven"."""
    line = f"{verdict.differing} of {format_count(verdict.pixels or 0, verdict.unit)} differ"
    if verdict.differing:
        line += f" ({format_percentage(verdict)})"
    elif verdict.max and not (verdict.forgiven or verdict.below_min_area):
        line += " by more than is allowed"
    if verdict.region_count:
        line += f" in {format_count(verdict.region_count, 'region')}"
    if verdict.forgiven:
        line += f", {verdict.forgiven} forgiven"
    if verdict.below_min_area:
        line += f", not counting {verdict.below_min_area} in smaller regions"
    if verdict.left_out:
        line += f"; {verdict.left_out} more of A lie outside B"
    return line


def format_percentage(verdict: Verdict) -> str:
    """Return the percentage of pixels that differ, to three digits, or to more if it would wrongly round to 100."""
    percent = 100 * (verdict.differing or 0) / (verdict.pixels or 1)
    digits = 3
    while percent < 100 and f"{percent:.{digits}g}" == "100":
        digits += 1
    return "<0.001%" if 0 < percent < 0.001 else f"{percent:.{digits}g}%"


def worst_skips_forgiven(verdict: Verdict) -> bool:
    """Return whether `worst` is only the worst of the unforgiven pixels, so that `max` may belong to a forgiven one."""
    return bool(verdict.forgiven and verdict.differing)


def format_position(sample: Sample) -> str:
    """Return where a sample lies, such as "x=3, y=4, channel 0, page 2" or "index [0, 9]"."""
    if sample.tensor_index is not None:
        words = [f"index {list(sample.tensor_index)}"]
    else:
        words = [f"x={sample.x}", f"y={sample.y}", f"channel {sample.channel_name or sample.channel}"]
        if sample.axes and sample.axes != ("page",):
            words += [f"{axis}={index}" for axis, index in zip(sample.axes, sample.page, strict=False)]
        elif any(sample.page):
            words.append(f"page {sample.page[0]}")
    if sample.part:
        words.append(f"part {sample.part}")
    return ", ".join(words)


def format_sample_values(sample: Sample) -> str:
    """Return a sample's value in A and in B, with 6, 9 or 17 digits: the fewest that make them look different."""
    compared_a = sample.a if sample.real_a is None else sample.real_a
    compared_b = sample.b if sample.real_b is None else sample.real_b
    for digits in (6, 9, 17):
        if format_number(compared_a, digits) != format_number(compared_b, digits):
            break

    def format_value(stored: float | None, real: float | None) -> str:
        text = format_number(stored, digits)
        return text if real is None else f"{text} (real {format_number(real, digits)})"

    return f"A is {format_value(sample.a, sample.real_a)}, B is {format_value(sample.b, sample.real_b)}"


# Metrics.


def metrics_to_show(verdict: Verdict) -> list[str]:
    """Return the names of the metrics to print: MAE, RMSE and PSNR if they are informative, then those asked for."""
    usual = ("mae", "rmse", "psnr") if verdict.worst and verdict.mae != inf else ()
    with_value = [name for name in usual if getattr(verdict, name) is not None]
    return list(dict.fromkeys([*with_value, *verdict.metrics]))


def metric_value(verdict: Verdict, name: str) -> float | None:
    """Return a metric as it is shown, ranked and averaged: None for NaN, and infinity for the PSNR of equal images."""
    value = getattr(verdict, name)
    if name == "psnr" and value is None and verdict.rmse == 0:
        return inf
    return None if value is None or isnan(value) else value


def metric_label(name: str) -> str:
    """Return a metric's name as it is printed: in capitals if it is an abbreviation."""
    return name if name in ("max", "cosine", "deltae") else name.upper()


def metric_unit(name: str) -> str:
    """Return a metric's unit with a space before it, or "" if it has none."""
    return " dB" if name in ("psnr", "sqnr") else ""


def format_metric(name: str, value: float | None) -> str:
    """Return a metric's value with the number of digits that suits that metric, and without its unit."""
    if value is None:
        return "no value"
    if metric_unit(name):  # decibels
        return f"{value:.2f}"
    if name in ("ssim", "cosine"):
        # Good scores differ only after several nines, and nothing but a perfect one may look like 1.
        usual_decimals = 4 if name == "ssim" else 6
        for decimals in (usual_decimals, 6, 9):
            text = f"{value:.{decimals}f}"
            if value == 1 or float(text) != 1:
                return text
        return repr(value)
    return format_number(value, 4 if name in ("mae", "rmse", "deltae") else 6)


def format_metric_with_unit(name: str, value: float | None) -> str:
    """Return a metric's value followed by its unit, or "no value"."""
    text = format_metric(name, value)
    return text if value is None else text + metric_unit(name)


def _format_metrics(verdict: Verdict, names: Sequence[str]) -> str:
    """Return these metrics as one line. The peak is printed after the last metric that depends on it."""
    entries = {}
    for name in names:
        value = metric_value(verdict, name)
        text = "has no value" if value is None else format_metric_with_unit(name, value)
        entries[name] = f"{metric_label(name)} {text}"

    with_peak = [name for name in names if name in NEED_A_PEAK]
    if with_peak and verdict.peak is not None:
        entries[with_peak[-1]] += f" (peak {format_number(verdict.peak)})"
    return ", ".join(entries.values())
