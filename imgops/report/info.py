"""Formats what the `info` command found out about a file as lines of text."""

from math import isnan
from typing import Any

from imgops.report.text import format_number


def info_lines(name: str, info: dict[str, Any]) -> list[str]:
    """Return the lines for one file: a summary, its statistics, and then a line for each item of metadata.

    `info` is the record that `commands/info.py` builds. Each statistic in it is a number, or a list by channel.
    """
    minimum, nonfinite = info["min"], info["nonfinite"]
    is_per_channel = isinstance(minimum, list)
    has_finite_samples = is_per_channel or (minimum is not None and not isnan(minimum))

    summary = f"{name}: {info['format']}, {info['description']}, {info['dtype']}"
    if has_finite_samples:
        statistics = f"  mean {_format_statistic(info['mean'])}, std {_format_statistic(info['std'])}"
        has_nonfinite = any(nonfinite) if is_per_channel else nonfinite
        if has_nonfinite:
            statistics += f", NaN or infinite {_format_statistic(nonfinite)}"
        lines = [f"{summary}, range {_format_statistic(minimum)} to {_format_statistic(info['max'])}", statistics]
    else:
        lines = [f"{summary}, no finite samples"]

    has_outer_axes = any(axis != "c" for axis in info["axes"])
    details = {"axes": info["axes"], **info["metadata"]} if has_outer_axes else info["metadata"]
    return lines + [f"  {key}: {_format_detail(value)}" for key, value in details.items()]


def _format_statistic(value: Any) -> str:
    """Return a number, or a list of numbers in brackets."""
    return f"[{', '.join(map(format_number, value))}]" if isinstance(value, list) else format_number(value)


def _format_detail(value: Any) -> str:
    """Return an item of metadata on one line. The entries of a dict or a list are separated by commas."""
    if isinstance(value, dict):
        return ", ".join(f"{key}={entry}" for key, entry in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
