"""Runs a command whose options have been parsed, prints its results and returns the exit code.

`Printer` prints each result as it comes, and at the end the warnings and the summary that concern them all. The
functions after it word those lines.
"""

import os
import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing

from imgops.batch.jobs import Job
from imgops.cli.terminal import Terminal
from imgops.cli.warnings import ClippingTotals, Repeats, dead_samples_warning
from imgops.commands.command import Command
from imgops.commands.run import Run
from imgops.core.filetypes import FILE_TYPES, format_for_extension
from imgops.core.keywords import flag
from imgops.core.options import Options
from imgops.core.results import Result, exit_code
from imgops.errors import ImgopsError
from imgops.report.text import format_count, format_region_boxes, format_statistics, outcome_word, verdict_lines

# What the summary calls each outcome, and the order in which it lists them. Any others follow alphabetically.
_LABELS_BY_STATUS = {"ok": "written", "error": "failed", "mismatch": "failed verification"}
_DRY_RUN_LABEL = "checked, with nothing computed"
_LABEL_ORDER = (
    "written",
    "equal",
    "passed",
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
    errors = Repeats()
    for name, description in describe_all(command.load_operation(options), arguments, options):
        record = {"a": name, "b": None, "output": None}
        if isinstance(description, ImgopsError):
            code = 2
            if not errors.first_file_with(str(description), [name]):
                terminal.print_message(str(description))
            if options.json:
                terminal.print_line(jsonl.to_json_line(record | {"status": "error", "message": str(description)}))
        elif options.json:
            terminal.print_line(jsonl.to_json_line(record | {"status": "ok"} | description))
        else:
            for line in info_lines(name, description):
                terminal.print_line(line)
    for line in errors.summary_lines():
        terminal.print_message(line)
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
        self._clipping = ClippingTotals()
        self._messages = Repeats()  # errors and warnings
        self._disagreements = Repeats()  # why the headers of a pair differ
        self._output_extensions: dict[str, None] = {}  # of the files that were written, in the order seen
        self._results_with_metrics: list[tuple[Job, Result]] = []
        self._frame_counts: set[int] = set()  # how many frames went into each result of `combine`
        self._flatfield_result: Result | None = None  # any one result will do, as all share the flat and the dark

        if run.plan.hint:
            self._warn(run.plan.hint)

    def print_result(self, job: Job, result: Result) -> None:
        """Print one job's result, and add it to the totals."""
        self._add_to_totals(job, result)
        if self._options.json:
            from imgops.report import jsonl

            self._terminal.print_line(jsonl.to_json_line(jsonl.result_record(result, self._options.verify)))
        if result.status == "ok" and result.message and not self._run.reports_actions and not self._options.quiet:
            self._print_once(result.message, job, result)

        if result.status in ("error", "mismatch"):
            self._print_once(str(result.message), job, result)
        elif result.status == "unpaired" and self._run.unpaired_is_error:
            self._print_once(f"unpaired: {result.message}; use --unpaired skip to let that pass", job, result)
        elif self._options.json:
            return
        elif self._run.reports_actions:
            self._print(_action_line(result))
        elif not self._plan.has_many_results:
            for line in _detailed_lines(result, job.names):
                self._print(line)
        elif not _has_metrics(result):  # otherwise the table at the end shows it
            self._print(self._line_among_many(job, result))

    def _print_once(self, message: str, job: Job, result: Result) -> None:
        """Print an error or a warning, unless the same was said of another file. `finish` counts those."""
        output = result.output or (job.output.name if job.output else None)
        if not self._messages.first_file_with(message, [*self._own_names(job), output]):
            self._terminal.print_message(message)

    def _own_names(self, job: Job) -> list[str]:
        """Return the names of a job's operands, except those that every job has."""
        common = {file.name for file in self._plan.batch.cache.common}
        return [name for name in job.names if name not in common]

    def _line_among_many(self, job: Job, result: Result) -> str | None:
        """Return the line for one result among many. A reason why headers differ is spelled out only once."""
        verdict = result.verdict
        headers_differ = result.status == "different" and verdict is not None and verdict.pixels is None
        if headers_differ and (first := self._disagreements.first_file_with(str(result.message), self._own_names(job))):
            return f"different: {' and '.join(job.names)}: for the same reason as {first}"
        return _brief_line(result, job.names)

    def finish(self) -> int:
        """Print the warnings and the summary that concern all the results, and return the exit code."""
        plan = self._plan
        if plan.has_many_results and self._frame_counts:
            self._print(_combined_frames_line(self._frame_counts))
        if flatfield := self._flatfield_result:
            self._print(_calibration_frames_line(flatfield.averaged_frames or {}))
            if flatfield.dead_samples:
                self._warn(dead_samples_warning(flatfield.dead_samples, str(flatfield.dtype)))
        for line in self._messages.summary_lines():
            self._terminal.print_message(line)
        for warning in self._clipping.warnings(self._options, counts_files=plan.has_many_results):
            self._warn(warning)

        if plan.has_many_results and self._results_with_metrics:
            self._print_metric_table()
        if plan.has_many_results:
            self._print(self._summary_line())
        elif plan.non_image_count:
            self._print(_non_images_line(plan.non_image_count))
        if not self._options.dry_run:
            for report in plan.reports:
                self._print(f"report written to {report.name}")
        return exit_code(self._statuses, self._run.unpaired_is_error)

    def _print_metric_table(self) -> None:
        """Print the table of metrics. A failing pair that a long table leaves out gets its own line before it."""
        from imgops.report.metric_table import build_metric_table

        table = build_metric_table([(job.title, result) for job, result in self._results_with_metrics])
        if not self._options.json:
            for index in table.left_out:
                self._print(self._line_among_many(*self._results_with_metrics[index]))
        for line in table.lines:
            self._print(line)

    def _summary_line(self) -> str:
        """Return the line that counts a batch's outcomes, such as "3 equal, 1 different", and says where files went."""
        counts = self._counts_by_label
        labels = [label for label in _LABEL_ORDER if label in counts]
        labels += sorted(counts.keys() - _LABEL_ORDER)
        destination = _describe_destination(self._options.output, self._output_extensions)

        def count(label: str) -> str:
            return f"{counts[label]} {label} {destination}" if label == "written" else f"{counts[label]} {label}"

        parts = [", ".join(map(count, labels))]
        if destination and "written" not in counts:
            parts.append(f"highlights written {destination}")
        if self._verified_count:
            parts.append(f"{self._verified_count} verified with OpenCV, every sample")
        if self._plan.non_image_count:
            parts.append(_non_images_line(self._plan.non_image_count))
        return "; ".join(parts)

    def _add_to_totals(self, job: Job, result: Result) -> None:
        """Record what `finish` needs to know about one result."""
        self._statuses.add(result.status)
        self._counts_by_label[_summary_label(result, self._run)] += 1
        if result.verified:
            self._verified_count += 1
        self._clipping.add(result)
        if result.output and result.status in ("ok", "different"):
            self._output_extensions[result.output.rpartition(".")[2].lower()] = None
        if result.frames:
            self._frame_counts.add(result.frames)
        if result.averaged_frames:
            self._flatfield_result = result
        if _has_metrics(result) and not self._run.reports_actions:
            self._results_with_metrics.append((job, result))

    def _print(self, line: str | None) -> None:
        """Print a line about the results, unless it is empty or --quiet was given."""
        if line and not self._options.quiet:
            self._terminal.print_line(line, to_stderr=self._options.output == "-" or self._options.json)

    def _warn(self, message: str) -> None:
        """Print a warning, unless --quiet was given."""
        if not self._options.quiet:
            self._terminal.print_message(message)


# The lines about one result


def _has_metrics(result: Result) -> bool:
    """Return whether a result belongs in the table of metrics."""
    return result.verdict is not None and bool(result.verdict.metrics)


def _detailed_lines(result: Result, operand_names: Sequence[str]) -> list[str]:
    """Return the lines for a command's only result."""
    if result.verdict is not None:
        headline, *details = verdict_lines(result.verdict)
        lines = [f"{outcome_word(result)}: {headline}", *details]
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
        details = [format_region_boxes(result.verdict)] if result.verdict.regions else lines[1:2]
        return f"different: {operands}: {'; '.join([lines[0], *details])}"
    if result.status in ("unpaired", "added"):
        return f"{outcome_word(result)}: {result.message}"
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
    shape = str(result.shape)
    if result.axes and result.shape:
        shape = f"({', '.join(f'{axis}={length}' for axis, length in zip(result.axes, result.shape, strict=True))})"
    parts = [f"{result.dtype} of shape {shape}"]
    if result.frames:
        parts.append(f"from {format_count(result.frames, 'frame')}")
    if result.measured:
        parts.append(format_statistics(result.measured))
    return ", ".join(parts)


# The lines about all the results


def _summary_label(result: Result, run: Run) -> str:
    """Return the words under which the summary counts a result, such as "written"."""
    if run.reports_actions and result.status in ("ok", "skipped"):  # the message is the action, such as "replaced"
        return str(result.message) if result.output else "kept"
    if result.message == "dry run":
        return _DRY_RUN_LABEL
    if result.status == "unpaired" and run.unpaired_is_error:
        return result.status
    return _LABELS_BY_STATUS.get(result.status) or outcome_word(result)


def _describe_destination(folder: str | None, extensions: Collection[str]) -> str:
    """Return where files were written and in which formats, such as "to out/ as PNG", or "" if none were."""
    if not (folder and extensions):
        return ""
    titles = dict.fromkeys(FILE_TYPES[format_for_extension(extension)].title for extension in extensions)
    return f"to {os.path.join(folder, '')} as {' and '.join(titles)}"


def _non_images_line(count: int) -> str:
    """Return the line that says how many files were passed over because they are not images."""
    return f"ignored {format_count(count, 'file')} that {'is not an image' if count == 1 else 'are not images'}"


def _combined_frames_line(counts: Collection[int]) -> str:
    """Return the line that says how many frames went into each of several results."""
    fewest, most = min(counts), max(counts)
    frames = format_count(most, "frame") if fewest == most else f"{fewest} to {most} frames"
    return f"each result is from {frames}"


def _calibration_frames_line(counts_by_role: Mapping[str, int]) -> str:
    """Return the line that says how many frames went into the flat and the darks."""
    return ", ".join(f"{flag(role)} is from {format_count(count, 'frame')}" for role, count in counts_by_role.items())
