"""ZIP, the usual compression and the one that is written: a chunk's even bytes, then its odd ones, as differences."""

from typing import Any

import imagecodecs
import numpy as np

from imgops.core.arrays import Array
from imgops.io.formats.exr.structure import Channel

_BIAS = 128  # of each difference


def row_type(channels: tuple[Channel, ...], columns: int) -> np.dtype[Any]:
    """A row of a chunk: each channel's samples in turn."""
    return np.dtype([(channel.name, np.dtype(channel.dtype).newbyteorder("<"), (columns,)) for channel in channels])


def compress(rows: Array) -> memoryview:
    from imgops.io.formats.shared.deflating import deflate

    plain = rows.view(np.uint8)
    sorted_bytes = np.concatenate([plain[0::2], plain[1::2]])
    sorted_bytes[1:] = np.diff(sorted_bytes) + np.uint8(_BIAS)
    packed = deflate(sorted_bytes.data)
    return memoryview(packed) if len(packed) < plain.size else plain.data  # a reader tells them apart by their size


def decompress(data: memoryview, size: int) -> Array:
    differences = np.empty(size, np.uint8)
    if len(imagecodecs.deflate_decode(data, out=differences.data)) != size:  # type: ignore[arg-type]
        raise ValueError("a chunk holds too few samples")
    differences[1:] -= np.uint8(_BIAS)
    sorted_bytes = imagecodecs.delta_decode(differences, out=differences)
    pairs = sorted_bytes[size // 2 :].astype("<u2")
    pairs <<= 8
    pairs |= sorted_bytes[: size // 2]
    return pairs.view(np.uint8)
