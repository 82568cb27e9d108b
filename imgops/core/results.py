"""What commands and functions report: a `Verdict` on a pair, and a `Result` for each job."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from imgops.core.header import Shape

# Highlights and reports carry this text, so that a rerun can tell them from other people's files.
MARK = "Written by imgops compare; a rerun may replace this file"


Metric = Literal["mae", "rmse", "psnr", "max", "ssim", "sqnr", "cosine", "ulp"]
# For each metric: whether a higher value is the better one.
METRICS: dict[Metric, bool] = {
    "mae": False,
    "rmse": False,
    "psnr": True,
    "max": False,
    "ssim": True,
    "sqnr": True,
    "cosine": True,
    "ulp": False,
}
NEED_A_PEAK = frozenset({"psnr", "ssim"})


class Sample(NamedTuple):
    """The sample that differs most: its position in A, and its stored value in each operand, or None if missing."""

    x: int
    y: int
    channel: int
    page: tuple[int, ...]  # the page, or the indices along a stack's or a tensor's outer axes
    a: float | None
    b: float | None
    tensor_index: tuple[int, ...] | None = None  # its index in the array, if A is a tensor
    real_a: float | None = None  # the real value, if the sample is quantized or scaled
    real_b: float | None = None
    axes: tuple[str, ...] = ()  # the names of the outer axes, if they have any
    channel_name: str | None = None
    part: str | None = None  # the part that it is in, for a file of several parts
    compared_plane: tuple[int, int] = (0, 0)  # its page and channel, counted among those that were compared


class Verdict(NamedTuple):
    """Whether B equals A, with the metrics. A metric is None if it has no value, as when the sizes differ."""

    equal: bool
    pixels: int | None = None  # how many were compared; for two tensors, this and `differing` count samples
    differing: int | None = None
    # the largest difference; infinite if NaN, an infinity or nodata is compared with something else
    max: float | None = None
    bbox: tuple[int, int, int, int] | None = None  # x, y, width and height of the box around the differing pixels
    mae: float | None = None
    rmse: float | None = None
    psnr: float | None = None
    worst: Sample | None = None
    message: str | None = None
    forgiven: int | None = None  # how many differing pixels --antialiasing forgave
    ssim: float | None = None
    sqnr: float | None = None
    cosine: float | None = None
    ulp: float | None = None
    metrics: tuple[Metric, ...] = ()  # those that were asked for or required, in that order
    unit: str = "pixel"  # what is counted: "pixel" or "sample"
    part: str | None = None  # for files of several parts: the part that the metrics are of; the counts cover all parts
    peak: float | None = None  # of PSNR and SSIM

    def __bool__(self) -> bool:
        # A tuple is always true, which would make `assert verdict(a, b)` a false "equal".
        return self.equal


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
    clipped: int | None = None  # how many samples did not fit the output's type
    measured: dict[str, Any] | None = None  # the statistics that `normalize` used
    verdict: Verdict | None = None
    # how many valid samples equalled the nodata value and were moved; they count as clipped too
    nodata_collisions: int = 0
    frames: int | None = None  # how many `combine` used
    averaged_frames: dict[str, int] | None = None  # how many went into the "flat", the "dark" and the "flat_dark"
    dead_samples: int = 0  # how many samples of the flat are not above its dark


def exit_code(statuses: Iterable[str], unpaired_is_error: bool) -> int:
    """Return the exit code for these statuses. A mismatch outranks an error, which outranks a difference."""
    codes = {"different": 1, "unpaired": 2 if unpaired_is_error else 1, "error": 2, "mismatch": 3}
    return max((codes.get(status, 0) for status in statuses), default=0)
