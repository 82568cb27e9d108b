"""From stored numbers to samples: BITPIX, BZERO, BSCALE and BLANK. The types and the arithmetic are astropy's."""

from math import isfinite, nan
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array, as_samples, sample_type
from imgops.core.dtypes import float32_keeps_distinct
from imgops.io.formats.fits.hdus import STORED_TYPES, Hdu

# FITS has no integers of these types. It stores them, by BITPIX, with this BZERO, which flips their top bit.
SHIFTED = {"int8": (8, -(2**7)), "uint16": (16, 2**15), "uint32": (32, 2**31), "uint64": (64, 2**63)}
_SHIFTED_TYPES = {stored: dtype for dtype, stored in SHIFTED.items()}


def top_bit_flipped(samples: Array, dtype: str) -> Array:
    """The same integers with or without that BZERO, as a type of the same size, in either byte order."""
    unsigned = np.dtype(f"u{samples.itemsize}")
    flipped = np.empty(samples.shape, dtype)
    top_bit = unsigned.type(1 << (8 * samples.itemsize - 1))
    np.bitwise_xor(
        samples.view(unsigned.newbyteorder(samples.dtype.byteorder)),
        top_bit,
        out=flipped.view(unsigned.newbyteorder(flipped.dtype.byteorder)),
    )
    return flipped


class Scaling(NamedTuple):
    bitpix: int
    scale: float
    zero: float
    blank: int | None
    in_float64: bool = False  # also where astropy would give float32

    @classmethod
    def of(cls, hdu: Hdu, in_float64: bool = False) -> "Scaling":
        scale, zero = hdu.get("BSCALE", 1), hdu.get("BZERO", 0)
        if not (isinstance(scale, int | float) and isinstance(zero, int | float) and isfinite(scale + zero)):
            raise ValueError("its BSCALE or BZERO is no number")
        blank = hdu.get("ZBLANK", hdu.get("BLANK")) if hdu.is_compressed else hdu.get("BLANK")
        stored = np.dtype(STORED_TYPES[hdu.bitpix])
        if stored.kind == "f" or not isinstance(blank, int | float):
            return cls(hdu.bitpix, scale, zero, None, in_float64)
        can_occur = np.iinfo(stored).min <= blank <= np.iinfo(stored).max and blank == int(blank)
        return cls(hdu.bitpix, scale, zero, int(blank) if can_occur else None, in_float64)

    @property
    def _integer_type(self) -> str | None:
        """That of the values, if they stay integers. int64's BLANK is seldom within int32, so it becomes NaN."""
        if self.bitpix < 0 or self.scale != 1 or (self.bitpix == 64 and self.blank is not None):
            return None
        if self.zero == 0:
            return np.dtype(STORED_TYPES[self.bitpix]).name
        return _SHIFTED_TYPES.get((self.bitpix, self.zero))  # type: ignore[arg-type]

    @property
    def _float_type(self) -> str:
        return "float32" if self.bitpix in (8, 16, -32) and not self.in_float64 else "float64"

    @property
    def merges_values(self) -> bool:
        """Whether two stored numbers may get the same real value in float32."""
        if self._integer_type or self._float_type == "float64" or (self.scale, self.zero) == (1, 0):
            return False
        return self.bitpix < 0 or not float32_keeps_distinct(2**self.bitpix, self.scale, self.zero)

    def sample_type(self, name: str) -> str:
        return sample_type(np.dtype(self._integer_type or self._float_type), name)

    @property
    def nodata(self) -> float | None:
        if self.blank is None:
            return None
        return self.blank + int(self.zero) if self._integer_type else nan

    def samples(self, stored: Array, name: str) -> Array:
        if dtype := self._integer_type:
            return top_bit_flipped(stored, dtype) if self.zero else as_samples(stored, name)
        values = stored.astype(self._float_type)
        if self.scale != 1:
            values *= self.scale
        if self.zero:
            values += self.zero
        if self.blank is not None:
            values[stored == self.blank] = nan
        return values
