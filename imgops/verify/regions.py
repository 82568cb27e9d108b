"""The reference implementation of connected regions, with OpenCV's labelling."""

from collections.abc import Iterator
from math import inf

import numpy as np

from imgops.core.arrays import Array
from imgops.core.results import ChangedRegion
from imgops.verify import cv


def list_regions(differs: Array, distances: Array, min_area: int, page: int | None) -> Iterator[ChangedRegion]:
    """Yield the regions of one page that are large enough, or that have an infinite distance."""
    labels, boxes_and_areas = cv.label_regions(differs)
    largest = np.zeros(len(boxes_and_areas))
    np.maximum.at(largest, labels[differs], distances[differs])
    for (x, y, width, height, area), distance in zip(boxes_and_areas[1:].tolist(), largest[1:].tolist(), strict=True):
        if area >= min_area or distance == inf:
            yield ChangedRegion((x, y, width, height), area, distance, page)


def without_small_regions(holds: Array, min_area: int, protected: Array) -> Array:
    """Return a block's mask without its regions of fewer than `min_area` pixels, except those with a protected one."""
    kept = holds.copy()
    for page in np.ndindex(holds.shape[:-3]):
        pixels = np.asarray(holds[page].any(-1))
        labels, boxes_and_areas = cv.label_regions(pixels)
        stays = boxes_and_areas[:, -1] >= min_area
        stays[labels[protected[page] & pixels]] = True
        kept[page] &= stays[labels][..., None]
    return kept
