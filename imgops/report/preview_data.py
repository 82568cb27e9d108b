"""The types that hold a failing pair's preview: the encoded images that the HTML report shows of it.

`images/preview.py` builds them, perhaps in a worker process, and `html.py` puts them on the page. This module imports
nothing else of imgops, so that a preview can be passed around without loading numpy.

A *pane* is one of the images that the page shows side by side: "a", "b" or "highlight".
"""

from typing import NamedTuple


class Box(NamedTuple):
    """A rectangle on the canvas on which both operands are laid out."""

    x: int
    y: int
    width: int
    height: int


class EncodedImage(NamedTuple):
    """The bytes of a PNG or JPEG file."""

    media_type: str
    data: bytes


class EncodedSamples(NamedTuple):
    """An area's samples, little-endian and deflated, so that the page can show values that its image does not have."""

    dtype: str  # of `stored`
    stored: bytes
    compared: bytes | None  # the values that the verdict compares, as float32, if they differ from the stored ones


class PreviewArea(NamedTuple):
    """One rectangle of the canvas in every pane: the overview, or a crop around a change."""

    box: Box
    images: dict[str, EncodedImage]  # by pane; a file without a partner has only "a"
    is_sharp: bool  # the images are neither reduced nor JPEG
    samples: dict[str, EncodedSamples]  # by pane, where they are needed and there was room

    @property
    def nbytes(self) -> int:
        """The size of its images and samples."""
        image_bytes = sum(len(image.data) for image in self.images.values())
        sample_bytes = sum(len(samples.stored) + len(samples.compared or b"") for samples in self.samples.values())
        return image_bytes + sample_bytes


class PaneInfo(NamedTuple):
    """What the page's script needs to know of an operand to show the values under the pointer."""

    columns: int
    folded_length: int | None  # how many samples it has, if it is one long row that was folded
    channel_names: tuple[str, ...]  # of the channels that are shown
    pixels_are_samples: bool  # true of a sharp overview. It is always true of a crop that has no `samples`.


class Preview(NamedTuple):
    """All that the page draws of a failing pair, or of a file without a partner."""

    overview: PreviewArea  # the whole canvas
    reduction: int  # the factor by which the overview is reduced
    crops: tuple[PreviewArea, ...]  # sharp areas around the changes
    changes: tuple[Box, ...]  # from top to bottom
    crop_indices: tuple[int | None, ...]  # for each change, its index in `crops`, or None if there was no room
    panes: dict[str, PaneInfo]  # for "a" and "b"
    runs: tuple[tuple[int | None, int | None, int], ...]  # the canvas's rows: y in A, y in B, and how many
    legend: tuple[tuple[str, tuple[int, int, int]], ...]  # the meaning and the RGB value of each colour in use
    stretch: tuple[float, float] | None  # the values that are shown as black and as white
    plane_name: str  # which page and channel is shown, or "" if there is no other
    other_planes: tuple[tuple[str, int], ...]  # the names of other planes that differ, with their differing pixels
    unlisted_planes: int  # how many more planes differ
    unsearched_pages: int  # how many pages were not searched for differences

    @property
    def nbytes(self) -> int:
        """The size of all its images and samples."""
        return sum(area.nbytes for area in (self.overview, *self.crops))
