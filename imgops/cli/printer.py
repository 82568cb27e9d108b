"""Prints a command's results as they come, and what concerns them all at the end."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from imgops.batch.jobs import Job
from imgops.cli.terminal import Terminal
from imgops.commands.run import Run
from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.keywords import flag
from imgops.core.results import Result, exit_code
from imgops.report.text import number, plural, verdict_lines


class Printer:
    """Results go to standard output, unless an image or JSON does; messages go to standard error."""

    def __init__(self, terminal: Terminal, run: Run) -> None:
        self._terminal, self._run, self._plan, self._options = terminal, run, run.plan, run.plan.batch.options
        self._outcomes = Counter[str]()  # in the summary's words
        self._statuses = set[str]()
        self._clipped = Counter[str]()  # by type
        self._verified = self._clipped_files = self._nodata_collisions = 0
        self._with_metrics: list[tuple[str, Result]] = []
        self._frame_counts = set[int]()
        self._flat_fielded: Result | None = None  # one stands for all, as they share their flat and dark
        if run.plan.hint:
            self._warn(run.plan.hint)

    def _tell(self, line: str | None) -> None:
        if line and not self._options.quiet:
            self._terminal.say(line, error=self._options.output == "-" or self._options.json)

    def _warn(self, message: str) -> None:
        if not self._options.quiet:
            self._terminal.complain(message)

    def _count(self, title: str, result: Result) -> None:
        self._statuses.add(result.status)
        self._outcomes[outcome(result, self._run.reports_actions)] += 1
        self._verified += bool(result.verified)
        self._nodata_collisions += result.nodata_collisions
        if clipped := (result.clipped or 0) - result.nodata_collisions:
            self._clipped[str(result.dtype)] += clipped
            self._clipped_files += 1
        if result.frames:
            self._frame_counts.add(result.frames)
        if result.averaged_frames:
            self._flat_fielded = result
        if result.verdict is not None and result.verdict.metrics:
            self._with_metrics.append((title, result))

    def show(self, job: Job, result: Result) -> None:
        self._count(job.title, result)
        if self._options.json:
            from imgops.report import jsonl

            self._terminal.say(jsonl.line(jsonl.record_of(result, self._options.verify)))
        if result.status == "ok" and result.message and not self._run.reports_actions:
            self._warn(result.message)
        if result.status in ("error", "mismatch"):
            self._terminal.complain(str(result.message))
        elif result.status == "unpaired" and self._run.unpaired_is_error:
            self._terminal.complain(f"unpaired: {result.message}; use --unpaired skip to let that pass")
        elif self._options.json:
            return
        elif self._run.reports_actions:
            self._tell(accepted(result))
        elif self._plan.many:
            self._tell(in_brief(result, job.names))
        else:
            for line in in_full(result, job.names):
                self._tell(line)

    def finish(self) -> int:
        """Print what concerns all the results, and give the exit code."""
        plan = self._plan
        if plan.many and self._frame_counts:
            self._tell(frames_combined(self._frame_counts))
        if result := self._flat_fielded:
            self._tell(frames_averaged(result.averaged_frames or {}))
            if result.dead_samples:
                self._warn(dead_samples(result.dead_samples, str(result.dtype)))
        if self._clipped and not self._options.is_given("overflow"):
            files = self._clipped_files if plan.many else None
            self._warn(clipping(self._clipped.total(), " or ".join(self._clipped), files))
        if self._nodata_collisions:
            self._warn(giving_way(self._nodata_collisions))
        if plan.many and self._with_metrics:
            from imgops.report.metrics import metric_table

            for line in metric_table(self._with_metrics):
                self._tell(line)
        if plan.many:
            self._tell(summary(self._outcomes, self._verified, plan.passed_over))
        elif plan.passed_over:
            self._tell(passed_over(plan.passed_over))
        if not self._options.dry_run:
            for report in plan.reports:
                self._tell(f"report written to {report.name}")
        return exit_code(self._statuses, self._run.unpaired_is_error)


# MERGED:
# The lines that a command prints about its results.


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


def outcome(result: Result, is_action: bool) -> str:
    """What the summary calls a result."""
    if is_action and result.status in ("ok", "skipped"):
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
        f"where the result is {'NaN' if dtype in FLOAT_TYPES else 0}"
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
