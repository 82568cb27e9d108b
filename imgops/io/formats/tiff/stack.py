"""How a TIFF's pages lie along the positions of a microscope's stage (p), time (t), depth (z) and channels (c).

TIFF itself has only a list of pages. Their axes come from the first page's description, a text tag that holds OME-XML
(`ome.py`), ImageJ's entries (`imagej.py`) or tifffile's JSON (at the end of this file). Each is read into a
`PageStack`, and written from one. A "plane" is one stored page, seen as an element of the stack.
"""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.core.header import OUTER_AXES, Shape
from imgops.io.formats.tiff.tags import TiffPage

AXES = (*OUTER_AXES, "c")
PlaneIndex = tuple[int, ...]  # an index along each of AXES
LetteredAxes = Sequence[tuple[str, int]]  # tifffile's letter and the length of each axis, outermost first

_AXIS_BY_LETTER = {"P": "p", "R": "p", "T": "t", "Z": "z", "C": "c"}
# The keys under which OME and ImageJ declare the step along an axis.
_STEP_KEYS = {"t": ("TimeIncrement", "finterval"), "z": ("PhysicalSizeZ", "spacing")}


class StagePosition(NamedTuple):
    """The metadata of one stage position. Its keys are OME's or ImageJ's, depending on the stack's `kind`."""

    calibration: Mapping[str, Any] = {}  # pixel sizes, the time step and the like
    channels: Sequence[Mapping[str, Any]] = ()  # the attributes of each channel, or empty
    name: str | None = None


class PageStack(NamedTuple):
    """The axes of a TIFF's pages, and the metadata of its stage positions, channels and planes."""

    kind: str  # what describes it: "ome", "imagej", "tifffile" or "other"
    shape: Shape  # along AXES
    has_named_axes: bool = True  # if not, only the channels are known, and the other pages lie along t
    positions: Sequence[StagePosition] = (StagePosition(),)
    planes: Mapping[PlaneIndex, Mapping[str, Any]] = {}  # the attributes of the planes that have any
    stored_pages: Sequence[int] = ()  # in a file that is read: the page that holds each plane, with c varying fastest
    unnamed_axis_lengths: Shape = ()  # if the pages along t really lie along several unnamed axes, their lengths
    has_unknown_axes: bool = False  # the pages interleave several axes, and the file does not say how

    @property
    def lengths(self) -> dict[str, int]:
        """The length of each axis, by its name."""
        return dict(zip(AXES, self.shape, strict=True))

    @property
    def outer_axes(self) -> tuple[tuple[str, int], ...]:
        """The named axes that are longer than 1, without the channels, as `ImageSpec.named_axes` has them."""
        if not self.has_named_axes:
            return ()
        return tuple((axis, length) for axis, length in self.lengths.items() if axis != "c" and length > 1)

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The channels' names, if every stage position has the same ones."""
        names, *other_names = {
            tuple(channel.get("Name", "") for channel in position.channels) for position in self.positions
        }
        return names if any(names) and not other_names else ()

    @property
    def has_true_channels(self) -> bool:
        """Whether the pages along c are certainly channels, and not time points or slices.

        tifffile calls the pages of an OME or ImageJ stack channels by default. So those two kinds need further
        evidence: names, colours, wavelengths, or ImageJ's labels or colour display mode.
        """
        first = self.positions[0]
        has_labels = any(plane.get("Label") for plane in self.planes.values())
        is_marked = first.calibration.get("mode") in ("composite", "color") or any(first.channels) or has_labels
        return is_marked or self.kind not in ("ome", "imagej")

    def select_indices(self, selection: Mapping[str, Sequence[int]]) -> "PageStack":
        """Return the stack with only these indices along each axis, and with the metadata that is still true.

        An axis that is not in `selection` stays whole. An axis with no indices gets a length of 1, and loses the
        metadata that belonged to single indices.
        """
        indices = [selection.get(axis, range(length)) for axis, length in self.lengths.items()]
        position_indices, _, _, channel_indices = indices
        positions = [self.positions[p] for p in position_indices] or [self.positions[0]._replace(name=None)]
        positions = [
            position._replace(
                calibration=_adjust_steps(position.calibration, selection),
                channels=[position.channels[c] for c in channel_indices] if position.channels else (),
            )
            for position in positions
        ]

        planes = {}
        if self.planes:
            new_and_old = zip(np.ndindex(*map(len, indices)), product(*indices), strict=True)
            planes = {new: self.planes[old] for new, old in new_and_old if old in self.planes}
        shape = tuple(len(axis_indices) or 1 for axis_indices in indices)
        return PageStack(self.kind, shape, self.has_named_axes, positions, planes)

    def select_stored_page(self, page: int) -> "PageStack":
        """Return the stack of the one plane that this stored page holds."""
        plane = map(int, np.unravel_index(self.stored_pages.index(page), self.shape))
        return self.select_indices({axis: [index] for axis, index in zip(AXES, plane, strict=True)})


