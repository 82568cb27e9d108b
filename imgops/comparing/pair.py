"""The operands of a verdict, page by page, for those who paint them."""

from collections.abc import Sequence
from math import prod

import numpy as np

from imgops.comparing.verdict import judge_for
from imgops.engine.stream import Feed, Pace
from imgops.errors import ImgopsError
from imgops.job.inputs import Inputs
from imgops.model import Array, Block, Reader, Region, Source
from imgops.spec.geometry import as_picture
from imgops.spec.header import Form, Header
from imgops.spec.recipe import Operand
from imgops.spec.verdict import Sample

SAME, FORGIVEN, IGNORED, DIFFERENT = range(4)  # what `Pair.changes` says of a sample


class Plane(Source):
    """One page of an operand, or its top left, as a picture of one page."""

    def __init__(self, source: Source, operand: Operand, page: int, size: Sequence[int] | None = None) -> None:
        self._source, self._operand, self._page = source, operand, page
        self.rows, self.columns = size or operand.shape[-3:-1]
        shape = 1, self.rows, self.columns, operand.colours + operand.alpha
        self.header = Header(source.header.name, Form(shape, operand.dtype, alpha=operand.alpha, nodata=operand.nodata))

    def cropped(self, size: Sequence[int]) -> "Plane":
        return Plane(self._source, self._operand, self._page, size)

    def reader(self, threads: int = 1) -> Reader:
        feed = Feed(self._source, self._operand, self._operand.shape, threads)
        outer = [slice(int(i), int(i) + 1) for i in np.unravel_index(self._page, self._operand.shape[:-3])]

        def read(region: Region) -> Array:
            samples = feed((*outer, *region[1:3]))
            return samples.reshape(1, *samples.shape[-3:])[..., : self.header.form.shape[-1]]

        return read

    def as_compared(self, samples: Array) -> Array:
        """Samples of this plane in the units in which the verdict compares them, as floats. Missing ones are NaN."""
        values = samples.astype(np.float64)
        return values if self._operand.nodata is None else np.where(samples == self._operand.nodata, np.nan, values)


class Pair:
    """A is side 0 and B side 1. If B is a number, or the inputs are one file alone, there is only side 0."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self.sides = 1 if inputs.number or len(inputs.sources) == 1 else 2
        try:
            self._operands = list(inputs.recipe().operands) if self.sides == 2 or inputs.number else []
        except ImgopsError:
            self._operands = []
        self._operands = self._operands or [as_picture(each.header.form, inputs.options) for each in inputs.sources]

    def pages(self, side: int) -> int:
        return prod(self._operands[side].shape[:-3])

    def page_of(self, sample: Sample) -> int:
        return int(np.ravel_multi_index(sample.page, self._operands[0].shape[:-3]))

    def page_name(self, page: int) -> str:
        """Such as "page 3" or "t=2, z=0"; empty if there is only one."""
        return f"page {page}" if max(map(self.pages, range(self.sides))) > 1 else ""

    def plane(self, side: int, page: int) -> Plane | None:
        """None if that side has no such page. Its header has the channels' names, if the file does."""
        return Plane(self._inputs.sources[side], self._operands[side], page) if page < self.pages(side) else None

    def changes(self, planes: Sequence[Source], page: int) -> Reader | None:
        """What the verdict's options make of each sample of these pictures; None if they cannot be compared.

        There is one for each side, of one size. They are planes, or crops or rearrangements of planes. What is ignored
        lies as it does on A. The reader gives uint8 of 1 × rows × columns × channels.
        """
        size = planes[0].header.form.shape[1:3]
        masks = [
            Plane(source, operand, page % prod(operand.shape[:-3]), size)
            for source, operand in list(zip(self._inputs.sources, self._operands, strict=True))[self.sides :]
        ]
        sources = [*planes, *masks]
        try:
            recipe = self._inputs.recipe(None, [source.header for source in sources])
            judge = judge_for(sources, recipe, Pace())
        except ImgopsError:
            return None
        readers = [source.reader() for source in sources]

        def read(region: Region) -> Array:
            block = Block(region[:3], [read(region) for read in readers])
            with np.errstate(all="ignore"):
                differs, ignored = judge.changed(block, recipe)
            states = differs * np.uint8(DIFFERENT)
            return states if ignored is None else np.where(ignored, np.uint8(IGNORED), states)

        return read
