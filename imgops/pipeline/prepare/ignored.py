"""Finds the pixels that --ignore leaves out, so that they have no influence on --align and --match either."""

from collections.abc import Callable, Sequence

import numpy as np

from imgops.core.arrays import Array, full_region
from imgops.core.header import ImageSpec
from imgops.core.inputs import InputInfo
from imgops.core.option_types import Rectangle
from imgops.core.options import Options
from imgops.core.source import Source
from imgops.engine.blocks import Block
from imgops.kernels.evaluate import evaluate
from imgops.kernels.formula import Formula
from imgops.ops.weights import mask_is_on, unbroadcast_samples
from imgops.pipeline.plan.broadcasting import align_alone
from imgops.pipeline.prepare.pages import page_reader


def find_counted_pixels(
    a: ImageSpec, rectangles: Sequence[Rectangle], masks: Sequence[Source]
) -> Callable[[int], Array]:
    """Return a function that gives, for a page of A, the pixels that no rectangle or mask covers, as one channel."""
    pages, rows, columns, _ = a.shape
    readers = [page_reader(mask) for mask in masks]

    def counted_pixels(index: int) -> Array:
        is_counted = np.ones((rows, columns, 1), bool)
        for rectangle in rectangles:
            is_counted[rectangle.slices()] = False
        for mask, read_page in zip(masks, readers, strict=True):
            mask_pages = mask.header.spec.shape[0]
            # A mask that is broadcast along only some of A's axes gives all its pages.
            for page in [index] if mask_pages == pages else range(mask_pages):
                is_counted &= ~_is_on(mask, read_page(page).samples)
        return is_counted

    return counted_pixels


def _is_on(mask: Source, samples: Array) -> Array:
    """Return where one page of a mask is on."""
    operand = align_alone(InputInfo("ignore", mask.header), Options())
    block = Block(full_region((1, *samples.shape[:2])), [samples[None]])
    is_on = evaluate(Formula(mask_is_on(unbroadcast_samples([operand], 0))), block)[0][0]
    if operand.has_alpha and not is_on.any() and not samples[..., -1].all():  # only its alpha shows a shape
        return samples[..., -1:] != 0
    return is_on
