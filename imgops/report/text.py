"""Results in words, for the terminal and for the other reports."""

import re
from collections.abc import Sequence
from math import inf, isnan

from imgops.core.results import NEED_A_PEAK, Sample, Verdict

# Controls, bytes that are no text, and marks that reorder a line: in a file's name they could forge output.
_UNPRINTABLE = "[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def printable(text: str) -> str:
    return text if text.isprintable() else re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return "nodata"
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def place(sample: Sample) -> str:
    if sample.tensor_index is not None:
        words = [f"index {list(sample.tensor_index)}"]
    else:
        words = [f"x={sample.x}", f"y={sample.y}", f"channel {sample.channel_name or sample.channel}"]
        if sample.axes and sample.axes != ("page",):
            words += [f"{axis}={index}" for axis, index in zip(sample.axes, sample.page, strict=False)]
        elif any(sample.page):
            words.append(f"page {sample.page[0]}")
    return ", ".join([*words, f"part {sample.part}"] if sample.part else words)


def values(sample: Sample) -> str:
    """Both values, with as many digits as it takes to tell them apart."""
    compared_a = sample.a if sample.real_a is None else sample.real_a
    compared_b = sample.b if sample.real_b is None else sample.real_b
    digits = next((n for n in (6, 9) if number(compared_a, n) != number(compared_b, n)), 17)

    def value(stored: float | None, real: float | None) -> str:
        return number(stored, digits) + ("" if real is None else f" (real {number(real, digits)})")

    return f"A is {value(sample.a, sample.real_a)}, B is {value(sample.b, sample.real_b)}"


def share(verdict: Verdict) -> str:
    """The share that differs, to three digits, or as many as keep it from looking like all."""
    percent = 100 * (verdict.differing or 0) / (verdict.pixels or 1)
    digits = 3
    while percent < 100 and f"{percent:.{digits}g}" == "100":
        digits += 1
    return "<0.001%" if 0 < percent < 0.001 else f"{percent:.{digits}g}%"


def metric_label(name: str) -> str:
    return name if name in ("max", "cosine") else name.upper()


def metric_unit(name: str) -> str:
    return " dB" if name in ("psnr", "sqnr") else ""


def metric_value(verdict: Verdict, name: str) -> float | None:
    """The metric as it is ranked and averaged: None if it has no value."""
    value = getattr(verdict, name)
    if name == "psnr" and value is None and verdict.rmse == 0:
        return inf
    return None if value is None or isnan(value) else value


def metric_number(name: str, value: float | None) -> str:
    if value is None:
        return "no value"
    if metric_unit(name):
        return f"{value:.2f}"
    if name in ("ssim", "cosine"):  # the nines are what tells one from another, and only 1 is perfect
        texts = (f"{value:.{digits}f}" for digits in (4 if name == "ssim" else 6, 6, 9))
        return next((text for text in texts if value == 1 or float(text) != 1), repr(value))
    return number(value, 4 if name in ("mae", "rmse") else 6)


def metric_with_unit(name: str, value: float | None) -> str:
    return metric_number(name, value) + ("" if value is None else metric_unit(name))


def shown_metrics(verdict: Verdict) -> list[str]:
    """The usual figures where they have something to say, and then those that were asked for."""
    usual = ("mae", "rmse", "psnr") if verdict.worst and verdict.mae != inf else ()
    with_value = [name for name in usual if getattr(verdict, name) is not None]
    return list(dict.fromkeys([*with_value, *verdict.metrics]))


def metrics_line(verdict: Verdict, names: Sequence[str]) -> str:
    def figure(name: str) -> str:
        value = metric_value(verdict, name)
        if value is None:
            return f"{metric_label(name)} has no value"
        return f"{metric_label(name)} {metric_with_unit(name, value)}"

    figures = {name: figure(name) for name in names}
    with_peak = [name for name in names if name in NEED_A_PEAK]
    if with_peak and verdict.peak is not None:
        figures[with_peak[-1]] += f" (peak {number(verdict.peak)})"
    return ", ".join(figures.values())


def count_line(verdict: Verdict) -> str:
    line = f"{verdict.differing} of {plural(verdict.pixels or 0, verdict.unit)} differ"
    if verdict.differing:
        line += f" ({share(verdict)})"
    return f"{line}, {verdict.forgiven} forgiven" if verdict.forgiven else line


def worst_is_of_the_rest(verdict: Verdict) -> bool:
    """Whether `worst` is among the pixels that were not forgiven, so that `max` may be another pixel's."""
    return bool(verdict.forgiven and verdict.differing)


def verdict_lines(verdict: Verdict) -> list[str]:
    lines = []
    if verdict.pixels is not None:
        lines.append(count_line(verdict))
    if verdict.message:
        lines.append(verdict.message)
    if verdict.worst:
        largest = "remaining difference" if worst_is_of_the_rest(verdict) else f"difference {number(verdict.max)}"
        lines.append(f"largest {largest} at {place(verdict.worst)}: {values(verdict.worst)}")
    if verdict.bbox:
        lines.append("bounding box x={}, y={}, width {}, height {}".format(*verdict.bbox))
    if names := shown_metrics(verdict):
        lines.append(metrics_line(verdict, names))
    return lines
