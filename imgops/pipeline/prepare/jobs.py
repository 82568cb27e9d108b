"""Prepares the inputs of the two kinds of job: those with operands, and `combine`, which opens its frames in turn."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from imgops.core.cache import Cache
from imgops.core.header import Header
from imgops.core.inputs import InputInfo
from imgops.core.options import Options
from imgops.core.source import Source
from imgops.errors import OperandError
from imgops.ops.base import InputRequirements
from imgops.pipeline.frames.agreement import FrameAxes, find_axes_to_combine, tensor_frame_axis
from imgops.pipeline.frames.scan import FrameOpener
from imgops.pipeline.plan.units import require_same_scale
from imgops.pipeline.prepare.adjustment import PagePairing
from imgops.pipeline.prepare.arrays import find_image_axes
from imgops.pipeline.prepare.preparation import InputToPrepare, Preparation


def prepare_inputs(
    inputs: Sequence[InputInfo], sources: Sequence[Source], options: Options, is_verdict: bool, cache: Cache
) -> tuple[Preparation, list[InputInfo], list[Source]]:
    """Return the preparation of a job's operands and option images, and those inputs and their sources once prepared.

    Raise a Disagreement if the inputs differ in a way that these options would hide.
    """
    if options.luma:  # which makes floats of them all
        require_same_scale([info for info in inputs if info.role == "operand"], options, InputRequirements())
    to_prepare = []
    for index, info in enumerate(inputs):
        layout = options.layout_of(index if info.role == "operand" else 0)
        is_mask = info.role == "ignore" or (options.mask and index == 1)
        to_prepare.append(InputToPrepare(info, find_image_axes(info.header.spec, layout), is_mask))
    preparation = Preparation(to_prepare, options, "ignored" if is_verdict else "missing")

    prepared = []
    for index, (info, source) in enumerate(zip(inputs, sources, strict=True)):
        prepare = partial(preparation.prepare, index, source)
        # What is measured of a flat is kept for its source, so jobs on equal As must get the same prepared source.
        key = "prepared", source, inputs[0].header.spec, preparation.area
        prepared.append(prepare() if info.role == "operand" else cache.get_recent_or_create(key, prepare))
    preparation.keep_ignored_pixels_out(prepared)
    new_inputs = [info._replace(header=source.header) for info, source in zip(inputs, prepared, strict=True)]
    new_inputs += [InputInfo("ignore", mask.header) for mask in preparation.uncovered_masks]
    return preparation, new_inputs, prepared + preparation.uncovered_masks


def prepare_frames(
    openers: Sequence[FrameOpener], is_single_file: bool, options: Options, files: ExitStack
) -> tuple[Preparation, list[FrameOpener]]:
    """Return the preparation of the files of `combine`, and for each file a function that opens it prepared."""
    layout = options.layout[0]
    to_prepare, pairings = [], []
    for index, opener in enumerate(openers):
        with opener() as source:
            header = source.header
        along = find_axes_to_combine(header, options, is_single_file)
        frame_axis = tensor_frame_axis(header.spec, along[0], layout) if along and not header.spec.is_image else None
        to_prepare.append(
            InputToPrepare(InputInfo("operand", header), find_image_axes(header.spec, layout, frame_axis))
        )
        pairings.append(_pair_with_first_frame(header, along, options, is_first_file=index == 0))
    preparation = Preparation(to_prepare, options, "missing")

    if options.align or options.match:  # every frame is adjusted to the first, so that file stays open
        preparation.prepare(0, files.enter_context(openers[0]()), pairings[0])

    @contextmanager
    def open_prepared(index: int) -> Iterator[Source]:
        with openers[index]() as source:
            yield preparation.prepare(index, source, pairings[index])

    return preparation, [partial(open_prepared, index) for index in range(len(openers))]


def _pair_with_first_frame(header: Header, along: FrameAxes, options: Options, is_first_file: bool) -> PagePairing:
    """Return, for each page of a file, the page of the first frame that it is adjusted to."""
    spec = header.spec
    if spec.is_image and along == ("c",) and (options.align or options.match):
        raise OperandError(
            f"--align and --match do not take the channels of {header.name} for frames; "
            "save them as separate files first, with imgops convert --select c=N"
        )

    def pair(page: int) -> tuple[int, int | None]:
        if not along:
            first = page
        elif spec.is_image:
            axes = dict(spec.outer_axes)
            indices = zip(axes, np.unravel_index(page, tuple(axes.values())), strict=True)
            first = int(np.ravel_multi_index([0 if axis in along else i for axis, i in indices], tuple(axes.values())))
        else:  # the frames are a tensor's outermost pages
            first = page % pages_per_frame
        return page, None if is_first_file and page == first else first

    pages_per_frame = 1
    if along and not spec.is_image:
        axes = find_image_axes(spec, options.layout[0], tensor_frame_axis(spec, along[0], options.layout[0])) or ()
        pages_per_frame = int(np.prod([spec.shape[axis] for axis in axes[1:-3] if axis is not None]))
    return pair
