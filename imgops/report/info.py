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
    has_samples = low is not None and (isinstance(low, list) or not isnan(low))
    span = f"range {_figure(low)} to {_figure(info['max'])}" if has_samples else "no finite samples"
    lines = [f"{name}: {info['format']}, {info['description']}, {info['dtype']}, {span}"]
    if has_samples:
        odd = (
            f", NaN or infinite {_figure(nonfinite)}"
            if (sum(nonfinite) if isinstance(low, list) else nonfinite)
            else ""
        )
        lines.append(f"  mean {_figure(info['mean'])}, std {_figure(info['std'])}{odd}")
    details = ({"axes": info["axes"]} if info["axes"].keys() - {"c"} else {}) | info["metadata"]
    return lines + [f"  {key}: {_detail(value)}" for key, value in details.items()]
