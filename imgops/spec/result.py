"""What a job comes to."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from imgops.spec.header import Shape
from imgops.spec.verdict import Verdict

MARK = "Written by imgops compare; a rerun may replace this file"


class Result(NamedTuple):
    """The outcome for one file or pair. Paths are as they were typed."""

    a: str | None
    b: str | None
    output: str | None
    status: str  # ok, equal, different, unpaired, added, skipped, error or mismatch
    message: str | None = None
    verified: bool | None = None
    checked: str | None = None  # what verification covered
    shape: Shape | None = None
    dtype: str | None = None
    clipped: int | None = None
    measured: dict[str, Any] | None = None
    verdict: Verdict | None = None
    gave_way: int = 0  # the clipped samples that were valid, but equal to the nodata value
    frames: int | None = None  # how many `combine` used
    averaged_frames: dict[str, int] | None = None  # how many went into the "flat", the "dark" and the "flat_dark"
    dead_samples: int = 0  # where the flat is not above its dark


def exit_code(statuses: Iterable[str], verdict: bool) -> int:
    """The gravest of them: a mismatch outranks an error, which outranks a difference."""
    codes = {"different": 1, "unpaired": 1 if verdict else 2, "error": 2, "mismatch": 3}
    return max((codes.get(status, 0) for status in statuses), default=0)
