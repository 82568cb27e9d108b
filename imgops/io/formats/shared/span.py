"""Where an image lies in a file that may hold several, one after the other."""

from typing import NamedTuple


class Span(NamedTuple):
    """The place of one image, and what its header tells about the images after it."""

    start: int
    end: int
    closed: bool  # it has its end marker; without one, `end` is only where the search for the next image starts
    samples: int  # rows × columns × channels
    is_photo: bool = False  # it comes from a camera, which may have put a preview or a depth map after it
    further_starts: frozenset[int] = frozenset()  # the offsets that it gives for such images
    further_lengths: frozenset[int] = frozenset()  # the lengths that it gives for them
