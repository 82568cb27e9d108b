"""Names the colour space that a file declares, and checks whether two files declare the same one.

A file may declare it by an ICC profile, by H.273 code points, or by gamma and chromaticities. The readers of all
formats put the last two in `Metadata.png_colour`, as PNG's chunks would hold them. Two declarations are compared by
converting a small grid of test colours from each to sRGB. An image's samples are never converted.
"""

import io
import struct
from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import Metadata

ColourChunks = tuple[tuple[bytes, bytes], ...]  # each PNG chunk's type and body
Chromaticities = tuple[float, ...]  # x and y of white, red, green and blue
TransferCurve = Callable[[Array], Array]  # from fractions of full scale to linear light

SRGB_CHUNKS: ColourChunks = ((b"sRGB", b"\0"),)
D65_WHITE = (0.3127, 0.329)

_TEST_LEVELS = (0, 64, 128, 191, 255)  # the test colours are all combinations of these
_TOLERANCE = 3  # two spaces agree if no test colour differs by more than this, out of 255
_PNG_SCALE = 100000  # gAMA and cHRM store their numbers multiplied by this
_UNSPECIFIED_CODE, _SRGB_PRIMARIES_CODE, _SRGB_CURVE_CODE = 2, 1, 13  # in H.273
_SRGB_PRIMARIES = (*D65_WHITE, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_BRADFORD = ((0.8951, 0.2664, -0.1614), (-0.7502, 1.7135, 0.0367), (0.0389, -0.0685, 1.0296))  # XYZ to cone responses
_HDR_WHITE_NITS = 203  # the brightness that counts as white under PQ
_HLG_WHITE = 0.265  # the linear light that counts as white under HLG


def _srgb_to_linear(signal: Array) -> Array:
    """Return the linear light of values that are encoded with sRGB's curve."""
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _linear_to_srgb(light: Array) -> Array:
    """Return linear light encoded with sRGB's curve."""
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def _bt709_to_linear(signal: Array) -> Array:
    """Return the linear light of values that are encoded with BT.709's curve."""
    return np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45))


def _pq_to_linear(signal: Array) -> Array:
    """Return the linear light of values that are encoded with the perceptual quantiser, where white is 1."""
    root = signal ** (1 / 78.84375)
    light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return light * 10000 / _HDR_WHITE_NITS


