"""The lines that a command prints about its results."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from imgops.report.text import number, plural, verdict_lines
from imgops.spec.dtypes import FLOATS
from imgops.spec.option import flag
from imgops.spec.result import Result

_WORDS = {"ok": "written", "error": "failed", "mismatch": "failed verification"}
_CHECKED = "checked, with nothing computed"
_ORDER = ("written", "equal", "different", "replaced", "added", "removed", "unpaired", "skipped", _CHECKED, "kept")


def _figure(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(number, value[:8]))}{', ...' * (len(value) > 8)}]"
    return number(value)


def _written(result: Result) -> str:
    return ", ".join(
        [
            f"{result.dtype} of shape {result.shape}",
            *([f"from {plural(result.frames, 'frame')}"] if result.frames else []),
            *(f"{name} {_figure(value)}" for name, value in (result.measured or {}).items()),
        ]
    )


def in_full(result: Result, names: Sequence[str]) -> list[str]:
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
        lines = [in_brief(result, names) or f"skipped: {result.output} exists"]
    return [*lines, f"verified with OpenCV: {result.checked}"] if result.checked else lines


def in_brief(result: Result, names: Sequence[str]) -> str | None:
    """The line for one result among many, if it is worth one. `names` are those of its operands."""
    operands = " and ".join(names)
    if result.status == "different" and result.verdict is not None:
        lines = verdict_lines(result.verdict)
        return (
            f"different: {'; '.join(lines)}"
            if result.verdict.pixels is None
            else f"different: {operands}: {'; '.join(lines[:2])}"
        )
    if result.status in ("unpaired", "added"):
        return f"{result.status}: {result.message}"
    if result.message == "dry run":
        if result.shape is None:
            return f"would compare {operands}" if result.b else f"would read {result.a}"
        return f"would write {result.output} from {operands}: {_written(result)}"
    return None


def accepted(result: Result) -> str | None:
    """The line for one file of `accept`, unless it passes."""
    if not result.output:
        return None if result.status == "equal" else result.message
    why = "" if result.verdict is None else f" ({verdict_lines(result.verdict)[0]})"
    return f"{result.message}: {result.output}{why}"


def outcome(verb: str, result: Result) -> str:
    """What the summary calls a result."""
    if verb == "accept" and result.status in ("ok", "skipped"):
        return str(result.message) if result.output else "kept"
    return _CHECKED if result.message == "dry run" else _WORDS.get(result.status, result.status)


def passed_over(files: int) -> str:
    return f"{plural(files, 'file')} passed over as no image{'s' * (files != 1)}"


def summary(outcomes: Counter[str], verified: int, others: int) -> str:
    """`others` counts the files that are no images."""
    words = [word for word in _ORDER if word in outcomes] + sorted(outcomes.keys() - _ORDER)
    parts = [", ".join(f"{outcomes[word]} {word}" for word in words)]
    if verified:
        parts.append(f"{verified} verified with OpenCV, every sample")
    if others:
        parts.append(passed_over(others))
    return "; ".join(parts)


def frames_combined(counts: Collection[int]) -> str:
    """Say how many frames went into each of several results."""
    fewest, most = min(counts), max(counts)
    return f"each result is from {plural(most, 'frame') if fewest == most else f'{fewest} to {most} frames'}"


def frames_averaged(counts: Mapping[str, int]) -> str:
    """Say how many frames went into the flat and the darks."""
    return ", ".join(f"{flag(role)} is from {plural(count, 'frame')}" for role, count in counts.items())


def dead_samples(samples: int, dtype: str) -> str:
    return (
        f"the flat is not above its dark in {plural(samples, 'sample')}, "
        f"where the result is {'NaN' if dtype in FLOATS else 0}"
    )


def giving_way(samples: int) -> str:
    return (
        f"{plural(samples, 'valid sample')} came out as the nodata value, and gave way to it by one step; "
        "choose a value that no result has with --nodata"
    )


def clipping(samples: int, dtype: str, files: int | None) -> str:
    where = "" if files is None else f" in {plural(files, 'file')}"
    return (
        f"{plural(samples, 'sample')}{where} did not fit {dtype} and {'was' if samples == 1 else 'were'} clipped; "
        "use a wider --dtype to keep them, or --overflow saturate to accept that"
    )
