"""Applies --fit, --crop, --gray, --luma, --align and --match to a job's inputs, in that order.

A `Preparation` is made from the inputs' headers, and decides which area of A is used. `prepare` then wraps each input's
source. Nothing is read until the job reads those sources, so a dry run stays one.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from imgops.core.dtypes import INTEGER_RANGES
from imgops.core.header import Header
from imgops.core.inputs import InputInfo
from imgops.core.keywords import flag
from imgops.core.option_types import Rectangle
from imgops.core.options import Options
from imgops.core.recipe import AxisMap
from imgops.core.source import Prepared, Source
from imgops.devices import device_of
from imgops.errors import OperandError, ReadError
from imgops.ops.base import InputRequirements
from imgops.pipeline.plan.shape_messages import shape_disagreement
from imgops.pipeline.prepare.adjustment import Adjuster, PagePairing
from imgops.pipeline.prepare.arrays import CHANNELS, COLUMNS, ROWS, ImageAsTensor, TensorAsImage, length_along
from imgops.pipeline.prepare.crop import CroppedSource, Size, apply_crop_option, intersect, locate_on_a
from imgops.pipeline.prepare.grey import to_gray, to_luma
from imgops.pipeline.prepare.pages import Page
from imgops.pipeline.prepare.resize import resize

_MOST_IMAGE_CHANNELS = 4


class InputToPrepare(NamedTuple):
    """What `Preparation` needs to know of one input."""

    info: InputInfo
    axes: AxisMap | None  # as `find_image_axes` gives them
    is_mask: bool = False  # it is read as on or off, so its values must stay as they are

    @property
    def size(self) -> Size:
        """Its width and height, which are 1 if it has no rows and columns."""
        spec = self.info.header.spec
        return Size(*(length_along(spec, self.axes[axis]) for axis in (COLUMNS, ROWS))) if self.axes else Size(1, 1)

    @property
    def is_adjusted(self) -> bool:
        """Whether --align and --match apply to it, if it comes after A. Flats, darks and masks keep their place."""
        return self.info.role == "operand" and not self.is_mask


class Preparation:
    """Prepares the inputs of one job. The first is A.

    `uncovered` says what becomes of the pixels that B no longer covers after --align. They are either "missing" in B,
    or "ignored": then `uncovered_masks` gets a mask of them, for a verdict to leave out.
    """

    def __init__(
        self, inputs: Sequence[InputToPrepare], options: Options, uncovered: Literal["missing", "ignored"]
    ) -> None:
        """Decide on the area. Raise a Disagreement if sizes differ without --fit, or else any OperandError."""
        self._inputs = inputs
        self._options = options
        self._ignores_uncovered = uncovered == "ignored"
        self._adjuster: Adjuster | None = None
        self._tensor_of_a: ImageAsTensor | None = None  # A once it is prepared, if it is a tensor
        self.uncovered_masks: list[Source] = []

        a = inputs[0]
        self._a = a.info.header
        if a.axes is None or 0 in self._a.spec.shape:
            raise OperandError(f"{self._a.name} is {self._a.spec.describe()}, which has no rows and columns to prepare")
        for each in inputs:
            _require_plain_layout(each, options)
        # Where each input lies in A's pixels once it is fitted.
        self._places = [self._place(each) for each in inputs]
        self._shared = self._find_shared_area()
        self.area = apply_crop_option(self._shared, options.crop, self._a.name) if options.crop else self._shared

    # Deciding on the area

    def _is_broadcast(self, other: InputToPrepare) -> bool:
        """Return whether an input is one row, one column or one value for each channel, which is repeated over A."""
        size, size_of_a = other.size, self._inputs[0].size
        fits = all(length in (1, length_of_a) for length, length_of_a in zip(size, size_of_a, strict=True))
        return fits and size != size_of_a and not self._ignores_uncovered

    @cached_property
    def _first_with_place(self) -> Header:
        """The first input that has a grid or a data window, or else A. An A without either is taken to begin there."""
        headers = (each.info.header for each in self._inputs)
        return next((each for each in headers if each.spec.placement.grid or each.spec.placement.window), self._a)

    def _place(self, other: InputToPrepare) -> Rectangle:
        """Return where an input lies in A's pixels."""
        a, options = self._inputs[0], self._options
        if options.fit == "overlap" and not self._is_broadcast(other):
            return locate_on_a(self._first_with_place, other.info.header, other.size, options)
        needs_one_size = options.crop or options.align or options.match
        if other.size != a.size and needs_one_size and not (options.fit or self._is_broadcast(other)):
            error = shape_disagreement(a.info, other.info, options, InputRequirements(needs_same_size=True))
            # A verdict would report a Disagreement as a difference between A and B.
            raise OperandError(f"--ignore: {error}") if other.info.role == "ignore" else error
        return Rectangle(0, 0, *a.size)

    def _find_shared_area(self) -> Rectangle:
        """Return the area that the inputs share. An --ignore mask must cover that, and never makes it smaller."""
        shared = self._places[0]
        masks_last = sorted(
            zip(self._inputs, self._places, strict=True), key=lambda pair: pair[0].info.role == "ignore"
        )
        for other, place in masks_last:
            name, common = other.info.header.name, intersect([shared, place])
            if other.info.role == "ignore" and common != shared:
                raise OperandError(
                    f"--ignore {name} does not cover all that the operands share; give a mask of A's size"
                )
            if common is None:
                raise OperandError(
                    f"--fit overlap: {name} shares no area with {self._a.name} and any operands before it; "
                    "give files of one place, or use --ignore-metadata place to overlap their top left corners"
                )
            shared = common
        return shared

    # Preparing one input

    def prepare(self, index: int, source: Source, pair_pages: PagePairing | None = None) -> Source:
        """Return the source of the input with this index, prepared. A must be prepared first, and stay open.

        `pair_pages` is for the frames of `combine`, which are all adjusted to the first. By default each page is
        adjusted to A's page with the same indices.
        """
        this, options = self._inputs[index], self._options
        if this.axes is None:
            return source
        if not self._changes_samples(index):
            return self._record(self._crop(index, source, this.axes), source)

        if source.device_array is not None:
            given = next(name for name in ("align", "match", "luma", "gray", "fit") if getattr(options, name))
            raise OperandError(
                f"{flag(given)} runs only on numpy arrays and files, but {source.header.name} is on "
                f"{device_of(source.device_array).name}; convert the operands to numpy"
            )
        spec = source.header.spec
        image = source if spec.is_image else TensorAsImage(source, this.axes, self._tensor_has_alpha(this))
        image = self._convert_colours(this, self._crop(index, self._resize(this, image), (0, 1, 2, 3)))
        if (options.align or options.match) and this.is_adjusted and not self._is_broadcast(this):
            self._require_within_max_pixels(image.header)
            image = self._adjust(index, image, pair_pages)

        # Luma has an image's full scale, and the frames of `combine` can have a validity mask only as images.
        stays_image = options.luma or (pair_pages and options.align) or image.header.spec.shape[0] != self._pages(this)
        if spec.is_image or stays_image:
            return self._record(image, source)
        # Grey arrays are H×W, as grey images are, unless they must still broadcast over a batch's channel axis.
        has_batches = self._most_outer_axes > (1 if pair_pages else 0)  # an axis of frames to combine is no batch
        drops_channel_axis = options.gray and image.header.spec.shape[-1] == 1 and not has_batches
        tensor = ImageAsTensor(image, spec, this.axes, drops_channel_axis)
        if index == 0:
            self._tensor_of_a = tensor
        return self._record(tensor, source)

    def _changes_samples(self, index: int) -> bool:
        """Return whether an input needs more than cropping."""
        this, options = self._inputs[index], self._options
        is_adjusted = (options.align or options.match) and this.is_adjusted
        return bool(self._is_resized(this) or is_adjusted or ((options.gray or options.luma) and not this.is_mask))

    def _is_resized(self, this: InputToPrepare) -> bool:
        """Return whether an input is resampled to A's size."""
        has_other_size = this.size != self._inputs[0].size and not self._is_broadcast(this)
        return has_other_size and self._options.fit in ("resize", "nearest")

    def _tensor_has_alpha(self, this: InputToPrepare) -> bool:
        """Return whether a tensor's last channel is alpha. Under --gray and --luma, the last of two or four is."""
        assert this.axes
        options = self._options
        channels = length_along(this.info.header.spec, this.axes[CHANNELS])
        expects_alpha = options.gray or options.luma or options.is_given("alpha_channel")
        return channels in self._channel_counts_with_alpha or (channels in (2, 4) and expects_alpha)

    @cached_property
    def _channel_counts_with_alpha(self) -> set[int]:
        """The numbers of channels of the inputs that are images with alpha."""
        specs = (each.info.header.spec for each in self._inputs)
        return {spec.shape[-1] for spec in specs if spec.is_image and spec.has_alpha}

    def _pages(self, this: InputToPrepare) -> int:
        """Return how many pages an input has."""
        assert this.axes
        return prod(length_along(this.info.header.spec, axis) for axis in this.axes[:ROWS])

    @cached_property
    def _most_outer_axes(self) -> int:
        """The most axes that any input which is a tensor has before its rows."""
        tensor_axes = (each.axes for each in self._inputs if each.axes and not each.info.header.spec.is_image)
        return max((sum(axis is not None for axis in axes[:ROWS]) for axes in tensor_axes), default=0)

    def _resize(self, this: InputToPrepare, image: Source) -> Source:
        """Return the image at A's size, if --fit asks for that."""
        if not self._is_resized(this):
            return image
        holds_labels = this.is_mask or image.header.spec.is_boolean or self._options.palette_index
        by_nearest = self._options.fit == "nearest" or holds_labels
        resized = resize(image, self._a, self._inputs[0].size, by_nearest, self._options)
        if not by_nearest:
            self._require_within_max_pixels(image.header)
            self._require_within_max_pixels(resized.header)
        return resized

    def _crop(self, index: int, source: Source, axes: AxisMap) -> Source:
        """Return the part of an input that lies in the area."""
        place, area = self._places[index], self.area
        if area == place:
            return source
        return CroppedSource(source, axes, area._replace(x=area.x - place.x, y=area.y - place.y))

    def _convert_colours(self, this: InputToPrepare, image: Source) -> Source:
        """Return the image as --gray or --luma asks."""
        options = self._options
        if this.is_mask or not (options.gray or options.luma):
            return image
        if options.gray:
            return to_gray(image)
        own_white, white = image.header.spec.full_scale, self._a.spec.full_scale
        factor = Fraction(white, own_white) if options.mixed == "scale" else Fraction(1)
        return to_luma(image, options.peak or Fraction(white), factor)

    def _adjust(self, index: int, image: Source, pair_pages: PagePairing | None) -> Source:
        """Return the image aligned and matched to A. A itself is returned unchanged, unless it holds further frames."""
        if self._adjuster is None:
            self._adjuster = Adjuster(image, self._options, fills_alpha=pair_pages is not None)
            if pair_pages is None:
                return self._adjuster.a
        a = self._adjuster.a.header
        header = image.header
        if pair_pages is None:
            header, pair_pages = _pair_pages(a, header, may_repeat=not self._ignores_uncovered)
        if self._options.align:
            header = _take_place_of(a, header, gets_mask=not self._ignores_uncovered)

        adjusted = self._adjuster.adjust(image, index, header, pair_pages)
        if self._options.align and self._ignores_uncovered:
            mask = adjusted.view(_uncovered_pixels)  # which must have A's layout, as any mask of --ignore does
            self.uncovered_masks.append(self._tensor_of_a.wrap_alike(mask) if self._tensor_of_a else mask)
        return adjusted

    def _require_within_max_pixels(self, header: Header) -> None:
        """Raise a ReadError if a page that must be held whole has more pixels than --max-pixels allows."""
        pixels, limit = prod(header.spec.shape[1:3]), self._options.max_pixels
        if pixels > limit:
            raise ReadError(
                f"{header.name}: resizing, aligning and matching hold a whole page of {pixels} pixels, and the limit "
                f"is {limit}; use --crop or --fit nearest, or raise --max-pixels"
            )

    def _record(self, prepared: Source, original: Source) -> Source:
        """Return the prepared source, having noted in it what it was made from."""
        if prepared is not original:
            before, after = original.header.spec, prepared.header.spec
            converts_colours = before.is_image and (self._options.gray or self._options.luma)
            prepared.derived_from = Prepared(original, converts_colours and after.shape[-1] != before.shape[-1])
        return prepared

    # What the job needs to know afterwards

    def adapt_options(self) -> Options:
        """Return the options for the prepared inputs: with --ignore counted from the area's corner, and luma's peak."""
        options, area = self._options, self.area
        ignore = tuple(
            each._replace(x=each.x - area.x, y=each.y - area.y) if isinstance(each, Rectangle) else each
            for each in options.ignore
        )
        if options.luma and not options.peak and self._a.spec.dtype in INTEGER_RANGES:
            options = options._replace(peak=Fraction(self._a.spec.full_scale))
        return options._replace(ignore=ignore)

    def keep_ignored_pixels_out(self, prepared: Sequence[Source]) -> None:
        """Make --align and --match disregard what --ignore leaves out, given all the inputs once they are prepared."""
        if not (self._adjuster and self._options.ignore):
            return
        from imgops.pipeline.prepare.ignored import find_counted_pixels

        masks = [
            source if source.header.spec.is_image else TensorAsImage(source, each.axes, has_alpha=False)
            for each, source in zip(self._inputs, prepared, strict=True)
            if each.info.role == "ignore" and each.axes
        ]
        rectangles = [each for each in self.adapt_options().ignore if isinstance(each, Rectangle)]
        self._adjuster.counted_pixels = find_counted_pixels(self._adjuster.a.header.spec, rectangles, masks)

    def report(self) -> dict[str, Any]:
        """Return what --align and --match did, by the keys of JSON. Call this once the inputs have been read."""
        return self._adjuster.report() if self._adjuster else {}

    @property
    def clipped(self) -> int | None:
        """How many samples --match has clipped, or None without that option."""
        if not (self._adjuster and self._options.match):
            return None
        return sum(done.clipped for done in self._adjuster.adjustments)

    def index_in_whole_a(self, index: Sequence[int]) -> tuple[int, ...]:
        """Return where a sample of a prepared tensor lies in the tensor A, which was not cropped."""
        axes = self._inputs[0].axes
        assert axes
        has_all_axes = len(index) == len(self._a.spec.shape)  # otherwise it is H×W, after --gray
        rows, columns = (axes[ROWS], axes[COLUMNS]) if has_all_axes else (0, 1)
        offsets = {rows: self.area.y, columns: self.area.x}
        return tuple(position + offsets.get(axis, 0) for axis, position in enumerate(index))

    @property
    def left_out(self) -> int | None:
        """How many of A's pixels B does not cover, after --fit overlap and --align; None without those options."""
        if self._options.fit != "overlap" and not self._options.align:
            return None
        a = self._inputs[0]
        outside = (prod(a.size) - self._shared.width * self._shared.height) * self._pages(a)
        return outside + (sum(done.uncovered for done in self._adjuster.adjustments) if self._adjuster else 0)


