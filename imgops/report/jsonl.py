"""Results as lines of strict JSON."""

import json
from math import isfinite
from typing import Any

from imgops.spec.result import Result
from imgops.spec.verdict import Verdict

_FIGURES = ("pixels", "differing", "max", "bbox", "mae", "rmse", "psnr")


def _strict(value: Any) -> Any:
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    return [_strict(each) for each in value] if isinstance(value, list | tuple) else value


def line(record: dict[str, Any]) -> str:
    return json.dumps(_strict(record), allow_nan=False)


def record_of(result: Result, verify: bool) -> dict[str, Any]:
    record: dict[str, Any] = {"a": result.a, "b": result.b, "output": result.output, "status": result.status}
    record |= {
        key: value for key in ("message", "shape", "dtype", "clipped") if (value := getattr(result, key)) is not None
    }
    if verify:
        record["verified"] = bool(result.verified)
    record |= result.measured or {}
    if (verdict := result.verdict) is not None:
        record |= {key: getattr(verdict, key) for key in _FIGURES} | {"worst": _worst(verdict)}
    return record


def _worst(verdict: Verdict) -> dict[str, Any] | None:
    if (sample := verdict.worst) is None:
        return None
    if sample.tensor_index is not None:
        return {"index": sample.tensor_index, "a": sample.a, "b": sample.b}
    return {
        "x": sample.x,
        "y": sample.y,
        "channel": sample.channel,
        "page": sample.page[0],
        "a": sample.a,
        "b": sample.b,
    }
