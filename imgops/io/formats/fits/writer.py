"""Writes one image as a primary unit, band by band. Channels become planes."""

from collections.abc import Iterable
from math import isnan
from typing import BinaryIO

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.io.formats.fits import cards, carry
from imgops.io.formats.fits.cards import card
from imgops.io.formats.fits.hdus import STORED_TYPES
from imgops.io.formats.fits.scaling import SHIFTED, top_bit_flipped
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.regions import write_region

_BITPIX = {np.dtype(stored).name: bitpix for bitpix, stored in STORED_TYPES.items()}


class FitsEncoder(Encoder):
    def __init__(self, target: WriteRequest) -> None:
        self._form = spec = target.spec
        self._bitpix, self._zero = SHIFTED.get(spec.dtype) or (_BITPIX[spec.dtype], 0)
        pages, rows, columns, channels = spec.shape
        self._shape = pages, channels, rows, columns

        axes = carry.result_axes(target)
        lengths = [columns, rows, *(axis.length for axis in axes)]
        structure = [card("SIMPLE", True), card("BITPIX", self._bitpix), card("NAXIS", len(lengths))]
        structure += [card(f"NAXIS{number}", length) for number, length in enumerate(lengths, 1)]
        if self._zero:
            structure += [card("BSCALE", 1), card("BZERO", self._zero)]
        if spec.nodata is not None and self._bitpix > 0:
            structure.append(card("BLANK", int(spec.nodata) - self._zero))
        self._header = cards.packed([*structure, *carry.carried_cards(target, axes)])
        self.least_size = len(self._header) + cards.padded(spec.nbytes)

    def pack(self, region: Region, band: Array) -> tuple[Region, Array]:
        planes, stored, nodata = band.transpose(0, 3, 1, 2), STORED_TYPES[self._bitpix], self._form.nodata
        if self._bitpix < 0 and nodata is not None and not isnan(nodata):  # among floats only NaN is missing
            planes = np.where(planes == planes.dtype.type(nodata), np.nan, planes)
        samples = top_bit_flipped(planes, stored) if self._zero else planes.astype(stored, order="C")
        return (region[0], slice(0, self._shape[1]), region[1], region[2]), samples

    def write(self, file: BinaryIO, packed: Iterable[tuple[Region, Array]]) -> None:
        file.write(self._header)
        offset = file.tell()
        for region, samples in packed:
            write_region(file, offset, self._shape, region, samples)
        file.seek(offset + self._form.nbytes)
        file.write(bytes(-self._form.nbytes % cards.BLOCK_BYTES))
