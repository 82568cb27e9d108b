"""Decides what to show of a failing pair: which page and channel, and which separate areas of it have changed.

A `Scene` is what both the highlight and the report's preview are drawn from. Its `ChangeMap` groups the changed
pixels into boxes by recursive XY-cut: it splits the canvas along wide empty rows, then columns, and so on.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import ceil, sqrt

import numpy as np

from imgops.comparison.planes import DIFFERENT, PagePlane, PlanePair
from imgops.core.arrays import Array
from imgops.core.results import Verdict
from imgops.pipeline.context import JobContext
from imgops.report.images.canvas import IN_OTHER_CHANNEL, NEITHER, Canvas, FoldedPair, RowReader, should_fold
from imgops.report.images.view import build_views
from imgops.report.preview_data import Box

_MOST_SEARCHED_PAGES = 1000  # for other planes that differ
_RGB_CHANNEL_NAMES = ("r", "g", "b"), ("red", "green", "blue"), ("", "", ""), ()  # three unnamed channels count as RGB

_MOST_CHANGES = 100
_GAP = 40  # in pixels. Changes that are closer than this, such as the words of a line, count as one.
_MOST_CELLS = 1 << 24  # in a `ChangeMap`'s grid; on a canvas with more pixels than this, a cell covers several
_KEPT_PIXELS = 1 << 26  # up to this many, the pixels' states are kept in memory and not computed again


class Scene:
    """The page and channel of a pair that are shown, with their canvas, their changes and a view of each operand.

    The page and channel are normally those of the verdict's worst sample. A *plane* here is what is shown at once: a
    page, or one channel of a page if its channels are not grey or RGB. (A `PagePlane` always has all the channels.)
    """

    def __init__(self, context: JobContext, verdict: Verdict) -> None:
        pair = PlanePair(context, verdict.part)
        self._part = verdict.part
        page_counts = [pair.page_count(index) for index in range(pair.operand_count)]
        self._shared_pages = min(page_counts)
        first_planes = [plane for index in range(pair.operand_count) if (plane := pair.plane(index, 0))]
        self._channel_names = max((plane.header.spec.channel_names for plane in first_planes), key=len)
        self._is_folded = should_fold(first_planes) and not context.options.ignore
        self._pair = FoldedPair(context, verdict.part) if self._is_folded else pair

        have_one_size = len({(plane.rows, plane.columns) for plane in first_planes}) == 1
        only_page_counts_differ = have_one_size and len(set(page_counts)) > 1
        was_compared = verdict.pixels is not None
        self.is_unpaired = pair.operand_count == 1 and not was_compared
        # Operands of different sizes are compared where they overlap. If the verdict compared nothing for another
        # reason, such as different map grids, every pixel is shown as different.
        self._is_comparable = was_compared or not have_one_size or only_page_counts_differ

        worst = verdict.worst
        page, worst_channel = worst.compared_plane if worst else (0, 0)
        if only_page_counts_differ and not worst:
            page = self._shared_pages  # the first page that only one operand has
        channel = None if all(map(_is_grey_or_rgb, first_planes)) else worst_channel
        self.canvas = Canvas(self._pair, page, channel, self._is_comparable, self.is_unpaired)
        self.changes = ChangeMap(self.canvas)

        self.corner = pair.corner  # where the canvas begins in the whole A
        left, top = self.corner
        self.worst_point = (worst.x - left, worst.y - top) if worst else None  # on the canvas
        if worst and self._is_folded:
            self.worst_point = (worst.x - left) % FoldedPair.columns, (worst.x - left) // FoldedPair.columns
        if verdict.differing and not self.changes.boxes:
            # The largest difference was within the tolerance, but a smaller one in another plane was not.
            self._switch_to_first_differing_plane()
        self.views = build_views(self.canvas)

    def _switch_to_first_differing_plane(self) -> None:
        """Show the first plane that has differing pixels, if there is one, instead of the worst sample's plane."""
        first = next(self._find_differing_planes(range(self._shared_pages)), None)
        if first:
            page, channel, _ = first
            self.canvas = Canvas(self._pair, page, channel, self._is_comparable)
            self.changes = ChangeMap(self.canvas)
            self.worst_point = None

    def sample_readers(self) -> dict[int, RowReader]:
        """Return a reader of each operand's samples on the canvas, by the operand's index."""
        return {index: self.canvas.sample_reader(index, view.source) for index, view in self.views.items()}

    def _find_differing_planes(self, pages: Iterable[int]) -> Iterator[tuple[int, int | None, int]]:
        """Yield (page, channel, number of differing pixels) for each plane on these pages that differs.

        The channel is None if all channels are shown together.
        """
        if not self._is_comparable:
            return
        shown = self.canvas
        for page in pages:
            if shown.channel is None:
                differing_pixels, _ = self._count_differing(page)
                if differing_pixels:
                    yield page, None, differing_pixels
                continue

            if page == shown.page:
                by_channel = self.changes.differing_by_channel
            else:
                _, by_channel = self._count_differing(page)
            for channel, count in by_channel.items():
                if count:
                    yield page, channel, count

    def _count_differing(self, page: int) -> tuple[int, dict[int, int]]:
        """Compare one page. Return how many pixels differ, and if only one channel is shown, how many by channel."""
        canvas = Canvas(self._pair, page, self.canvas.channel, is_comparable=True)
        by_channel: dict[int, int] = {}
        read_states = canvas.state_reader(by_channel)
        pixels = sum(int(np.count_nonzero(read_states(top, bottom) == DIFFERENT)) for top, bottom in canvas.bands())
        return pixels, by_channel

    def find_other_planes(self) -> tuple[list[tuple[str, int]], int]:
        """Return the other planes that differ, and how many pages were not searched for them.

        Each plane comes as its name and its number of differing pixels, with the most first.
        """
        shown = self.canvas
        shown_page_is_shared = shown.page < self._shared_pages
        pages = set(range(min(self._shared_pages, _MOST_SEARCHED_PAGES))) - {shown.page}
        unsearched = self._shared_pages - len(pages) - int(shown_page_is_shared) if self._is_comparable else 0
        if shown.channel is not None and shown_page_is_shared:
            pages.add(shown.page)  # for its other channels

        others = [
            (self.plane_name(page, channel), count)
            for page, channel, count in self._find_differing_planes(sorted(pages))
            if (page, channel) != (shown.page, shown.channel)
        ]
        return sorted(others, key=lambda name_and_count: -name_and_count[1]), unsearched

    def plane_name(self, page: int, channel: int | None) -> str:
        """Return a plane's name, such as "t=2, channel GFP", or "" if the file has nothing else to show."""
        words = [f"part {self._part}" if self._part else "", self._pair.page_name(page)]
        if channel is not None:
            name = self._channel_names[channel] if channel < len(self._channel_names) else ""
            words.append(f"channel {name or self._pair.channel_index(channel)}")
        if self._is_folded:
            words.append(f"rows of {FoldedPair.columns} samples")
        return ", ".join(filter(None, words))


