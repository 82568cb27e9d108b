"""Reads a verdict's inputs one page at a time, even if they disagree in size and so could not be compared whole.

`report/images/` draws highlights and previews from these pages, and `row_alignment.py` finds inserted and removed rows
in them. A `PagePlane` is one page, with all its channels, of an operand, a validity mask or an --ignore image. A
`PlanePair` hands out the planes of A and B, and computes the *state* of each sample (same, forgiven, ignored or
different) with the formulas that the verdict uses.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import nan, prod

import numpy as np

from imgops.comparison.formulas import formulas_for
from imgops.comparison.parts import open_part
from imgops.comparison.positions import channel_index_in_file, outer_indices_in_file
from imgops.core.arrays import Array, Reader, Region, full_region
from imgops.core.channels import reduce_channels
from imgops.core.header import Header, ImageSpec
from imgops.core.inputs import InputInfo
from imgops.core.options import Options
from imgops.core.params import VerdictParams
from imgops.core.recipe import Operand, Recipe
from imgops.core.source import Source
from imgops.engine.bands import BandReader, PassSettings
from imgops.engine.blocks import Block, add_halo
from imgops.errors import ImgopsError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import where
from imgops.kernels.formula import Formula
from imgops.ops.regions import find_small_regions
from imgops.ops.samples import OperandSamples
from imgops.pipeline.compute import run_job_passes
from imgops.pipeline.context import JobContext
from imgops.pipeline.plan.broadcasting import align_alone
from imgops.pipeline.plan.recipe import attach_valid_masks

SAME, FORGIVEN, IGNORED, DIFFERENT = range(4)  # a pixel's state is the highest of its samples' states


class PagePlane(Source):
    """One page of an input, as a source of shape 1 × rows × columns × channels.

    `page` counts through all the outer axes. `size` crops the page to that many rows and columns from its top left.
    """

    def __init__(self, source: Source, operand: Operand, page: int, size: Sequence[int] | None = None) -> None:
        self._source = source
        self._operand = operand
        self._page = page
        *outer_shape, rows, columns, stored_channels = operand.shape
        self._outer_slices = [slice(int(i), int(i) + 1) for i in np.unravel_index(page, outer_shape)]
        self.rows, self.columns = size or (rows, columns)

        source_spec = source.header.spec
        channels = operand.colour_count + operand.has_alpha  # without an alpha that the verdict drops
        names_every_channel = len(source_spec.channel_names) == stored_channels
        spec = ImageSpec(
            (1, self.rows, self.columns, channels),
            operand.dtype,
            has_alpha=operand.has_alpha,
            nodata=operand.nodata,
            channel_names=source_spec.channel_names[:channels] if names_every_channel else (),
            premultiplied=source_spec.premultiplied,
            lossy=source_spec.lossy,
            scaling=source_spec.scaling,
            bits=source_spec.bits,
        )
        self.header = Header(source.header.name, spec)

    def crop_to(self, size: Sequence[int]) -> "PagePlane":
        """Return the top left of this plane and of its validity mask, with this many rows and columns."""
        plane = PagePlane(self._source, self._operand, self._page, size)
        plane.mask = self.mask.crop_to(size) if isinstance(self.mask, PagePlane) else None
        return plane

    def reader(self, threads: int = 1) -> Reader:
        """Return a reader that uses only a region's rows and columns: it always returns all the plane's channels."""
        read_band = BandReader(self._source, self._operand, self._operand.shape, threads)

        def read(region: Region) -> Array:
            rows, columns = region[1:3]
            samples = read_band((*self._outer_slices, rows, columns))
            return samples.reshape(1, *samples.shape[-3:])[..., : self.header.spec.shape[-1]]

        return read

    @property
    def values_depend_on_position(self) -> bool:
        """Whether the operand is quantized along an axis other than the channels, so that its scale varies by pixel."""
        return self._operand.quant is not None and self._operand.quant.axis != -1

    def compared_values(self, samples: Array, region: Region | None = None) -> Array:
        """Convert pixels of this plane to float64 in the units that the verdict compares. Nodata becomes NaN.

        The validity mask is not applied. If `values_depend_on_position`, pass the samples just as the reader returned
        them, with their region. Without a region, such samples are not dequantized.
        """
        operand = self._operand._replace(shape=samples.shape, mask_index=None)
        if region is None:
            if self.values_depend_on_position:
                operand = operand._replace(quant=None)
            one_row = samples.reshape(1, 1, -1, samples.shape[-1])
            block = Block(full_region(one_row.shape[:-1]), [one_row])
        else:
            outer_shape = (1,) * len(self._outer_slices)
            block = Block((*self._outer_slices, *region[1:3]), [samples.reshape(*outer_shape, *samples.shape[1:])])

        operand_samples = OperandSamples([operand], 0, operand.colour_count, operand.has_alpha)
        values = operand_samples.real("float64")
        if operand_samples.missing is not None:
            values = where(operand_samples.missing, nan, values)
        with np.errstate(all="ignore"):
            return evaluate(Formula(values), block)[0].reshape(samples.shape)


class PlanePair:
    """The pages of A (operand 0) and B (operand 1), or of their named `part`. They may differ in size.

    There is only operand 0 if B is a number, or if the job is one file that has no partner.
    """

    def __init__(self, context: JobContext, part: str | None = None) -> None:
        if part:
            context = open_part(context, part).cache_sources()
        self._context = context
        self.operand_count = sum(info.role == "operand" for info in context.inputs)

        has_b = self.operand_count == 2 or any(context.numbers)
        recipe = _recipe_if_comparable(context) if has_b else None
        self._assumed_peak_of_one = recipe is not None and recipe.needs_peak_of_one
        # Without a recipe that aligns the inputs, each is taken as an image by itself.
        unaligned = [align_alone(info, context.options) for info in context.inputs if info.role != "valid"]
        # This has an entry for every input: A and B come first, and then any --ignore images and validity masks.
        self._operands = recipe.operands if recipe else attach_valid_masks(unaligned, context.inputs)

    @property
    def corner(self) -> tuple[int, int]:
        """Where the planes' top left pixel lies in the whole A, which --crop or --fit overlap may have cut down."""
        preparation = self._context.preparation
        return (preparation.area.x, preparation.area.y) if preparation else (0, 0)

    def page_count(self, index: int) -> int:
        """Return how many pages the input with this index has, along all its outer axes together."""
        return prod(self._operands[index].shape[:-3])

    def page_name(self, page: int) -> str:
        """Return a compared page's name in A's file, such as "page 3" or "t=2, z=0", or "" if it is the only page."""
        a = self._context.sources[0]
        if a.header.spec.is_image and page < self.page_count(0):
            compared = list(map(int, np.unravel_index(page, self._operands[0].shape[:-3])))
            if indices := outer_indices_in_file(a, compared):
                return ", ".join(f"page {i}" if axis == "page" else f"{axis}={i}" for axis, i in indices.items())
        has_several_pages = any(self.page_count(index) > 1 for index in range(self.operand_count))
        return f"page {page}" if has_several_pages else ""

    def channel_index(self, channel: int) -> int:
        """Return the index in A's file of a compared channel."""
        return channel_index_in_file(self._context.sources[0], channel)

    def plane(self, index: int, page: int) -> PagePlane | None:
        """Return one page of the operand with this index, or None if it has no such page."""
        return self._input_plane(index, page) if page < self.page_count(index) else None

    def _input_plane(self, index: int, page: int, size: Sequence[int] | None = None) -> PagePlane:
        """Return one page of any input, with its validity mask. An input that has too few pages repeats them."""
        operand = self._operands[index]
        plane = PagePlane(self._context.sources[index], operand, page % self.page_count(index), size)
        plane.mask = None if operand.mask_index is None else self._input_plane(operand.mask_index, page, size)
        return plane

    def state_reader(self, planes: Sequence[Source], page: int) -> Reader | None:
        """Return a reader of each sample's state under the verdict's options, or None if the planes are not comparable.

        `planes` has an image for each operand, all of one size: its plane, perhaps cropped or with its rows moved.
        --ignore applies in A's coordinates. The reader returns uint8 of shape 1 × rows × columns × channels.
        """
        context = self._job_for_planes(planes, page)
        recipe = _recipe_if_comparable(context)
        if recipe is None:
            return None
        formulas = formulas_for(recipe)
        min_area = recipe.params.min_area
        readers = [source.reader() for source in context.sources]

        @np.errstate(all="ignore")
        def read(region: Region) -> Array:
            without_channels = region[:3]
            with_halo = add_halo(without_channels, formulas.halo + min_area - 1, recipe.shape)
            arrays = [reader((*with_halo, slice(0, None))) for reader in readers]
            block = formulas.append_ignored_mask(Block(without_channels, arrays, with_halo))
            block = formulas.add_colour_differences(block)
            distance, sample_differs, missing, pixel_differs, _hidden = evaluate(formulas.pixel_differences, block)

            states = sample_differs * np.uint8(DIFFERENT)  # and elsewhere 0, which is SAME
            if recipe.params.antialiasing:
                forgiven = formulas.find_forgiven(block, pixel_differs)
                np.copyto(states, FORGIVEN, where=sample_differs & forgiven)
                pixel_differs = pixel_differs & ~forgiven
            if min_area > 1:
                is_infinite = np.isinf(distance) if missing is None else np.isinf(distance) | missing
                protected = reduce_channels(np.logical_or, is_infinite)
                np.copyto(states, SAME, where=find_small_regions(pixel_differs, min_area, protected))
            is_ignored = block.arrays[-1]
            if is_ignored is not None:
                np.copyto(states, IGNORED, where=is_ignored)
            return states[block.inner]

        return read

    def _job_for_planes(self, planes: Sequence[Source], page: int) -> JobContext:
        """Return a job that compares only these planes, with their validity masks and this page of --ignore images."""
        size = planes[0].header.spec.shape[1:3]
        ignore_planes = [
            self._input_plane(index, page, size)
            for index, info in enumerate(self._context.inputs)
            if info.role == "ignore"
        ]
        masks = [plane.mask for plane in planes if plane.mask]

        inputs = [InputInfo("operand", _header_declaring_mask(plane)) for plane in planes]
        inputs += [InputInfo("ignore", plane.header) for plane in ignore_planes]
        inputs += [InputInfo("valid", mask.header) for mask in masks]
        sources = [*planes, *ignore_planes, *masks]
        return self._context._replace(
            inputs=inputs, sources=sources, options=self._options_for_page(page), disagreement=None
        )

    def _options_for_page(self, page: int) -> Options:
        """Return the options that compare one page's planes as the verdict compared that page of the whole operands."""
        options = self._context.options
        # The tolerance was accepted for the whole operands. One plane of an integer tensor looks like an image, for
        # which a tolerance below 1 would be refused.
        options = options._replace(layout=("nhwc",), is_plane_of_operand=True)
        if self._assumed_peak_of_one:  # the whole of A justified that peak, which one page by itself might not
            options = options._replace(peak=Fraction(1))

        quantizations = [options.quant_a, options.quant_b]
        for index, operand in enumerate(self._operands[:2]):
            quant = operand.quant
            if not quant or quant.length == 1:
                continue
            # `quant.axis` counts from the end, and the last three axes are rows, columns and channels.
            if quant.axis >= -3:
                options = options._replace(quant_axis=quant.axis + 3)
            else:  # the quantization varies from page to page, so this page has one scale and one zero point
                position = np.unravel_index(page, operand.shape[:-3])[quant.axis + 3]
                scale = quant.scales[position % len(quant.scales)]
                zero_point = quant.zero_points[position % len(quant.zero_points)]
                quantizations[index] = quant._replace(scales=(scale,), zero_points=(int(zero_point),))
        return options._replace(quant_a=quantizations[0], quant_b=quantizations[1])


def _header_declaring_mask(plane: Source) -> Header:
    """Return the plane's header, with its spec saying whether the plane has a validity mask."""
    return plane.header._replace(spec=plane.header.spec._replace(has_mask=plane.mask is not None))


def _recipe_if_comparable(context: JobContext) -> Recipe[VerdictParams] | None:
    """Return the recipe that a verdict on this job would use, or None if making it raises any ImgopsError.

    The error is dropped because operands that cannot be compared, such as those of different sizes, are still drawn.
    Completing the recipe may take a pass over some inputs, such as an --ignore image.
    """
    try:
        recipe = context.plan()
        passes = context.operation.inspect_samples(recipe, context.names)
        recipe, _ = run_job_passes(passes, context, recipe, PassSettings())
    except ImgopsError:
        return None
    return recipe
