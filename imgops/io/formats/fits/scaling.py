"""Converts a FITS image's stored values to samples, according to four keywords of its header.

BITPIX gives the stored type. A sample is the stored value × BSCALE + BZERO, and the stored value BLANK marks a missing
one. Scaling is done in the same float type and order as in astropy.
"""

from math import isfinite, nan
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array, as_samples, sample_type
from imgops.core.dtypes import float32_keeps_distinct
from imgops.io.formats.fits.hdus import STORED_TYPES, Hdu

# FITS has no integers of these types. It stores each with this BITPIX and BZERO, which amounts to flipping the top bit.
OFFSET_INTEGERS = {"int8": (8, -(2**7)), "uint16": (16, 2**15), "uint32": (32, 2**31), "uint64": (64, 2**63)}
_TYPES_BY_BITPIX_AND_ZERO: dict[tuple[int, float], str] = {key: dtype for dtype, key in OFFSET_INTEGERS.items()}


def flip_top_bit(integers: Array, dtype: str) -> Array:
    """Return integers with their top bit flipped, which applies or undoes a BZERO from OFFSET_INTEGERS.

    The result has the type `dtype`, which must be of the same size, and may have either byte order.
    """
    unsigned = np.dtype(f"u{integers.itemsize}")
    flipped = np.empty(integers.shape, dtype)
    top_bit = unsigned.type(1 << (8 * integers.itemsize - 1))
    np.bitwise_xor(
        integers.view(unsigned.newbyteorder(integers.dtype.byteorder)),
        top_bit,
        out=flipped.view(unsigned.newbyteorder(flipped.dtype.byteorder)),
    )
    return flipped


def _read_blank(hdu: Hdu) -> int | None:
    """Return the stored integer that marks a missing sample, or None if the header declares none that can occur."""
    blank = hdu.get("ZBLANK", hdu.get("BLANK")) if hdu.is_compressed else hdu.get("BLANK")
    stored_type = np.dtype(STORED_TYPES[hdu.bitpix])
    if stored_type.kind == "f" or not isinstance(blank, int | float):
        return None
    limits = np.iinfo(stored_type)
    return int(blank) if limits.min <= blank <= limits.max and blank == int(blank) else None


class FitsScaling(NamedTuple):
    """How one image's stored values become samples."""

    bitpix: int  # the bits of a stored value; negative for floats
    scale: float  # BSCALE
    zero: float  # BZERO
    blank: int | None  # BLANK
    uses_float64: bool = False  # scaled values are float64, even where astropy would give float32

    @classmethod
    def from_hdu(cls, hdu: Hdu, uses_float64: bool = False) -> "FitsScaling":
        """Read the scaling from a header. Raise ValueError unless BSCALE and BZERO are finite numbers."""
        scale = hdu.get("BSCALE", 1)
        zero = hdu.get("BZERO", 0)
        if not (isinstance(scale, int | float) and isinstance(zero, int | float) and isfinite(scale + zero)):
            raise ValueError("its BSCALE or BZERO is not a number")
        return cls(hdu.bitpix, scale, zero, _read_blank(hdu), uses_float64)

    @property
    def _integer_type(self) -> str | None:
        """The type of the values if they stay integers, or None if they are floats."""
        if self.bitpix < 0 or self.scale != 1:
            return None
        if self.bitpix == 64 and self.blank is not None:  # int64 is read as int32, which seldom holds such a BLANK
            return None
        if self.zero == 0:
            return np.dtype(STORED_TYPES[self.bitpix]).name
        return _TYPES_BY_BITPIX_AND_ZERO.get((self.bitpix, self.zero))

    @property
    def _float_type(self) -> str:
        """The type of the values if they are floats."""
        return "float32" if self.bitpix in (8, 16, -32) and not self.uses_float64 else "float64"

    @property
    def merges_values(self) -> bool:
        """Whether two different stored values may become the same sample, because they are scaled in float32."""
        if self._integer_type or self._float_type == "float64" or (self.scale, self.zero) == (1, 0):
            return False
        return self.bitpix < 0 or not float32_keeps_distinct(2**self.bitpix, self.scale, self.zero)

    @property
    def nodata(self) -> float | None:
        """The sample that BLANK becomes, or None if there is no BLANK."""
        if self.blank is None:
            return None
        return self.blank + int(self.zero) if self._integer_type else nan

    def result_dtype(self, file_name: str) -> str:
        """Return the type of the samples that `apply` gives. `file_name` is for error messages."""
        return sample_type(np.dtype(self._integer_type or self._float_type), file_name)

    def apply(self, stored: Array, file_name: str) -> Array:
        """Return the samples that these stored values stand for. `file_name` is for error messages."""
        if dtype := self._integer_type:
            return flip_top_bit(stored, dtype) if self.zero else as_samples(stored, file_name)
        values = stored.astype(self._float_type)
        if self.scale != 1:
            values *= self.scale
        if self.zero:
            values += self.zero
        if self.blank is not None:
            values[stored == self.blank] = nan
        return values
