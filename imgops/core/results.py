"""What commands and functions report: a `Verdict` on a pair, and a `Result` for each job."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from imgops.core.header import Shape

# Highlights and reports carry this text, so that a rerun can tell them from other people's files.
MARK = "Written by imgops compare; a rerun may replace this file"
# A CSV report has no place for a comment, so it is known by its first columns.
CSV_MARK = "a,b,status,pixels,differing,max,bbox,mae,rmse,psnr,peak"

# The docstring of comparison/metrics.py says how to add a metric.
Metric = Literal["mae", "rmse", "psnr", "max", "ssim", "sqnr", "cosine", "ulp", "deltae"]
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
    "deltae": False,
}
# Why a sample counts as clipped, other than that it was out of range. It equalled the "nodata" value and was changed to
# a value next to it; it was "undefined", like NaN or a division by zero; it was a "transparent" pixel's colour;
# or it is a sample of B that no longer fitted B's type once it was "matched" to A.
ClipCause = Literal["nodata", "undefined", "transparent", "matched"]
MOST_REGIONS = 1000  # that a verdict lists
ADJUSTMENTS = ("shift", "angle", "gain", "offset")  # the fields in which --align and --match report
NEED_A_PEAK = frozenset({"psnr", "ssim"})  # the metrics that depend on `Verdict.peak`


class Sample(NamedTuple):
    """The sample that differs most between A and B: its position in A, and its values."""

    x: int
    y: int
    channel: int
    page: tuple[int, ...]  # the page, or the indices along a stack's or a tensor's outer axes
    a: float | None  # the stored value in A; None if the sample is missing there
    b: float | None
    tensor_index: tuple[int, ...] | None = None  # its index in the array, if A is a tensor
    real_a: float | None = None  # the real value, if the sample is quantized or scaled
    real_b: float | None = None
    axes: tuple[str, ...] = ()  # the names of the outer axes, if they have any
    channel_name: str | None = None
    part: str | None = None  # the part that it is in, for a file of several; see `ImageSpec.parts`
    compared_plane: tuple[int, int] = (0, 0)  # its page and channel, counted only among those that were compared


class ChangedRegion(NamedTuple):
    """Differing pixels that touch each other, at their sides or corners."""

    bbox: tuple[int, int, int, int]  # x, y, width and height
    pixels: int
    max: float  # the largest difference in it
    page: int | None = None  # its index among all the pages of A's file; None if only one was compared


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
    metrics: tuple[Metric, ...] = ()  # the metrics named by --metrics, followed by those of --require
    unit: str = "pixel"  # what is counted: "pixel" or "sample"
    part: str | None = None  # for files of several parts: the part that the metrics are of; the counts cover all parts
    peak: float | None = None  # the peak value that PSNR and SSIM were computed with
    deltae: float | None = None
    # Under --regions or --min-area: the largest regions, how many there are, and the pixels in the too small ones.
    regions: tuple[ChangedRegion, ...] | None = None
    region_count: int | None = None
    below_min_area: int | None = None
    # What --fit overlap, --align and --match did. For several pages, each of the last four is a list of its values.
    left_out: int | None = None  # how many of A's pixels were not compared, because B does not cover them
    clipped: int | None = None  # how many of B's samples --match clipped
    shift: list[Any] | None = None  # [dx, dy]: how far B's content lies to the right of and below A's
    angle: float | list[float] | None = None  # how far it is turned, in degrees counter-clockwise
    gain: list[Any] | None = None  # for each channel
    offset: list[Any] | None = None

    def __bool__(self) -> bool:
        # A tuple with items is always true, so without this `assert verdict(a, b)` would always pass.
        return self.equal


class Result(NamedTuple):
    """The outcome for one file or pair. Paths are as they were typed.

    `status` is one of:

    - "ok": the output was written, or `accept` added, replaced or removed a baseline.
    - "equal" or "different": the pair passed or failed its verdict.
    - "unpaired": the file has no partner in the other folder, which counts as a failure.
    - "added": only B has the file, and `--unpaired allow-added` lets that pass.
    - "skipped": nothing was done, as under --dry-run, --skip-existing or `--unpaired skip`.
    - "error": the job failed, and `message` says why.
    - "mismatch": --verify computed a different result.
    """

    a: str | None
    b: str | None
    output: str | None
    status: str
    message: str | None = None
    verified: bool | None = None  # whether --verify agreed; None if it did not run
    checked: str | None = None  # what --verify covered, in words
    shape: Shape | None = None  # of the output
    axes: tuple[str, ...] = ()  # the name of each axis of `shape`, if the output is a stack
    dtype: str | None = None
    clipped: int | None = None  # how many samples did not fit the output's type
    measured: dict[str, Any] | None = None  # the statistics that `normalize` used
    verdict: Verdict | None = None
    clipped_by_cause: Mapping[ClipCause, int] | None = None  # those among `clipped` that were not simply out of range
    frames: int | None = None  # how many frames `combine` used
    averaged_frames: dict[str, int] | None = (
        None  # how many frames went into the "flat", the "dark" and the "flat_dark"
    )
    dead_samples: int = 0  # how many samples of the flat are not above its dark


def exit_code(statuses: Iterable[str], unpaired_is_error: bool) -> int:
    """Return the exit code for these statuses. A mismatch outranks an error, which outranks a difference."""
    codes = {"different": 1, "unpaired": 2 if unpaired_is_error else 1, "error": 2, "mismatch": 3}
    return max((codes.get(status, 0) for status in statuses), default=0)
