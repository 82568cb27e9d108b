"""The operands of a verdict, page by page, for those who paint them."""

from collections.abc import Sequence
from fractions import Fraction
from math import nan, prod

import numpy as np

from imgops.comparison import positions
from imgops.comparison.operands import sides_of
from imgops.comparison.parts import with_part
from imgops.core.arrays import Array, Reader, Region, full_region
from imgops.core.header import Header, ImageSpec
from imgops.core.inputs import InputInfo
from imgops.core.recipe import Operand, Recipe, VerdictParams
from imgops.core.source import Source
from imgops.engine.band_reader import BandReader
from imgops.engine.bands import PassSettings
from imgops.engine.blocks import Block
from imgops.engine.regions import pad
from imgops.errors import ImgopsError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import where
from imgops.kernels.formula import Formula
from imgops.ops.samples import OperandSamples
from imgops.pipeline.context import JobContext
from imgops.pipeline.measure import over_inputs
from imgops.pipeline.plan.broadcasting import as_picture
from imgops.pipeline.plan.recipe import with_valid_masks

SAME, FORGIVEN, IGNORED, DIFFERENT = range(4)  # what `Pair.changes` says of a sample


class Plane(Source):
    """One page of an operand, or its top left, as a picture of one page."""

    def __init__(self, source: Source, operand: Operand, page: int, size: Sequence[int] | None = None) -> None:
        self._source, self._operand, self._page = source, operand, page
        self._outer = [slice(int(i), int(i) + 1) for i in np.unravel_index(page, operand.shape[:-3])]
        self.rows, self.columns = size or operand.shape[-3:-1]
        own, shape = source.header.spec, (1, self.rows, self.columns, operand.colours + operand.alpha)
        names = own.channel_names[: shape[-1]] if len(own.channel_names) == operand.shape[-1] else ()
        spec = ImageSpec(shape, operand.dtype, alpha=operand.alpha, nodata=operand.nodata, channel_names=names)
        spec = spec._replace(premultiplied=own.premultiplied, lossy=own.lossy, scaling=own.scaling, bits=own.bits)
        self.header = Header(source.header.name, spec)

    def cropped(self, size: Sequence[int]) -> "Plane":
        plane = Plane(self._source, self._operand, self._page, size)
        plane.mask = self.mask.cropped(size) if isinstance(self.mask, Plane) else None
        return plane

    def reader(self, threads: int = 1) -> Reader:
        feed = BandReader(self._source, self._operand, self._operand.shape, threads)

        def read(region: Region) -> Array:
            samples = feed((*self._outer, *region[1:3]))
            return samples.reshape(1, *samples.shape[-3:])[..., : self.header.spec.shape[-1]]

        return read

    @property
    def needs_region(self) -> bool:
        """Whether what a sample stands for depends on where it lies."""
        return self._operand.quant is not None and self._operand.quant.axis != -1

    def as_compared(self, samples: Array, region: Region | None = None) -> Array:
        """Any of this plane's pixels in the units in which the verdict compares them, as floats. Nodata is NaN.

        If it `needs_region`, they stay in steps unless they come as the reader gave them, with their region.
        """
        operand = self._operand._replace(shape=samples.shape, valid=None)
        if region is None:
            operand = operand._replace(quant=None) if self.needs_region else operand
            pixels = samples.reshape(1, 1, -1, samples.shape[-1])
            block = Block(full_region(pixels.shape[:-1]), [pixels])
        else:
            block = Block((*self._outer, *region[1:3]), [samples.reshape(*[1] * len(self._outer), *samples.shape[1:])])
        side = OperandSamples([operand], 0, operand.colours, operand.alpha)
        values = side.real("float64") if side.missing is None else where(side.missing, nan, side.real("float64"))
        with np.errstate(all="ignore"):
            return evaluate(Formula(values), block)[0].reshape(samples.shape)


