"""The colour space that a file declares: its name, and whether it agrees with another file's.

Samples are never converted. Only a small grid of colours is, to see whether two declarations mean the same.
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

Chunks = tuple[tuple[bytes, bytes], ...]
Chromaticities = tuple[float, ...]  # x and y of white, red, green and blue
Curve = Callable[[Array], Array]  # from shares of full scale to linear light

SRGB_CHUNKS: Chunks = ((b"sRGB", b"\0"),)
_LEVELS = (0, 64, 128, 191, 255)
_MOST_APART = 3  # of 255
_UNSPECIFIED = 2
_D65 = (0.3127, 0.329)
_SRGB_PRIMARIES = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_BRADFORD = ((0.8951, 0.2664, -0.1614), (-0.7502, 1.7135, 0.0367), (0.0389, -0.0685, 1.0296))
_HDR_WHITE_NITS, _HLG_WHITE = 203, 0.265


def _srgb_curve(x: Array) -> Array:
    return np.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)


def _video_curve(x: Array) -> Array:
    return np.where(x < 0.081, x / 4.5, ((x + 0.099) / 1.099) ** (1 / 0.45))


def _pq_curve(x: Array) -> Array:
    root = x ** (1 / 78.84375)
    light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return light * 10000 / _HDR_WHITE_NITS


def _hlg_curve(x: Array) -> Array:
    return np.where(x <= 0.5, x * x / 3, (np.exp((x - 0.55991073) / 0.17883277) + 0.28466892) / 12) / _HLG_WHITE


# The code points of ITU-T H.273, which PNG's cICP chunk, AVIF, HEIC and JPEG XL share.
_PRIMARIES: dict[int, tuple[str, Chromaticities]] = {
    1: ("BT.709", _SRGB_PRIMARIES),
    4: ("BT.470 M", (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08)),
    5: ("BT.601 PAL", (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06)),
    6: ("BT.601 NTSC", (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    9: ("BT.2020", (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046)),
    11: ("DCI-P3", (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)),
    12: ("Display P3", (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)),
}
_CURVES: dict[int, tuple[str, Curve]] = {
    **dict.fromkeys((1, 6, 14, 15), ("BT.709", _video_curve)),
    4: ("gamma 2.2", lambda x: x**2.2),
    5: ("gamma 2.8", lambda x: x**2.8),
    8: ("linear", lambda x: x),
    13: ("sRGB", _srgb_curve),
    16: ("PQ", _pq_curve),
    17: ("gamma 2.6", lambda x: x**2.6),
    18: ("HLG", _hlg_curve),
}


class _Space(NamedTuple):
    name: str
    seen: Array | None  # the grid in sRGB, from 0 to 255; None for a space that is known only by its name
    grey: bool = False  # it says nothing of colours


def code_point_chunks(primaries: int, curve: int) -> Chunks:
    """H.273's code points as `Metadata.png_colour`. Where only one is unspecified, it is sRGB's."""
    if primaries == curve == _UNSPECIFIED or max(primaries, curve) > 255:
        return ()
    codes = (1 if primaries == _UNSPECIFIED else primaries), (13 if curve == _UNSPECIFIED else curve)
    return SRGB_CHUNKS if codes == (1, 13) else ((b"cICP", bytes([*codes, 0, 1])),)


def gamma_chunks(gamma: float | None, chromaticities: Chromaticities) -> Chunks:
    """A display's exponent, such as 2.2, and primaries as `Metadata.png_colour`. None is sRGB's curve."""
    numbers = [round(value * 100000) for value in (1 / gamma if gamma else 0, *chromaticities)]
    if not all(0 <= number < 2**31 for number in numbers):
        return ()
    primaries = b"cHRM", struct.pack(">8I", *numbers[1:])
    return ((b"gAMA", numbers[0].to_bytes(4)), primaries) if gamma else (primaries,)


def _grid() -> Array:
    return np.array(list(product(_LEVELS, repeat=3)), np.uint8)


def _to_cones(chromaticities: Chromaticities) -> Array:
    """The matrix from linear RGB to the eye's responses, once the eye has adapted to the white."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    responses = np.array(_BRADFORD) @ np.array([x, y, 1 - x - y])
    relative = responses[:, 1:] / responses[:, :1]
    return relative * np.linalg.solve(relative, np.ones(3))


