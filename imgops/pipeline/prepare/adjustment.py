"""Aligns and matches the pages of an operand to those of A, and keeps what was done to each for the result."""

import threading
from collections.abc import Callable
from math import degrees
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, numpy_type
from imgops.core.dtypes import full_scale
from imgops.core.header import Header
from imgops.core.options import Options
from imgops.core.source import Source, cached_in_memory
from imgops.errors import OperandError
from imgops.pipeline.prepare.match import match_page, require_matchable
from imgops.pipeline.prepare.pages import Page, PageSource, page_reader

if TYPE_CHECKING:
    from imgops.pipeline.prepare.registration import Move, Pyramid

# For a page of the result: the index of B's page, and that of A's page; or None for A's if the page is left alone.
PagePairing = Callable[[int], tuple[int, int | None]]


class PageAdjustment(NamedTuple):
    """What was done to one page of B."""

    move: "Move | None" = None
    uncovered: int = 0  # how many of A's pixels it no longer covers
    amounts: list[float] | None = None  # the gain or offset of each channel
    clipped: int = 0


class Adjuster:
    """Adjusts any number of operands or frames to one A. Several threads may read them at once."""

    def __init__(self, a: Source, options: Options, fills_alpha: bool) -> None:
        """With `fills_alpha`, what B no longer covers gets A's alpha, so that `combine` keeps it visible."""
        self._options = options
        self._fills_alpha = fills_alpha
        inner = a if a.is_streamed else cached_in_memory(a, 1)
        self.a = PageSource(inner, a.header, page_reader(inner))  # read this in place of A, so that it is decoded once
        self._done: dict[tuple[int, int], PageAdjustment] = {}  # by the operand's position and the page
        self._last_pyramid: tuple[int, Pyramid] | None = None  # of a page of A, with that page's index
        self._lock = threading.Lock()
        self.counted_pixels: Callable[[int], Array] | None = None  # under --ignore: those that count, by A's page

    def adjust(self, b: Source, position: int, header: Header, pair_pages: PagePairing) -> PageSource:
        """Return an image with this header, whose pages are B's after --align and --match."""
        options = self._options
        if options.align:
            from imgops.pipeline.prepare.align import require_alignable  # which loads OpenCV

            require_alignable(self.a.header)
            require_alignable(b.header)
        if options.match:
            require_matchable(self.a.header, b.header, options)
        read_page = page_reader(b)

        def make_page(index: int) -> Page:
            index_in_b, index_in_a = pair_pages(index)
            page = read_page(index_in_b)
            if index_in_a is None:
                return page
            # A second pass, as for --verify, moves the page again but need not search for the move again.
            done = self._done.get((position, index), PageAdjustment())
            if options.align:
                page, done = self._align(page, b.header, index_in_b, index_in_a, done)
            if options.match:
                page, amounts, clipped = match_page(page, b.header, self._reference(index_in_a), self.a.header, options)
                done = done._replace(amounts=amounts, clipped=clipped)
            self._done[position, index] = done
            return page

        return PageSource(b, header, make_page)

    def _align(
        self, page: Page, b: Header, index_in_b: int, index_in_a: int, done: PageAdjustment
    ) -> tuple[Page, PageAdjustment]:
        """Return a page of B moved onto a page of A, and the record of that. Raise an OperandError if it is unsure."""
        from imgops.pipeline.prepare.align import build_pyramid, move_page
        from imgops.pipeline.prepare.registration import Move, find_move

        move = done.move
        if move is None and np.array_equal(
            page.samples, self.a.page(index_in_a).samples, equal_nan=page.samples.dtype.kind == "f"
        ):
            move = Move()
        may_turn = self._options.align == "rigid"
        if move is None:
            move = find_move(self._pyramid_of_a(index_in_a), build_pyramid(page, b.spec), may_turn)
        if move is None:
            what = f"page {index_in_b} of {b.name}" if b.spec.shape[0] > 1 else b.name
            limits = " and turned by at most 5°" if may_turn else "; if it is turned too, use --align rigid"
            raise OperandError(
                f"--align found no reliable match between {self.a.header.name} and {what}; they must show one scene, "
                f"with detail along both axes, shifted by at most a quarter of its size{limits}"
            )
        moved = move_page(page, b.spec, move)
        if self._fills_alpha and moved.covered is not None and b.spec.has_alpha:
            np.copyto(moved.samples[..., -1:], self._alpha_of_a(index_in_a, b), where=~moved.covered)
        uncovered = 0 if moved.covered is None else moved.covered.size - int(np.count_nonzero(moved.covered))
        return moved, done._replace(move=move, uncovered=uncovered)

    def _reference(self, index: int) -> Page:
        """Return a page of A, in which the pixels that --ignore leaves out are not valid."""
        page = self.a.page(index)
        return page._replace(covered=self.counted_pixels(index)) if self.counted_pixels else page

    def _alpha_of_a(self, index: int, b: Header) -> Array:
        """Return the alpha of a page of A in B's type, or just opaque if A's is of another kind."""
        a = self.a.header.spec
        if a.has_alpha and a.dtype == b.spec.dtype:
            return self.a.page(index).samples[..., -1:]
        return np.array(full_scale(b.spec.dtype), numpy_type(b.spec.dtype))

    def _pyramid_of_a(self, index: int) -> "Pyramid":
        """Return the pyramid of a page of A. The last is kept, as all the frames of `combine` need the same one."""
        from imgops.pipeline.prepare.align import build_pyramid

        with self._lock:
            if self._last_pyramid is None or self._last_pyramid[0] != index:
                self._last_pyramid = index, build_pyramid(self._reference(index), self.a.header.spec)
            return self._last_pyramid[1]

    @property
    def adjustments(self) -> list[PageAdjustment]:
        """What was done to each page that has been read, in the order of the operands and then of their pages."""
        return [self._done[key] for key in sorted(self._done)]

    def report(self) -> dict[str, Any]:
        """Return `shift`, `angle` and `gain` or `offset`: one value each, or for several pages or Bs a list of them."""
        adjustments = self.adjustments
        values: dict[str, list[Any]] = {}
        if self._options.align:
            moves = [done.move for done in adjustments if done.move is not None]
            # Adding 0 turns −0 into 0.
            values["shift"] = [[round(move.dx, 3) + 0, round(move.dy, 3) + 0] for move in moves]
            values["angle"] = [round(degrees(move.angle), 4) + 0 for move in moves]
        if self._options.match:
            values[self._options.match] = [done.amounts for done in adjustments]
        return {name: each[0] if len(each) == 1 else each for name, each in values.items() if each}
