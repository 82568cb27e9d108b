"""The same samples are compressed to the same bytes, wherever in memory the compressor lies."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from imgops.core.header import Metadata
from imgops.io.formats.exr import structure
from imgops.io.formats.png.chunks import PngLayout
from imgops.io.formats.png.metadata import build_metadata_chunks
from imgops.io.formats.png.writer import FastEncoder


def png_row(data):
    """The row that is filtered to these bytes, of which the first names the filter."""
    row = np.cumsum(np.frombuffer(data[1:], np.uint8), dtype=np.uint8).reshape(1, 1, -1, 1)
    piece = FastEncoder(PngLayout(row.size, 1, 8, 0), b"").pack((slice(0, 1), slice(0, 1)), row)
    assert zlib.decompress(piece.deflated, -15) == data
    return bytes(piece.deflated)


def png_profile(data):
    return build_metadata_chunks(Metadata(icc=data), None)


def exr_chunk(data):
    """The chunk that is sorted and differenced to these bytes."""
    differences = np.frombuffer(data, np.uint8).copy()
    differences[1:] -= 128
    packed = bytes(structure.compress_zip(np.cumsum(differences, dtype=np.uint8).reshape(2, -1).T.flatten()))
    assert zlib.decompress(packed) == data
    return packed


@pytest.mark.parametrize(("compress", "hash_bits"), [(png_row, 13), (png_profile, 10), (exr_chunk, 10)])
def test_another_thread_compresses_to_the_same_bytes(compress, hash_bits):
    """ISA-L's address shows only if it has the hash of the four bytes after the second, so every hash is tried."""
    # The hash is a CRC's low bits, and these bits of a word give each value of it once.
    words = [(0xABCD0000 | number << 3).to_bytes(4, "little") for number in range(1 << hash_bits)]
    inputs = [b"\1\2" + word + b"between" + word + bytes(399) for word in words]

    def compress_all():
        return list(map(compress, inputs))

    with ThreadPoolExecutor(1) as other:  # it has a stack and a heap of its own
        there = other.submit(compress_all).result()
    assert sum(ours != theirs for ours, theirs in zip(compress_all(), there, strict=True)) == 0
