"""Results in words, for the terminal and for the other reports."""

import re
from math import inf

from imgops.spec.verdict import Sample, Verdict

# Controls, bytes that are no text, and marks that reorder a line: in a file's name they could forge output.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return text if text.isprintable() else _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return "nodata"
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def place(sample: Sample) -> str:
    if sample.tensor_index is not None:
        return f"index {list(sample.tensor_index)}"
    page = f", page {sample.page[0]}" if any(sample.page) else ""
    return f"x={sample.x}, y={sample.y}, channel {sample.channel}{page}"


def values(sample: Sample) -> str:
    """Both values, with as many digits as it takes to tell them apart."""
    digits = next((n for n in (6, 9) if number(sample.a, n) != number(sample.b, n)), 17)
    return f"A is {number(sample.a, digits)}, B is {number(sample.b, digits)}"


def share(verdict: Verdict) -> str:
    return f"{100 * (verdict.differing or 0) / (verdict.pixels or 1):.3g}%"


def verdict_lines(verdict: Verdict) -> list[str]:
    lines = []
    if verdict.pixels is not None:
        lines.append(
            f"{verdict.differing} of {plural(verdict.pixels, 'pixel')} differ"
            + f" ({share(verdict)})" * bool(verdict.differing)
        )
    if verdict.message:
        lines.append(verdict.message)
    if verdict.worst:
        lines.append(f"largest difference {number(verdict.max)} at {place(verdict.worst)}: {values(verdict.worst)}")
    if verdict.bbox:
        lines.append("bounding box x={}, y={}, width {}, height {}".format(*verdict.bbox))
    if verdict.worst and verdict.mae != inf:
        psnr = f", PSNR {verdict.psnr:.2f} dB" if verdict.psnr is not None else ""
        lines.append(f"MAE {number(verdict.mae, 4)}, RMSE {number(verdict.rmse, 4)}{psnr}")
    return lines