class Pair:
    """A is side 0 and B side 1. If B is a number, or the inputs are one file alone, there is only side 0."""

    def __init__(self, context: JobContext, part: str | None = None) -> None:
        self._inputs = context = with_part(context, part).for_several_passes() if part else context
        self.sides = sum(each.role == "operand" for each in context.inputs)
        recipe = _inspected(context) if self.sides == 2 or any(context.numbers) else None
        self._peak_is_one = recipe is not None and recipe.needs_peak_of_one
        alone = [as_picture(each, context.options) for each in context.inputs if each.role != "valid"]
        self._operands = recipe.operands if recipe else with_valid_masks(alone, context.inputs)

    def pages(self, side: int) -> int:
        return prod(self._operands[side].shape[:-3])

    def page_name(self, page: int) -> str:
        """Such as "page 3" or "t=2, z=0"; empty if there is only one."""
        a = self._inputs.sources[0]
        if a.header.spec.is_image and page < self.pages(0):
            compared = list(map(int, np.unravel_index(page, self._operands[0].shape[:-3])))
            if indices := positions.outer_indices(a, compared):
                return ", ".join(f"page {i}" if axis == "page" else f"{axis}={i}" for axis, i in indices.items())
        return f"page {page}" if max(map(self.pages, range(self.sides))) > 1 else ""

    def channel_index(self, channel: int) -> int:
        """Return the index in A's file of a channel that is compared."""
        return positions.channel_index(self._inputs.sources[0], channel)

    def _plane(self, index: int, page: int, size: Sequence[int] | None = None) -> Plane:
        operand = self._operands[index]
        plane = Plane(self._inputs.sources[index], operand, page % prod(operand.shape[:-3]), size)
        plane.mask = None if operand.valid is None else self._plane(operand.valid, page, size)
        return plane

    def plane(self, side: int, page: int) -> Plane | None:
        """None if that side has no such page. Its header has the channels' names, if the file does."""
        return self._plane(side, page) if page < self.pages(side) else None

    def changes(self, planes: Sequence[Source], page: int) -> Reader | None:
        """What the verdict's options make of each sample of these pictures; None if they cannot be compared.

        There is one for each side, of one size. They are planes, or crops or rearrangements of planes. What is ignored
        lies as it does on A. The reader gives uint8 of 1 × rows × columns × channels.
        """
        size = planes[0].header.spec.shape[1:3]
        ignored = [self._plane(i, page, size) for i, each in enumerate(self._inputs.inputs) if each.role == "ignore"]
        given = [InputInfo("operand", _masked_header(plane)) for plane in planes]
        given += [InputInfo("ignore", mask.header) for mask in ignored]
        masks = [plane.mask for plane in planes if plane.mask]
        given += [InputInfo("valid", mask.header) for mask in masks]
        context = self._inputs._replace(inputs=given, sources=[*planes, *ignored, *masks])
        if (recipe := _inspected(self._for_one_page(context, page))) is None:
            return None
        sides, readers = sides_of(recipe), [source.reader() for source in context.sources]

        @np.errstate(all="ignore")
        def read(region: Region) -> Array:
            frame = pad(region[:3], sides.halo, recipe.shape)
            arrays = [reader((*frame, slice(0, None))) for reader in readers]
            block = sides.with_ignored(Block(region[:3], arrays, frame))
            _, differs, _, changed, _ = evaluate(sides.differences, block)
            states = differs * np.uint8(DIFFERENT)
            if sides.halo:
                np.copyto(states, FORGIVEN, where=differs & sides.forgiven(block, changed))
            if (is_ignored := block.arrays[-1]) is not None:
                np.copyto(states, IGNORED, where=is_ignored)
            return states[block.inner]

        return read

    def _for_one_page(self, context: JobContext, page: int) -> JobContext:
        """The inputs with their quantization as it is on this page, whose planes are pictures in nhwc."""
        # The whole operands have passed the checks of the tolerance. One plane, taken for an image, might not, and
        # those checks are skipped if --rtol is given.
        options = context.options._replace(layout=("nhwc",), given=(*context.options.given, "rtol"))
        if self._peak_is_one:
            options = options._replace(peak=Fraction(1))
        quantizations = [options.quant_a, options.quant_b]
        for side, operand in enumerate(self._operands[:2]):
            if not (quant := operand.quant) or quant.length == 1:
                continue
            if quant.axis >= -3:
                options = options._replace(quant_axis=quant.axis + 3)
                continue
            index = np.unravel_index(page, operand.shape[:-3])[quant.axis + 3]
            scale, zero_point = (values[index % len(values)] for values in quant[:2])
            quantizations[side] = quant._replace(scales=(scale,), zero_points=(int(zero_point),))
        return context._replace(options=options._replace(quant_a=quantizations[0], quant_b=quantizations[1]))


def _masked_header(plane: Source) -> Header:
    return plane.header._replace(spec=plane.header.spec._replace(masked=plane.mask is not None))


def _inspected(context: JobContext) -> Recipe[VerdictParams] | None:
    try:
        recipe = context.plan()
        return over_inputs(context.operation.inspect_samples(recipe, context.names), context, recipe, PassSettings())[0]
    except ImgopsError:
        return None
