"""Paints a failing pair, a band of rows at a time: for the highlight file and for the report."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from imgops.comparing.paint import Outlines, Range, as_rgb, highlight
from imgops.comparing.pair import DIFFERENT, Pair, Plane
from imgops.errors import WriteError
from imgops.files.publish import Output, publishing
from imgops.formats import open_encoder
from imgops.formats.shared.protocol import Target
from imgops.job.inputs import Inputs
from imgops.model import Array, Encoder, Source
from imgops.spec.filetypes import FILE_TYPES
from imgops.spec.header import Form, Metadata
from imgops.spec.options import Options
from imgops.spec.verdict import Verdict

_BAND_PIXELS = 1 << 19


class Strip(NamedTuple):
    top: int
    a: Array  # RGB, as far as A reaches
    b: Array
    highlight: Array
    changed: Array  # where both reach


class _Absent(Source):
    """A page that one side lacks."""

    rows = columns = 0

    def __init__(self, like: Plane) -> None:
        self.header = like.header


class Painter:
    def __init__(self, inputs: Inputs, verdict: Verdict) -> None:
        pair = Pair(inputs)
        counts = [pair.pages(side) for side in range(pair.sides)]
        sizes = {pair.plane(side, 0).header.form.shape[1:3] for side in range(pair.sides)}  # type: ignore[union-attr]
        # The page with the worst sample; or, where only the page counts differ, the first that one side lacks.
        page = pair.page_of(verdict.worst) if verdict.worst else min(counts) * (len(sizes) == 1 < len(set(counts)))
        planes = [pair.plane(side, page) for side in range(pair.sides)]
        present = [plane for plane in planes if plane]
        self.sides: list[Any] = [plane or _Absent(present[0]) for plane in (planes * 2)[:2]]
        self.rows = max(1, *(side.rows for side in self.sides))
        self.columns = max(1, *(side.columns for side in self.sides))
        self._overlap = min(side.rows for side in self.sides), min(side.columns for side in self.sides)
        # Pictures of one size that cannot be compared, on other grids for one, differ everywhere.
        comparable = verdict.worst or (all(self._overlap) and len(sizes) > 1)
        self._read_changes = lambda: (
            pair.changes([plane.cropped(self._overlap) for plane in present], page) if comparable else None
        )
        self._stretches = self._ranges()

    def _ranges(self) -> list[Range | None]:
        """What is stretched over black to white: one range for both sides if they have one type."""
        ranges: list[Range | None] = []
        for side in self.sides:
            found = None
            if side.header.form.dtype != "uint8" and side.rows * side.columns:
                read, step, found = side.reader(), max(1, _BAND_PIXELS // side.columns), Range()
                for top in range(0, side.rows, step):
                    rows = slice(top, min(top + step, side.rows))
                    values = side.as_compared(read((slice(0, 1), rows, slice(0, side.columns))))
                    values = values[..., : values.shape[-1] - side.header.form.alpha]
                    if (finite := values[np.isfinite(values)]).size:
                        found = found.merge(Range(finite.min(), finite.max()))
            ranges.append(found)
        a, b = ranges
        return [a.merge(b)] * 2 if a and b and len({side.header.form.dtype for side in self.sides}) == 1 else ranges

    def _changes(self, step: int) -> Iterator[tuple[int, Array]]:
        read = self._read_changes()
        rows, columns = self._overlap
        for top in range(0, self.rows, step):
            region = slice(0, 1), slice(min(top, rows), min(top + step, rows)), slice(0, columns)
            if read and top < rows:
                changed = (read(region)[0] == DIFFERENT).any(axis=-1)
            else:
                changed = np.ones((region[1].stop - region[1].start, columns), bool)
            yield top, changed

    def strips(self, multiple: int = 1) -> Iterator[Strip]:
        """Every strip but the last has a multiple of so many rows."""
        step = max(1, _BAND_PIXELS // self.columns // multiple) * multiple
        outlines = Outlines(self.rows, self.columns)
        for top, changed in self._changes(step):
            outlines.note(changed, top)
        readers: list[Any] = [side.rows and side.reader() for side in self.sides]
        for top, changed in self._changes(step):
            views = []
            for side, read, stretch in zip(self.sides, readers, self._stretches, strict=True):
                if top >= side.rows or not side.columns:
                    views.append(np.empty((0, side.columns, 3), np.uint8))
                    continue
                samples = read((slice(0, 1), slice(top, min(top + step, side.rows)), slice(0, side.columns)))[0]
                with np.errstate(all="ignore"):
                    views.append(as_rgb(samples, side.header.form, stretch, top))
            shape = min(step, self.rows - top), self.columns
            yield Strip(top, views[0], views[1], highlight(views[0], views[1], changed, outlines, top, shape), changed)


def rgb_encoder(name: str, kind: str, rows: int, columns: int, options: Options, mark: str | None = None) -> Encoder:
    if max(rows, columns) > FILE_TYPES[kind].longest_side:
        raise WriteError(f"{name}: the pair differs, but {columns}×{rows} is too large to highlight; leave out -o")
    return open_encoder(Target(name, kind, Form((1, rows, columns, 3), "uint8"), Metadata(), options, comment=mark))


def write_highlight(inputs: Inputs, verdict: Verdict, output: Output, mark: str | None) -> None:
    painter = Painter(inputs, verdict)
    encoder = rgb_encoder(output.name, "png", painter.rows, painter.columns, Options(), mark)
    bands = (
        encoder.pack((slice(0, 1), slice(strip.top, strip.top + len(strip.highlight))), strip.highlight[None])
        for strip in painter.strips()
    )
    with publishing(output) as file:
        encoder.write(file, bands)
