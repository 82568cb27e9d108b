"""From stored samples to true ones: bit depths, palettes, transparency keys, inks and orientation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Placement


def unpack_bits(rows: Array, bits: int, width: int) -> Array:
    """Rows of 1-, 2- or 4-bit samples, highest bits first, as one byte a sample."""
    if bits == 1:
        return np.unpackbits(rows, axis=-1, count=width)
    shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return (rows[..., None] >> shifts & 2**bits - 1).reshape(*rows.shape[:-1], -1)[..., :width]


def scale_bits(x: Array, bits: int) -> Array:
    """1-, 2- and 4-bit samples as 0 to 255; others as they are."""
    return x * np.uint8(255 // (2**bits - 1)) if bits in (1, 2, 4) else x


def declared_bits(bits: int, dtype: str) -> int | None:
    """Return `ImageSpec.bits` for integers of this depth: None if they fill their type, or are scaled to fill it."""
    is_scaled = bits in (1, 2, 4) and dtype == "uint8"
    is_only_a_sign = bits == 1 and dtype == "int8"  # it holds -1 and 0, so no value means white
    return None if is_scaled or is_only_a_sign or bits == 8 * np.dtype(dtype).itemsize else bits


def has_colours(palette: bytes) -> bool:
    """Whether any of these RGB triples is not a grey."""
    return not palette[::3] == palette[1::3] == palette[2::3]


class Palette(NamedTuple):
    """What each index expands to: grey or RGB, then alpha if any entry has some."""

    table: Array
    alpha: bool

    @classmethod
    def of(cls, colours: Array, alphas: Sequence[int] = ()) -> "Palette":
        table = colours[:, :1] if (colours == colours[:, :1]).all() else colours
        if not len(alphas):
            return cls(np.ascontiguousarray(table), alpha=False)
        alpha = np.full(len(table), 255, np.uint8)
        alpha[: len(alphas)] = list(alphas)[: len(table)]
        return cls(np.column_stack([table, alpha]), alpha=True)

    def spec(self, rows: int, columns: int) -> ImageSpec:
        channels = self.table.shape[1]
        return ImageSpec((1, rows, columns, channels), "uint8", alpha=self.alpha, coloured_palette=channels > 2)

    def expand(self, indices: Array) -> Array:
        if indices.max() >= len(self.table):
            raise ValueError("a pixel points past the end of the palette")
        return self.table.take(indices, axis=0)


def key_as_alpha(x: Array, key: Sequence[int], opaque: int) -> Array:
    """x with an alpha channel that is transparent where a pixel equals the key."""
    shown = np.logical_or.reduce([x[..., channel] != value for channel, value in enumerate(key)])
    return np.concatenate([x, (shown * x.dtype.type(opaque))[..., None]], axis=-1)


def _scaled(x: Array, times: Array, over: Array | float, top: float) -> Array:
    values = x * times.astype(np.float64) / over
    return (values if x.dtype.kind == "f" else np.floor(values + 0.5).clip(None, top)).astype(x.dtype)


def cmyk_to_rgb(inks: Array, top: float) -> Array:
    return _scaled(inks.dtype.type(top) - inks[..., :3], top - inks[..., 3:4].astype(np.float64), top, top)


def unpremultiply(colour: Array, alpha: Array, top: float) -> Array:
    """Colour divided by its alpha. Under no alpha at all it stays as stored."""
    return _scaled(colour, np.array(top), np.where(alpha == 0, top, alpha), top)


def with_plain_alpha(samples: Array, bits: int, premultiplied: bool = False) -> Array:
    """Samples of so many bits, changed in place: alpha is divided out, and opaque is the type's full scale."""
    floating = samples.dtype.kind == "f"
    top = 1 if floating else 2**bits - 1
    if premultiplied:
        samples[..., :-1] = unpremultiply(samples[..., :-1], samples[..., -1:], top)
    if not floating and bits < 8 * samples.itemsize:
        samples[..., -1] = np.rint(samples[..., -1] * (np.iinfo(samples.dtype).max / top))
    return samples


def orient(pages: Array, orientation: int) -> Array:
    """Pages as an EXIF orientation says they are to be seen."""
    if orientation == 1:
        return pages
    if orientation > 4:
        pages = pages.swapaxes(1, 2)
    rows, columns = (-1 if orientation in flipping else 1 for flipping in ((3, 4, 7, 8), (2, 3, 6, 7)))
    turned = pages[:, ::rows, ::columns]
    out = np.empty_like(turned, order="C")
    for channel in range(out.shape[-1]):  # numpy is slow over a short innermost axis
        out[..., channel] = turned[..., channel]
    return out


def upright(header: Header, apply: bool) -> tuple[Header, int]:
    """The header once its orientation is applied, and the orientation to give `orient`."""
    metadata, (pages, rows, columns, channels) = header.metadata, header.spec.shape
    orientation = metadata.orientation
    if orientation == 1 or not apply:
        return header, 1
    metadata, spec = metadata._replace(orientation=1), header.spec._replace(place=Placement())
    if orientation > 4:
        spec = spec._replace(shape=(pages, columns, rows, channels))
        metadata = metadata._replace(resolution=metadata.resolution and metadata.resolution[::-1])
    return header._replace(spec=spec, metadata=metadata), orientation