def _by_formula(curve: Curve, chromaticities: Chromaticities, narrow: bool = False) -> Array | None:
    shares = ((_grid() - 16.0) / 219).clip(0, 1) if narrow else _grid() / 255
    with np.errstate(all="ignore"):
        try:
            matrix = np.linalg.solve(_to_cones(_SRGB_PRIMARIES), _to_cones(chromaticities))
        except np.linalg.LinAlgError:
            return None
        light = (curve(shares) @ matrix.T).clip(0, 1)
    seen = 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return seen if np.isfinite(seen).all() else None


def _by_code_points(primaries: int, curve: int, narrow: bool) -> _Space:
    if primaries not in _PRIMARIES or curve not in _CURVES:
        return _Space(f"primaries {primaries} with curve {curve}" + " in narrow range" * narrow, None)
    name = f"{_PRIMARIES[primaries][0]} with the {_CURVES[curve][0]} curve" + " in narrow range" * narrow
    return _Space(name, _by_formula(_CURVES[curve][1], _PRIMARIES[primaries][1], narrow))


def _by_profile(icc: bytes) -> _Space | None:
    """None if the profile is unusable, so that a viewer would pass over it too."""
    from PIL import Image, ImageCms

    grid, kind = _grid()[None], icc[16:20]
    if kind == b"GRAY":
        image = Image.fromarray(grid[..., 0])
    elif kind == b"CMYK":  # the inks that read as these colours
        image = Image.fromarray(grid).convert("CMYK")
    else:
        image = Image.fromarray(grid)
    try:
        profile, srgb = ImageCms.ImageCmsProfile(io.BytesIO(icc)), ImageCms.createProfile("sRGB")
        intent, flags = ImageCms.Intent.RELATIVE_COLORIMETRIC, ImageCms.Flags.NOOPTIMIZE
        seen = ImageCms.profileToProfile(image, profile, srgb, intent, "RGB", flags=flags)
        description = " ".join((profile.profile.profile_description or "").split())
    except (ImageCms.PyCMSError, OSError, ValueError):
        return None
    name = "".join(filter(str.isprintable, description))[:80] or "an unnamed profile"
    return _Space(name, np.asarray(seen, float)[0], kind == b"GRAY")


def _by_gamma(gamma_chunk: bytes, chromaticity_chunk: bytes) -> _Space | None:
    stored = int.from_bytes(gamma_chunk) if len(gamma_chunk) == 4 else 0
    has_primaries = len(chromaticity_chunk) == 32
    if not stored and not has_primaries:
        return None
    name, primaries = f"gamma {100000 / stored:.3g}" if stored else "the sRGB curve", _SRGB_PRIMARIES
    if has_primaries:
        primaries = tuple(number / 100000 for number in struct.unpack(">8I", chromaticity_chunk))
    if not np.allclose(primaries, _SRGB_PRIMARIES, atol=0.001):
        name += " with the chromaticities " + " ".join(f"{value:.3g}" for value in primaries)
    seen = _by_formula((lambda x: x ** (100000 / stored)) if stored else _srgb_curve, primaries)
    return None if seen is None else _Space(name, seen)


@lru_cache(maxsize=16)
def _space(icc: bytes | None, png_colour: Chunks) -> _Space | None:
    """What counts, in PNG's order: cICP, a profile, sRGB, then gAMA and cHRM."""
    chunks = dict(png_colour)
    codes = chunks.get(b"cICP", b"")
    if len(codes) == 4 and _UNSPECIFIED not in codes[:2]:
        return _by_code_points(codes[0], codes[1], narrow=not codes[3])
    if icc and (space := _by_profile(icc)):
        return space
    if b"sRGB" in chunks:
        return _Space("sRGB", _grid().astype(float))
    return _by_gamma(chunks.get(b"gAMA", b""), chunks.get(b"cHRM", b""))


def colour_space_name(metadata: Metadata) -> str | None:
    space = _space(metadata.icc, metadata.png_colour)
    return space.name if space else None


def colour_disagreement(a: Metadata, b: Metadata) -> str | None:
    """Both spaces by name, as "sRGB against gamma 1", if the same samples would be other colours in each."""
    declared = [(each.icc, each.png_colour) for each in (a, b)]
    if declared[0] == declared[1] or not all(map(any, declared)):
        return None
    first, second = (_space(*each) for each in declared)
    if first is None or second is None:
        return None
    if first.seen is None or second.seen is None:
        agree = first.name == second.name
    else:
        apart = np.abs(np.rint(first.seen) - np.rint(second.seen))
        if first.grey or second.grey:
            apart = apart[np.ptp(_grid(), axis=1) == 0]
        agree = apart.max() <= _MOST_APART
    if agree:
        return None
    return f"{first.name} against {'another space of that name' if first.name == second.name else second.name}"
