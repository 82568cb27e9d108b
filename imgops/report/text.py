"""Results in words, for the terminal and for the other reports."""

import re
from collections import Counter
from math import inf
from typing import Any

from imgops.spec.result import Result, Sample, Verdict

# Controls, bytes that are no text, and marks that reorder a line: in a file's name they could forge output.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_ORDER = ("ok", "equal", "different", "unpaired", "skipped", "error", "mismatch")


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


def _operands(result: Result) -> str:
    return " and ".join(name for name in (result.a, result.b) if name)


def _figure(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(number, value[:8]))}{', ...' * (len(value) > 8)}]"
    return number(value)


def _written(result: Result) -> str:
    return ", ".join(
        [
            f"{result.dtype} of shape {result.shape}",
            *(f"{name} {_figure(value)}" for name, value in (result.measured or {}).items()),
        ]
    )


def in_full(result: Result) -> list[str]:
    """The lines for a command's only result."""
    if result.verdict is not None:
        first, *rest = verdict_lines(result.verdict)
        lines = [
            f"{result.status}: {first}",
            *rest,
            *([f"highlight written to {result.output}"] if result.output else []),
        ]
    elif result.status == "ok":
        lines = [f"wrote {result.output}: {_written(result)}"] if result.output != "-" else []
    else:
        lines = [in_brief(result) or f"skipped: {result.output} exists"]
    return [*lines, f"verified with OpenCV: {result.checked}"] if result.checked else lines


def in_brief(result: Result) -> str | None:
    """The line for one result among many, if it is worth one."""
    if result.status == "different" and result.verdict is not None:
        lines = verdict_lines(result.verdict)
        return (
            f"different: {'; '.join(lines)}"
            if result.verdict.pixels is None
            else f"different: {_operands(result)}: {'; '.join(lines[:2])}"
        )
    if result.status == "unpaired":
        return f"unpaired: {result.message}"
    if result.message == "dry run":
        if result.shape is None:
            return f"would compare {_operands(result)}" if result.b else f"would read {result.a}"
        return f"would write {result.output} from {_operands(result)}: {_written(result)}"
    return None


def summary(statuses: Counter[str], verified: int, dry_run: bool) -> str:
    words = {"ok": "written", "error": "failed", "mismatch": "failed verification"} | (
        {"skipped": "checked, with nothing computed"} if dry_run else {}
    )
    parts = [f"{statuses[status]} {words.get(status, status)}" for status in _ORDER if statuses[status]]
    return ", ".join(parts) + (f"; {verified} verified with OpenCV, every sample" if verified else "")


def clipping(samples: int, dtype: str, files: int | None) -> str:
    where = "" if files is None else f" in {plural(files, 'file')}"
    return (
        f"{plural(samples, 'sample')}{where} did not fit {dtype} and {'was' if samples == 1 else 'were'} clipped; "
        "use a wider --dtype to keep them, or --overflow saturate to accept that"
    )


def info_lines(name: str, info: dict[str, Any]) -> list[str]:
    span = "no finite samples" if info["min"] is None else f"range {number(info['min'])} to {number(info['max'])}"
    lines = [f"{name}: {info['format']}, {info['description']}, {info['dtype']}, {span}"]
    for key, value in info["metadata"].items():
        if isinstance(value, dict):
            value = ", ".join(f"{inner}={each}" for inner, each in value.items())
        lines.append(f"  {key}: {', '.join(map(str, value)) if isinstance(value, list) else value}")
    return lines
