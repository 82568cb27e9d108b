"""How a TIFF's pages lie along positions, time, depth and channels, and what its description says of each."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.core.header import OUTER_AXES, Shape

AXES = (*OUTER_AXES, "c")
Plane = tuple[int, ...]  # an index along each of AXES
_LETTERS = {"P": "p", "R": "p", "T": "t", "Z": "z", "C": "c"}  # as tifffile has them
# The keys under which OME and ImageJ state the step along an axis.
_STEPS = {"t": ("TimeIncrement", "finterval"), "z": ("PhysicalSizeZ", "spacing")}


class Position(NamedTuple):
    """One stage position, which is one OME image. The keys are those of the stack's kind."""

    calibration: Mapping[str, Any] = {}
    channels: Sequence[Mapping[str, Any]] = ()  # none, or one for each
    name: str | None = None


class Stack(NamedTuple):
    kind: str  # what describes it: "ome", "imagej", "tifffile" or "other"
    shape: Shape  # along AXES
    named: bool = True  # if not, only the channels are known, and the rest lie along t
    positions: Sequence[Position] = (Position(),)
    planes: Mapping[Plane, Mapping[str, Any]] = {}
    order: Sequence[int] = ()  # of a file that is read: the stored page of each plane, with c varying fastest
    page_axes: Shape = ()  # as a Form has them
    unknown_axes: bool = False  # as in a Form

    @property
    def lengths(self) -> dict[str, int]:
        return dict(zip(AXES, self.shape, strict=True))

    @property
    def outer_axes(self) -> tuple[tuple[str, int], ...]:
        """As a Form has them."""
        return tuple((axis, n) for axis, n in self.lengths.items() if self.named and axis != "c" and n > 1)

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The names, if every position has the same."""
        names, *others = {tuple(channel.get("Name", "") for channel in each.channels) for each in self.positions}
        return names if any(names) and not others else ()

    @property
    def marks_channels(self) -> bool:
        """Whether its channels are surely no frames.

        tifffile calls the pages of an OME or ImageJ stack channels unless it is told otherwise. So there it takes
        names, colours, wavelengths, or ImageJ's labels or composite mode to show that they are.
        """
        first = self.positions[0]
        has_labels = any(plane.get("Label") for plane in self.planes.values())
        is_marked = first.calibration.get("mode") in ("composite", "color") or any(first.channels) or has_labels
        return is_marked or self.kind not in ("ome", "imagej")

    def narrowed(self, kept: Mapping[str, Sequence[int]]) -> "Stack":
        """What is still true where only these indices are left. An axis that keeps none has been reduced."""
        indices = [kept.get(axis, range(length)) for axis, length in self.lengths.items()]
        positions = [self.positions[p] for p in indices[0]] or [self.positions[0]._replace(name=None)]
        positions = [
            each._replace(
                calibration=_with_steps(each.calibration, kept),
                channels=[each.channels[c] for c in indices[-1]] if each.channels else (),
            )
            for each in positions
        ]
        moves = zip(np.ndindex(*map(len, indices)), product(*indices), strict=True) if self.planes else ()
        planes = {new: self.planes[old] for new, old in moves if old in self.planes}
        return Stack(self.kind, tuple(len(each) or 1 for each in indices), self.named, positions, planes)

    def only(self, page: int) -> "Stack":
        """The stack of one of its stored pages."""
        plane = map(int, np.unravel_index(self.order.index(page), self.shape))
        return self.narrowed({axis: [index] for axis, index in zip(AXES, plane, strict=True)})


def _with_steps(calibration: Mapping[str, Any], kept: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """Taking every other slice doubles the spacing, and taking uneven ones leaves none."""
    calibration = dict(calibration)
    for axis, keys in _STEPS.items():
        gaps = {after - before for before, after in pairwise(kept.get(axis, ()))}
        if gaps <= {1}:
            continue
        for key in calibration.keys() & keys:
            if len(gaps) == 1 and min(gaps) > 0:
                calibration[key] = float(calibration[key]) * min(gaps)
            else:
                del calibration[key]
    return calibration


def plain_stack(kind: str, count: int) -> Stack:
    return Stack(kind, (1, count, 1, 1), named=False, order=range(count))


def stored_along(kind: str, axes: Sequence[tuple[str, int]], count: int) -> Stack:
    """The stack whose `count` pages are stored along these axes: letters and lengths, outermost first."""
    long = [(_LETTERS.get(letter), length) for letter, length in axes if length != 1]
    names, lengths = [name for name, _ in long], [length for _, length in long]
    if prod(lengths) != count or min(lengths, default=1) < 1 or names.count("c") > 1:
        # Such as a hyperstack whose acquisition was stopped early. Its pages still interleave its axes.
        return plain_stack(kind, count)._replace(unknown_axes=len(long) > 1)
    pages = np.arange(count).reshape(lengths)
    if None in names or len(set(names)) < len(names):
        pages = np.moveaxis(pages, names.index("c"), -1) if "c" in names else pages[..., None]
        *outer, channels = pages.shape
        stack = Stack(kind, (1, count // channels, 1, channels), named=False, order=pages.ravel().tolist())
        return stack._replace(page_axes=tuple(outer) if len(outer) > 1 else ())
    absent = [axis for axis in AXES if axis not in names]
    pages = pages.reshape(lengths + [1] * len(absent)).transpose([[*names, *absent].index(axis) for axis in AXES])
    return Stack(kind, pages.shape, positions=[Position()] * len(pages), order=pages.ravel().tolist())
