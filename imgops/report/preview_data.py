"""The types that hold a failing pair's preview: the encoded images that the HTML report shows of it.

`images/preview.py` builds them, perhaps in a worker process, and `html.py` puts them on the page. This module imports
nothing else of imgops, so that a preview can be passed around without loading numpy.

The *canvas* is the area on which A and B are laid out together. A *pane* is one of the images of it that the page shows
side by side: "a", "b" or "highlight". A *change* is the box around a group of nearby differing pixels.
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
    """An area's samples, little-endian and deflated, for the page to show where the 8-bit image lacks their values."""

    dtype: str  # of `stored`
    stored: bytes
    compared: bytes | None  # the values that the verdict compares, as float32, if they differ from the stored ones


class PreviewArea(NamedTuple):
    """One rectangle of the canvas in every pane: the overview, or a crop around a change."""

    box: Box
    images: dict[str, EncodedImage]  # by pane; a file without a partner has only "a"
    is_sharp: bool  # the images are neither reduced nor JPEG
    samples: dict[str, EncodedSamples]  # by pane, if its image does not show the exact values and there was room

    @property
    def nbytes(self) -> int:
        """The size of its images and samples."""
        image_bytes = sum(len(image.data) for image in self.images.values())
        sample_bytes = sum(len(samples.stored) + len(samples.compared or b"") for samples in self.samples.values())
        return image_bytes + sample_bytes


class PaneInfo(NamedTuple):
    """What the page's script needs to know of an operand to show the values under the pointer."""

    columns: int  # the operand's width, which may be less than the canvas's
    folded_length: int | None  # if the operand is one long row that is shown cut into several: its number of samples
    channel_names: tuple[str, ...]  # of the channels that are shown
    # The operand is neither stretched nor translucent anywhere, so the script can read its values from the pixels of a
    # sharp overview. A crop does not depend on this: it has `samples` whenever its own pixels would not do.
    pixels_are_samples: bool


class Preview(NamedTuple):
    """All that the page draws of a failing pair, or of a file without a partner."""

    overview: PreviewArea  # the whole canvas
    reduction: int  # the factor by which the overview is reduced
    crops: tuple[PreviewArea, ...]  # sharp areas around the changes
    changes: tuple[Box, ...]  # from top to bottom
    crop_indices: tuple[int | None, ...]  # for each change, its index in `crops`, or None if there was no room
    panes: dict[str, PaneInfo]  # for "a" and "b"
    # Which rows of A and B lie on the canvas's rows, from top to bottom. Each entry is a run of consecutive rows: its
    # first y in A, its first y in B, and its number of rows. A y is None if that operand does not have those rows.
    row_runs: tuple[tuple[int | None, int | None, int], ...]
    legend: tuple[tuple[str, tuple[int, int, int]], ...]  # the meaning and the RGB value of each colour in use
    stretch: tuple[float, float] | None  # the values shown as black and as white; None if 8 bits are shown as they are
    # A *plane* is what is shown at once: a page, or one channel of a page.
    plane_name: str  # the plane that is shown, or "" if there is no other
    other_planes: tuple[tuple[str, int], ...]  # for other planes that differ: the name, and how many pixels differ
    unlisted_planes: int  # how many more planes differ
    unsearched_pages: int  # how many pages were not searched for differences
    corner: tuple[int, int] = (0, 0)  # where the canvas begins in the whole A, after --crop or --fit overlap

    @property
    def nbytes(self) -> int:
        """The size of all its images and samples."""
        return sum(area.nbytes for area in (self.overview, *self.crops))
