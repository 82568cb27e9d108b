"""Results as lines of strict JSON."""

import json
from math import isfinite
from typing import Any

from imgops.core.results import Result, Sample

_FIGURES = ("pixels", "differing", "max", "bbox", "mae", "rmse", "psnr", "peak")


def _strict(value: Any) -> Any:
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    return [_strict(each) for each in value] if isinstance(value, list | tuple) else value


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def line(record: dict[str, Any]) -> str:
    return json.dumps(_strict(record), allow_nan=False)


def record_of(result: Result, verify: bool) -> dict[str, Any]:
    record: dict[str, Any] = {"a": result.a, "b": result.b, "output": result.output, "status": result.status}
    record |= _known({key: getattr(result, key) for key in ("message", "shape", "dtype", "clipped", "frames")})
    if verify:
        record["verified"] = bool(result.verified)
    record |= result.measured or {}
    if result.averaged_frames:
        record |= {f"{role}_frames": count for role, count in result.averaged_frames.items()}
        record["dead_samples"] = result.dead_samples
    if (verdict := result.verdict) is not None:
        record |= {key: getattr(verdict, key) for key in (*_FIGURES, *verdict.metrics)}
        if verdict.forgiven is not None:
            record["forgiven"] = verdict.forgiven
        record["worst"] = _worst(verdict.worst) if verdict.worst else None
    return record


def _worst(sample: Sample) -> dict[str, Any]:
    place: dict[str, Any] = {"index": sample.tensor_index}
    if sample.tensor_index is None:
        place = {"x": sample.x, "y": sample.y, "channel": sample.channel, "page": sample.page[0] if sample.page else 0}
    where_known = {
        "axes": dict(zip(sample.axes, sample.page, strict=False)) or None,
        "channel_name": sample.channel_name,
        "part": sample.part,
        "real_a": sample.real_a,
        "real_b": sample.real_b,
    }
    return place | {"a": sample.a, "b": sample.b} | _known(where_known)
