"""Assertions for test suites. A failure leaves the actual picture and a highlight, and names their paths."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

from imgops.api.arrays import verdict
from imgops.api.calls import Operand, Second
from imgops.api.files import write
from imgops.errors import ImgopsError, OperandError, ReadError, WriteError
from imgops.files.publish import Output, publishing
from imgops.report.text import verdict_lines
from imgops.spec.filetypes import SIGNATURE_BYTES, recognise
from imgops.spec.options import VerdictOptions, WriteOptions
from imgops.spec.verdict import Verdict

_UPDATE = "if the actual image is right, run pytest --imgops-update"


def assert_equal(expected: Operand, actual: Second, **options: Unpack[VerdictOptions]) -> None:
    """Fail, with the figures, unless `imgops.verdict(expected, actual, **options)` finds them equal."""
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
    actual: Operand, stem: Path, folder: Path, update: bool, /, **options: Unpack[VerdictOptions]
) -> None:
    """Hold `actual` against STEM.png or STEM.npy, or under `update` make it that. Only a failure fills `folder`."""
    __tracebackhide__ = True
    saved = _save(actual, folder, options)  # as a file, an array meets its baseline as a picture
    baseline = Path(f"{stem}{saved.suffix}")
    of_other_kind = Path(f"{stem}{'.npy' if saved.suffix == '.png' else '.png'}")
    if update:
        if not _passes(baseline, saved, options):
            verdict(saved, saved, **options)  # a bad option or mask raises here, and costs no baseline
            with publishing(Output(str(baseline), str(baseline.absolute()), replace=True), sync=True) as file:
                file.write(saved.read_bytes())
        of_other_kind.unlink(missing_ok=True)
    elif problem := _snapshot_problem(baseline, of_other_kind, saved, options):
        raise AssertionError("\n  ".join([*problem, f"actual: {saved}", _UPDATE]))
    saved.unlink()


def _snapshot_problem(baseline: Path, of_other_kind: Path, saved: Path, options: VerdictOptions) -> list[str]:
    if not baseline.exists():
        if of_other_kind.exists():
            return [f"the actual image is of another type or shape than its baseline {of_other_kind}"]
        return [f"there is no baseline {baseline}"]
    if result := verdict(baseline, saved, **options):
        return []
    return [*_explain(result, baseline, saved, saved.parent, options), f"baseline: {baseline}"]


def _passes(baseline: Path, saved: Path, options: VerdictOptions) -> bool:
    try:
        return baseline.exists() and verdict(baseline, saved, **options).equal
    except (ReadError, OperandError):  # the baseline is damaged, or of a type that cannot be compared
        return False


def _rereadable(operand: Any) -> Any:
    """A file object's bytes. One with none left is passed on, to be refused for that."""
    return (operand.read() or operand) if hasattr(operand, "read") else operand


def _explain(result: Verdict, expected: Operand, actual: Second, folder: Path, options: VerdictOptions) -> list[str]:
    """The figures of a failed verdict, and the path of its highlight if one can be drawn."""
    lines = ["the actual image (B) differs from the expected (A)", *verdict_lines(result)]
    keywords: dict[str, Any] = dict(options)
    if not (highlight := keywords.pop("highlight", None)):  # the caller's own is written already
        highlight = folder / "highlight.png"
        with suppress(ImgopsError):  # the failure matters more than its picture
            verdict(expected, actual, highlight=highlight, **keywords)
    return [*lines, f"highlight: {highlight}"] if os.path.exists(highlight) else lines


def _png_bytes(actual: Any) -> bytes | None:
    """If it is a PNG file, or the bytes of one."""
    if isinstance(actual, str | os.PathLike) and os.path.isfile(actual):
        with open(actual, "rb") as file:
            start = file.read(SIGNATURE_BYTES)
            return start + file.read() if recognise(start) == "png" else None
    return bytes(actual) if isinstance(actual, bytes | bytearray) and recognise(bytes(actual)) == "png" else None


def _save(actual: Any, folder: Path, options: VerdictOptions) -> Path:
    """Write `actual` as a PNG, or as NPY if PNG cannot hold it."""
    actual, keywords = _rereadable(actual), WriteOptions()
    if png := _png_bytes(actual):  # as it is, so that options such as `palette_index` find what they are about
        (path := folder / "actual.png").write_bytes(png)
        return path
    if layouts := options.get("layout"):
        keywords["layout"] = (layouts.split(",") if isinstance(layouts, str) else layouts)[-1]
    try:
        write(path := folder / "actual.png", actual, **keywords)
    except WriteError:
        write(path := folder / "actual.npy", actual, **keywords)
    return path
