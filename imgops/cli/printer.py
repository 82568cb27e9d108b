"""Prints a command's results as they come, and what concerns them all at the end."""

from collections import Counter

from imgops.batch.model import Job
from imgops.batch.plan import Plan
from imgops.cli import lines
from imgops.cli.terminal import Terminal
from imgops.spec.result import Result, exit_code


class Printer:
    """Results go to standard output, unless an image or JSON does; messages go to standard error."""

    def __init__(self, terminal: Terminal, verb: str, plan: Plan) -> None:
        self._terminal, self._verb, self._plan, self._options = terminal, verb, plan, plan.batch.options
        self._outcomes = Counter[str]()  # in the summary's words
        self._statuses = set[str]()
        self._clipped = Counter[str]()  # by type
        self._verified = self._clipped_files = self._gave_way = 0
        self._with_metrics: list[tuple[str, Result]] = []
        self._frame_counts = set[int]()
        self._flat_fielded: Result | None = None  # one stands for all, as they share their flat and dark
        if plan.hint:
            self._warn(plan.hint)

    def _tell(self, line: str | None) -> None:
        if line and "quiet" not in self._options:
            self._terminal.say(line, error=self._options["output"] == "-" or "json" in self._options)

    def _warn(self, message: str) -> None:
        if "quiet" not in self._options:
            self._terminal.complain(message)

    def _count(self, title: str, result: Result) -> None:
        self._statuses.add(result.status)
        self._outcomes[lines.outcome(self._verb, result)] += 1
        self._verified += bool(result.verified)
        self._gave_way += result.gave_way
        if clipped := (result.clipped or 0) - result.gave_way:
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
        if "json" in self._options:
            from imgops.report import jsonl

            self._terminal.say(jsonl.line(jsonl.record_of(result, "verify" in self._options)))
        if result.status == "ok" and result.message and self._verb != "accept":
            self._warn(result.message)
        if result.status in ("error", "mismatch"):
            self._terminal.complain(str(result.message))
        elif result.status == "unpaired" and self._verb != "verdict":
            self._terminal.complain(f"unpaired: {result.message}; use --unpaired skip to let that pass")
        elif "json" in self._options:
            return
        elif self._verb == "accept":
            self._tell(lines.accepted(result))
        elif self._plan.many:
            self._tell(lines.in_brief(result, job.names))
        else:
            for line in lines.in_full(result, job.names):
                self._tell(line)

    def finish(self) -> int:
        """Print what concerns all the results, and give the exit code."""
        plan = self._plan
        if plan.many and self._frame_counts:
            self._tell(lines.frames_combined(self._frame_counts))
        if result := self._flat_fielded:
            self._tell(lines.frames_averaged(result.averaged_frames or {}))
            if result.dead_samples:
                self._warn(lines.dead_samples(result.dead_samples, str(result.dtype)))
        if self._clipped and "overflow" not in self._options:
            files = self._clipped_files if plan.many else None
            self._warn(lines.clipping(self._clipped.total(), " or ".join(self._clipped), files))
        if self._gave_way:
            self._warn(lines.giving_way(self._gave_way))
        if plan.many and self._with_metrics:
            from imgops.report.metrics import metric_table

            for line in metric_table(self._with_metrics):
                self._tell(line)
        if plan.many:
            self._tell(lines.summary(self._outcomes, self._verified, plan.passed_over))
        elif plan.passed_over:
            self._tell(lines.passed_over(plan.passed_over))
        if "dry_run" not in self._options:
            for report in plan.reports:
                self._tell(f"report written to {report.name}")
        return exit_code(self._statuses, self._verb == "verdict")
