"""Moves a page of B onto a page of A, for --align. `registration.py` finds the move."""

from math import ceil, cos, floor, sin

import numpy as np

from imgops.core.arrays import Array
from imgops.core.channels import reduce_channels
from imgops.core.dtypes import full_scale
from imgops.core.header import Header, ImageSpec
from imgops.core.opencv import cv2
from imgops.errors import OperandError
from imgops.pipeline.prepare.interpolation import Resampling, resample_page
from imgops.pipeline.prepare.pages import Page
from imgops.pipeline.prepare.registration import LONGEST_SIDE, SMALLEST_SIDE, Move, Pyramid

_GREY_CONVERSIONS = {3: cv2.COLOR_RGB2GRAY, 4: cv2.COLOR_RGBA2GRAY}  # by the number of channels


def require_alignable(header: Header) -> None:
    """Raise an OperandError for an image that --align cannot move."""
    _, rows, columns, _ = header.spec.shape
    if header.metadata.bayer_pattern:
        raise OperandError(f"{header.name} is a Bayer mosaic, whose colours --align would mix; debayer it first")
    if min(rows, columns) < SMALLEST_SIDE or max(rows, columns) > LONGEST_SIDE:
        advice = "leave it out" if min(rows, columns) < SMALLEST_SIDE else "use --crop"
        raise OperandError(
            f"{header.name} is {columns}×{rows}, but --align needs sides of {SMALLEST_SIDE} to {LONGEST_SIDE} pixels; "
            f"{advice}"
        )


def build_pyramid(page: Page, spec: ImageSpec) -> Pyramid:
    """Return the pyramid of a page's brightness, in which transparent pixels are mid-grey."""
    samples, valid = page.samples, page.valid_samples(spec)
    alpha = samples[..., spec.colour_count :]
    is_opaque = not spec.has_alpha or bool((alpha == full_scale(spec.dtype)).all())
    if valid is None and is_opaque and spec.dtype in ("uint8", "uint16") and spec.colour_count in (1, 3):
        if spec.colour_count == 1:
            return Pyramid(np.ascontiguousarray(samples[..., 0]), None)
        return Pyramid(cv2.cvtColor(np.ascontiguousarray(samples), _GREY_CONVERSIONS[samples.shape[-1]]), None)

    grey = reduce_channels(np.add, samples[..., : spec.colour_count].astype(np.float64))[..., 0]
    grey /= spec.colour_count
    if not is_opaque:
        opacity = alpha[..., 0].astype(np.float64) / full_scale(spec.dtype)
        grey = (grey if spec.premultiplied else grey * opacity) + (1 - opacity) * spec.full_scale / 2
    has_value = None if valid is None else reduce_channels(np.logical_and, valid)[..., 0]
    values = grey if has_value is None else grey[has_value]
    if not values.size:
        return Pyramid(np.zeros(grey.shape, np.float32), None)
    # In float32, large values would lose their detail, and the squares of tiny or huge ones would leave its range.
    mean, spread = values.mean(), np.ptp(values) or 1
    grey -= mean
    grey /= spread
    if has_value is not None:
        grey[~has_value] = 0
    grey = values = grey.astype(np.float32)  # which frees the doubles before the pyramid is built
    return Pyramid(grey, None if has_value is None else np.ascontiguousarray(has_value))


def move_page(page: Page, spec: ImageSpec, move: Move) -> Page:
    """Return the page with its content moved back to where it is in A, and with the pixels that it still covers."""
    if move == Move():
        return page
    rows, columns, _ = page.samples.shape
    if move.angle:
        resampling, covered = _turning(move, rows, columns)
    else:
        resampling, covered = _shifting(move, rows, columns)
    if move.angle or move.dx % 1 or move.dy % 1:
        moved = resample_page(page, spec, resampling)
    else:
        moved = Page(
            resampling.pick_nearest(page.samples), None if page.mask is None else resampling.pick_nearest(page.mask)
        )
    return moved._replace(covered=covered[..., None])


def _shifting(move: Move, rows: int, columns: int) -> tuple[Resampling, Array]:
    """Return how to undo a shift, and which pixels then have all the neighbours that they are interpolated from.

    The bicubic of a pure shift has the same weights everywhere, so it is a separable filter, which is quick.
    """
    whole_x, whole_y = floor(move.dx), floor(move.dy)
    kernel_x, kernel_y = _cubic_weights(move.dx - whole_x), _cubic_weights(move.dy - whole_y)

    def interpolate(array: Array) -> Array:
        filtered = cv2.sepFilter2D(array, -1, kernel_x, kernel_y, anchor=(1, 1), borderType=cv2.BORDER_REPLICATE)
        return _shift_by_whole_pixels(filtered, whole_x, whole_y)

    covered = np.zeros((rows, columns), bool)
    covered[_covered_span(move.dy, rows), _covered_span(move.dx, columns)] = True
    return Resampling(interpolate, lambda array: _shift_by_whole_pixels(array, round(move.dx), round(move.dy))), covered


def _cubic_weights(fraction: float) -> Array:
    """Return the weights of the pixels at −1, 0, 1 and 2 for a position between 0 and 1, by Catmull and Rom's cubic."""
    powers = fraction ** np.arange(4)
    return np.array([[0, -1, 2, -1], [2, 0, -5, 3], [0, 1, 4, -3], [0, 0, -1, 1]]) @ powers / 2


def _covered_span(shift: float, length: int) -> slice:
    """Return the pixels along an axis whose shifted position, with any neighbours that it needs, is in the image."""
    margin = 1 if shift % 1 else 0
    first, last = ceil(margin - shift), floor(length - 1 - margin - shift)
    return slice(max(first, 0), min(max(last + 1, 0), length))


def _shift_by_whole_pixels(array: Array, dx: int, dy: int) -> Array:
    """Return an array in which each pixel is the one `dx` to its right and `dy` below it, or 0 if there is none."""
    rows, columns = _covered_span(dy, array.shape[0]), _covered_span(dx, array.shape[1])
    shifted = np.zeros_like(array, order="C")
    shifted[rows, columns] = array[rows.start + dy : rows.stop + dy, columns.start + dx : columns.stop + dx]
    return shifted


def _turning(move: Move, rows: int, columns: int) -> tuple[Resampling, Array]:
    """Return how to undo a turn and a shift, and which pixels then have all the neighbours that they need."""
    centre = np.array([columns - 1, rows - 1]) / 2
    moved_centre = centre + np.array([move.dx, move.dy])
    rotation = np.array([[cos(move.angle), sin(move.angle)], [-sin(move.angle), cos(move.angle)]])
    matrix = np.column_stack([rotation, moved_centre - rotation @ centre])  # from A's pixels to B's

    def warp(array: Array, method: int, border: int = cv2.BORDER_REPLICATE) -> Array:
        return cv2.warpAffine(array, matrix, (columns, rows), flags=method | cv2.WARP_INVERSE_MAP, borderMode=border)

    def pick_nearest(array: Array) -> Array:
        indices = warp(np.arange(rows * columns, dtype=np.float64).reshape(rows, columns), cv2.INTER_NEAREST)
        return array.reshape(rows * columns, -1)[indices.astype(np.intp)]

    interior = np.zeros((rows, columns), np.uint8)
    interior[2:-2, 2:-2] = 1
    covered = warp(interior, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(bool)
    return Resampling(lambda array: warp(array, cv2.INTER_CUBIC), pick_nearest), covered
