"""What a job comes to."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from imgops.core.header import Shape

MARK = "Written by imgops compare; a rerun may replace this file"


Metric = Literal["mae", "rmse", "psnr", "max", "ssim", "sqnr", "cosine", "ulp"]
# The metrics, each with whether a higher value is the better one.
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
    """One sample's place in the whole of A, and its stored value in each operand. Nodata is None."""

    x: int
    y: int
    channel: int
    page: tuple[int, ...]  # the page, or the indices along a stack's or a tensor's outer axes
    a: float | None
    b: float | None
    tensor_index: tuple[int, ...] | None = None
    real_a: float | None = None  # what a quantized sample stands for
    real_b: float | None = None
    axes: tuple[str, ...] = ()  # the names of the outer axes, if they have any
    channel_name: str | None = None
    part: str | None = None
    compared_plane: tuple[int, int] = (0, 0)  # its page and channel, counted among those that were compared


class Verdict(NamedTuple):
    """Whether B equals A, and the figures. They are None where they have no value, as when sizes differ."""

    equal: bool
    pixels: int | None = None  # for two tensors, this and `differing` count samples
    differing: int | None = None
    max: float | None = None  # infinite where a NaN, an infinity or nodata meets something else
    bbox: tuple[int, int, int, int] | None = None  # x, y, width, height
    mae: float | None = None
    rmse: float | None = None
    psnr: float | None = None
    worst: Sample | None = None
    message: str | None = None
    forgiven: int | None = None  # under antialiasing
    ssim: float | None = None
    sqnr: float | None = None
    cosine: float | None = None
    ulp: float | None = None
    metrics: tuple[Metric, ...] = ()  # those that were asked for or required, in that order
    unit: str = "pixel"  # what is counted: "pixel" or "sample"
    part: str | None = None  # for files of several parts: the one that the figures are of, but for the counts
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
    clipped: int | None = None
    measured: dict[str, Any] | None = None
    verdict: Verdict | None = None
    nodata_collisions: int = 0  # the clipped samples that were valid, but equal to the nodata value
    frames: int | None = None  # how many `combine` used
    averaged_frames: dict[str, int] | None = None  # how many went into the "flat", the "dark" and the "flat_dark"
    dead_samples: int = 0  # where the flat is not above its dark


def exit_code(statuses: Iterable[str], unpaired_is_error: bool) -> int:
    """The gravest of them: a mismatch outranks an error, which outranks a difference."""
    codes = {"different": 1, "unpaired": 2 if unpaired_is_error else 1, "error": 2, "mismatch": 3}
    return max((codes.get(status, 0) for status in statuses), default=0)
