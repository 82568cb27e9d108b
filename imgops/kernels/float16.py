"""float16 to and from float32 by integer operations, which numpy vectorizes; its own casts are scalar."""

import numpy as np

from imgops.core.arrays import Array

_REBIAS = np.float32(2.0**112)  # the two exponent biases differ by 112
_FIRST_INFINITE = 0x477F_F000  # 65520, the smallest float32 that rounds to float16's infinity
_SMALLEST_NORMAL = np.uint32(0x3880_0000)  # 2⁻¹⁴
_EXPONENT = np.uint32(0x7F80_0000)
_WORTHWHILE = 4096  # below this many samples, the extra calls cost more than they save


def widen_half(x: Array) -> Array:
    """The same as `x.astype(np.float32)`."""
    if x.size < _WORTHWHILE:
        return x.astype(np.float32)
    highest = x.view(np.uint16).max()
    signed = highest >= 0x8000
    if highest >= 0xFC00 or (x.view(np.int16).max() if signed else highest) >= 0x7C00:  # infinity or NaN
        return x.astype(np.float32)
    bits = x.view(np.int16).astype(np.int32).view(np.uint32)
    bits <<= 13
    if signed:
        bits &= 0x8FFF_E000  # the sign was extended into the exponent's three new bits
    wide = bits.view(np.float32)
    wide *= _REBIAS
    return wide


def narrow_half(x: Array, out: Array) -> None:
    """The same as `out[...] = x`, for float32 x and float16 out."""
    signed = x.view(np.uint32).max() >= _FIRST_INFINITE
    size = np.abs(x) if signed else x
    if x.size < _WORTHWHILE or (signed and size.view(np.uint32).max() >= _FIRST_INFINITE):
        out[...] = x
        return
    # Adding 2¹³ times the value's own power of two makes the processor round it to float16's precision.
    power = size.view(np.uint32) & _EXPONENT
    power.clip(_SMALLEST_NORMAL, _EXPONENT, out=power)
    power += 13 << 23
    rounded = size + power.view(np.float32)
    # The low bits now count float16 steps, the leading 1 included, which carries into the exponent.
    power >>= 13
    power += rounded.view(np.uint32)
    bits = out.view(np.uint16)
    np.subtract(power.astype(np.uint16), (126 << 10) & 0xFFFF, out=bits)
    if signed:
        bits |= np.signbit(x).astype(np.uint16) << 15
