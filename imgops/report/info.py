"""What `info` found, in words."""

from math import isnan
from typing import Any

from imgops.report.text import number


def _figure(value: Any) -> str:
    return f"[{', '.join(map(number, value))}]" if isinstance(value, list) else number(value)


def _detail(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={each}" for key, each in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def info_lines(name: str, info: dict[str, Any]) -> list[str]:
    low, nonfinite = info["min"], info["nonfinite"]
    per_channel = isinstance(low, list)
    has_samples = per_channel or (low is not None and not isnan(low))
    span = f"range {_figure(low)} to {_figure(info['max'])}" if has_samples else "no finite samples"
    lines = [f"{name}: {info['format']}, {info['description']}, {info['dtype']}, {span}"]
    if has_samples:
        lines.append(f"  mean {_figure(info['mean'])}, std {_figure(info['std'])}")
        if any(nonfinite) if per_channel else nonfinite:
            lines[-1] += f", NaN or infinite {_figure(nonfinite)}"
    has_outer_axes = info["axes"].keys() - {"c"}
    details = {"axes": info["axes"], **info["metadata"]} if has_outer_axes else info["metadata"]
    return lines + [f"  {key}: {_detail(value)}" for key, value in details.items()]