def _adjust_steps(calibration: Mapping[str, Any], selection: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """Return the calibration with the time step and slice spacing of the selected time points and slices.

    Taking every other one doubles the step, and taking them unevenly or backwards removes it.
    """
    calibration = dict(calibration)
    for axis, keys in _STEP_KEYS.items():
        strides = {after - before for before, after in pairwise(selection.get(axis, ()))}
        if strides <= {1}:  # the indices are consecutive
            continue
        for key in calibration.keys() & keys:
            if len(strides) == 1 and min(strides) > 0:
                calibration[key] = float(calibration[key]) * min(strides)
            else:
                del calibration[key]
    return calibration


def plain_stack(kind: str, page_count: int) -> PageStack:
    """Return a stack whose pages lie along one unnamed axis."""
    return PageStack(kind, (1, page_count, 1, 1), has_named_axes=False, stored_pages=range(page_count))


def stack_from_axes(kind: str, axes: LetteredAxes, page_count: int) -> PageStack:
    """Return the stack whose pages are stored along these axes, or a plain one if they do not fit the page count."""
    names = [_AXIS_BY_LETTER.get(letter) for letter, length in axes if length != 1]
    lengths = [length for _, length in axes if length != 1]
    if prod(lengths) != page_count or min(lengths, default=1) < 1 or names.count("c") > 1:
        # An example is a hyperstack whose acquisition was stopped early. Its pages still interleave its axes.
        return plain_stack(kind, page_count)._replace(has_unknown_axes=len(lengths) > 1)

    pages = np.arange(page_count).reshape(lengths)
    if None in names or len(set(names)) < len(names):  # an axis is unknown or repeated, so only the channels are named
        pages = np.moveaxis(pages, names.index("c"), -1) if "c" in names else pages[..., None]
        *outer_lengths, channels = pages.shape
        return PageStack(
            kind,
            (1, page_count // channels, 1, channels),
            has_named_axes=False,
            stored_pages=pages.ravel().tolist(),
            unnamed_axis_lengths=tuple(outer_lengths) if len(outer_lengths) > 1 else (),
        )

    absent = [axis for axis in AXES if axis not in names]
    stored_axes = [*names, *absent]
    pages = pages.reshape(lengths + [1] * len(absent)).transpose([stored_axes.index(axis) for axis in AXES])
    return PageStack(kind, pages.shape, positions=[StagePosition()] * len(pages), stored_pages=pages.ravel().tolist())


def without_page_axes(axes: LetteredAxes, page: TiffPage) -> LetteredAxes:
    """Return the axes longer than 1 that the pages lie along: all but one page's own rows, columns and samples."""
    long_axes = [(letter, length) for letter, length in axes if length > 1]
    page_rank = sum(length > 1 for length in page.shape)
    return long_axes[: max(0, len(long_axes) - page_rank)]


# tifffile's description, which gives the shape and the axes of the array that it wrote


def read_tifffile_axes(page: TiffPage) -> LetteredAxes:
    """Return the axes in tifffile's description, or none if it is malformed. Q is an axis without a name."""
    try:
        if page.description.startswith("shape="):
            entries = {"shape": re.findall(r"\d+", page.description)}
        else:
            entries = json.loads(page.description)
        shape = [int(length) for length in entries["shape"]]
        letters = str(entries.get("axes", "Q" * len(shape))).upper()
        return list(zip(letters, shape, strict=True))
    except (ValueError, TypeError, KeyError):
        return []


def _planar_axis_letter(page: TiffPage) -> str | None:
    """Return the letter of the array axis that tifffile stored as a page's samples, or None if it did not.

    This applies only to a planar page, in which each sample of a pixel is stored separately.
    """
    if page.shaped[0] <= 1 or not page.is_shaped:  # it is not planar, or lacks tifffile's description
        return None
    axes = read_tifffile_axes(page)[-3:]
    if tuple(length for _, length in axes) != page.shape:
        return None
    letter, _ = axes[0]
    return letter


def may_be_four_slices(page: TiffPage) -> bool:
    """Return whether a page was an array of 4×H×W, which tifffile and scikit-image always store as planar RGBA."""
    return page.shaped[0] == 4 and _planar_axis_letter(page) is not None


def samples_are_slices(page: TiffPage) -> bool:
    """Return whether a page's colours are really slices or time points. tifffile stores three or four as RGB(A)."""
    return _planar_axis_letter(page) in ("T", "Z")


def build_tifffile_description(stack: PageStack, page_shape: Sequence[int]) -> bytes:
    """Return tifffile's JSON description of a stack of pages of this shape."""
    letters = "PTZC" if stack.has_named_axes else "PQZC"
    axes = [(letter, length) for letter, length in zip(letters, stack.shape, strict=True) if length > 1]
    if stack.unnamed_axis_lengths:  # the one unnamed axis is really several
        axes[:1] = [("Q", length) for length in stack.unnamed_axis_lengths]
    axes += zip("YXS", page_shape, strict=False)  # rows, columns and any samples
    entries = {"shape": [length for _, length in axes], "axes": "".join(letter for letter, _ in axes)}
    return json.dumps(entries).encode()