def _is_grey_or_rgb(plane: PagePlane) -> bool:
    """Return whether a plane's channels can be shown as one image: one grey, or three that are red, green and blue."""
    spec = plane.header.spec
    names = tuple(name.rpartition(".")[2].lower() for name in spec.channel_names[: spec.colour_count])
    return spec.colour_count == 1 or (spec.colour_count == 3 and names in _RGB_CHANNEL_NAMES)


class ChangeMap:
    """Where the changes on a canvas are. Creating it reads the whole canvas once.

    A pixel is changed if it differs in a channel that is shown, or if only one operand has it. Changed pixels are
    marked in a grid of square cells, which are single pixels unless the canvas is very large.
    """

    def __init__(self, canvas: Canvas) -> None:
        self._canvas = canvas
        self.differing_by_channel: dict[int, int] = {}  # filled in only if one channel is shown
        pixels = canvas.rows * canvas.columns
        self._cell_size = cell_size = ceil(sqrt(pixels / _MOST_CELLS))
        self._cells = np.empty((ceil(canvas.rows / cell_size), ceil(canvas.columns / cell_size)), bool)
        self._states = np.empty((canvas.rows, canvas.columns), np.uint8) if pixels <= _KEPT_PIXELS else None

        read_states = canvas.state_reader(self.differing_by_channel)
        for top, bottom in canvas.bands(cell_size):
            states = read_states(top, bottom)
            is_visible_change = (states >= DIFFERENT) & (states != NEITHER) & (states != IN_OTHER_CHANNEL)
            self._cells[top // cell_size : ceil(bottom / cell_size)] = max_pool(is_visible_change, cell_size)
            if self._states is not None:
                self._states[top:bottom] = states
        self.boxes = self._find_boxes()  # one for each change

    def _find_boxes(self) -> list[Box]:
        """Return a box around each change, from top to bottom. While there are too many, neighbours are joined."""
        cell_size = self._cell_size
        gap = ceil(_GAP / cell_size)
        while True:
            groups = list(islice(_group_cells(self._cells, gap), _MOST_CHANGES + 1))
            if len(groups) <= _MOST_CHANGES:
                break
            gap *= 2

        boxes = []
        for group in groups:
            x, y = group.x * cell_size, group.y * cell_size
            width = min(group.width * cell_size, self._canvas.columns - x)
            height = min(group.height * cell_size, self._canvas.rows - y)
            boxes.append(Box(x, y, width, height))
        return boxes

    def find_changed_point(self, box: Box) -> tuple[int, int]:
        """Return the x and y of a changed cell in the box: the middle one, in the row that has the most."""
        cell_size = self._cell_size
        left, top = box.x // cell_size, box.y // cell_size
        cells = self._cells[top : top + ceil(box.height / cell_size), left : left + ceil(box.width / cell_size)]

        changed_per_row = np.count_nonzero(cells, axis=1)
        busiest_rows = np.flatnonzero(changed_per_row == changed_per_row.max())
        row = int(busiest_rows[len(busiest_rows) // 2])
        changed_columns = np.flatnonzero(cells[row])
        column = int(changed_columns[len(changed_columns) // 2])
        return (left + column) * cell_size, (top + row) * cell_size

    def state_reader(self) -> RowReader:
        """Return a reader of the pixels' states, which takes them from memory if they were kept."""
        states = self._states
        if states is None:
            return self._canvas.state_reader({})
        return lambda top, bottom: states[top:bottom]


def max_pool(plane: Array, factor: int) -> Array:
    """Reduce a 2-D array by keeping the largest value of each factor × factor square, so that no change is lost."""
    if factor <= 1:
        return plane
    for axis in (0, 1):
        lines = plane.swapaxes(0, axis)
        largest = lines[::factor].copy(order="K")
        for offset in range(1, min(factor, len(lines))):
            others = lines[offset::factor]
            np.maximum(largest[: len(others)], others, out=largest[: len(others)])
        plane = largest.swapaxes(0, axis)
    return plane


def _group_cells(cells: Array, gap: int, x: int = 0, y: int = 0) -> Iterator[Box]:
    """Yield a box, in cells, around each group of changed cells. `x` and `y` are where `cells` lies in the grid.

    It cuts along empty rows, then along empty columns, and repeats that within each piece.
    """
    for top, bottom in _find_spans(cells.max(axis=1), gap):
        column_spans = _find_spans(cells[top:bottom].max(axis=0), gap)
        for left, right in column_spans:
            if len(column_spans) == 1:
                yield Box(x + left, y + top, right - left, bottom - top)
            else:
                yield from _group_cells(cells[top:bottom, left:right], gap, x + left, y + top)


def _find_spans(occupied: Array, gap: int) -> list[tuple[int, int]]:
    """Return the start and stop of each span of true values. Only `gap` or more false values separate two spans."""
    indices = np.flatnonzero(occupied)
    breaks = np.flatnonzero(np.diff(indices) > gap)
    firsts = np.append(indices[:1], indices[breaks + 1])
    lasts = np.append(indices[breaks], indices[-1:])
    return list(zip(firsts.tolist(), (lasts + 1).tolist(), strict=True))