def _hlg_to_linear(signal: Array) -> Array:
    """Return the linear light of values that are encoded with hybrid log-gamma, where white is 1."""
    light = np.where(signal <= 0.5, signal * signal / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return light / _HLG_WHITE


def _gamma_curve(exponent: float) -> TransferCurve:
    """Return the curve that raises values to this power."""
    return lambda signal: signal**exponent


# The code points of ITU-T H.273, which PNG's cICP chunk, AVIF, HEIC and JPEG XL share.
_PRIMARIES: dict[int, tuple[str, Chromaticities]] = {
    1: ("BT.709", _SRGB_PRIMARIES),
    4: ("BT.470 M", (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08)),
    5: ("BT.601 PAL", (*D65_WHITE, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06)),
    6: ("BT.601 NTSC", (*D65_WHITE, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    9: ("BT.2020", (*D65_WHITE, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046)),
    11: ("DCI-P3", (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)),
    12: ("Display P3", (*D65_WHITE, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)),
}
_CURVES: dict[int, tuple[str, TransferCurve]] = {
    **dict.fromkeys((1, 6, 14, 15), ("BT.709", _bt709_to_linear)),
    4: ("gamma 2.2", _gamma_curve(2.2)),
    5: ("gamma 2.8", _gamma_curve(2.8)),
    8: ("linear", lambda signal: signal),
    13: ("sRGB", _srgb_to_linear),
    16: ("PQ", _pq_to_linear),
    17: ("gamma 2.6", _gamma_curve(2.6)),
    18: ("HLG", _hlg_to_linear),
}


class _ColourSpace(NamedTuple):
    """A colour space, described by what it makes of the test colours."""

    name: str
    in_srgb: Array | None  # the test colours in sRGB, from 0 to 255; None for a space that is known only by its name
    is_grey: bool = False  # the space is a grey ICC profile, so only the grey test colours mean anything


def chunks_from_code_points(primaries: int, curve: int) -> ColourChunks:
    """Return H.273 code points as `Metadata.png_colour`. If only one is unspecified, it is taken to be sRGB's."""
    if primaries == curve == _UNSPECIFIED_CODE or max(primaries, curve) > 255:
        return ()
    if primaries == _UNSPECIFIED_CODE:
        primaries = _SRGB_PRIMARIES_CODE
    if curve == _UNSPECIFIED_CODE:
        curve = _SRGB_CURVE_CODE
    if (primaries, curve) == (_SRGB_PRIMARIES_CODE, _SRGB_CURVE_CODE):
        return SRGB_CHUNKS
    return ((b"cICP", bytes([primaries, curve, 0, 1])),)  # the last two mean RGB and full range


def chunks_from_gamma(gamma: float | None, chromaticities: Chromaticities) -> ColourChunks:
    """Return a display's gamma, such as 2.2, and its chromaticities as `Metadata.png_colour`.

    A gamma of None means sRGB's curve. Return no chunks if a number is outside the range that PNG can store.
    """
    stored_gamma = round(1 / gamma * _PNG_SCALE) if gamma else 0
    stored_chromaticities = [round(value * _PNG_SCALE) for value in chromaticities]
    if not all(0 <= number < 2**31 for number in (stored_gamma, *stored_chromaticities)):
        return ()
    chromaticity_chunk = b"cHRM", struct.pack(">8I", *stored_chromaticities)
    return ((b"gAMA", stored_gamma.to_bytes(4)), chromaticity_chunk) if gamma else (chromaticity_chunk,)


def colour_space_name(metadata: Metadata) -> str | None:
    """Return the name of the colour space that the metadata declares, or None if it declares no usable one."""
    space = _declared_space(metadata.icc, metadata.png_colour)
    return space.name if space else None


def describe_colour_mismatch(a: Metadata, b: Metadata) -> str | None:
    """Return both spaces' names, as "sRGB against gamma 1", if the same samples would be different colours in them.

    Return None if they agree, or if either file declares no usable space.
    """
    declared_a = (a.icc, a.png_colour)
    declared_b = (b.icc, b.png_colour)
    if declared_a == declared_b or not any(declared_a) or not any(declared_b):
        return None
    space_a = _declared_space(*declared_a)
    space_b = _declared_space(*declared_b)
    if space_a is None or space_b is None or _spaces_agree(space_a, space_b):
        return None
    name_b = "another space of that name" if space_a.name == space_b.name else space_b.name
    return f"{space_a.name} against {name_b}"


def _spaces_agree(a: _ColourSpace, b: _ColourSpace) -> bool:
    """Return whether two spaces give nearly the same test colours. If either has none, their names are compared."""
    if a.in_srgb is None or b.in_srgb is None:
        return a.name == b.name
    differences = np.abs(np.rint(a.in_srgb) - np.rint(b.in_srgb))
    if a.is_grey or b.is_grey:
        is_grey_colour = np.ptp(_test_colours(), axis=1) == 0
        differences = differences[is_grey_colour]
    return differences.max() <= _TOLERANCE


@lru_cache(maxsize=16)
def _declared_space(icc: bytes | None, png_colour: ColourChunks) -> _ColourSpace | None:
    """Return the space of the first usable declaration, in PNG's order: cICP, a profile, sRGB, then gAMA and cHRM."""
    chunks = dict(png_colour)
    code_points = chunks.get(b"cICP", b"")
    if len(code_points) == 4:
        primaries, curve, _, is_full_range = code_points
        if _UNSPECIFIED_CODE not in (primaries, curve):
            return _space_from_code_points(primaries, curve, is_narrow_range=not is_full_range)
    if icc and (space := _space_from_profile(icc)):
        return space
    if b"sRGB" in chunks:
        return _ColourSpace("sRGB", _test_colours().astype(float))
    return _space_from_gamma(chunks.get(b"gAMA", b""), chunks.get(b"cHRM", b""))


def _space_from_code_points(primaries: int, curve: int, is_narrow_range: bool) -> _ColourSpace:
    """Return the space that H.273 code points declare. With an unknown code point it has only a name."""
    range_note = " in narrow range" if is_narrow_range else ""
    if primaries not in _PRIMARIES or curve not in _CURVES:
        return _ColourSpace(f"primaries {primaries} with curve {curve}{range_note}", None)
    primaries_name, chromaticities = _PRIMARIES[primaries]
    curve_name, to_linear = _CURVES[curve]
    name = f"{primaries_name} with the {curve_name} curve{range_note}"
    return _ColourSpace(name, _test_colours_in_srgb(to_linear, chromaticities, is_narrow_range))


def _space_from_profile(icc: bytes) -> _ColourSpace | None:
    """Return the space of an ICC profile. Return None if it is unusable, in which case a viewer ignores it too."""
    from PIL import Image, ImageCms

    colours = _test_colours()[None]
    colour_model = icc[16:20]
    if colour_model == b"GRAY":
        image = Image.fromarray(colours[..., 0])
    elif colour_model == b"CMYK":  # use the CMYK values that imgops would read as the test colours
        image = Image.fromarray(colours).convert("CMYK")
    else:
        image = Image.fromarray(colours)

    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        srgb = ImageCms.createProfile("sRGB")
        intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
        in_srgb = ImageCms.profileToProfile(image, profile, srgb, intent, "RGB", flags=ImageCms.Flags.NOOPTIMIZE)
        description = " ".join((profile.profile.profile_description or "").split())
    except (ImageCms.PyCMSError, OSError, ValueError):
        return None
    name = "".join(filter(str.isprintable, description))[:80] or "an unnamed profile"
    return _ColourSpace(name, np.asarray(in_srgb, float)[0], is_grey=colour_model == b"GRAY")


def _space_from_gamma(gamma_chunk: bytes, chromaticity_chunk: bytes) -> _ColourSpace | None:
    """Return the space that the bodies of gAMA and cHRM declare, if any. If one is missing, sRGB's is assumed."""
    stored_gamma = int.from_bytes(gamma_chunk) if len(gamma_chunk) == 4 else 0
    has_chromaticities = len(chromaticity_chunk) == 32
    if not stored_gamma and not has_chromaticities:
        return None

    if stored_gamma:
        gamma = _PNG_SCALE / stored_gamma
        name, to_linear = f"gamma {gamma:.3g}", _gamma_curve(gamma)
    else:
        name, to_linear = "the sRGB curve", _srgb_to_linear

    chromaticities: Chromaticities = _SRGB_PRIMARIES
    if has_chromaticities:
        chromaticities = tuple(number / _PNG_SCALE for number in struct.unpack(">8I", chromaticity_chunk))
    if not np.allclose(chromaticities, _SRGB_PRIMARIES, atol=0.001):
        name += " with the chromaticities " + " ".join(f"{value:.3g}" for value in chromaticities)

    in_srgb = _test_colours_in_srgb(to_linear, chromaticities)
    return None if in_srgb is None else _ColourSpace(name, in_srgb)


def _test_colours() -> Array:
    """Return the test colours, as rows of 8-bit RGB."""
    return np.array(list(product(_TEST_LEVELS, repeat=3)), np.uint8)


def _test_colours_in_srgb(
    to_linear: TransferCurve, chromaticities: Chromaticities, is_narrow_range: bool = False
) -> Array | None:
    """Convert the test colours from the space with this curve and these primaries to sRGB, from 0 to 255.

    In narrow range, black is 16 and white is 235. Return None if the numbers define no valid space.
    """
    signal = ((_test_colours() - 16.0) / 219).clip(0, 1) if is_narrow_range else _test_colours() / 255
    with np.errstate(all="ignore"):
        try:
            to_srgb = np.linalg.solve(_rgb_to_cones_matrix(_SRGB_PRIMARIES), _rgb_to_cones_matrix(chromaticities))
        except np.linalg.LinAlgError:
            return None
        light = (to_linear(signal) @ to_srgb.T).clip(0, 1)
    in_srgb = 255 * _linear_to_srgb(light)
    return in_srgb if np.isfinite(in_srgb).all() else None


def _rgb_to_cones_matrix(chromaticities: Chromaticities) -> Array:
    """Return the matrix from linear RGB to the responses of the eye's cones, once they have adapted to the white."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    responses = np.array(_BRADFORD) @ np.array([x, y, 1 - x - y])
    of_white, of_primaries = responses[:, :1], responses[:, 1:]
    relative_to_white = of_primaries / of_white
    # Each primary is scaled so that the three add up to white.
    return relative_to_white * np.linalg.solve(relative_to_white, np.ones(3))
