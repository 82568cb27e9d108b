"""Runs a command whose options have been parsed, prints its results and returns the exit code.

`Printer` prints each result as it comes, and at the end the warnings and the summary that concern them all. The
functions after it word those lines.
"""

import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from typing import Any

from imgops.batch.jobs import Job
from imgops.cli.terminal import Terminal
from imgops.commands.command import Command
from imgops.commands.run import Run
from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.keywords import flag
from imgops.core.options import Options
from imgops.core.results import Result, exit_code
from imgops.errors import ImgopsError
from imgops.report.text import format_count, format_number, verdict_lines

_MOST_VALUES_SHOWN = 8  # of a statistic that has a value for each channel

# What the summary calls each outcome, and the order in which it lists them. Any others follow alphabetically.
_LABELS_BY_STATUS = {"ok": "written", "error": "failed", "mismatch": "failed verification"}
_DRY_RUN_LABEL = "checked, with nothing computed"
_LABEL_ORDER = (
    "written",
    "equal",
    "different",
    "replaced",
    "added",
    "removed",
    "unpaired",
    "skipped",
    _DRY_RUN_LABEL,
    "kept",
)


def execute(command: Command, arguments: Sequence[str], options: Options) -> int:
    """Run the command on its operands, and return the exit code."""
    with closing(Terminal()) as terminal:
        if command.load_run_class is None:
            return _print_info(terminal, command, arguments, options)
        progress = terminal.show_progress if terminal.is_interactive and not options.quiet else None
        fork = sys.platform == "linux"  # no thread has started yet, so workers can be forked with everything imported
        with command.load_run_class()(command, arguments, options, fork, progress) as run:
            printer = Printer(terminal, run)
            with closing(run.results()) as results:
                for job, result in zip(run.plan.jobs, results, strict=True):
                    printer.print_result(job, result)
    return printer.finish()


def _print_info(terminal: Terminal, command: Command, arguments: Sequence[str], options: Options) -> int:
    """Print what `info` finds in each file, and return the exit code."""
    from imgops.commands.info import describe_all
    from imgops.report import jsonl
    from imgops.report.info import info_lines

    code = 0
    for name, description in describe_all(command.load_operation(options), arguments, options):
        record = {"a": name, "b": None, "output": None}
        if isinstance(description, ImgopsError):
            code = 2
            terminal.print_message(str(description))
            if options.json:
                terminal.print_line(jsonl.to_json_line(record | {"status": "error", "message": str(description)}))
        elif options.json:
            terminal.print_line(jsonl.to_json_line(record | {"status": "ok"} | description))
        else:
            for line in info_lines(name, description):
                terminal.print_line(line)
    return code


