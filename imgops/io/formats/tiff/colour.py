"""Converts a TIFF page's samples from how they are stored to the grey or RGB channels that imgops reads.

Palettes are expanded, CMYK becomes RGB, min-is-white (grey in which 0 is white) is inverted, and depths of 1, 2 and 4
bits are scaled to 8. "Extra samples" are those that follow a pixel's colours. The one that is alpha becomes the last
channel, and premultiplied colours are divided by it.
"""

from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, as_samples, sample_type
from imgops.core.header import ImageSpec
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.samples import Palette, cmyk_to_rgb, scale_to_8_bits, unpremultiply
from imgops.io.formats.tiff import tags
from imgops.io.formats.tiff.metadata import GreyDisplay
from imgops.io.formats.tiff.tags import TiffPage

# The values of the PhotometricInterpretation tag (the colour space), and how many samples hold the colour in each.
_MIN_IS_WHITE = 0
MIN_IS_BLACK = 1
RGB = 2
_PALETTE = 3
_VALIDITY_MASK = 4
_CMYK = 5
YCBCR = 6
_COLOUR_SAMPLES = {_MIN_IS_WHITE: 1, MIN_IS_BLACK: 1, RGB: 3, _PALETTE: 1, _VALIDITY_MASK: 1, _CMYK: 4, YCBCR: 3}

_ASSOCIATED_ALPHA = 1  # the value of ExtraSamples for premultiplied alpha
_UNASSOCIATED_ALPHA = 2
_CMYK_INKS = 1  # a value of InkSet
_LOW_DEPTHS = (1, 2, 4)  # in bits


class WriterConventions(NamedTuple):
    """What the program that wrote a file means by its pages' tags, where that differs from the TIFF standard."""

    palette_is_for_display: bool = False  # the indices are the data, as in ImageJ and OME files
    min_is_white_is_for_display: bool = False  # ImageJ stores an inverted display like that
    uint16_is_shifted_int16: bool = False  # the stored values are int16 values plus 32768


class SampleConverter:
    """Works out what a page's stored samples mean, and converts them."""

    name: str  # the file's, for messages
    spec: ImageSpec  # of one converted page
    display: GreyDisplay
    colour_samples: int  # how many stored samples of a pixel hold its colour
    is_multiband: bool  # the page is grey with extra samples that are not alpha, such as spectral bands
    stored_order: list[int]  # the stored sample that each channel comes from; empty for a palette or CMYK
    is_one_to_one: bool  # each stored value converts to a value of its own, whatever the pixel's other samples are
    is_identity: bool  # the colours keep their stored values
    stores_premultiplied: bool  # the page is grey or RGB, and multiplied by its alpha
    stretch: int  # what samples of 1, 2 or 4 bits are multiplied by; otherwise 1

    def __init__(self, request: ReadRequest, page: TiffPage, conventions: WriterConventions) -> None:
        if page.dtype is None:
            raise request.unsupported_error(f"TIFF with {page.bitspersample}-bit samples of format {page.sampleformat}")
        self.name = request.name
        self._is_shifted = conventions.uint16_is_shifted_int16 and page.dtype == np.uint16
        self._bits = page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile widens 5-6-5 RGB
        self._white = _white_value(page.dtype, self._bits)

        display = _find_grey_display(page, self._bits, conventions)
        self.display = display or GreyDisplay()
        self._photometric = MIN_IS_BLACK if display else _read_photometric(request, page)
        is_indexed = self._photometric == _PALETTE
        self._palette = _read_palette(page) if is_indexed and not request.options.palette_index else None

        self.colour_samples = _COLOUR_SAMPLES[self._photometric]
        self._alpha_index, is_associated = _find_alpha(page, self.colour_samples)
        self._is_premultiplied = is_associated and not is_indexed
        after_colours = range(self.colour_samples, page.samplesperpixel)
        self._extra_indices = [index for index in after_colours if index != self._alpha_index]

        colours = self._palette.table.shape[1] if self._palette else min(self.colour_samples, 3)
        channel_sources = [*range(colours), *self._extra_indices]
        if self._alpha_index is not None:
            channel_sources.append(self._alpha_index)
        self.spec = self._build_spec(page, colours, len(channel_sources))
        self.is_multiband = colours == 1 and bool(self._extra_indices)

        mixes_samples = bool(self._palette) or self._photometric == _CMYK
        self.stored_order = [] if mixes_samples else channel_sources
        self.is_one_to_one = not mixes_samples and not self._is_premultiplied
        self.stores_premultiplied = self._is_premultiplied and self._photometric in (MIN_IS_BLACK, RGB)
        is_stretched = self._bits in _LOW_DEPTHS and not is_indexed
        self.stretch = 255 // (2**self._bits - 1) if is_stretched else 1
        changes_values = is_stretched or self._is_shifted or self._photometric == _MIN_IS_WHITE
        self.is_identity = self.is_one_to_one and not changes_values

    def _build_spec(self, page: TiffPage, colours: int, channels: int) -> ImageSpec:
        """Return the spec of one converted page. It declares a bit depth if the samples do not fill their type."""
        if self._palette:
            dtype = "uint8"
        elif self._is_shifted:
            dtype = "int16"
        else:
            dtype = sample_type(page.dtype, self.name)
        keeps_depth = self._photometric != _PALETTE and page.dtype.kind in "iu" and self._bits not in _LOW_DEPTHS
        return ImageSpec(
            (1, page.imagelength, page.imagewidth, channels),
            dtype,
            has_alpha=self._alpha_index is not None,
            has_coloured_palette=bool(self._palette) and colours == 3,
            bits=self._bits if keeps_depth and self._bits < 8 * page.dtype.itemsize else None,
        )

    def convert_rows(self, stored: Array, *, keep_premultiplied: bool = False) -> Array:
        """Return rows of stored samples as the image's channels: colours, then extra samples, then any alpha."""
        samples = as_samples(stored, self.name)
        if self._is_shifted:
            samples = (samples ^ np.uint16(32768)).view(np.int16)
        if self.is_identity and self._alpha_index is None:
            return samples

        scaled = scale_to_8_bits(samples, self._bits) if samples.dtype == np.uint8 else samples
        alpha = None if self._alpha_index is None else scaled[..., self._alpha_index, None]
        if self._palette:
            colours = self._palette.expand(samples[..., 0])
        elif self._photometric == _PALETTE:  # the indices themselves are wanted
            colours = samples[..., :1]
        else:
            colours = self._convert_colours(scaled[..., : self.colour_samples], None if keep_premultiplied else alpha)

        # Alpha is scaled to fill its type, even where the colours keep a depth such as 12 bits.
        if alpha is not None and samples.dtype.kind == "u" and self._white < (opaque := np.iinfo(samples.dtype).max):
            alpha = np.rint(alpha * (opaque / self._white)).astype(samples.dtype)
        elif self.is_identity and self._alpha_index == samples.shape[-1] - 1 and scaled is samples:
            return samples  # no value has changed, and alpha is last already

        parts = [colours, *(scaled[..., index, None] for index in self._extra_indices)]
        if alpha is not None:
            parts.append(alpha)
        return colours if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def _convert_colours(self, colours: Array, alpha: Array | None) -> Array:
        """Return the colour samples as min-is-black grey or RGB. If premultiplied, they are divided by any `alpha`."""
        if alpha is not None and self._is_premultiplied:
            colours = unpremultiply(colours, alpha, self._white)
        if self._photometric == _MIN_IS_WHITE:
            return ~colours if colours.dtype.kind == "i" else self._white - colours
        return cmyk_to_rgb(colours, self._white) if self._photometric == _CMYK else colours


