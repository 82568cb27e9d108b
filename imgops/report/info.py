"""What `info` found, in words."""

from typing import Any

from imgops.report.text import number


def info_lines(name: str, info: dict[str, Any]) -> list[str]:
    span = "no finite samples" if info["min"] is None else f"range {number(info['min'])} to {number(info['max'])}"
    lines = [f"{name}: {info['format']}, {info['description']}, {info['dtype']}, {span}"]
    for key, value in info["metadata"].items():
        if isinstance(value, dict):
            value = ", ".join(f"{inner}={each}" for inner, each in value.items())
        lines.append(f"  {key}: {', '.join(map(str, value)) if isinstance(value, list) else value}")
    return lines
