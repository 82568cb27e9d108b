"""Paints a failing pair, a band of rows at a time: for the highlight file and for the report."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgops.engine.stream import Feed, Pace
from imgops.errors import ImgopsError, WriteError
from imgops.formats import open_encoder
from imgops.formats.atomic import Output, publishing
from imgops.formats.common import Target
from imgops.job.judge import judge_for
from imgops.job.passes import measure
from imgops.job.workbench import Workbench
from imgops.model import Array, Block, Encoder, Reader, Source
from imgops.ops.highlight import Outlines, as_rgb, highlight
from imgops.ops.stats import Range, RangeProbe
from imgops.spec.filetypes import FILE_TYPES
from imgops.spec.geometry import as_picture
from imgops.spec.header import Form, Header, Metadata
from imgops.spec.options import Options
from imgops.spec.recipe import Operand
from imgops.spec.resolve import resolve
from imgops.spec.result import Verdict

_BAND_PIXELS = 1 << 19


class Plane(Source):
    """The top left of one page of an operand, as a picture."""

    def __init__(self, source: Source, operand: Operand, page: Sequence[int], size: Sequence[int]) -> None:
        self._source, self._operand, self._page = source, operand, page
        shape = 1, *size, operand.colours + operand.alpha
        self.header = Header(source.header.name, Form(shape, operand.dtype, alpha=operand.alpha, nodata=operand.nodata))
        self.rows, self.columns = size

    def cropped(self, size: Sequence[int]) -> "Plane":
        return Plane(self._source, self._operand, self._page, size)

    def reader(self, threads: int = 1) -> Reader:
        feed = Feed(self._source, self._operand, self._operand.shape, threads)
        outer = [slice(index, index + 1) for index in self._page]

        def read(region: tuple[slice, ...]) -> Array:
            samples = feed((*outer, *region[1:3]))
            return samples.reshape(1, *samples.shape[-3:])[..., : self.header.form.shape[-1]]

        return read


class Strip(NamedTuple):
    top: int
    a: Array  # RGB, as far as A reaches
    b: Array
    highlight: Array
    changed: Array  # where both reach


def _planes(bench: Workbench, sources: Sequence[Source], verdict: Verdict) -> list[Plane]:
    """The page with the worst sample; or, where only the page counts differ, the first that one side lacks."""
    if verdict.worst:
        operands = list(bench.recipe([source.header for source in sources]).operands)
        return [
            Plane(source, each, verdict.worst.page, each.shape[-3:-1])
            for source, each in zip(sources, operands, strict=True)
        ]
    operands = [as_picture(source.header.form, bench.task.options) for source in sources[:2]]
    a, b = (each.shape for each in operands)
    page = min(a[0], b[0]) if a[1:-1] == b[1:-1] and a[0] != b[0] else 0
    return [
        Plane(source, each, (page, *[0] * (len(each.shape) - 4)), each.shape[-3:-1] if page < each.shape[0] else (0, 0))
        for source, each in zip(sources, operands, strict=False)
    ]


class Painter:
    def __init__(self, bench: Workbench, sources: Sequence[Source], verdict: Verdict) -> None:
        planes = _planes(bench, sources, verdict)
        self.sides = planes[:2] if bench.task.number is None else [planes[0]] * 2
        self.rows, self.columns = (
            max(1, *(side.rows for side in self.sides)),
            max(1, *(side.columns for side in self.sides)),
        )
        self._overlap = min(side.rows for side in self.sides), min(side.columns for side in self.sides)
        self._compared = [plane.cropped(self._overlap) for plane in planes]
        self._judge = None
        # Pictures of one size that cannot be compared, on other grids for one, differ everywhere.
        if verdict.worst or (
            all(self._overlap) and self.sides[0].header.form.shape[1:3] != self.sides[1].header.form.shape[1:3]
        ):
            try:
                self._recipe = bench.recipe([plane.header for plane in self._compared])
                self._judge = judge_for(self._compared, self._recipe, Pace())
            except ImgopsError:
                pass
        self._stretches = self._ranges()

    def _ranges(self) -> list[Range | None]:
        """What is stretched over black to white: one range for both sides if they have one type."""
        ranges: list[Range | None] = []
        for side in self.sides:
            recipe = resolve("max", Options(), [side.header])
            plain = side.header.form.dtype == "uint8" or not side.rows * side.columns
            ranges.append(None if plain else measure(RangeProbe(False), [side], recipe, Pace()).tallies[0])
        a, b = ranges
        return [a.merge(b)] * 2 if a and b and len({side.header.form.dtype for side in self.sides}) == 1 else ranges

    def _changes(self, step: int) -> Iterator[tuple[int, Array]]:
        readers = [plane.reader() for plane in self._compared] if self._judge else []
        rows, columns = self._overlap
        for top in range(0, self.rows, step):
            region = slice(0, 1), slice(min(top, rows), min(top + step, rows)), slice(0, columns)
            if self._judge and top < rows:
                with np.errstate(all="ignore"):
                    changed = self._judge.changed(Block(region, [read(region) for read in readers]), self._recipe)[0]
            else:
                changed = np.ones((region[1].stop - region[1].start, columns), bool)
            yield top, changed

    def strips(self, multiple: int = 1) -> Iterator[Strip]:
        """Every strip but the last has a multiple of so many rows."""
        step = max(1, _BAND_PIXELS // self.columns // multiple) * multiple
        outlines = Outlines(self.rows, self.columns)
        for top, changed in self._changes(step):
            outlines.note(changed, top)
        readers = [side.reader() for side in self.sides]
        for top, changed in self._changes(step):
            views = []
            for side, read, stretch in zip(self.sides, readers, self._stretches, strict=True):
                if top >= side.rows or not side.columns:
                    views.append(np.empty((0, side.columns, 3), np.uint8))
                    continue
                samples = read((slice(0, 1), slice(top, min(top + step, side.rows)), slice(0, side.columns)))[0]
                with np.errstate(all="ignore"):
                    views.append(as_rgb(samples, as_picture(side.header.form, Options()), stretch, top))
            shape = min(step, self.rows - top), self.columns
            yield Strip(top, views[0], views[1], highlight(views[0], views[1], changed, outlines, top, shape), changed)


def rgb_encoder(name: str, kind: str, rows: int, columns: int, options: Options, mark: str | None = None) -> Encoder:
    recipe = resolve("write", Options(), [Header("", Form((1, rows, columns, 3), "uint8"))])
    if max(rows, columns) > FILE_TYPES[kind].longest_side:
        raise WriteError(f"{name}: the pair differs, but {columns}×{rows} is too large to highlight; leave out -o")
    return open_encoder(Target(name, kind, recipe, Metadata(), options, mark))


def write_highlight(painter: Painter, output: Output, mark: str | None) -> None:
    encoder = rgb_encoder(output.name, "png", painter.rows, painter.columns, Options(), mark)
    bands = (
        encoder.pack((slice(0, 1), slice(strip.top, strip.top + len(strip.highlight))), strip.highlight[None])
        for strip in painter.strips()
    )
    with publishing(output) as file:
        encoder.write(file, bands)
