"""The CIEDE2000 colour difference (ΔE) of sRGB pixels, for `--metrics deltae` and `--tolerance 2.3de`.

The formulas are those of Sharma, Wu and Dalal (2005), with the D65 white. They are computed on the host in float32, and
only for the pixels that differ. Hues are kept as vectors, which avoids most of the trigonometry.
"""

from functools import cache
from math import inf, radians

import numpy as np

from imgops.core.arrays import Array
from imgops.core.channel_names import channel_names
from imgops.core.channels import reduce_channels
from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.header import Header
from imgops.core.option_types import Real
from imgops.core.recipe import Recipe, common_full_scale
from imgops.engine.blocks import Block
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import constant
from imgops.kernels.formula import Formula
from imgops.ops.base import AlignedInputs
from imgops.ops.samples import OperandSamples

_XYZ_FROM_RGB = [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
_WHITE = [[0.95047], [1], [1.08883]]
_RELATIVE_XYZ_FROM_RGB = (np.array(_XYZ_FROM_RGB) / _WHITE).astype(np.float32)
_PIXELS_AT_ONCE = 1 << 13  # so that the many temporaries stay in the cache
_TINY = 1e-20  # keeps a divisor from being 0
_RGB_NAMES = (["r", "g", "b"], ["red", "green", "blue"], ["", "", ""])


def require_grey_or_rgb(aligned: AlignedInputs) -> None:
    """Raise an OperandError unless every operand could be sRGB or grey. Planning checks any declared colour space."""
    cause = None
    for index, operand in enumerate(aligned.main_operands):
        header = aligned.inputs[index].header
        if operand.quant or header.spec.has_scale or operand.dtype.startswith("int"):
            cause = f"{header.name} holds signed, scaled or quantized values"
        elif header.format == "exr" or header.spec.premultiplied:
            cause = f"{header.name} holds linear light"
        elif operand.colour_count != 1 and not (operand.colour_count == 3 and _may_be_rgb(header)):
            cause = f"{header.name} has other channels than red, green and blue"
    if cause:
        raise not_srgb_error(cause)


def not_srgb_error(cause: str) -> OperandError:
    """Return the error for an operand of which no colour difference can be taken."""
    return OperandError(
        f"a colour difference (deltae, de) is for sRGB or grey images, but {cause}; "
        "convert it to sRGB with another program, or use another metric or a plain --tolerance"
    )


def _may_be_rgb(header: Header) -> bool:
    """Return whether an input's three colour channels are named red, green and blue, or could be."""
    names = [name.lower() for name in channel_names(header)[:3]]
    return not header.spec.is_image or (names in _RGB_NAMES and (any(names) or not header.spec.channels_are_pages))


class ColourDifference:
    """Computes each pixel's ΔE between a recipe's operands. `number` is B, if that is a number."""

    def __init__(self, recipe: Recipe, number: tuple[Real, ...] | None) -> None:
        indices = recipe.indices_with_role("operand")
        operands = [recipe.operands[index] for index in indices]
        self._white = common_full_scale(operands) or 1
        if any(operand.converted_dtype in FLOAT_TYPES for operand in operands if operand.rescale_to or operand.scaling):
            self._white = 1
        colours = [OperandSamples(recipe.operands, index, recipe.colour_count).converted() for index in indices]
        if number:
            colours.append(constant(number[: recipe.colour_count], "float32"))
        self._colours = Formula(*(each.astype("float32") if each.is_float else each for each in colours))

    def __call__(self, block: Block) -> Array:
        """Return the ΔE of each of a block's pixels, as one channel on the block's device."""
        device = block.device
        a, b = (
            np.broadcast_to(each, (*block.extent, each.shape[-1]))
            for each in map(device.to_host, evaluate(self._colours, block._replace(scratch=None)))
        )
        differs = a != b
        if a.dtype.kind == "f":
            differs &= ~(np.isnan(a) & np.isnan(b))
        indices = np.flatnonzero(reduce_channels(np.logical_or, differs))

        result = np.zeros((*block.extent, 1), np.float32)
        flat_result, flat_a, flat_b = result.reshape(-1), a.reshape(-1, a.shape[-1]), b.reshape(-1, b.shape[-1])
        for start in range(0, len(indices), _PIXELS_AT_ONCE):
            chosen = indices[start : start + _PIXELS_AT_ONCE]
            labs = (_lab(_linear_light(each.take(chosen, axis=0).T, self._white)) for each in (flat_a, flat_b))
            flat_result[chosen] = _ciede2000(*labs)
        if a.dtype.kind == "f" or b.dtype.kind == "f":
            result[np.isnan(result)] = inf  # NaN or an infinity is infinitely far from anything else
        return device.from_host(result)


def _decode_srgb(encoded: Array) -> Array:
    """Return the linear light of sRGB values whose white is 1."""
    return np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92).astype(np.float32)


