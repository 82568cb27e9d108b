"""The nested boxes that AVIF, HEIC, JPEG 2000 and JPEG XL files are made of."""

from collections.abc import Iterator


def _walk(data: bytes | memoryview) -> Iterator[tuple[bytes, memoryview, int]]:
    """Yield each box's kind, body and end. What has no name, as a phone's trailer or padding, ends them."""
    rest = memoryview(data)
    while len(rest) >= 8 and (kind := bytes(rest[4:8])).isascii() and kind.decode().isprintable():
        size, start = int.from_bytes(rest[:4]) or len(rest), 8
        if size == 1:
            size, start = int.from_bytes(rest[8:16]), 16
        if not start <= size <= len(rest):
            raise ValueError("it ends inside a box")
        body, rest = rest[start:size], rest[size:]
        yield kind, body, len(data) - len(rest)


def boxes(data: bytes | memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each box's kind and body."""
    return ((kind, body) for kind, body, _ in _walk(data))


def end_of_first_file(data: bytes) -> int:
    """Return where the boxes end, or where the kind of the first one comes again, which starts another file."""
    first_kind, position = data[4:8], 0
    for kind, _, end in _walk(data):
        if position and kind == first_kind:
            break
        position = end
    return position


def first_boxes(data: bytes | memoryview) -> dict[bytes, memoryview]:
    """The body of the first box of each kind."""
    return dict(reversed(list(boxes(data))))


def nested_box(data: bytes | memoryview, *path: bytes) -> memoryview:
    """Return the body of the box that these kinds lead to, outermost first."""
    body = memoryview(data)
    for kind in path:
        body = first_boxes(body)[kind]
    return body
