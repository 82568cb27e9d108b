"""The pass of a verdict that lists the connected regions of differing pixels, for --regions and --min-area.

The image goes by in bands of rows. Only the regions that touch a band's last row stay open for the next band, and of
the finished ones only the largest are kept, so memory does not grow with the image.
"""

from math import inf, prod
from typing import NamedTuple

import numpy as np

from imgops.comparison.differences import BoxEdges
from imgops.comparison.formulas import OperandFormulas
from imgops.core.arrays import Array
from imgops.core.channels import reduce_channels
from imgops.core.results import MOST_REGIONS, ChangedRegion
from imgops.engine.bands import Band, BandLayout, PassSettings, map_bands
from imgops.kernels.evaluate import evaluate
from imgops.ops.regions import Runs, label_runs
from imgops.pipeline.context import JobContext, device_for

# A table has a column for each region or run, and these rows. All but the first merge by their maximum.
_PIXELS, _NEGATED_LEFT, _NEGATED_TOP, _RIGHT, _BOTTOM, _LARGEST, _PAGE = range(7)


class Regions(NamedTuple):
    """The regions that count, which are those that --min-area does not forgive."""

    largest: tuple[ChangedRegion, ...] = ()
    total: int = 0  # how many there are
    pixels: int = 0
    box: BoxEdges | None = None


class _Strip(NamedTuple):
    """The differing pixels of some rows of one page."""

    page: int
    bottom: int  # the row after its last
    runs: Runs  # with rows counted from the page's top
    distances: Array  # the largest of each run


def find_regions(context: JobContext, formulas: OperandFormulas, settings: PassSettings) -> Regions:
    """Compare the operands again, and return the regions of their differing pixels."""
    recipe = formulas.recipe
    layout = BandLayout(halo=formulas.halo, needs_whole_rows=True, skips_equal=formulas.skips_equal)
    bands = map_bands(
        context.sources,
        recipe.operands,
        recipe.shape,
        lambda band: _find_strips(band, formulas),
        settings,
        layout,
        device_for(context),
    )
    collector = _RegionCollector(recipe.params.min_area)
    for strips in bands:
        for strip in strips:
            collector.add(strip)
    return collector.finish(has_pages=prod(recipe.shape[:-3]) > 1)


def _find_strips(band: Band, formulas: OperandFormulas) -> list[_Strip]:
    """Return the runs of differing pixels on each page of a band that has any."""
    if formulas.are_identical_in(band.block):
        return []
    block = formulas.add_colour_differences(formulas.append_ignored_mask(band.block))
    distances, _, missing_in_one, differs, _ = evaluate(formulas.pixel_differences, block)
    if formulas.params.antialiasing:
        differs = differs & ~formulas.find_forgiven(block, differs)
    distances, differs = (block.device.to_host(block.crop(each)) for each in (distances, differs))

    *outer_spans, rows, _ = block.region
    strips = []
    for index in np.ndindex(differs.shape[:-3]):
        plane = differs[index][..., 0]
        runs = Runs.from_mask(plane)
        if not len(runs.rows):
            continue
        pixel_distances = reduce_channels(np.maximum, distances[index][plane])[:, 0].astype(np.float64)
        if missing_in_one is not None:
            pixel_distances[block.device.to_host(block.crop(missing_in_one))[index][plane].any(-1)] = inf
        indices = [span.start + each for span, each in zip(outer_spans, index, strict=True)]
        page = int(np.ravel_multi_index(indices, formulas.recipe.shape[:-3]))
        strips.append(
            _Strip(page, rows.stop, runs._replace(rows=runs.rows + rows.start), runs.largest_of(pixel_distances))
        )
    return strips


