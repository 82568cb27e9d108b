"""Finds the 8-connected regions of a mask, for --regions and --min-area.

A mask is first reduced to its *runs*: the stretches of true pixels within each row. Regions are then joined from runs,
so the work grows with the number of changes and not with the image. OpenCV's labelling is left to --verify.
"""

from math import inf
from typing import NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array


class Runs(NamedTuple):
    """The runs of a mask of rows × columns, from top to bottom and left to right."""

    rows: Array
    starts: Array
    stops: Array  # the column after each run's last

    @classmethod
    def from_mask(cls, mask: Array) -> Self:
        """Return the runs of true pixels."""
        height, width = mask.shape
        padded = np.zeros((height, width + 2), bool)  # the false columns keep a run from going on into the next row
        padded[:, 1:-1] = mask
        flat = padded.ravel()
        edges = np.flatnonzero(flat[1:] != flat[:-1])
        rows, starts = np.divmod(edges[0::2], width + 2)
        return cls(rows, starts, starts + edges[1::2] - edges[0::2])

    @property
    def lengths(self) -> Array:
        """The number of pixels in each run."""
        return self.stops - self.starts

    def largest_of(self, values: Array) -> Array:
        """Return the largest value in each run, given the values of all the true pixels in their order."""
        return np.maximum.reduceat(values, np.cumsum(self.lengths) - self.lengths)


def label_runs(runs: Runs, labels: Array | None = None) -> Array:
    """Return, for each run, the index of the first run of its region. `labels` may join some runs beforehand."""
    labels = np.arange(len(runs.rows)) if labels is None else labels
    if not len(labels):
        return labels

    # Number all positions row by row. A run touches a consecutive range of the runs in the row above.
    row_step = int(runs.stops.max()) + 2
    starts, stops = runs.rows * row_step + runs.starts, runs.rows * row_step + runs.stops
    first_above = np.searchsorted(stops, starts - row_step, side="left")
    counts = np.searchsorted(starts, stops - row_step, side="right") - first_above
    lower = np.repeat(np.arange(len(labels)), counts)
    upper = np.arange(len(lower)) + np.repeat(first_above - (np.cumsum(counts) - counts), counts)

    # Union-find on all the pairs at once: attach each larger label to a smaller one, and then shorten the paths.
    while (are_apart := labels[lower] != labels[upper]).any():
        lower, upper = lower[are_apart], upper[are_apart]
        np.minimum.at(labels, np.maximum(labels[lower], labels[upper]), np.minimum(labels[lower], labels[upper]))
        while not np.array_equal(shortened := labels[labels], labels):
            labels = shortened
    return labels


def find_small_regions(mask: Array, min_area: int, protected: Array | None = None) -> Array:
    """Return the pixels of regions that have fewer than `min_area`, and no `protected` pixel.

    The arrays have any outer axes, then rows, columns and one channel. A smaller region reaches less than `min_area`
    pixels from any of its own, so a block with a halo of that width gets the same answer as the whole image.
    """
    small = np.zeros(mask.shape, bool)
    for page in np.ndindex(mask.shape[:-3]):
        plane = mask[page][..., 0]
        runs = Runs.from_mask(plane)
        if not len(runs.rows):
            continue
        labels = label_runs(runs)
        weights = runs.lengths.astype(np.float64)
        if protected is not None:
            weights[runs.largest_of(protected[page][..., 0][plane])] = inf
        is_small = np.bincount(labels, weights) < min_area
        small[page][..., 0][plane] = np.repeat(is_small[labels], runs.lengths)
    return small