def _white_value(dtype: np.dtype[Any], bits: int) -> int:
    """Return the value of white in samples of this type and depth, once low depths have been scaled to 8 bits."""
    if dtype.kind == "f":
        return 1
    if bits in _LOW_DEPTHS:
        return 255
    sign_bits = 1 if dtype.kind == "i" else 0
    return 2 ** (bits - sign_bits) - 1


def _find_grey_display(page: TiffPage, bits: int, conventions: WriterConventions) -> GreyDisplay | None:
    """Return how to show a page whose palette or min-is-white is only meant for display, and else None."""
    if page.photometric == _PALETTE and (bits > 8 or conventions.palette_is_for_display):
        return GreyDisplay(b"" if page.colormap is None else np.asarray(page.colormap, np.uint16).tobytes())
    is_inverted = page.photometric == _MIN_IS_WHITE and tags.PHOTOMETRIC in page.tags
    if is_inverted and conventions.min_is_white_is_for_display and bits >= 8:
        return GreyDisplay(is_inverted=True)
    return None


def _read_photometric(request: ReadRequest, page: TiffPage) -> int:
    """Return a page's colour space. Raise a ReadError if it is unknown or does not fit the samples."""
    photometric = page.photometric
    samples = page.samplesperpixel
    # Some instruments leave the tag out, and Zeiss calls two channels RGB.
    if (tags.PHOTOMETRIC not in page.tags and page.bitspersample != 1) or (photometric == RGB and samples < 3):
        return MIN_IS_BLACK

    is_supported = photometric in _COLOUR_SAMPLES and samples >= _COLOUR_SAMPLES[photometric]
    if photometric in (_MIN_IS_WHITE, _PALETTE) and page.dtype.kind == "f":
        is_supported = False
    if photometric == _CMYK and (page.dtype.kind == "i" or page.tags.valueof(tags.INK_SET, _CMYK_INKS) != _CMYK_INKS):
        is_supported = False
    if not is_supported:
        name = getattr(photometric, "name", photometric)
        raise request.unsupported_error(f"the TIFF colour space {name}, as {samples}×{page.dtype},")
    return photometric


def _find_alpha(page: TiffPage, colour_samples: int) -> tuple[int | None, bool]:
    """Return the index of the sample that is alpha, or None, and whether the colours are multiplied by it."""
    samples = page.samplesperpixel
    if page.photometric == RGB and samples == 4 and tags.EXTRA_SAMPLES not in page.tags:  # as OpenCV writes RGBA
        return 3, False
    meanings = page.extrasamples[: samples - colour_samples]
    for index, meaning in enumerate(meanings, start=samples - len(meanings)):
        if meaning in (_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA):
            return index, meaning == _ASSOCIATED_ALPHA
    return None, False


def _read_palette(page: TiffPage) -> Palette:
    """Return a page's colour map as a palette of 8-bit colours."""
    if page.colormap is None:
        raise ValueError("its palette is missing")
    colours = np.asarray(page.colormap).reshape(3, -1).T
    # Entries have 16 bits, but some writers fill only the low byte.
    return Palette.of((colours >> 8 if colours.max() > 255 else colours).astype(np.uint8))
