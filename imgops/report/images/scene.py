"""Decides what to show of a failing pair: the page and channel that changed, and how bright."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from imgops.comparison.pair import DIFFERENT, Pair, Plane
from imgops.core.results import Verdict
from imgops.pipeline.context import JobContext
from imgops.report.images.canvas import Canvas, RowReader
from imgops.report.images.changes import Changes
from imgops.report.images.folding import FoldedPair, should_fold
from imgops.report.images.view import views_of

_MOST_SEARCHED_PAGES = 1000
_COLOURS = ("r", "g", "b"), ("red", "green", "blue"), ("", "", ""), ()


def _is_viewable(plane: Plane) -> bool:
    """Whether its channels make one picture: grey, or red, green and blue."""
    spec = plane.header.spec
    colours = spec.colours
    names = tuple(name.rpartition(".")[2].lower() for name in spec.channel_names[:colours])
    return colours == 1 or (colours == 3 and names in _COLOURS)


class Scene:
    def __init__(self, context: JobContext, verdict: Verdict) -> None:
        pair = Pair(context, verdict.part)
        worst = verdict.worst
        self._part = verdict.part
        self._page_counts = [pair.pages(side) for side in range(pair.sides)]
        firsts = [plane for side in range(pair.sides) if (plane := pair.plane(side, 0))]
        self.folded = should_fold(firsts) and not context.options.ignore
        self._pair = pair = FoldedPair(context, verdict.part) if self.folded else pair
        one_size = len({(plane.rows, plane.columns) for plane in firsts}) == 1
        only_pages_differ = one_size and len(set(self._page_counts)) > 1
        self.lone = pair.sides == 1 and verdict.pixels is None
        # Pictures of one size that have no figures, as on other grids, differ everywhere.
        self._comparable = verdict.pixels is not None or not one_size or only_pages_differ
        self._names = max((plane.header.spec.channel_names for plane in firsts), key=len)

        page, worst_channel = worst.compared_plane if worst else (0, 0)
        if only_pages_differ and not worst:
            page = min(self._page_counts)  # the first that only one side has
        channel = None if all(map(_is_viewable, firsts)) else worst_channel
        self.canvas = Canvas(pair, page, channel, self._comparable, self.lone)
        self.changes = Changes(self.canvas)
        self.worst = (worst.x, worst.y) if worst else None
        if worst and self.folded:
            self.worst = worst.x % FoldedPair.columns, worst.x // FoldedPair.columns
        if verdict.differing and not self.changes.boxes:  # the largest difference was tolerated, and a smaller one not
            for page, channel, _ in islice(self._differing_planes(range(min(self._page_counts))), 1):
                self.canvas = Canvas(pair, page, channel, self._comparable)
                self.changes, self.worst = Changes(self.canvas), None
        self.views = views_of(self.canvas)

    def sample_readers(self) -> dict[int, RowReader]:
        return {side: self.canvas.sample_reader(side, view.source) for side, view in self.views.items()}

    def _differing_planes(self, pages: Iterable[int]) -> Iterator[tuple[int, int | None, int]]:
        """The page, the channel if they are shown one at a time, and how many pixels differ there."""
        shown = self.canvas
        for page in pages if self._comparable else ():
            canvas, pixels = shown, 0
            if page == shown.page and shown.channel is not None:
                by_channel = self.changes.by_channel
            else:
                canvas, by_channel = Canvas(self._pair, page, shown.channel, True), {}
                read = canvas.state_reader(by_channel)
                pixels = sum(int(np.count_nonzero(read(*band) == DIFFERENT)) for band in canvas.bands())
            if shown.channel is not None:
                yield from ((page, channel, count) for channel, count in by_channel.items() if count)
            elif pixels:
                yield page, None, pixels

    def other_planes(self) -> tuple[list[tuple[str, int]], int]:
        """Those that differ too, with their pixels, most first; and how many pages were not searched for them."""
        shown, pages = self.canvas, min(self._page_counts)
        searched = set(range(min(pages, _MOST_SEARCHED_PAGES))) - {shown.page}
        unsearched = pages - len(searched) - (shown.page < pages) if self._comparable else 0
        if shown.channel is not None and shown.page < pages:
            searched.add(shown.page)
        others = [
            (self.plane_name(page, channel), count)
            for page, channel, count in self._differing_planes(sorted(searched))
            if (page, channel) != (shown.page, shown.channel)
        ]
        return sorted(others, key=lambda other: -other[1]), unsearched

    def plane_name(self, page: int, channel: int | None) -> str:
        """Such as "t=2, channel GFP"; empty if there is nothing else to show."""
        words = [f"part {self._part}" if self._part else "", self._pair.page_name(page)]
        if channel is not None:
            name = self._names[channel] if channel < len(self._names) else ""
            words.append(f"channel {name or self._pair.channel_index(channel)}")
        if self.folded:
            words.append(f"rows of {FoldedPair.columns} samples")
        return ", ".join(filter(None, words))
