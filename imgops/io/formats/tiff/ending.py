"""Finds where a TIFF ends, which its header does not say, so that another one after it can be noticed."""

import operator
from typing import Any


def _end_of_page(tiff: Any, page: Any) -> int:
    """Return the offset after a page's directory, the values of its tags and its samples."""
    layout, tags = tiff.tiff, page.keyframe.tags
    directory_end = page.offset + layout.tagnosize + len(tags) * layout.tagsize + layout.offsetsize
    value_ends = (tag.valueoffset + tag.valuebytecount for tag in tags.values())
    return max(directory_end, *value_ends, *map(operator.add, page.dataoffsets, page.databytecounts))


def end_of_tiff(tiff: Any) -> int:
    """Return the offset after tifffile's first and last page. Writers put one of the two at the end of the file."""
    return max(_end_of_page(tiff, tiff.pages[number]) for number in {0, len(tiff.pages) - 1})
