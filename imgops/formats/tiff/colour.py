"""What a TIFF page's samples mean: tifffile gives them as stored."""

from typing import Any

import numpy as np

from imgops.formats.shared.protocol import Request
from imgops.formats.shared.samples import Palette, cmyk_to_rgb, scale_bits, unpremultiply
from imgops.model import Array, as_samples, sample_type
from imgops.spec.header import Form

_MIN_IS_WHITE, _MIN_IS_BLACK, RGB, _PALETTE, _MASK, _CMYK, YCBCR = range(7)
_COLOUR_SAMPLES = {_MIN_IS_WHITE: 1, _MIN_IS_BLACK: 1, RGB: 3, _PALETTE: 1, _MASK: 1, _CMYK: 4, YCBCR: 3}
_PREMULTIPLIED, _STRAIGHT = 1, 2
_PHOTOMETRIC, _INK_SET = 262, 332


def _colour_space(request: Request, page: Any) -> int:
    kind, samples, letter = page.photometric, page.samplesperpixel, page.dtype.kind
    # Some instruments leave the tag out, and Zeiss calls two channels RGB.
    if (_PHOTOMETRIC not in page.tags and page.bitspersample != 1) or (kind == RGB and samples < 3):
        return _MIN_IS_BLACK
    meaningless = (kind in (_MIN_IS_WHITE, _PALETTE) and letter == "f") or (kind == _CMYK and letter == "i")
    other_inks = kind == _CMYK and page.tags.valueof(_INK_SET, 1) != 1
    if samples < _COLOUR_SAMPLES.get(kind, samples + 1) or meaningless or other_inks:
        raise request.unsupported(f"the TIFF colour space {getattr(kind, 'name', kind)}, as {samples}×{page.dtype},")
    return kind


def _brightest(dtype: np.dtype[Any], bits: int) -> int:
    """Full scale, once low depths have been scaled up."""
    if dtype.kind == "f":
        return 1
    return 255 if bits in (1, 2, 4) else 2 ** (bits - (dtype.kind == "i")) - 1


class Colour:
    def __init__(self, request: Request, page: Any) -> None:
        if page.dtype is None:
            raise request.unsupported(f"TIFF with {page.bitspersample}-bit samples of format {page.sampleformat}")
        dtype, samples = sample_type(page.dtype, request.name), page.samplesperpixel
        self._name, self._kind = request.name, _colour_space(request, page)
        self._bits = page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile widens 5-6-5
        self._base, self._top = _COLOUR_SAMPLES[self._kind], _brightest(page.dtype, self._bits)
        extras = list(page.extrasamples)[: samples - self._base]
        kinds = dict(enumerate(extras, start=samples - len(extras)))
        self._alpha = next((index for index, kind in kinds.items() if kind in (_PREMULTIPLIED, _STRAIGHT)), None)
        self._premultiplied = self._alpha is not None and kinds[self._alpha] == _PREMULTIPLIED
        self._palette = _palette(page) if self._kind == _PALETTE and not request.options["palette_index"] else None
        colours, alpha = min(self._base, 3), self._alpha is not None
        if self._palette:
            if samples > 1 and dtype != "uint8":
                raise request.unsupported("a deep palette with extra samples")
            dtype, colours = "uint8", self._palette.table.shape[1]
        shape = 1, page.imagelength, page.imagewidth, colours + samples - self._base
        self.form = Form(shape, dtype, alpha=alpha, coloured_palette=bool(self._palette) and colours == 3)
        self.as_stored = self._kind not in (_CMYK, _MIN_IS_WHITE) and not self._palette and self._bits not in (1, 2, 4)
        self.bands = colours == 1 and shape[-1] - alpha > 1

    def true(self, stored: Array) -> Array:
        """Rows of stored samples as true ones, with any alpha last."""
        x = stored.view(np.uint8) if stored.dtype == bool else as_samples(stored, self._name)
        if self.as_stored and self._alpha is None:
            return x
        scaled = scale_bits(x, self._bits) if x.dtype == np.uint8 else x
        colour = scaled[..., : self._base]
        if self._kind == _PALETTE:
            colour = self._palette.expand(x[..., 0]) if self._palette else x[..., :1]
        alpha = None if self._alpha is None else scaled[..., self._alpha, None]
        if alpha is not None and self._premultiplied and self._kind != _PALETTE:
            colour = unpremultiply(colour, alpha, self._top)
        if self._kind == _MIN_IS_WHITE:
            colour = ~colour if x.dtype.kind == "i" else self._top - colour
        elif self._kind == _CMYK:
            colour = cmyk_to_rgb(colour, self._top)
        if alpha is not None and x.dtype.kind == "u" and self._top < (full := np.iinfo(x.dtype).max):
            alpha = np.rint(alpha * (full / self._top)).astype(x.dtype)  # opaque is the type's full scale
        elif self.as_stored and not self._premultiplied and self._alpha == x.shape[-1] - 1:
            return x
        bands = [scaled[..., i, None] for i in range(self._base, x.shape[-1]) if i != self._alpha]
        parts = [colour, *bands, *([] if alpha is None else [alpha])]
        return colour if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _palette(page: Any) -> Palette:
    if page.colormap is None:
        raise ValueError("its palette is missing")
    colours = np.asarray(page.colormap).reshape(3, -1).T
    # Entries have 16 bits, but some writers fill only the low byte.
    return Palette.of((colours >> 8 if colours.max() > 255 else colours).astype(np.uint8))