class _RegionCollector:
    """Joins the strips of an image, which must come in order, into regions."""

    def __init__(self, min_area: int) -> None:
        self._min_area = min_area
        self._page = 0
        # The runs in the last row of the last strip, which region each belongs to, and the table of those regions.
        self._open_runs = Runs(*[np.empty(0, np.intp)] * 3)
        self._open_labels = np.empty(0, np.intp)
        self._open_regions = np.empty((_PAGE + 1, 0))
        # Of the finished regions that count: the table of the largest, their number, and one column for them all.
        self._largest = self._open_regions
        self._count = 0
        self._all = np.array([0, *[-inf] * _PAGE])

    def add(self, strip: _Strip) -> None:
        """Join a strip's runs with each other and with the open regions, and finish those that end in it."""
        if strip.page != self._page:
            self._close_page()
            self._page = strip.page
        runs, open_count = strip.runs, len(self._open_labels)
        joined = Runs(*map(np.concatenate, zip(self._open_runs, runs, strict=True)))
        _, first_runs = np.unique(self._open_labels, return_index=True)  # of each open region
        known_labels = np.concatenate([first_runs[self._open_labels], np.arange(open_count, len(joined.rows))])
        labels = label_runs(joined, known_labels)

        # Number the regions from 0, and merge the open regions and the new runs into their columns.
        is_first_run = labels == np.arange(len(labels))
        regions = (np.cumsum(is_first_run) - 1)[labels]
        pages = np.full(len(runs.rows), strip.page)
        of_runs = [runs.lengths, -runs.starts, -runs.rows, runs.stops, runs.rows + 1, strip.distances, pages]
        members = np.concatenate([self._open_regions, of_runs], axis=1)
        targets = np.concatenate([regions[first_runs], regions[open_count:]])
        table = np.full((_PAGE + 1, np.count_nonzero(is_first_run)), -inf)
        table[_PIXELS] = np.bincount(targets, members[_PIXELS])
        for row in range(_PIXELS + 1, _PAGE + 1):
            np.maximum.at(table[row], targets, members[row])

        is_in_last_row = joined.rows == strip.bottom - 1
        still_open, self._open_labels = np.unique(regions[is_in_last_row], return_inverse=True)
        self._open_runs = Runs(*(each[is_in_last_row] for each in joined))
        self._open_regions = table[:, still_open]
        self._finish_regions(np.delete(table, still_open, axis=1))

    def _close_page(self) -> None:
        """Finish the open regions."""
        self._finish_regions(self._open_regions)
        self._open_runs = Runs(*(each[:0] for each in self._open_runs))
        self._open_labels, self._open_regions = self._open_labels[:0], self._open_regions[:, :0]

    def _finish_regions(self, table: Array) -> None:
        """Count the regions that are large enough, or that hold an infinite difference, and keep the largest."""
        table = table[:, (table[_PIXELS] >= self._min_area) | (table[_LARGEST] == inf)]
        if not table.size:
            return
        self._count += table.shape[1]
        pixels = self._all[_PIXELS] + table[_PIXELS].sum()
        self._all = np.maximum(self._all, table.max(axis=1))
        self._all[_PIXELS] = pixels

        if self._largest.shape[1] == MOST_REGIONS:
            table = table[:, table[_PIXELS] >= self._largest[_PIXELS, -1]]
        table = np.concatenate([self._largest, table], axis=1)
        # The last key comes first: the largest, and of equal ones the earliest page, the highest and the leftmost.
        order = np.lexsort([-table[_NEGATED_LEFT], -table[_NEGATED_TOP], table[_PAGE], -table[_PIXELS]])
        self._largest = table[:, order[:MOST_REGIONS]]

    def finish(self, has_pages: bool) -> Regions:
        """Return all that was collected."""
        self._close_page()
        if not self._count:
            return Regions()
        largest = []
        for column in self._largest.T.tolist():
            left, top, right, bottom = _edges(column)
            distance = int(column[_LARGEST]) if column[_LARGEST] % 1 == 0 else column[_LARGEST]
            page = int(column[_PAGE]) if has_pages else None
            largest.append(ChangedRegion((left, top, right - left, bottom - top), int(column[_PIXELS]), distance, page))
        return Regions(tuple(largest), self._count, int(self._all[_PIXELS]), _edges(self._all.tolist()))


def _edges(column: list[float]) -> BoxEdges:
    """Return the box of one column of a table."""
    return -int(column[_NEGATED_LEFT]), -int(column[_NEGATED_TOP]), int(column[_RIGHT]), int(column[_BOTTOM])
