"""The mark by which a rerun knows imgops' own highlights and reports from other people's files."""

import os
import zlib
from collections.abc import Iterator, Sequence

from imgops.batch.jobs import Job
from imgops.core.results import MARK
from imgops.io import listing
from imgops.io.output_guard import OutputGuard
from imgops.io.publish import Output

_START_BYTES = 512


def highlight_mark(tree: str, relative: str) -> str:
    """Says which tree and file a highlight is of. One that was renamed, or is of another tree, is never removed."""
    origin = os.fsencode(f"{tree}\0{relative}")
    return f"{MARK} {zlib.crc32(origin):08x}"


def mark_of(path: str) -> str | None:
    from imgops.io.formats.png.chunks import comment_of

    try:
        with open(path, "rb") as file:
            start = file.read(_START_BYTES)
    except OSError:
        return None
    if start.startswith(b"<") and f"<!-- {MARK} -->".encode() in start:
        return MARK
    comment = comment_of(start)
    return comment if comment and comment.startswith(MARK) else None


def earlier_highlights(jobs: Sequence[Job], many: bool) -> Iterator[Output]:
    """The highlights that an earlier run made for these very jobs."""
    unnamed = () if many else (highlight_mark("", ""),)  # how version 0.1 marked that of a single pair
    for job in jobs:
        if job.output and job.output.replace and mark_of(job.output.path) in (job.mark, *unnamed):
            yield job.output


def orphaned_highlights(folder: str, tree: str, claims: OutputGuard) -> Iterator[Output]:
    """The highlights that an earlier run over this tree made for files that are no longer paired."""
    if not os.path.isdir(folder):
        return
    for relative, file in listing.list_folder(folder).files.items():
        if not relative.endswith(".png") or claims.has(file.path) or os.path.realpath(file.path) != file.path:
            continue
        if mark_of(file.path) == highlight_mark(tree, relative) and not claims.input_at(file.path):
            yield Output(file.name, file.path)
