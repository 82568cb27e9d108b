"""The mark by which a rerun knows imgops' own highlights and reports from other people's files."""

import os
import zlib

from imgops.spec.result import MARK

_START_BYTES = 512


def highlight_mark(tree: str, relative: str) -> str:
    """Says which tree and file a highlight is of. One that was renamed, or is of another tree, is never swept away."""
    origin = os.fsencode(f"{tree}\0{relative}")
    return f"{MARK} {zlib.crc32(origin):08x}"


def mark_of(path: str) -> str | None:
    from imgops.formats.png.chunks import comment_of

    try:
        with open(path, "rb") as file:
            start = file.read(_START_BYTES)
    except OSError:
        return None
    if start.startswith(b"<") and f"<!-- {MARK} -->".encode() in start:
        return MARK
    comment = comment_of(start)
    return comment if comment and comment.startswith(MARK) else None
