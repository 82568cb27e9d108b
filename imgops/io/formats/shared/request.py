"""A file to read, as a format's module is given it."""

import os
from collections.abc import Callable, Container, Sequence
from math import prod
from typing import BinaryIO, NamedTuple, TypeVar

from imgops.core.filetypes import BARE_JPEG_XL, FILE_TYPES, SIGNATURE_BYTES, recognise
from imgops.core.header import Shape
from imgops.core.options import ReadOptions
from imgops.errors import ReadError

T = TypeVar("T")

_LONGEST_PADDING = 4096


def asked_page(name: str, count: int, options: ReadOptions) -> int | None:
    """Which of a file's or array's pages --page picks. It leaves alone an operand that has only one."""
    if options.page is None or count <= 1:
        return None
    if options.page >= count:
        raise ReadError(f"{name}: has no page {options.page}; use --page 0 to {count - 1}")
    return options.page


class ReadRequest(NamedTuple):
    """A file to read."""

    file: BinaryIO
    name: str
    format: str
    options: ReadOptions
    path: str | None = None  # None for bytes in memory
    member: str | None = None  # the key of one tensor in a container
    on_pick: Callable[[int], None] = lambda page: None  # is told which page was picked

    def read_all(self) -> bytes:
        size = self.file.seek(0, 2)
        self.file.seek(0)
        return self.file.read(size)  # given the size, it makes no second copy

    def unsupported(self, what: str, advice: str = "convert it to a plain grey or RGB picture") -> ReadError:
        return ReadError(f"{self.name}: {what} is not supported; {advice}")

    def several_images(self) -> ReadError:
        """Make the error for images that follow each other in a format that cannot be read as pages."""
        return ReadError(
            f"{self.name}: further images follow its first {FILE_TYPES[self.format].title} image; save each to a file "
            "of its own, or write them all as PNG or PFM, which are read as pages (in ffmpeg: -c:v png)"
        )

    def refuse_image_at(self, end: int, formats: Container[str] = FILE_TYPES) -> None:
        """Raise if an image of these formats starts where the first image ends, as it would go unread."""
        if end >= self.file.seek(0, os.SEEK_END):
            return
        self.file.seek(end)
        start = self.file.read(_LONGEST_PADDING + SIGNATURE_BYTES)
        after_padding = start.lstrip(b"\0\r\n")
        for candidate in (start, after_padding):  # some signatures start with zeros
            if recognise(candidate) in formats and not candidate.startswith(BARE_JPEG_XL):
                raise self.several_images()

    def limit(self, shape: Shape) -> None:
        """Refuse pages, rows and columns that must be decoded whole and are too many."""
        if not (pixels := prod(shape[:3])):
            raise ValueError("its header claims no pixels")
        if pixels > self.options.max_pixels:
            raise ReadError(
                f"{self.name}: its header claims {pixels} pixels to decode at once, and the limit is "
                f"{self.options.max_pixels}; raise --max-pixels if you trust the file"
            )

    def pick_number(self, count: int) -> int | None:
        """Which of so many stored pages --page picks, if any. The format's source must then be that page alone."""
        if (page := asked_page(self.name, count, self.options)) is not None:
            self.on_pick(page)
        return page

    def pick(self, pages: Sequence[T], kind: Callable[[T], object]) -> Sequence[T]:
        """The page asked for, or all if they are of one kind. A format whose pages are always alike need not ask."""
        if (page := self.pick_number(len(pages))) is not None:
            return pages[page : page + 1]
        first = kind(pages[0])
        if any(kind(page) != first for page in pages[1:]):
            raise ReadError(
                f"{self.name}: its pages differ in size or type; pick one with --page 0 to {len(pages) - 1}"
            )
        return pages