class Printer:
    """Prints a command's results, and keeps the totals for its summary.

    Lines about results go to standard output, or to standard error if an image or JSON takes standard output. Warnings
    and errors always go to standard error.
    """

    def __init__(self, terminal: Terminal, run: Run) -> None:
        self._terminal = terminal
        self._run = run
        self._plan = run.plan
        self._options = run.plan.batch.options

        self._statuses: set[str] = set()
        self._counts_by_label: Counter[str] = Counter()
        self._verified_count = 0
        self._clipped_by_dtype: Counter[str] = Counter()
        self._clipped_file_count = 0
        self._nodata_collisions = 0  # valid samples that were changed because they equalled the nodata value
        self._results_with_metrics: list[tuple[str, Result]] = []  # each with its job's title
        self._frame_counts: set[int] = set()  # how many frames went into each result of `combine`
        self._flatfield_result: Result | None = None  # any one result will do, as all share the flat and the dark

        if run.plan.hint:
            self._warn(run.plan.hint)

    def print_result(self, job: Job, result: Result) -> None:
        """Print one job's result, and add it to the totals."""
        self._add_to_totals(job.title, result)
        if self._options.json:
            from imgops.report import jsonl

            self._terminal.print_line(jsonl.to_json_line(jsonl.result_record(result, self._options.verify)))
        if result.status == "ok" and result.message and not self._run.reports_actions:
            self._warn(result.message)

        if result.status in ("error", "mismatch"):
            self._terminal.print_message(str(result.message))
        elif result.status == "unpaired" and self._run.unpaired_is_error:
            self._terminal.print_message(f"unpaired: {result.message}; use --unpaired skip to let that pass")
        elif self._options.json:
            return
        elif self._run.reports_actions:
            self._print(_action_line(result))
        elif self._plan.has_many_results:
            self._print(_brief_line(result, job.names))
        else:
            for line in _detailed_lines(result, job.names):
                self._print(line)

    def finish(self) -> int:
        """Print the warnings and the summary that concern all the results, and return the exit code."""
        plan = self._plan
        if plan.has_many_results and self._frame_counts:
            self._print(_combined_frames_line(self._frame_counts))
        if flatfield := self._flatfield_result:
            self._print(_calibration_frames_line(flatfield.averaged_frames or {}))
            if flatfield.dead_samples:
                self._warn(_dead_samples_warning(flatfield.dead_samples, str(flatfield.dtype)))
        if self._clipped_by_dtype and not self._options.is_given("overflow"):
            file_count = self._clipped_file_count if plan.has_many_results else None
            self._warn(_clipping_warning(self._clipped_by_dtype, file_count))
        if self._nodata_collisions:
            self._warn(_nodata_collision_warning(self._nodata_collisions))

        if plan.has_many_results and self._results_with_metrics:
            from imgops.report.metric_table import metric_table_lines

            for line in metric_table_lines(self._results_with_metrics):
                self._print(line)
        if plan.has_many_results:
            self._print(_summary_line(self._counts_by_label, self._verified_count, plan.non_image_count))
        elif plan.non_image_count:
            self._print(_non_images_line(plan.non_image_count))
        if not self._options.dry_run:
            for report in plan.reports:
                self._print(f"report written to {report.name}")
        return exit_code(self._statuses, self._run.unpaired_is_error)

    def _add_to_totals(self, title: str, result: Result) -> None:
        """Record what `finish` needs to know about one result."""
        self._statuses.add(result.status)
        self._counts_by_label[_summary_label(result, self._run.reports_actions)] += 1
        if result.verified:
            self._verified_count += 1
        self._nodata_collisions += result.nodata_collisions
        out_of_range = (result.clipped or 0) - result.nodata_collisions  # the collisions get their own warning
        if out_of_range:
            self._clipped_by_dtype[str(result.dtype)] += out_of_range
            self._clipped_file_count += 1
        if result.frames:
            self._frame_counts.add(result.frames)
        if result.averaged_frames:
            self._flatfield_result = result
        if result.verdict is not None and result.verdict.metrics:
            self._results_with_metrics.append((title, result))

    def _print(self, line: str | None) -> None:
        """Print a line about the results, unless it is empty or --quiet was given."""
        if line and not self._options.quiet:
            self._terminal.print_line(line, to_stderr=self._options.output == "-" or self._options.json)

    def _warn(self, message: str) -> None:
        """Print a warning, unless --quiet was given."""
        if not self._options.quiet:
            self._terminal.print_message(message)


# The lines about one result


def _detailed_lines(result: Result, operand_names: Sequence[str]) -> list[str]:
    """Return the lines for a command's only result."""
    if result.verdict is not None:
        headline, *details = verdict_lines(result.verdict)
        lines = [f"{result.status}: {headline}", *details]
        if result.output:
            lines.append(f"highlight written to {result.output}")
    elif result.status == "ok":
        lines = [f"wrote {result.output}: {_describe_output(result)}"] if result.output != "-" else []
    else:
        lines = [_brief_line(result, operand_names) or f"skipped: {result.output} exists"]
    if result.checked:
        lines.append(f"verified with OpenCV: {result.checked}")
    return lines


def _brief_line(result: Result, operand_names: Sequence[str]) -> str | None:
    """Return the line for one result among many, or None if it is only counted in the summary."""
    operands = " and ".join(operand_names)
    if result.status == "different" and result.verdict is not None:
        lines = verdict_lines(result.verdict)
        if result.verdict.pixels is None:  # the headers differ, so no pixels were compared
            return f"different: {'; '.join(lines)}"
        return f"different: {operands}: {'; '.join(lines[:2])}"
    if result.status in ("unpaired", "added"):
        return f"{result.status}: {result.message}"
    if result.message == "dry run":
        if result.shape is None:
            return f"would compare {operands}" if result.b else f"would read {result.a}"
        return f"would write {result.output} from {operands}: {_describe_output(result)}"
    return None