@cache
def _linear_light_table(dtype: np.dtype[np.integer], white: int) -> Array:
    """Return the linear light of every value of an 8- or 16-bit type."""
    return _decode_srgb(np.arange(np.iinfo(dtype).max + 1) / white)


def _linear_light(samples: Array, white: int) -> Array:
    """Return the linear red, green and blue of pixels that have a row for each of one or three channels."""
    if samples.dtype in (np.uint8, np.uint16):
        light = _linear_light_table(samples.dtype, white).take(samples)
    else:
        light = _decode_srgb(samples / white)
    return light if len(light) == 3 else light.repeat(3, axis=0)


def _lab(light: Array) -> tuple[Array, Array, Array]:
    """Return CIE's L*, a* and b* of linear red, green and blue."""
    xyz = _RELATIVE_XYZ_FROM_RGB @ light
    roots = np.cbrt(xyz)
    np.copyto(roots, xyz * np.float32(7.787) + np.float32(16 / 116), where=xyz <= 0.008856)
    x, y, z = roots
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def _chroma_weight(chroma: Array) -> Array:
    """Return √(C⁷ / (C⁷ + 25⁷)), which rises from 0 for greys to 1 for strong colours."""
    scaled = chroma / 25
    squared = scaled * scaled
    seventh = squared * squared * squared * scaled
    return np.sqrt(seventh / (seventh + 1))


def _ciede2000(first: tuple[Array, Array, Array], second: tuple[Array, Array, Array]) -> Array:
    """Return the colour difference of two sets of L*, a* and b*."""
    (l1, a1, b1), (l2, a2, b2) = first, second
    b1_squared, b2_squared = b1 * b1, b2 * b2
    stretch = 1.5 - 0.5 * _chroma_weight((np.sqrt(a1 * a1 + b1_squared) + np.sqrt(a2 * a2 + b2_squared)) / 2)
    a1, a2 = a1 * stretch, a2 * stretch
    c1, c2 = np.sqrt(a1 * a1 + b1_squared), np.sqrt(a2 * a2 + b2_squared)
    mean_chroma = (c1 + c2) / 2

    # With the hues as unit vectors, their difference has the length 2 sin(Δh / 2), and their sum has the mean hue.
    inverse1, inverse2 = 1 / (c1 + _TINY), 1 / (c2 + _TINY)
    x1, y1, x2, y2 = a1 * inverse1, b1 * inverse1, a2 * inverse2, b2 * inverse2
    hue_difference = np.copysign(np.sqrt(c1 * c2 * ((x1 - x2) ** 2 + (y1 - y2) ** 2)), x1 * y2 - y1 * x2)
    mean_hue = np.arctan2(-(y1 + y2), -(x1 + x2)) + np.float32(np.pi)  # from 0 to 2π
    hue_weight = (
        1
        - 0.17 * np.cos(mean_hue - radians(30))
        + 0.24 * np.cos(2 * mean_hue)
        + 0.32 * np.cos(3 * mean_hue + radians(6))
        - 0.20 * np.cos(4 * mean_hue - radians(63))
    )

    from_mid_grey = ((l1 + l2) / 2 - 50) ** 2
    lightness = (l2 - l1) / (1 + 0.015 * from_mid_grey / np.sqrt(20 + from_mid_grey))
    chroma = (c2 - c1) / (1 + 0.045 * mean_chroma)
    hue = hue_difference / (1 + 0.015 * mean_chroma * hue_weight)
    # Among blues, the differences in chroma and in hue interact. The limit avoids denormal powers, which are slow.
    from_blue = np.minimum(((mean_hue - radians(275)) / radians(25)) ** 2, 20)
    rotation = -2 * np.sin(radians(60) * np.exp(-from_blue)) * _chroma_weight(mean_chroma)
    return np.sqrt(lightness * lightness + chroma * chroma + hue * (hue + rotation * chroma))
