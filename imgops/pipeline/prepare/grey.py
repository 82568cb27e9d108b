"""Turns RGB into one channel as it is read: into grey for --gray, and into BT.601's luma for --luma."""

from fractions import Fraction
from math import isnan, nan

import numpy as np

from imgops.core.arrays import Array, Reader, Region, full_region, numpy_type, region_shape
from imgops.core.channel_names import channel_names
from imgops.core.dtypes import INTEGER_RANGES, next_to_nodata
from imgops.core.header import Header, ImageSpec
from imgops.core.recipe import Operand, StoreParams
from imgops.core.source import Source
from imgops.engine.blocks import Block, Scratch, split_into_regions
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.exact import Exact
from imgops.kernels.expression import Value, concat, constant, where
from imgops.kernels.formula import Formula
from imgops.kernels.storing import to_output_type
from imgops.ops.samples import OperandSamples
from imgops.pipeline.prepare.arrays import HostWrapper

_WEIGHTS = (299, 587, 114)  # of red, green and blue, in thousandths
_LUMA_BLACK, _LUMA_RANGE = Fraction(16, 255), Fraction(219, 255)  # as shares of full scale
_COLOUR_NAMES = (("r", "g", "b"), ("red", "green", "blue"))
_BLOCK_SAMPLES = 1 << 18  # so that the formula's temporaries stay in the cache


def to_gray(source: Source) -> Source:
    """Return an image with its RGB turned into grey of the same type, and with its alpha. Grey is returned as it is."""
    spec = source.header.spec
    if spec.colour_count == 1:
        return source
    samples = _samples_of(spec)
    total = _weighted_sum(samples, source.header, "--gray")
    grey = to_output_type((total if total.is_float else Exact(total)) / 1000, StoreParams(spec.dtype)).samples

    if samples.missing is not None and spec.nodata is not None:
        nodata = constant(spec.nodata, spec.dtype)
        if not isnan(spec.nodata):  # a valid pixel must not come out as that value
            grey = where(
                grey.compare("equal", nodata), constant(next_to_nodata(spec.nodata, spec.dtype), spec.dtype), grey
            )
        grey = where(samples.missing.reduce_channels("any"), nodata, grey).astype(spec.dtype)
    scaling = spec.scaling and spec.scaling._replace(scales=spec.scaling.scales[:1], offsets=spec.scaling.offsets[:1])
    grey_spec = _with_one_colour(spec)._replace(scaling=scaling)
    return _FormulaSource(source, grey_spec, concat(grey, samples.alpha) if spec.has_alpha else grey)


def to_luma(source: Source, white: Fraction, factor: Fraction) -> Source:
    """Return an image's luma in float64, without alpha. Grey keeps its values.

    The samples are first multiplied by `factor`, which brings them to the full scale `white`.
    """
    spec = source.header.spec
    if spec.has_scale:
        raise OperandError(f"{source.header.name} has a scale or offset, so it has no luma; use --gray in its place")
    samples = _samples_of(spec)
    if spec.colour_count == 1:
        luma = samples.colours.astype("float64") * factor
    else:
        total = _weighted_sum(samples, source.header, "--luma").astype("float64")
        luma = total * (factor * _LUMA_RANGE / 1000) + _LUMA_BLACK * white
    if samples.missing is not None:
        luma = where(samples.missing.reduce_channels("any"), nan, luma)

    luma_spec = _with_one_colour(spec)._replace(
        shape=(*spec.shape[:-1], 1),
        dtype="float64",
        has_alpha=False,
        premultiplied=False,
        nodata=None if spec.nodata is None else nan,
        scaling=None,
        bits=None,
    )
    return _FormulaSource(source, luma_spec, luma)


def _samples_of(spec: ImageSpec) -> OperandSamples:
    """Return an image's samples as the one input of a formula."""
    operand = Operand("operand", spec.dtype, (), (), spec.shape[-1:], spec.colour_count, spec.has_alpha, spec.nodata)
    return OperandSamples([operand], 0, spec.colour_count)


def _weighted_sum(samples: OperandSamples, header: Header, option: str) -> Value:
    """Return 299 R + 587 G + 114 B, which is exact for integers and otherwise in float64."""
    is_integer = header.spec.dtype in INTEGER_RANGES
    channels = (samples.colours.slice_channels(index, index + 1) for index in _find_rgb(header, option))
    red, green, blue = (
        (channel if is_integer else channel.astype("float64")) * weight
        for channel, weight in zip(channels, _WEIGHTS, strict=True)
    )
    return red + green + blue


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
    advice = "pick those with --select c=R,G,B" if {"r", "g", "b"} <= set(names) else "weigh them with imgops calc"
    if header.format is None and not any(header.spec.channel_names):
        advice += ", or give --layout nchw if the array's channels come first"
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


class _FormulaSource(HostWrapper):
    """An image that a formula computes from another one, pixel by pixel."""

    def __init__(self, source: Source, spec: ImageSpec, value: Value) -> None:
        self._formula = Formula(value)
        metadata = source.header.metadata._replace(has_data_channels=False)
        super().__init__(source, source.header._replace(spec=spec, metadata=metadata))

    def wrap_mask(self, mask: Source) -> Source:
        """Return the validity mask as it is, because it marks whole pixels."""
        return mask

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads a region with all its channels, and computes the formula there."""
        read_inner = self.inner.reader(threads)
        spec, all_channels = self.header.spec, slice(0, self.inner.header.spec.shape[-1])
        scratch = Scratch()

        @np.errstate(all="ignore")
        def read(region: Region) -> Array:
            samples = read_inner((*region[:-1], all_channels))
            result = np.empty((*region_shape(region[:-1]), spec.shape[-1]), numpy_type(spec.dtype))
            for part in split_into_regions(samples.shape, _BLOCK_SAMPLES):
                block = Block(full_region(region_shape(part)), [samples[part]], scratch=scratch)
                evaluate(self._formula, block, result[part])
            return result[..., region[-1]]

        return read
