"""The nested boxes that AVIF, HEIC, JPEG 2000 and JPEG XL files are made of."""

from collections.abc import Iterator


def boxes(data: bytes | memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Each box's kind and body. What has no name, as a phone's trailer or padding, ends them."""
    rest = memoryview(data)
    while len(rest) >= 8 and (kind := bytes(rest[4:8])).isascii() and kind.decode().isprintable():
        size, start = int.from_bytes(rest[:4]) or len(rest), 8
        if size == 1:
            size, start = int.from_bytes(rest[8:16]), 16
        if not start <= size <= len(rest):
            raise ValueError("it ends inside a box")
        yield kind, rest[start:size]
        rest = rest[size:]


def first_boxes(data: bytes | memoryview) -> dict[bytes, memoryview]:
    """The body of the first box of each kind."""
    return dict(reversed(list(boxes(data))))
