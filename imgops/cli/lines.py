"""The lines that a command prints about its results."""

from collections import Counter
from typing import Any

from imgops.report.text import number, plural, verdict_lines
from imgops.spec.result import Result

_ORDER = ("ok", "equal", "different", "unpaired", "skipped", "error", "mismatch")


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
