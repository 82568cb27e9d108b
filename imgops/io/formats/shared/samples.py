"""Turns samples as a file stores them into plain grey or RGB: bit depths, palettes, alpha, CMYK and orientation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Placement

_SCALED_DEPTHS = (1, 2, 4)  # samples of these bit depths are read as 0 to 255

# An EXIF orientation is a number from 1 (upright) to 8 that says how to turn and mirror the stored pixels for display.
# These are the orientations that swap rows and columns, and those that then reverse the rows or the columns.
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
_ROW_REVERSING_ORIENTATIONS = (3, 4, 7, 8)
_COLUMN_REVERSING_ORIENTATIONS = (2, 3, 6, 7)


def unpack_bits(rows: Array, bits: int, width: int) -> Array:
    """Unpack rows of `width` samples of 1, 2 or 4 bits, highest bits first, to one byte for each sample."""
    if bits == 1:
        return np.unpackbits(rows, axis=-1, count=width)
    shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    samples_by_byte = (rows[..., None] >> shifts) & (2**bits - 1)
    return samples_by_byte.reshape(*rows.shape[:-1], -1)[..., :width]


def scale_to_8_bits(samples: Array, bits: int) -> Array:
    """Return samples of 1, 2 or 4 bits scaled to the range 0 to 255, and those of any other depth unchanged."""
    return samples * np.uint8(255 // (2**bits - 1)) if bits in _SCALED_DEPTHS else samples


def declared_bits(bits: int, dtype: str) -> int | None:
    """Return the bit depth to put in `ImageSpec.bits`, or None if the samples fill their type or are scaled to."""
    is_scaled = bits in _SCALED_DEPTHS and dtype == "uint8"
    is_only_a_sign = bits == 1 and dtype == "int8"  # it holds -1 and 0, so no value means white
    return None if is_scaled or is_only_a_sign or bits == 8 * np.dtype(dtype).itemsize else bits


def has_colours(palette: bytes) -> bool:
    """Return whether any of a palette's RGB triples is not a grey."""
    reds, greens, blues = palette[::3], palette[1::3], palette[2::3]
    return reds != greens or greens != blues


class Palette(NamedTuple):
    """The colour table of an indexed image."""

    table: Array  # a row for each index: grey or RGB, then alpha if the palette has any
    has_alpha: bool

    @classmethod
    def of(cls, colours: Array, alphas: Sequence[int] = ()) -> "Palette":
        """Build a palette from rows of colours, which are reduced to one channel if all of them are grey.

        `alphas` has the alpha of the first entries, and the rest are opaque. Without any, the palette has no alpha.
        """
        is_grey = (colours == colours[:, :1]).all()
        table = colours[:, :1] if is_grey else colours
        if not len(alphas):
            return cls(np.ascontiguousarray(table), has_alpha=False)
        alpha = np.full(len(table), 255, np.uint8)
        alpha[: len(alphas)] = list(alphas)[: len(table)]
        return cls(np.column_stack([table, alpha]), has_alpha=True)

    def spec(self, rows: int, columns: int) -> ImageSpec:
        """Return the spec of an image of this size once its indices are expanded."""
        channels = self.table.shape[1]
        return ImageSpec(
            (1, rows, columns, channels), "uint8", has_alpha=self.has_alpha, has_coloured_palette=channels > 2
        )

    def expand(self, indices: Array) -> Array:
        """Return the colours of these indices, along a new last axis. Raise ValueError if one is out of range."""
        if indices.max() >= len(self.table):
            raise ValueError("a pixel points past the end of the palette")
        return self.table.take(indices, axis=0)


def add_alpha_from_key(samples: Array, key: Sequence[int], opaque: int) -> Array:
    """Return the samples with an alpha channel that is 0 where a pixel has the colour `key`, and else `opaque`."""
    is_visible = np.logical_or.reduce([samples[..., channel] != value for channel, value in enumerate(key)])
    alpha = is_visible * samples.dtype.type(opaque)
    return np.concatenate([samples, alpha[..., None]], axis=-1)


def cmyk_to_rgb(inks: Array, full_scale: float) -> Array:
    """Convert CMYK to RGB without a colour profile, as (1 - C) × (1 - K) and so on."""
    without_black = inks.dtype.type(full_scale) - inks[..., :3]
    brightness = full_scale - inks[..., 3:4].astype(np.float64)
    return _multiply_divide(without_black, brightness, full_scale, full_scale)


def unpremultiply(colour: Array, alpha: Array, full_scale: float) -> Array:
    """Return the colour divided by its alpha. Where alpha is 0, the colour stays as it is stored."""
    return _multiply_divide(colour, np.array(full_scale), np.where(alpha == 0, full_scale, alpha), full_scale)


def _multiply_divide(samples: Array, factor: Array, divisor: Array | float, full_scale: float) -> Array:
    """Return samples × factor / divisor in the samples' type. Integers are rounded and clipped to full scale."""
    values = samples * factor.astype(np.float64) / divisor
    if samples.dtype.kind != "f":
        values = np.floor(values + 0.5).clip(None, full_scale)
    return values.astype(samples.dtype)


def normalise_alpha(samples: Array, bits: int, premultiplied: bool = False) -> Array:
    """Scale alpha from this bit depth to the type's full range, and divide it out of `premultiplied` colours.

    The samples are changed in place, and returned. Their last channel is alpha.
    """
    is_float = samples.dtype.kind == "f"
    full_scale = 1 if is_float else 2**bits - 1
    if premultiplied:
        samples[..., :-1] = unpremultiply(samples[..., :-1], samples[..., -1:], full_scale)
    if not is_float and bits < 8 * samples.itemsize:
        samples[..., -1] = np.rint(samples[..., -1] * (np.iinfo(samples.dtype).max / full_scale))
    return samples


def apply_orientation(pages: Array, orientation: int) -> Array:
    """Return the pages rotated and mirrored as an EXIF orientation, from 1 to 8, says that they are to be shown."""
    if orientation == 1:
        return pages
    if orientation in TRANSPOSING_ORIENTATIONS:
        pages = pages.swapaxes(1, 2)
    row_step = -1 if orientation in _ROW_REVERSING_ORIENTATIONS else 1
    column_step = -1 if orientation in _COLUMN_REVERSING_ORIENTATIONS else 1
    view = pages[:, ::row_step, ::column_step]

    oriented = np.empty_like(view, order="C")
    for channel in range(oriented.shape[-1]):  # numpy is slow over a short innermost axis
        oriented[..., channel] = view[..., channel]
    return oriented


def orient_header(header: Header, apply: bool) -> tuple[Header, int]:
    """Return the header as it is once its EXIF orientation is applied, and the orientation for `apply_orientation`.

    Applying an orientation drops the georeferencing. Without `apply`, return the same header and orientation 1.
    """
    orientation = header.metadata.orientation
    if orientation == 1 or not apply:
        return header, 1

    metadata = header.metadata._replace(orientation=1)
    spec = header.spec._replace(placement=Placement())
    if orientation in TRANSPOSING_ORIENTATIONS:
        pages, rows, columns, channels = spec.shape
        spec = spec._replace(shape=(pages, columns, rows, channels))
        if metadata.resolution:
            metadata = metadata._replace(resolution=metadata.resolution[::-1])
    return header._replace(spec=spec, metadata=metadata), orientation
