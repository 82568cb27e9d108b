"""Assertions for test suites. A failure leaves the actual picture and a highlight, and names their paths."""

import os
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Unpack

from imgops.api.arrays import verdict
from imgops.api.calls import ImageLike, ImageOrNumber
from imgops.api.docstrings import with_keywords
from imgops.api.files import write
from imgops.core.dtypes import full_scale
from imgops.core.filetypes import FILE_TYPES, SIGNATURE_BYTES, recognise
from imgops.core.header import Placement
from imgops.core.keywords import VerdictKeywords, WriteKeywords
from imgops.core.options import ReadOptions
from imgops.core.results import Verdict
from imgops.errors import ImgopsError, OperandError, ReadError, WriteError
from imgops.io.formats import open_bytes
from imgops.io.formats.identify import GZIP_SIGNATURE
from imgops.io.publish import Output, publishing
from imgops.report.text import verdict_lines

_UPDATE = "if the actual image is right, run pytest --imgops-update"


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
    expected, actual = _rereadable(expected), _rereadable(actual)
    if result := verdict(expected, actual, **options):
        return
    folder = Path(tempfile.mkdtemp(prefix="imgops-"))
    lines = _explain(result, expected, actual, folder, options)
    with suppress(ImgopsError):  # a number, for one, has no picture
        lines.append(f"actual: {_save(actual, folder, options)}")
    raise AssertionError("\n  ".join(lines))


def assert_snapshot(
    actual: ImageLike, stem: Path, folder: Path, update: bool, /, **options: Unpack[VerdictKeywords]
) -> None:
    """Hold `actual` against the file STEM.EXT, or under `update` make it that. Only a failure fills `folder`."""
    __tracebackhide__ = True
    saved = _save(actual, folder, options)  # as a file, an array meets its baseline as a picture
    baseline = Path(f"{stem}{saved.suffix}")
    others = (Path(f"{stem}.{kind}") for kind in FILE_TYPES if f".{kind}" != saved.suffix)
    of_other_kinds = [path for path in others if path.exists()]
    is_kept_as_it_is = saved.suffix not in (".png", ".npy")
    if not update and is_kept_as_it_is and of_other_kinds and not baseline.exists():
        # Snapshots of version 1 hold every such file as PNG or NPY, until an update replaces them.
        original, saved = saved, _converted(saved, folder, options)
        original.unlink()
        baseline = Path(f"{stem}{saved.suffix}")
    if update:
        if not _passes(baseline, saved, options):
            verdict(saved, saved, **options)  # a bad option or mask raises here, and costs no baseline
            with publishing(Output(str(baseline), str(baseline.absolute()), replace=True), sync=True) as file:
                file.write(saved.read_bytes())
        for path in of_other_kinds:
            path.unlink()
    elif problem := _snapshot_problem(baseline, of_other_kinds, saved, options):
        raise AssertionError("\n  ".join([*problem, f"actual: {saved}", _UPDATE]))
    saved.unlink()


def _snapshot_problem(baseline: Path, of_other_kinds: list[Path], saved: Path, options: VerdictKeywords) -> list[str]:
    if not baseline.exists():
        if of_other_kinds:
            return [f"the actual image is of another type or shape than its baseline {of_other_kinds[0]}"]
        return [f"there is no baseline {baseline}"]
    if result := verdict(baseline, saved, **options):
        return []
    return [*_explain(result, baseline, saved, saved.parent, options), f"baseline: {baseline}"]


def _passes(baseline: Path, saved: Path, options: VerdictKeywords) -> bool:
    try:
        return baseline.exists() and verdict(baseline, saved, **options).equal
    except (ReadError, OperandError):  # the baseline is damaged, or of a type that cannot be compared
        return False


def _rereadable(operand: Any) -> Any:
    """A file object's bytes. One with none left is passed on, to be refused for that."""
    return (operand.read() or operand) if hasattr(operand, "read") else operand


def _explain(
    result: Verdict, expected: ImageLike, actual: ImageOrNumber, folder: Path, options: VerdictKeywords
) -> list[str]:
    """The figures of a failed verdict, and the path of its highlight if one can be drawn."""
    lines = ["the actual image (B) differs from the expected (A)", *verdict_lines(result)]
    keywords: dict[str, Any] = dict(options)
    if not (highlight := keywords.pop("highlight", None)):  # the caller's own is written already
        highlight = folder / "highlight.png"
        with suppress(ImgopsError):  # the failure matters more than its picture
            verdict(expected, actual, highlight=highlight, **keywords)
    return [*lines, f"highlight: {highlight}"] if os.path.exists(highlight) else lines


def _file_bytes(actual: Any) -> bytes | None:
    """Return the bytes of a file that is given by its path or as bytes."""
    if isinstance(actual, str | os.PathLike) and os.path.isfile(actual):
        return Path(actual).read_bytes()
    return bytes(actual) if isinstance(actual, bytes | bytearray) else None


def _format_to_keep(data: bytes) -> str | None:
    """Return the format of a PNG, or of an image file with metadata that converting it would lose."""
    kind = "fits" if data.startswith(GZIP_SIGNATURE) else recognise(data[:SIGNATURE_BYTES])  # only FITS is read gzipped
    if kind in ("png", "exr", "fits"):
        return kind
    if kind not in FILE_TYPES or FILE_TYPES[kind].tensors:
        return None
    with closing(open_bytes(data, "the actual image", ReadOptions())) as source:
        spec, metadata = source.header.spec, source.header.metadata
    of_scale = spec.bits or spec.has_scale or spec.full_scale != full_scale(spec.dtype) or spec.unit_names
    of_axes = spec.axes or spec.channel_names or spec.place != Placement() or metadata.spacing or metadata.durations
    return kind if of_scale or of_axes or spec.masked or spec.nodata is not None else None


def _save(actual: Any, folder: Path, options: VerdictKeywords) -> Path:
    """Write `actual` into the folder, byte for byte where a verdict or an option would miss what converting loses."""
    actual = _rereadable(actual)
    if (data := _file_bytes(actual)) and (kind := _format_to_keep(data)):
        (path := folder / f"actual.{kind}").write_bytes(data)
        return path
    return _converted(actual, folder, options)


def _converted(actual: Any, folder: Path, options: VerdictKeywords) -> Path:
    """Write `actual` as a PNG, or as NPY if PNG cannot hold it."""
    keywords = WriteKeywords()
    if layouts := options.get("layout"):
        keywords["layout"] = (layouts.split(",") if isinstance(layouts, str) else layouts)[-1]
    try:
        write(path := folder / "actual.png", actual, **keywords)
    except WriteError:
        write(path := folder / "actual.npy", actual, **keywords)
    return path