def _require_plain_layout(this: InputToPrepare, options: Options) -> None:
    """Raise an OperandError for a tensor whose channels seem to come first, which the default layout would crop."""
    header = this.info.header
    if header.spec.is_image or this.axes is None or options.is_given("layout"):
        return
    columns, rows = this.size
    channels = length_along(header.spec, this.axes[CHANNELS])
    if channels > _MOST_IMAGE_CHANNELS and columns > 1 and (rows <= _MOST_IMAGE_CHANNELS or columns == channels):
        raise OperandError(
            f"{header.name} is {header.spec.describe()}, so it is not clear which axes are its rows and columns; "
            "give --layout nchw if they are the last two, or else --layout nhwc"
        )


def _pair_pages(a: Header, b: Header, may_repeat: bool) -> tuple[Header, PagePairing]:
    """Return the header of B once it is adjusted to A's pages, and which page of each goes into each of its pages.

    With `may_repeat`, a B that is broadcast over A's pages gets A's pages, because it is adjusted to each by itself.
    Pages that do not fit each other at all are paired somehow, and planning then refuses them.
    """
    axes_of_a, axes_of_b = dict(a.spec.outer_axes), dict(b.spec.outer_axes)
    pages_of_a = a.spec.shape[0]
    is_broadcast = b.spec.shape[0] < pages_of_a and axes_of_b.items() <= axes_of_a.items()
    if not (may_repeat and is_broadcast):
        return b, lambda page: (page, page % pages_of_a)

    pages_of_b = np.arange(b.spec.shape[0]).reshape([axes_of_b.get(name, 1) for name in axes_of_a])
    page_in_b = np.broadcast_to(pages_of_b, tuple(axes_of_a.values())).ravel().tolist()
    spec = b.spec._replace(
        shape=(pages_of_a, *b.spec.shape[1:]),
        named_axes=a.spec.named_axes,
        unnamed_axis_lengths=a.spec.unnamed_axis_lengths,
    )
    return b._replace(spec=spec), lambda page: (page_in_b[page], page)


def _take_place_of(a: Header, b: Header, gets_mask: bool) -> Header:
    """Return the header of a B that has been moved onto A. With `gets_mask`, a mask marks what it no longer covers."""
    spec = b.spec._replace(placement=a.spec.placement._replace(row_order=b.spec.placement.row_order))
    if gets_mask and not spec.has_mask:
        spec = spec._replace(has_mask=True, mask_is_coverage=True)
    # Where one file holds all the frames, each has a WCS of its own, and all take the first one's.
    wcs = a.metadata.wcs[:1] if a.name == b.name else a.metadata.wcs
    return b._replace(spec=spec, metadata=b.metadata._replace(wcs=wcs, display_window=a.metadata.display_window))


def _uncovered_pixels(page: Page) -> Any:
    """Return a mask that is on where a page no longer covers A."""
    if page.covered is None:
        return np.zeros((*page.samples.shape[:2], 1), np.uint8)
    return (~page.covered).view(np.uint8)
