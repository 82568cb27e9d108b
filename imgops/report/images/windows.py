"""Chooses which area of the canvas to keep sharp around a change."""

from math import isqrt
from typing import NamedTuple

from imgops.report.images.scene import Scene
from imgops.report.preview_data import Box

_MOST_MARGIN = 48


class Change(NamedTuple):
    box: Box
    point: tuple[int, int]  # a changed pixel, which every window holds


def _contains(box: Box, x: int, y: int) -> bool:
    return box.x <= x < box.x + box.width and box.y <= y < box.y + box.height


def changes_of(scene: Scene) -> list[Change]:
    """The one with the largest difference comes first, so that it always has a crop."""
    worst = scene.worst
    if not scene.changes.boxes:  # then a metric failed, though every sample is within the tolerance
        return [Change(Box(*worst, 1, 1), worst)] if worst else []
    changes = [
        Change(box, worst if worst and _contains(box, *worst) else scene.changes.point_in(box))
        for box in scene.changes.boxes
    ]
    return sorted(changes, key=lambda change: change.point != worst)


def _span(start: int, length: int, kept: int, point: int) -> int:
    """Where to start, to keep so much of a length with the point as near the middle as can be."""
    return max(start, min(point - kept // 2, start + length - kept))


def window(change: Change, pixels: int, within: Box) -> Box:
    """The change with some of its surroundings; or, if that is more than so many pixels, the part around its point."""
    x, y, width, height = change.box
    margin = min(_MOST_MARGIN, isqrt(pixels) // 3)
    # Text is read across, so there is more to the sides.
    left, right = max(within.x, x - 2 * margin), min(within.x + within.width, x + width + 2 * margin)
    top, bottom = max(within.y, y - margin), min(within.y + within.height, y + height + margin)
    width, height = right - left, bottom - top
    kept_height = min(height, max(1, isqrt(pixels // 2), pixels // width))
    kept_width = min(width, max(1, pixels // kept_height))
    point_x, point_y = change.point
    return Box(
        _span(left, width, kept_width, point_x), _span(top, height, kept_height, point_y), kept_width, kept_height
    )
