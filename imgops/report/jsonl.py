"""Formats results for --json: one line of strict JSON for each, in which NaN and infinity are null."""

import json
from math import isfinite
from typing import Any

from imgops.core.results import ADJUSTMENTS, Result, Sample

_OPTIONAL_RESULT_FIELDS = ("message", "shape", "dtype", "clipped", "frames")  # left out where they are None
_VERDICT_FIELDS = ("pixels", "differing", "max", "bbox", "mae", "rmse", "psnr", "peak")  # in every verdict's record
_OPTIONAL_VERDICT_FIELDS = ("forgiven", "region_count", "below_min_area", "left_out", *ADJUSTMENTS)


def to_json_line(record: dict[str, Any]) -> str:
    """Return the record as one line of JSON."""
    return json.dumps(_replace_nonfinite(record), allow_nan=False)


def result_record(result: Result, verify: bool) -> dict[str, Any]:
    """Return the keys and values that --json prints for a result. `verify` says whether --verify was given."""
    record: dict[str, Any] = {"a": result.a, "b": result.b, "output": result.output, "status": result.status}
    record |= _drop_none({field: getattr(result, field) for field in _OPTIONAL_RESULT_FIELDS})
    if verify:
        record["verified"] = bool(result.verified)
    record |= result.measured or {}
    if result.averaged_frames:
        record |= {f"{role}_frames": count for role, count in result.averaged_frames.items()}
        record["dead_samples"] = result.dead_samples

    verdict = result.verdict
    if verdict is not None:
        record |= {field: getattr(verdict, field) for field in (*_VERDICT_FIELDS, *verdict.metrics)}
        record |= _drop_none({field: getattr(verdict, field) for field in _OPTIONAL_VERDICT_FIELDS})
        if verdict.regions is not None:
            record["regions"] = [_drop_none(region._asdict()) for region in verdict.regions]
        record["worst"] = _sample_record(verdict.worst) if verdict.worst else None
    return record


def _sample_record(sample: Sample) -> dict[str, Any]:
    """Return the keys and values for a verdict's worst sample: its position, and its value in each operand."""
    position: dict[str, Any]
    if sample.tensor_index is None:
        page = sample.page[0] if sample.page else 0
        position = {"x": sample.x, "y": sample.y, "channel": sample.channel, "page": page}
    else:
        position = {"index": sample.tensor_index}
    optional = {
        "axes": dict(zip(sample.axes, sample.page, strict=False)) or None,
        "channel_name": sample.channel_name,
        "part": sample.part,
        "real_a": sample.real_a,
        "real_b": sample.real_b,
    }
    return position | {"a": sample.a, "b": sample.b} | _drop_none(optional)


def _drop_none(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the entries whose value is not None."""
    return {key: value for key, value in fields.items() if value is not None}


def _replace_nonfinite(value: Any) -> Any:
    """Return the value with every NaN and infinity in it, at any depth, replaced by None."""
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, dict):
        return {key: _replace_nonfinite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_nonfinite(entry) for entry in value]
    return value
