"""What a TIFF page's samples mean: tifffile gives them as stored."""

from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, as_samples, sample_type
from imgops.core.header import ImageSpec
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import Palette, cmyk_to_rgb, scale_bits, unpremultiply
from imgops.io.formats.tiff import tags
from imgops.io.formats.tiff.metadata import Display

_MIN_IS_WHITE, _MIN_IS_BLACK, RGB, _PALETTE, _MASK, _CMYK, YCBCR = range(7)
_COLOUR_SAMPLES = {_MIN_IS_WHITE: 1, _MIN_IS_BLACK: 1, RGB: 3, _PALETTE: 1, _MASK: 1, _CMYK: 4, YCBCR: 3}
_PREMULTIPLIED, _STRAIGHT = 1, 2
_LOW_DEPTHS = (1, 2, 4)


class Conventions(NamedTuple):
    """What the program that described a file means by its pages' tags."""

    tables_for_display: bool = False  # as in ImageJ and OME files
    imagej: bool = False  # it stores an inverted display as min-is-white
    signed: bool = False  # uint16 samples are int16 plus 32768


def _colour_space(request: ReadRequest, page: Any) -> int:
    kind, samples, letter = page.photometric, page.samplesperpixel, page.dtype.kind
    # Some instruments leave the tag out, and Zeiss calls two channels RGB.
    if (tags.PHOTOMETRIC not in page.tags and page.bitspersample != 1) or (kind == RGB and samples < 3):
        return _MIN_IS_BLACK
    meaningless = (kind in (_MIN_IS_WHITE, _PALETTE) and letter == "f") or (kind == _CMYK and letter == "i")
    other_inks = kind == _CMYK and page.tags.valueof(tags.INK_SET, 1) != 1
    if samples < _COLOUR_SAMPLES.get(kind, samples + 1) or meaningless or other_inks:
        raise request.unsupported(f"the TIFF colour space {getattr(kind, 'name', kind)}, as {samples}×{page.dtype},")
    return kind


def _display(page: Any, bits: int, conventions: Conventions) -> Display | None:
    """How the page is shown, if its colour space says only that."""
    if page.photometric == _PALETTE and (bits > 8 or conventions.tables_for_display):
        return Display(b"" if page.colormap is None else np.asarray(page.colormap, np.uint16).tobytes())
    if page.photometric == _MIN_IS_WHITE and tags.PHOTOMETRIC in page.tags and conventions.imagej and bits >= 8:
        return Display(inverted=True)
    return None


def _brightest(dtype: np.dtype[Any], bits: int) -> int:
    """Full scale, once low depths have been scaled up."""
    if dtype.kind == "f":
        return 1
    return 255 if bits in _LOW_DEPTHS else 2 ** (bits - (dtype.kind == "i")) - 1


def _alpha(page: Any, colour_samples: int) -> tuple[int | None, bool]:
    """Which sample is alpha, and whether the colours are multiplied by it."""
    samples = page.samplesperpixel
    if (page.photometric, samples) == (RGB, 4) and tags.EXTRA_SAMPLES not in page.tags:  # as OpenCV writes RGBA
        return 3, False
    extras = page.extrasamples[: samples - colour_samples]
    for index, kind in enumerate(extras, start=samples - len(extras)):
        if kind in (_PREMULTIPLIED, _STRAIGHT):
            return index, kind == _PREMULTIPLIED
    return None, False


def _palette(page: Any) -> Palette:
    if page.colormap is None:
        raise ValueError("its palette is missing")
    colours = np.asarray(page.colormap).reshape(3, -1).T
    # Entries have 16 bits, but some writers fill only the low byte.
    return Palette.of((colours >> 8 if colours.max() > 255 else colours).astype(np.uint8))


class Colour:
    def __init__(self, request: ReadRequest, page: Any, conventions: Conventions) -> None:
        if page.dtype is None:
            raise request.unsupported(f"TIFF with {page.bitspersample}-bit samples of format {page.sampleformat}")
        self._name, self._signed = request.name, conventions.signed and page.dtype == np.uint16
        self._bits = page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile widens 5-6-5
        self._top = _brightest(page.dtype, self._bits)
        display = _display(page, self._bits, conventions)
        self.display = display or Display()
        self._kind = _MIN_IS_BLACK if display else _colour_space(request, page)
        self._palette = _palette(page) if self._kind == _PALETTE and not request.options.palette_index else None
        self.colour_samples = _COLOUR_SAMPLES[self._kind]
        self._alpha, premultiplied = _alpha(page, self.colour_samples)
        self._premultiplied = premultiplied and self._kind != _PALETTE
        self._extras = [index for index in range(self.colour_samples, page.samplesperpixel) if index != self._alpha]

        colours = self._palette.table.shape[1] if self._palette else min(self.colour_samples, 3)
        alphas = [] if self._alpha is None else [self._alpha]
        dtype = "uint8" if self._palette else "int16" if self._signed else sample_type(page.dtype, request.name)
        shape = 1, page.imagelength, page.imagewidth, colours + len(self._extras) + len(alphas)
        self.spec = ImageSpec(shape, dtype, alpha=bool(alphas), coloured_palette=bool(self._palette) and colours == 3)
        if self._kind != _PALETTE and page.dtype.kind in "iu" and self._bits not in _LOW_DEPTHS:
            self.spec = self.spec._replace(bits=self._bits if self._bits < 8 * page.dtype.itemsize else None)
        self.has_bands = colours == 1 and bool(self._extras)

        mixes_samples = bool(self._palette) or self._kind == _CMYK
        self.stored_order = [] if mixes_samples else [*range(colours), *self._extras, *alphas]
        self.one_to_one = not mixes_samples and not self._premultiplied  # each stored value has its own true one
        self.stores_premultiplied = self._premultiplied and self._kind in (_MIN_IS_BLACK, RGB)
        stretched = self._bits in _LOW_DEPTHS and self._kind != _PALETTE
        self.stretch = 255 // (2**self._bits - 1) if stretched else 1
        self.as_stored = self.one_to_one and not (stretched or self._signed or self._kind == _MIN_IS_WHITE)

    def true(self, stored: Array, *, premultiplied: bool = False) -> Array:
        """Rows of stored samples as true ones, with any alpha last. It is divided out unless `premultiplied`."""
        x = as_samples(stored, self._name)
        if self._signed:
            x = (x ^ np.uint16(32768)).view(np.int16)
        if self.as_stored and self._alpha is None:
            return x
        scaled = scale_bits(x, self._bits) if x.dtype == np.uint8 else x
        alpha = None if self._alpha is None else scaled[..., self._alpha, None]
        if self._kind == _PALETTE:
            colour = self._palette.expand(x[..., 0]) if self._palette else x[..., :1]
        else:
            colour = self._colours(scaled[..., : self.colour_samples], None if premultiplied else alpha)
        if alpha is not None and x.dtype.kind == "u" and self._top < (full := np.iinfo(x.dtype).max):
            alpha = np.rint(alpha * (full / self._top)).astype(x.dtype)  # opaque is the type's full scale
        elif self.as_stored and self._alpha == x.shape[-1] - 1 and scaled is x:
            return x
        parts = [colour, *(scaled[..., index, None] for index in self._extras), *([] if alpha is None else [alpha])]
        return colour if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def _colours(self, colour: Array, alpha: Array | None) -> Array:
        if alpha is not None and self._premultiplied:
            colour = unpremultiply(colour, alpha, self._top)
        if self._kind == _MIN_IS_WHITE:
            return ~colour if colour.dtype.kind == "i" else self._top - colour
        return cmyk_to_rgb(colour, self._top) if self._kind == _CMYK else colour
