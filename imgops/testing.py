"""Assertions for test suites. A failure saves the actual image and a highlight, and names their paths."""

from __future__ import annotations  # so that help() shows the names of type aliases, and not their expansions

import os
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Unpack

from imgops.api.arrays import verdict
from imgops.api.calls import ImageLike, ImageOrNumber, with_keywords
from imgops.api.files import write
from imgops.core.dtypes import full_scale
from imgops.core.filetypes import FILE_TYPES, SIGNATURE_BYTES, format_from_signature
from imgops.core.header import Placement
from imgops.core.keywords import VerdictKeywords, WriteKeywords
from imgops.core.options import ReadOptions
from imgops.core.results import Verdict
from imgops.errors import ImgopsError, OperandError, ReadError, WriteError
from imgops.io.formats import open_bytes
from imgops.io.formats.identify import GZIP_SIGNATURE
from imgops.io.publish import Output, open_output
from imgops.report.text import verdict_lines

_UPDATE_ADVICE = "if the actual image is right, run pytest --imgops-update"


@with_keywords(VerdictKeywords)
def assert_equal(expected: ImageLike, actual: ImageOrNumber, **options: Unpack[VerdictKeywords]) -> None:
    """Raise an AssertionError unless `imgops.verdict` finds the two images equal.

    The message has the metrics, and the paths of a highlight and of the actual image, which are saved in a temporary
    folder.

    Parameters
    ----------
    expected : array, path, bytes, binary file or Pillow image
        The reference.
    actual : the same, or numbers
        The image to check.
    **options

    Returns
    -------
    None

    Examples
    --------
    >>> assert_equal(np.uint8([[0, 10]]), np.uint8([[1, 10]]), tolerance=1)
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    expected = _read_if_file_object(expected)
    actual = _read_if_file_object(actual)
    result = verdict(expected, actual, **options)
    if result.equal:
        return

    folder = Path(tempfile.mkdtemp(prefix="imgops-"))
    lines = _describe_failure(result, expected, actual, folder, options)
    with suppress(ImgopsError):  # not every operand can be saved, such as a number
        lines.append(f"actual: {_save_actual(actual, folder, options)}")
    raise AssertionError("\n  ".join(lines))


def assert_snapshot(
    actual: ImageLike, stem: Path, folder: Path, update: bool, /, **options: Unpack[VerdictKeywords]
) -> None:
    """Do the work of the `image_snapshot` fixture: raise an AssertionError unless `actual` equals its baseline.

    With `update`, write a baseline that is missing or fails instead. The baseline is the file STEM.EXT, where EXT names
    the format in which `actual` is saved. `folder` is for temporary files, and only a failure leaves any there.
    """
    __tracebackhide__ = True
    saved = _save_actual(actual, folder, options)  # so that an array is compared as an image, like its baseline
    baseline = Path(f"{stem}{saved.suffix}")
    other_paths = (Path(f"{stem}.{extension}") for extension in FILE_TYPES if f".{extension}" != saved.suffix)
    other_baselines = [path for path in other_paths if path.exists()]  # in other formats

    has_own_format = saved.suffix not in (".png", ".npy")
    if not update and has_own_format and other_baselines and not baseline.exists():
        # Older baselines are all PNG or NPY. Until an update replaces one, convert the image to match it.
        original = saved
        saved = _save_as_png_or_npy(original, folder, options)
        original.unlink()
        baseline = Path(f"{stem}{saved.suffix}")

    if update:
        _update_baseline(baseline, saved, options)
        for path in other_baselines:
            path.unlink()
    elif lines := _describe_snapshot_failure(baseline, other_baselines, saved, options):
        raise AssertionError("\n  ".join([*lines, f"actual: {saved}", _UPDATE_ADVICE]))
    saved.unlink()


def _update_baseline(baseline: Path, saved: Path, options: VerdictKeywords) -> None:
    """Copy the saved image to the baseline's path, unless a baseline is there that passes the verdict."""
    with suppress(ReadError, OperandError):  # the baseline is damaged, or of a type that cannot be compared
        if baseline.exists() and verdict(baseline, saved, **options).equal:
            return
    verdict(saved, saved, **options)  # a bad option or mask raises here, before the baseline is replaced
    output = Output(str(baseline), str(baseline.absolute()), may_replace=True, is_baseline=True)
    with open_output(output, sync=True) as file:
        file.write(saved.read_bytes())


