"""The header of a JPEG 2000 codestream."""

import struct
from typing import NamedTuple

from imgops.formats.shared.request import Request

START, _END, _CODING_STYLE = b"\xff\x4f\xff\x51", b"\xff\xd9", b"\xff\x52"
_CHROMA_STEPS = ([(1, 1), (2, 2), (2, 2)], [(1, 1), (2, 1), (2, 1)])


class Codestream(NamedTuple):
    data: bytes
    shape: tuple[int, int, int]
    bits: int
    signed: bool
    subsampled: bool  # its chroma is, and the decoder then gives RGB
    lossy: bool

    @property
    def dtype(self) -> str:
        return f"{'int' if self.signed else 'uint'}{8 if self.bits <= 8 else 16 if self.bits <= 16 else 32}"


def read_codestream(request: Request, data: bytes, is_ycc: bool) -> Codestream:
    if not data.startswith(START) or not data.rstrip(b"\0").endswith(_END):
        raise ValueError("its pixels are missing or end early")
    right, bottom, left, top, count = struct.unpack_from(">IIII16xH", data, 8)
    components = list(struct.iter_unpack("BBB", data[42 : 42 + 3 * count]))
    shape = max(bottom - top, 0), max(right - left, 0), count
    request.limit((max(count // 4, 1), *shape[:2]))
    if len({depth for depth, _, _ in components}) > 1:
        raise request.unsupported("JPEG 2000 whose components differ in depth")
    steps = [(across, down) for _, across, down in components]
    subsampled = set(steps) != {(1, 1)}
    if subsampled and (not is_ycc or steps not in _CHROMA_STEPS or left or top):
        raise request.unsupported("JPEG 2000 with subsampled components, other than sYCC's")
    signed, bits = divmod(components[0][0], 128)
    if bits + 1 > 31:
        raise request.unsupported(f"JPEG 2000 of {bits + 1} bits")
    position = 2
    while data[position : position + 2] != _CODING_STYLE:
        position += 2 + struct.unpack_from(">H", data, position + 2)[0]
    return Codestream(data, shape, bits + 1, bool(signed), subsampled, lossy=not data[position + 13])