def _action_line(result: Result) -> str | None:
    """Return the line that says what `accept` did with one file, or None if the file passed its verdict."""
    if not result.output:
        return None if result.status == "equal" else result.message
    reason = "" if result.verdict is None else f" ({verdict_lines(result.verdict)[0]})"
    return f"{result.message}: {result.output}{reason}"


def _describe_output(result: Result) -> str:
    """Return an output's type and shape, and any frame count and statistics that it was made with."""
    parts = [f"{result.dtype} of shape {result.shape}"]
    if result.frames:
        parts.append(f"from {format_count(result.frames, 'frame')}")
    if result.measured:
        parts += [f"{name} {_format_statistic(value)}" for name, value in result.measured.items()]
    return ", ".join(parts)


def _format_statistic(value: Any) -> str:
    """Return a number, or the first few of a list of numbers, as text."""
    if not isinstance(value, list):
        return format_number(value)
    shown = list(map(format_number, value[:_MOST_VALUES_SHOWN]))
    if len(value) > _MOST_VALUES_SHOWN:
        shown.append("...")
    return f"[{', '.join(shown)}]"


# The lines about all the results


def _summary_label(result: Result, reports_actions: bool) -> str:
    """Return the words under which the summary counts a result, such as "written"."""
    if reports_actions and result.status in ("ok", "skipped"):  # the message is the action, such as "replaced"
        return str(result.message) if result.output else "kept"
    if result.message == "dry run":
        return _DRY_RUN_LABEL
    return _LABELS_BY_STATUS.get(result.status, result.status)


def _summary_line(counts_by_label: Counter[str], verified_count: int, non_image_count: int) -> str:
    """Return the line that counts a batch's outcomes, such as "3 equal, 1 different"."""
    labels = [label for label in _LABEL_ORDER if label in counts_by_label]
    labels += sorted(counts_by_label.keys() - _LABEL_ORDER)
    parts = [", ".join(f"{counts_by_label[label]} {label}" for label in labels)]
    if verified_count:
        parts.append(f"{verified_count} verified with OpenCV, every sample")
    if non_image_count:
        parts.append(_non_images_line(non_image_count))
    return "; ".join(parts)


def _non_images_line(count: int) -> str:
    """Return the line that says how many files were passed over because they are not images."""
    return f"{format_count(count, 'file')} passed over as no {'image' if count == 1 else 'images'}"


def _combined_frames_line(counts: Collection[int]) -> str:
    """Return the line that says how many frames went into each of several results."""
    fewest, most = min(counts), max(counts)
    frames = format_count(most, "frame") if fewest == most else f"{fewest} to {most} frames"
    return f"each result is from {frames}"


def _calibration_frames_line(counts_by_role: Mapping[str, int]) -> str:
    """Return the line that says how many frames went into the flat and the darks."""
    return ", ".join(f"{flag(role)} is from {format_count(count, 'frame')}" for role, count in counts_by_role.items())


def _dead_samples_warning(samples: int, dtype: str) -> str:
    """Return the warning about samples that a flat cannot correct."""
    return (
        f"the flat is not above its dark in {format_count(samples, 'sample')}, "
        f"where the result is {'NaN' if dtype in FLOAT_TYPES else 0}"
    )


def _nodata_collision_warning(samples: int) -> str:
    """Return the warning about valid samples that were changed because they equalled the nodata value."""
    return (
        f"{format_count(samples, 'valid sample')} came out as the nodata value, and gave way to it by one step; "
        "choose a value that no result has with --nodata"
    )


def _clipping_warning(clipped_by_dtype: Counter[str], file_count: int | None) -> str:
    """Return the warning about samples that did not fit their type. `file_count` is None for a single result."""
    samples = clipped_by_dtype.total()
    dtypes = " or ".join(clipped_by_dtype)
    where = "" if file_count is None else f" in {format_count(file_count, 'file')}"
    return (
        f"{format_count(samples, 'sample')}{where} did not fit {dtypes} "
        f"and {'was' if samples == 1 else 'were'} clipped; "
        "use a wider --dtype to keep them, or --overflow saturate to accept that"
    )
