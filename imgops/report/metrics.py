"""The metrics of several pairs as one table, in which the worst pair stands out."""

from collections.abc import Sequence
from math import inf, isfinite, isnan
from typing import NamedTuple

from imgops.core.results import METRICS, NEED_A_PEAK, Metric, Result
from imgops.report.cases import distinct_titles
from imgops.report.text import metric_label, metric_number, metric_unit, metric_value, metric_with_unit, number

_MOST_ROWS = 100  # a longer table keeps only its worst pairs


class Column(NamedTuple):
    """One metric, by the title of each pair that it was asked of."""

    name: Metric
    values: dict[str, float | None]
    peaks: set[float]  # of PSNR or SSIM, over those pairs

    @property
    def peak_note(self) -> str:
        """The peak in brackets, or the range of the pairs' peaks; empty for a metric that has none."""
        if len(self.peaks) > 1:
            return f" (peak {number(min(self.peaks))} to {number(max(self.peaks))})"
        return f" (peak {number(min(self.peaks))})" if self.peaks else ""

    @property
    def heading(self) -> str:
        return metric_label(self.name) + metric_unit(self.name) + self.peak_note

    @property
    def mean_is_partial(self) -> bool:
        """Whether the mean leaves out values that are not finite."""
        return 0 < len(self.finite) < len(self.values)

    def badness(self, title: str) -> float:
        """Higher is worse, and having no value is worst of all."""
        if title not in self.values:
            return -inf
        if (value := self.values[title]) is None:
            return inf
        return -value if METRICS[self.name] else value

    @property
    def worst(self) -> str | None:
        """None if all pairs score alike."""
        return max(self.values, key=self.badness) if len(set(self.values.values())) > 1 else None

    @property
    def finite(self) -> list[float]:
        return [value for value in self.values.values() if value is not None and isfinite(value)]

    @property
    def mean(self) -> float | None:
        """Of the finite values, if there are any: one identical pair would make every mean PSNR infinite."""
        values = self.finite or [value for value in self.values.values() if value is not None]
        mean = sum(value / len(values) for value in values)
        return None if not values or isnan(mean) else mean

    def cell(self, title: str) -> str:
        return metric_number(self.name, self.values[title]) if title in self.values else ""

    def summary(self) -> str:
        line = f"{metric_label(self.name)}{self.peak_note}: mean {metric_with_unit(self.name, self.mean)}"
        if self.mean_is_partial:
            line += f" over the {len(self.finite)} of {len(self.values)} that are finite"
        if (worst := self.worst) is not None:
            line += f"; worst {worst}, {metric_with_unit(self.name, self.values[worst])}"
        return line


def columns_of(titled: Sequence[tuple[str, Result]]) -> list[Column]:
    """The titles must be distinct."""
    columns: dict[str, Column] = {}
    for title, result in titled:
        if (verdict := result.verdict) is not None:
            for name in verdict.metrics:
                column = columns.setdefault(name, Column(name, {}, set()))
                column.values[title] = metric_value(verdict, name)
                if name in NEED_A_PEAK and verdict.peak is not None:
                    column.peaks.add(verdict.peak)
    return list(columns.values())


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    name_width, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    return ["  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def metric_table(titled: Sequence[tuple[str, Result]]) -> list[str]:
    """Lines for the terminal; none if no metric was asked for. Pairs keep their order, as layers have one."""
    titled = list(zip(distinct_titles(titled), (result for _, result in titled), strict=True))
    if not (columns := columns_of(titled)):
        return []
    titles = [title for title, _ in titled if any(title in column.values for column in columns)]
    worst = [column.worst for column in columns]
    kept = {*sorted(titles, key=columns[0].badness, reverse=True)[:_MOST_ROWS], *worst}
    shown = [title for title in titles if title in kept]

    rows = [["pair", *(column.heading for column in columns)]]
    rows += [[title, *(column.cell(title) for column in columns)] for title in shown]
    rows.append(["mean", *(metric_number(column.name, column.mean) for column in columns)])
    lines = _aligned(rows)
    for row, title in enumerate(shown, start=1):
        if labels := [metric_label(column.name) for column, each in zip(columns, worst, strict=True) if each == title]:
            lines[row] += f"  <- worst {', '.join(labels)}"
    for column in columns:
        if column.mean_is_partial:
            lines.append(f"the mean {metric_label(column.name)} is of the {len(column.finite)} finite values")
    if len(shown) < len(titles):
        lines.append(
            f"these are the worst {len(shown)} of {len(titles)} pairs; the mean is of all, and --json has each"
        )
    return lines
