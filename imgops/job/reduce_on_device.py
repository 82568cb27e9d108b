"""Frames that are arrays of another library, reduced where they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imgops.devices import device_of
from imgops.job.frames import conversion_of, parts_of, pile_type
from imgops.model import Block, Region, Source, whole
from imgops.operations import device_piles
from imgops.resolve.frames import tensor_axis
from imgops.spec.dtypes import RANGES
from imgops.spec.reduction import FramesFile, Reduction
from imgops.steps.run import run

_PILE_SAMPLES = 1 << 24  # at a time, which bounds the temporaries


def _pile(x: Any, file: FramesFile, reduction: Reduction, dtype: str, region: Region) -> Any:
    """One array's frames over a region, along the first axis."""
    device = device_of(x)
    xp = device.xp
    if file.along:
        x = xp.moveaxis(x, tensor_axis(file.header.form, file.along[0], reduction.layout), 0)
    pile = (x if file.along else x[None, ...])[(slice(None), *region, ...)]
    if (conversion := conversion_of(file.operand, dtype, reduction.depth)) is None:
        return device.widened(pile)
    row = xp.reshape(pile, (1, 1, -1, 1))
    return xp.reshape(run(conversion, Block(whole(row.shape[:-1]), [row]))[0], pile.shape)


@np.errstate(all="ignore")
def on_device(reduction: Reduction, sources: Sequence[Source], dtype: str) -> Any:
    """The reduction, unrounded and in that type; None unless all the sources are on one device."""
    arrays = [source.on_device for source in sources]
    if not arrays or any(x is None or device_of(x) is not device_of(arrays[0]) for x in arrays):
        return None
    device: Any = device_of(arrays[0])
    xp, own_type, axis = device.xp, pile_type(reduction), reduction.alpha_axis

    def reduced(region: Region) -> Any:
        piles = [_pile(x, file, reduction, own_type, region) for x, file in zip(arrays, reduction.files, strict=True)]
        pile = kept = piles[0] if len(piles) == 1 else xp.concat(piles)
        if reduction.clip is not None:
            kept = device_piles.clipped(pile, own_type, reduction.clip, reduction.depth in RANGES)
        result = device.astype(device_piles.reduced(kept, reduction.method), dtype)
        if axis is not None and region[axis].stop == reduction.shape[axis]:
            before = [slice(None)] * axis
            alpha = device_piles.reduced(pile[(slice(None), *before, slice(-1, None), ...)], "min")
            result = xp.concat([result[(*before, slice(None, -1), ...)], device.astype(alpha, dtype)], axis=axis)
        return device.narrowed(result, dtype)

    regions = parts_of(whole(reduction.shape), max(_PILE_SAMPLES // reduction.frames, 1), picture=False)
    if len(regions) == 1 and 0 not in reduction.shape:
        return reduced(regions[0])
    result = xp.empty(reduction.shape, dtype=device.stored_type(dtype), device=device.where)
    for region in regions if 0 not in reduction.shape else ():
        result = device.assigned(result, (*region, ...), reduced(region))
    return result
