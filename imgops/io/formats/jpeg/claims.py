"""Catches a JPEG whose header claims more pixels than its bytes can hold, before memory is set aside for them."""

from imgops.io.formats.jpeg.segments import Frame

_SMALL_PIXELS = 1 << 16  # the decoder finds out as quickly that so small a picture is cut
# Arithmetic coding can put a blank picture of any size into a few bytes, so no length proves such a file broken.
# One that is both this large and this empty is far more likely broken than blank.
_LARGE_PIXELS = 1 << 24
_EMPTY_PIXELS_PER_BYTE = 8192


def _fewest_bits(frame: Frame, scan_header: bytes) -> int:
    """Return how many bits a Huffman-coded scan needs at the very least. No code is shorter than one bit."""
    in_scan, first_coefficient = scan_header[1:-3:2], scan_header[-3]
    if frame.progressive and first_coefficient:  # there one code may stand for a long run of empty blocks
        return 0
    most_across, most_down = max(each >> 4 for each in frame.sampling), max(each & 15 for each in frame.sampling)
    samples = sum(
        frame.rows * frame.columns * (sampling >> 4) * (sampling & 15) // max(most_across * most_down, 1)
        for component, sampling in zip(frame.components, frame.sampling, strict=True)
        if component in in_scan
    )
    if frame.lossless:
        return samples
    codes_per_block = 1 if frame.progressive else 2  # its mean, and the end of its other coefficients
    return samples // 64 * codes_per_block


def require_enough_codes(frame: Frame, scan_header: bytes, length: int) -> None:
    """Raise ValueError if a scan of this many bytes cannot cover the picture."""
    if frame.rows * frame.columns <= _SMALL_PIXELS or frame.arithmetic:
        return
    if 8 * length < _fewest_bits(frame, scan_header):
        raise ValueError(f"it is too short for the {frame.columns}×{frame.rows} pixels that its header claims")


def is_implausible(frame: Frame, length: int) -> bool:
    """Tell whether an arithmetic-coded JPEG of this many bytes is too short to be trusted with its size."""
    return frame.arithmetic and frame.rows * frame.columns > max(_LARGE_PIXELS, length * _EMPTY_PIXELS_PER_BYTE)
