"""Turns RGB into one channel as it is read: into grey for --gray, and into BT.601's luma for --luma."""

from collections.abc import Callable
from fractions import Fraction
from math import nan

import numpy as np

from imgops.core.arrays import Array, Reader, Region, numpy_type, region_shape
from imgops.core.channel_names import channel_names
from imgops.core.channels import reduce_channels
from imgops.core.header import Header, ImageSpec
from imgops.core.source import Source
from imgops.engine.blocks import split_into_regions
from imgops.errors import OperandError
from imgops.pipeline.prepare.arrays import HostWrapper
from imgops.pipeline.prepare.pages import store_as

_WEIGHTS = (299, 587, 114)  # of red, green and blue, in thousandths
_LUMA_BLACK, _LUMA_RANGE = Fraction(16, 255), Fraction(219, 255)  # as shares of full scale
_COLOUR_NAMES = (("r", "g", "b"), ("red", "green", "blue"))
_BLOCK_SAMPLES = 1 << 17  # so that the temporaries stay in the cache


def to_gray(source: Source) -> Source:
    """Return an image with its RGB turned into grey of the same type, and with its alpha. Grey is returned as it is."""
    spec = source.header.spec
    if spec.colour_count == 1:
        return source
    weights = _weights_by_channel(source.header, "--gray")

    def convert(samples: Array) -> Array:
        # The sum of integers is exact, and its quotient is either exactly a tie or too far from one to be misrounded.
        grey = store_as(_weighted_sum(samples, weights) / 1000, spec)
        if spec.nodata is not None:
            grey[_has_missing_colour(samples, spec)] = spec.nodata
        return np.concatenate([grey, samples[..., -1:]], axis=-1) if spec.has_alpha else grey

    scaling = spec.scaling and spec.scaling._replace(scales=spec.scaling.scales[:1], offsets=spec.scaling.offsets[:1])
    return _ConvertedSource(source, _with_one_colour(spec)._replace(scaling=scaling), convert)


def to_luma(source: Source, white: Fraction, factor: Fraction) -> Source:
    """Return an image's luma in float64, without alpha. Grey keeps its values.

    The samples are first multiplied by `factor`, which brings them to the full scale `white`.
    """
    spec = source.header.spec
    if spec.has_scale:
        raise OperandError(f"{source.header.name} has a scale or offset, so it has no luma; use --gray in its place")
    if spec.colour_count == 1:
        weights, scale, black = np.ones(1), 1.0, 0.0
    else:
        weights = _weights_by_channel(source.header, "--luma")
        scale, black = float(_LUMA_RANGE / 1000), float(_LUMA_BLACK * white)

    def convert(samples: Array) -> Array:
        total = _weighted_sum(samples, weights).astype(np.float64, copy=False)
        if factor != 1:  # in two steps, which are exact for one image that is saved at two depths
            total = total * factor.numerator / factor.denominator
        luma = total * scale + black
        if spec.nodata is not None:
            luma[_has_missing_colour(samples, spec)] = nan
        return luma

    luma_spec = _with_one_colour(spec)._replace(
        shape=(*spec.shape[:-1], 1),
        dtype="float64",
        has_alpha=False,
        premultiplied=False,
        nodata=None if spec.nodata is None else nan,
        scaling=None,
        bits=None,
    )
    return _ConvertedSource(source, luma_spec, convert)


def _weights_by_channel(header: Header, option: str) -> Array:
    """Return the weight of each colour channel, in the quickest float type that holds their weighted sum exactly."""
    weights = np.empty(3, np.float32 if header.spec.dtype in ("uint8", "int8") else np.float64)
    weights[_find_rgb(header, option)] = _WEIGHTS
    return weights


def _weighted_sum(samples: Array, weights: Array) -> Array:
    """Return the sum of the colour channels times their weights, as one channel."""
    colours = samples[..., : len(weights)].astype(weights.dtype)
    if samples.dtype.kind not in "iu":  # a matrix product may round an inexact sum differently in each row
        return reduce_channels(np.add, colours * weights)
    return (colours @ weights)[..., None]


def _has_missing_colour(samples: Array, spec: ImageSpec) -> Array:
    """Return, as one channel, where any colour of a pixel is the nodata value. NaN needs no such help to carry over."""
    return reduce_channels(np.logical_or, samples[..., : spec.colour_count] == samples.dtype.type(spec.nodata))


def _find_rgb(header: Header, option: str) -> list[int]:
    """Return the indices of the red, green and blue channels, or raise an OperandError if it has others."""
    spec = header.spec
    typed_names = channel_names(header)[: spec.colour_count]
    names = [name.rpartition(".")[2].lower() for name in typed_names]  # without an EXR's layer
    if spec.scaling and len(set(zip(spec.scaling.scales, spec.scaling.offsets, strict=True))) > 1:
        raise OperandError(
            f"{option}: the channels of {header.name} have different scales or offsets; "
            "convert it to real values first with imgops convert --mixed scale"
        )
    for colours in _COLOUR_NAMES:
        if sorted(names) == sorted(colours):
            return [names.index(colour) for colour in colours]
    if spec.colour_count == 3 and not any(names) and not spec.channels_are_pages:
        return [0, 1, 2]

    channels = f"the channels {', '.join(typed_names)}" if all(names) else f"{spec.colour_count} channels"
    advice = "weigh them with imgops calc"
    if {"r", "g", "b"} <= set(names):
        advice = f"pick those, as with --select {'c=R,G,B' if any(spec.channel_names) else 'c=0:3'}, or {advice}"
    raise OperandError(f"{option} needs red, green and blue, but {header.name} has {channels}; {advice}")


def _with_one_colour(spec: ImageSpec) -> ImageSpec:
    """Return the spec with one colour channel, and without what described the separate colours."""
    return spec._replace(
        shape=(*spec.shape[:-1], 1 + spec.has_alpha),
        channels_are_pages=False,
        channel_names=(),
        has_coloured_palette=False,
        unit_names=spec.unit_names[:1] if len(set(spec.unit_names)) == 1 else (),
    )


class _ConvertedSource(HostWrapper):
    """An image that a function computes from the samples of another one, pixel by pixel."""

    def __init__(self, source: Source, spec: ImageSpec, convert: Callable[[Array], Array]) -> None:
        self._convert = convert
        metadata = source.header.metadata._replace(has_data_channels=False)
        super().__init__(source, source.header._replace(spec=spec, metadata=metadata))

    def wrap_mask(self, mask: Source) -> Source:
        """Return the validity mask as it is, because it marks whole pixels."""
        return mask

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads a region with all its channels, and converts it."""
        read_inner = self.inner.reader(threads)
        spec, all_channels = self.header.spec, slice(0, self.inner.header.spec.shape[-1])

        @np.errstate(all="ignore")
        def read(region: Region) -> Array:
            samples = read_inner((*region[:-1], all_channels))
            result = np.empty((*region_shape(region[:-1]), spec.shape[-1]), numpy_type(spec.dtype))
            for part in split_into_regions(samples.shape, _BLOCK_SAMPLES):
                result[part] = self._convert(samples[part])
            return result[..., region[-1]]

        return read
