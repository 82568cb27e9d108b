"""Collects the metrics of several pairs into columns, with each metric's mean and its worst pair.

The terminal prints the columns as a table, and the Markdown and HTML reports use them too.
"""

from collections.abc import Sequence
from math import inf, isfinite, isnan
from typing import NamedTuple

from imgops.core.results import METRICS, NEED_A_PEAK, Metric, Result
from imgops.report.cases import distinct_titles
from imgops.report.text import (
    format_metric,
    format_metric_with_unit,
    format_number,
    metric_label,
    metric_unit,
    metric_value,
)

_MOST_ROWS = 100  # a longer table keeps only its worst pairs


class MetricColumn(NamedTuple):
    """One metric's values for all the pairs that asked for it. Under --rules, pairs may ask for different metrics."""

    name: Metric
    values: dict[str, float | None]  # by the pair's title; None where the metric has no value
    peaks: set[float]  # for PSNR and SSIM: the peaks that those pairs have

    @property
    def peak_note(self) -> str:
        """The peak, or the range of the pairs' peaks, in brackets. It is empty for a metric that has no peak."""
        if len(self.peaks) > 1:
            return f" (peak {format_number(min(self.peaks))} to {format_number(max(self.peaks))})"
        return f" (peak {format_number(min(self.peaks))})" if self.peaks else ""

    @property
    def heading(self) -> str:
        """The column's heading, such as "PSNR dB (peak 255)"."""
        return metric_label(self.name) + metric_unit(self.name) + self.peak_note

    @property
    def finite_values(self) -> list[float]:
        """The values that are neither None nor infinite."""
        return [value for value in self.values.values() if value is not None and isfinite(value)]

    @property
    def mean(self) -> float | None:
        """The mean of the finite values, because one identical pair would make a mean PSNR infinite.

        If none is finite, it is the mean of the infinite ones, or None if that is not defined.
        """
        values = self.finite_values or [value for value in self.values.values() if value is not None]
        mean = sum(value / len(values) for value in values)
        return None if not values or isnan(mean) else mean

    @property
    def mean_is_partial(self) -> bool:
        """Whether the mean leaves out some pairs, whose values are not finite."""
        return 0 < len(self.finite_values) < len(self.values)

    @property
    def worst_title(self) -> str | None:
        """The title of the pair with the worst value, or None if all pairs have the same value."""
        return max(self.values, key=self.badness) if len(set(self.values.values())) > 1 else None

    def badness(self, title: str) -> float:
        """Return a sort key that is higher for a worse pair.

        The key is highest if the metric has no value for the pair, and lowest if the pair did not ask for the metric.
        """
        if title not in self.values:
            return -inf
        value = self.values[title]
        if value is None:
            return inf
        higher_is_better = METRICS[self.name]
        return -value if higher_is_better else value

    def cell(self, title: str) -> str:
        """Return a pair's value as text, or "" if the metric was not asked for that pair."""
        return format_metric(self.name, self.values[title]) if title in self.values else ""

    def summary(self) -> str:
        """Return one line that gives the mean and the worst pair."""
        line = f"{metric_label(self.name)}{self.peak_note}: mean {format_metric_with_unit(self.name, self.mean)}"
        if self.mean_is_partial:
            line += f" over the {len(self.finite_values)} of {len(self.values)} that are finite"
        worst = self.worst_title
        if worst is not None:
            line += f"; worst {worst}, {format_metric_with_unit(self.name, self.values[worst])}"
        return line


def build_metric_columns(titled_results: Sequence[tuple[str, Result]]) -> list[MetricColumn]:
    """Return a column for each metric that was asked for any of the results. The titles must be distinct."""
    columns: dict[str, MetricColumn] = {}
    for title, result in titled_results:
        verdict = result.verdict
        if verdict is None:
            continue
        for name in verdict.metrics:
            column = columns.setdefault(name, MetricColumn(name, {}, set()))
            column.values[title] = metric_value(verdict, name)
            if name in NEED_A_PEAK and verdict.peak is not None:
                column.peaks.add(verdict.peak)
    return list(columns.values())


class MetricTable(NamedTuple):
    """The table of metrics for the terminal."""

    lines: list[str]
    left_out: list[int]  # the indices of the results that it has no row for, because it would be too long


def build_metric_table(titled_results: Sequence[tuple[str, Result]]) -> MetricTable:
    """Return the table for these results, each of which has a verdict with metrics.

    The pairs are not sorted, because their order may mean something, as it does for the layers of a network.
    """
    titles = distinct_titles(titled_results)
    results = [result for _, result in titled_results]
    columns = build_metric_columns(list(zip(titles, results, strict=True)))
    results_by_title = dict(zip(titles, results, strict=True))

    # Keep the worst pairs by the first metric, and the single worst by each metric.
    worst_titles = {column.name: column.worst_title for column in columns}
    kept = {*sorted(titles, key=columns[0].badness, reverse=True)[:_MOST_ROWS], *worst_titles.values()}
    shown = [title for title in titles if title in kept]

    rows = [["pair", *(column.heading for column in columns)]]
    for title in shown:
        rows.append([title, *(column.cell(title) for column in columns)])
    rows.append(["mean", *(format_metric(column.name, column.mean) for column in columns)])
    lines = _align_cells(rows)

    for line_number, title in enumerate(shown, start=1):
        result = results_by_title[title]
        remarks = []
        if result.status == "different":
            remarks.append(f"different: {result.message}" if result.message else "different")
        if labels := [metric_label(name) for name, worst in worst_titles.items() if worst == title]:
            remarks.append(f"worst {', '.join(labels)}")
        if remarks:
            lines[line_number] += f"  <- {'; '.join(remarks)}"
    for column in columns:
        if column.mean_is_partial:
            lines.append(f"the mean {metric_label(column.name)} is of the {len(column.finite_values)} finite values")
    if len(shown) < len(titles):
        lines.append(
            f"these are the worst {len(shown)} of {len(titles)} pairs; the mean is of all, and --json has each"
        )
    return MetricTable(lines, [index for index, title in enumerate(titles) if title not in kept])


def _align_cells(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return each row as a line, with the first column aligned to the left and the others to the right."""
    title_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([title.ljust(title_width), *map(str.rjust, cells, widths)]) for title, *cells in rows]