def _describe_snapshot_failure(
    baseline: Path, other_baselines: list[Path], saved: Path, options: VerdictKeywords
) -> list[str]:
    """Compare the saved image with its baseline, and return the lines that say why it fails, or [] if it passes."""
    if not baseline.exists():
        if other_baselines:
            return [f"the actual image is of another type or shape than its baseline {other_baselines[0]}"]
        return [f"there is no baseline {baseline}"]
    result = verdict(baseline, saved, **options)
    if result.equal:
        return []
    return [*_describe_failure(result, baseline, saved, saved.parent, options), f"baseline: {baseline}"]


def _describe_failure(
    result: Verdict, expected: ImageLike, actual: ImageOrNumber, folder: Path, options: VerdictKeywords
) -> list[str]:
    """Return the lines about a failed verdict: its metrics, and the path of its highlight if one can be drawn.

    The highlight is written into `folder`, unless the option `highlight` gave a path: then it exists already.
    """
    lines = ["the actual image (B) differs from the expected (A)", *verdict_lines(result)]
    keywords: dict[str, Any] = dict(options)
    highlight = keywords.pop("highlight", None)
    if not highlight:
        highlight = folder / "highlight.png"
        with suppress(ImgopsError):  # the failure matters more than its highlight
            verdict(expected, actual, highlight=highlight, **keywords)
    if os.path.exists(highlight):
        lines.append(f"highlight: {highlight}")
    return lines


def _read_if_file_object(operand: Any) -> Any:
    """Return a file object's bytes, so that they can be used more than once, and any other operand unchanged.

    A file object with no bytes left is returned unchanged too, so that opening it raises the proper error.
    """
    return (operand.read() or operand) if hasattr(operand, "read") else operand


def _save_actual(actual: Any, folder: Path, options: VerdictKeywords) -> Path:
    """Write `actual` into the folder, and return its path.

    A file is copied byte for byte if converting it would lose something that a verdict or an option depends on.
    """
    actual = _read_if_file_object(actual)
    data = _file_bytes(actual)
    if data and (format_name := _format_to_keep(data)):
        path = folder / f"actual.{format_name}"
        path.write_bytes(data)
        return path
    return _save_as_png_or_npy(actual, folder, options)


def _file_bytes(actual: Any) -> bytes | None:
    """Return the bytes of a file that is given by its path or as bytes, and None for any other operand."""
    if isinstance(actual, str | os.PathLike) and os.path.isfile(actual):
        return Path(actual).read_bytes()
    return bytes(actual) if isinstance(actual, bytes | bytearray) else None


def _format_to_keep(data: bytes) -> str | None:
    """Return a file's format if it should be copied unchanged, or None if it may be converted to PNG or NPY.

    PNG, EXR and FITS files are always copied, and other images if converting them would lose metadata that matters.
    """
    if data.startswith(GZIP_SIGNATURE):  # only FITS is read gzipped
        return "fits"
    format_name = format_from_signature(data[:SIGNATURE_BYTES])
    if format_name in ("png", "exr", "fits"):
        return format_name
    if format_name not in FILE_TYPES or FILE_TYPES[format_name].holds_tensors:
        return None

    with closing(open_bytes(data, "the actual image", ReadOptions())) as source:
        spec, metadata = source.header.spec, source.header.metadata
    describes_values = spec.bits or spec.has_scale or spec.full_scale != full_scale(spec.dtype) or spec.unit_names
    describes_axes_or_place = (
        spec.named_axes or spec.channel_names or spec.placement != Placement() or metadata.spacing or metadata.durations
    )
    has_missing = spec.has_mask or spec.nodata is not None
    return format_name if describes_values or describes_axes_or_place or has_missing else None


def _save_as_png_or_npy(actual: Any, folder: Path, options: VerdictKeywords) -> Path:
    """Write `actual` into the folder as a PNG, or as NPY if PNG cannot hold it, and return its path."""
    keywords = WriteKeywords()
    if layout := options.get("layout"):
        layouts = layout.split(",") if isinstance(layout, str) else layout
        keywords["layout"] = layouts[-1]  # of two layouts the second is B's, and the actual image is B
    path = folder / "actual.png"
    try:
        write(path, actual, **keywords)
    except WriteError:
        path = folder / "actual.npy"
        write(path, actual, **keywords)
    return path
