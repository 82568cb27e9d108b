"""The operands of a verdict, page by page, for those who paint them."""

from collections.abc import Sequence
from fractions import Fraction
from math import nan, prod

import numpy as np

from imgops.comparing import positions
from imgops.comparing.home import VERDICT
from imgops.comparing.parts import with_part
from imgops.comparing.sides import sides_of
from imgops.engine.feed import Feed
from imgops.engine.regions import pad
from imgops.engine.stream import PassSettings
from imgops.errors import ImgopsError
from imgops.job.inputs import Inputs
from imgops.job.passes import over_inputs
from imgops.model import Array, Block, Reader, Region, Source, whole
from imgops.operations.samples import Samples
from imgops.resolve.geometry import as_picture
from imgops.resolve.recipe import with_valid_masks
from imgops.spec.given import Given
from imgops.spec.header import Form, Header
from imgops.spec.recipe import Operand, Recipe
from imgops.steps.expression import where
from imgops.steps.formula import Formula
from imgops.steps.run import run

SAME, FORGIVEN, IGNORED, DIFFERENT = range(4)  # what `Pair.changes` says of a sample


class Plane(Source):
    """One page of an operand, or its top left, as a picture of one page."""

    def __init__(self, source: Source, operand: Operand, page: int, size: Sequence[int] | None = None) -> None:
        self._source, self._operand, self._page = source, operand, page
        self._outer = [slice(int(i), int(i) + 1) for i in np.unravel_index(page, operand.shape[:-3])]
        self.rows, self.columns = size or operand.shape[-3:-1]
        own, shape = source.header.form, (1, self.rows, self.columns, operand.colours + operand.alpha)
        names = own.channel_names[: shape[-1]] if len(own.channel_names) == operand.shape[-1] else ()
        form = Form(shape, operand.dtype, alpha=operand.alpha, nodata=operand.nodata, channel_names=names)
        form = form._replace(premultiplied=own.premultiplied, lossy=own.lossy, units=own.units, bits=own.bits)
        self.header = Header(source.header.name, form)

    def cropped(self, size: Sequence[int]) -> "Plane":
        plane = Plane(self._source, self._operand, self._page, size)
        plane.mask = self.mask.cropped(size) if isinstance(self.mask, Plane) else None
        return plane

    def reader(self, threads: int = 1) -> Reader:
        feed = Feed(self._source, self._operand, self._operand.shape, threads)

        def read(region: Region) -> Array:
            samples = feed((*self._outer, *region[1:3]))
            return samples.reshape(1, *samples.shape[-3:])[..., : self.header.form.shape[-1]]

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
            block = Block(whole(pixels.shape[:-1]), [pixels])
        else:
            block = Block((*self._outer, *region[1:3]), [samples.reshape(*[1] * len(self._outer), *samples.shape[1:])])
        side = Samples([operand], 0, operand.colours, operand.alpha)
        values = side.real("float64") if side.missing is None else where(side.missing, nan, side.real("float64"))
        with np.errstate(all="ignore"):
            return run(Formula(values), block)[0].reshape(samples.shape)


class Pair:
    """A is side 0 and B side 1. If B is a number, or the inputs are one file alone, there is only side 0."""

    def __init__(self, inputs: Inputs, part: str | None = None) -> None:
        self._inputs = inputs = with_part(inputs, part).for_several_passes() if part else inputs
        self.sides = sum(each.role == "operand" for each in inputs.given)
        recipe = _inspected(inputs) if self.sides == 2 or any(inputs.numbers) else None
        self._peak_is_one = recipe is not None and recipe.needs_peak_of_one
        alone = [as_picture(each, inputs.options) for each in inputs.given if each.role != "valid"]
        self._operands = recipe.operands if recipe else with_valid_masks(alone, inputs.given)

    def pages(self, side: int) -> int:
        return prod(self._operands[side].shape[:-3])

    def page_name(self, page: int) -> str:
        """Such as "page 3" or "t=2, z=0"; empty if there is only one."""
        a = self._inputs.sources[0]
        if a.header.form.picture and page < self.pages(0):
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
        size = planes[0].header.form.shape[1:3]
        ignored = [self._plane(i, page, size) for i, each in enumerate(self._inputs.given) if each.role == "ignore"]
        given = [Given("operand", _masked_header(plane)) for plane in planes]
        given += [Given("ignore", mask.header) for mask in ignored]
        masks = [plane.mask for plane in planes if plane.mask]
        given += [Given("valid", mask.header) for mask in masks]
        inputs = self._inputs._replace(given=given, sources=[*planes, *ignored, *masks])
        if (recipe := _inspected(self._for_one_page(inputs, page))) is None:
            return None
        sides, readers = sides_of(recipe), [source.reader() for source in inputs.sources]

        @np.errstate(all="ignore")
        def read(region: Region) -> Array:
            frame = pad(region[:3], sides.halo, recipe.shape)
            arrays = [reader((*frame, slice(0, None))) for reader in readers]
            block = sides.with_ignored(Block(region[:3], arrays, frame))
            _, differs, _, changed, _ = run(sides.differences, block)
            states = differs * np.uint8(DIFFERENT)
            if sides.halo:
                np.copyto(states, FORGIVEN, where=differs & sides.forgiven(block, changed))
            if (is_ignored := block.arrays[-1]) is not None:
                np.copyto(states, IGNORED, where=is_ignored)
            return states[block.inner]

        return read

    def _for_one_page(self, inputs: Inputs, page: int) -> Inputs:
        """The inputs with their quantization as it is on this page, whose planes are pictures in nhwc."""
        options = inputs.options.without("layout")
        # The whole operands have passed the checks of the tolerance. One plane, taken for an image, might not.
        options.setdefault("rtol", Fraction(0))
        if self._peak_is_one:
            options["peak"] = Fraction(1)
        for name, operand in zip(("quant_a", "quant_b"), self._operands, strict=False):
            if not (quant := operand.quant) or quant.length == 1:
                continue
            if quant.axis >= -3:
                options["quant_axis"] = quant.axis + 3
                continue
            index = np.unravel_index(page, operand.shape[:-3])[quant.axis + 3]
            scale, zero_point = (values[index % len(values)] for values in quant[:2])
            options[name] = quant._replace(scales=(scale,), zero_points=(int(zero_point),))
        return inputs._replace(options=options)


def _masked_header(plane: Source) -> Header:
    return plane.header._replace(form=plane.header.form._replace(masked=plane.mask is not None))


def _inspected(inputs: Inputs) -> Recipe | None:
    try:
        recipe = inputs.recipe(home=VERDICT)
        return over_inputs(VERDICT.inspect(recipe, inputs.names), inputs, recipe, PassSettings())[0]
    except ImgopsError:
        return None
