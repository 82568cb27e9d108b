"""Most screenshot pairs have the same bytes. Two such PNGs are equal without decoding, and without numpy."""

import os

from imgops.batch.jobs import Job
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.core.results import Verdict
from imgops.io.find_sidecars import has_sidecar

# Under these the verdict and its figures are as below. Any other option leaves the pair to be decoded.
_HARMLESS = {
    *("output", "overwrite", "report", "junit", "json", "quiet", "jobs", "scheduler", "prune"),
    *("suffix", "unpaired", "include", "exclude", "lag", "rules"),
    *("tolerance", "rtol", "allow", "antialiasing", "max_pixels", "ignore_metadata"),
}


def may_be_identical(job: Job, options: Options) -> bool:
    """Judged by the options, the names and the sizes."""
    pngs = [each for each in job.operands if isinstance(each, InputFile) and each.name.lower().endswith(".png")]
    amount, unit = options.tolerance
    may_be_refused = unit in ("step", "ulp") or (unit is None and 0 < amount < 1)
    if len(pngs) != 2 or not _HARMLESS.issuperset(options.given) or may_be_refused:
        return False
    try:
        return os.path.getsize(pngs[0].path) == os.path.getsize(pngs[1].path) > 0  # a pipe's size is 0
    except OSError:
        return False


def verdict_if_identical(job: Job, options: Options) -> Verdict | None:
    """None leaves the pair to be decoded, which also says what is wrong with a file."""
    if not may_be_identical(job, options):
        return None
    from imgops.io.formats.png.chunks import read_layout
    from imgops.io.formats.png.intact import pixels_if_intact

    a, b = (file.path for file in job.files)
    try:
        with open(a, "rb", buffering=0) as first, open(b, "rb", buffering=0) as second:
            if (data := first.read()) != second.read():
                return None
    except OSError:
        return None
    pixels = pixels_if_intact(data)
    if pixels is None or pixels > options.max_pixels or has_sidecar(a) or has_sidecar(b):
        return None
    forgiven = 0 if options.antialiasing else None
    peak = 65535 if read_layout(data).depth == 16 else 255
    return Verdict(True, pixels, differing=0, max=0, mae=0.0, rmse=0.0, forgiven=forgiven, peak=peak)
