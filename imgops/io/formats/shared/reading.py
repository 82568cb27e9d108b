"""What a format's reader is called with, and the guard around every read.

A `ReadRequest` holds the open file and the options, and has the checks and errors that all readers share.
`guard_reading` turns whatever a decoder raises into one clear message, and notices a file that changes meanwhile.
So a reader simply raises ValueError for a damaged file, and NotImplementedError for a feature that it lacks.

This module must load without numpy.
"""

import errno
import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import BinaryIO, NamedTuple, TypeVar

from imgops.core.filetypes import BARE_JPEG_XL, FILE_TYPES, SIGNATURE_BYTES, format_from_signature
from imgops.core.header import Metadata, Shape
from imgops.core.options import ReadOptions
from imgops.errors import ImgopsError, OperandError, ReadError

T = TypeVar("T")

_MAX_PADDING_BYTES = 4096  # how much padding is skipped in looking for a second image
_MAX_CAUSE_LENGTH = 160  # how many characters of a decoder's own message are shown

_CONVERT_ELSEWHERE = "convert it to a grey or RGB image in PNG or TIFF with another program"


class UnlikePagesError(ReadError):
    """A file's pages differ too much to be read as one stack, so it can be read only one page at a time."""

    page_count: int


class ReadRequest(NamedTuple):
    """An open file to read, with the options for reading it."""

    file: BinaryIO
    name: str  # as it is shown in messages
    format: str  # a key of FILE_TYPES
    options: ReadOptions
    path: str | None = None  # None for bytes in memory
    member: str | None = None  # the key of one tensor in a container
    on_page_selected: Callable[[int], None] = lambda page: None  # gets the index if the reader applies --page itself

    def read_all(self) -> bytes:
        """Return the whole file."""
        size = self.file.seek(0, os.SEEK_END)
        self.file.seek(0)
        return self.file.read(size)  # with a size, `read` makes no second copy

    def unsupported_error(self, what: str, advice: str = _CONVERT_ELSEWHERE) -> ReadError:
        """Return the error for a valid file that has a feature which imgops cannot read.

        In `advice`, {file} stands for the file's name, quoted for a shell.
        """
        from imgops.io.formats.unreadable import fill_in_file_name

        return ReadError(f"{self.name}: {what} is not supported; {fill_in_file_name(advice, self.name)}")

    def unlike_pages_error(self, count: int, difference: str = "size or type", part: str = "") -> UnlikePagesError:
        """Return the error for `count` pages that cannot be stacked. `part` names the part that they belong to."""
        flags = f"--select part={part} and --page" if part else "--page"
        error = UnlikePagesError(
            f"{self.name}: its pages differ in {difference}; pick one with {flags} 0 to {count - 1}"
        )
        error.page_count = count
        return error

    def several_images_error(self) -> ReadError:
        """Return the error for images that follow each other in a format that cannot be read as pages."""
        return ReadError(
            f"{self.name}: further images follow its first {FILE_TYPES[self.format].title} image; save each to a file "
            "of its own, or write them all as PNG or PFM, which are read as pages (in ffmpeg: -c:v png)"
        )

    def refuse_image_appended_at(self, end: int, formats: Container[str] = FILE_TYPES) -> None:
        """Raise a ReadError if an image in one of `formats` starts at the offset `end`, as it would go unread."""
        if end >= self.file.seek(0, os.SEEK_END):
            return
        self.file.seek(end)
        following = self.file.read(_MAX_PADDING_BYTES + SIGNATURE_BYTES)
        after_padding = following.lstrip(b"\0\r\n")
        for candidate in (following, after_padding):  # some signatures start with zeros
            # A bare JPEG XL's signature has only two bytes, which other data may have by chance.
            if format_from_signature(candidate) in formats and not candidate.startswith(BARE_JPEG_XL):
                raise self.several_images_error()

    def check_pixel_limit(self, shape: Shape) -> None:
        """Raise if the pages, rows and columns that must be decoded at once are empty or exceed --max-pixels."""
        pixels = prod(shape[:3])
        if not pixels:
            raise ValueError("its header claims no pixels")
        if pixels > self.options.max_pixels:
            raise ReadError(
                f"{self.name}: its header claims {pixels} pixels to decode at once, and the limit is "
                f"{self.options.max_pixels}; if you trust the file, give --max-pixels {pixels} or more"
            )

    def select_page_index(self, count: int) -> int | None:
        """Return which of `count` stored pages --page selects, if any. The reader must then open that page alone."""
        page = requested_page(self.name, count, self.options)
        if page is not None:
            self.on_page_selected(page)
        return page

    def select_pages(self, pages: Sequence[T], kind: Callable[[T], object]) -> Sequence[T]:
        """Return the page that --page selects, or else all pages, which must then agree in size and type.

        `kind` returns a page's size and type, as any value that can be compared.
        A format whose pages always have the same size and type need not call this, as --page is also applied later.
        """
        page_index = self.select_page_index(len(pages))
        if page_index is not None:
            return pages[page_index : page_index + 1]
        first_kind = kind(pages[0])
        if any(kind(page) != first_kind for page in pages[1:]):
            raise self.unlike_pages_error(len(pages))
        return pages


def requested_page(name: str, count: int, options: ReadOptions) -> int | None:
    """Return the index that --page selects among `count` pages. Return None without --page, or for a single page."""
    if options.page is None or count <= 1:
        return None
    if options.page >= count:
        raise ReadError(f"{name}: has no page {options.page}; use --page 0 to {count - 1}")
    return options.page


def select_parts(request: ReadRequest, names: Sequence[str]) -> list[str]:
    """Return the names of the parts that `--select part=` keeps, in the order asked for, or else all of them.

    Parts are the different things in one file: FITS extensions or EXR parts that have different names. `names` must be
    distinct. If the only name is "", the option does not apply to this file.
    """
    for selection in request.options.select:
        if selection.axis == "part" and any(names):
            selected = list[str]()
            for selector in selection.which:
                selected += _match_parts(request, names, selector)
            names = selected
    return list(dict.fromkeys(names))


def _match_parts(request: ReadRequest, names: Sequence[str], selector: str) -> list[str]:
    """Return the parts that a name, an index or a range of indices stands for. Raise an OperandError for none."""
    from imgops.core.channel_names import resolve_selection

    if selector in names:
        return [selector]
    if same_but_for_case := [name for name in names if name.casefold() == selector.casefold()]:
        return same_but_for_case
    is_too_long = re.search(r"[0-9]{10}", selector)  # the index of a part has at most nine digits
    if not is_too_long and (indices := resolve_selection(selector, len(names))):
        return [names[index] for index in indices]
    raise OperandError(f"{request.name}: has no part {selector}; give --select part= one of {', '.join(names)}")


def add_durations(metadata: Metadata, seconds: Sequence[float]) -> Metadata:
    """Return the metadata with how long each frame of an animation is shown.

    Durations that are all 0 are left out, because that is what writers store when they were given no timing.
    """
    if len(seconds) > 1 and any(seconds):
        return metadata._replace(durations=tuple(seconds))
    return metadata


class ImageSpan(NamedTuple):
    """Where one PNG or JPEG lies in a file that may hold several, and what its header says about later images."""

    start: int
    end: int
    has_end_marker: bool  # without one, `end` is only where the search for the next image starts
    sample_count: int  # rows × columns × channels
    is_photo: bool = False  # the image comes from a camera, which may have appended a preview or a depth map
    listed_offsets: frozenset[int] = frozenset()  # where its header says that such appended images start
    listed_lengths: frozenset[int] = frozenset()  # how long its header says that they are


class ChangeDetector:
    """Detects that an open file has been written to. Renaming, linking or replacing it does not count."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file = file
        self._path = path
        self._last_status = os.fstat(file.fileno())

    def has_changed(self) -> bool:
        """Return whether the file's bytes may have changed since this detector was made."""
        if self._file.closed:  # whatever is decoded now was read before it was closed
            return False
        before = self._last_status
        now = os.fstat(self._file.fileno())
        if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            return True
        if now.st_ctime_ns == before.st_ctime_ns:
            return False

        # A writer can restore the modification time, but not the change time. A rename, a new link, chmod and chown
        # move the change time too, so a new change time means a write only if none of those has happened.
        if _links_and_permissions(now) == _links_and_permissions(before) and self._is_still_at_path(now):
            return True
        self._last_status = now
        return False

    def _is_still_at_path(self, status: os.stat_result) -> bool:
        """Return whether the path still leads to the open file, whose status this is."""
        try:
            return os.path.samestat(status, os.stat(self._path))
        except OSError:
            return False


def _links_and_permissions(status: os.stat_result) -> tuple[int, ...]:
    """Return a file's number of links, mode, owner and group."""
    return status.st_nlink, status.st_mode, status.st_uid, status.st_gid


@contextmanager
def guard_reading(name: str, title: str, detector: ChangeDetector | None = None) -> Iterator[None]:
    """Turn any exception in the block into an ImgopsError, and raise a ReadError if the file has changed.

    `name` is the file's name and `title` its format's. A change is reported in place of any other error, because it may
    be that error's cause.
    """

    def require_unchanged() -> None:
        if detector and detector.has_changed():
            raise ReadError(f"{name}: changed while it was read; run again when nothing writes to it")

    try:
        yield
    except Exception as error:
        require_unchanged()
        if isinstance(error, ImgopsError):
            raise
        raise _as_read_error(error, name, title) from error
    require_unchanged()


def _as_read_error(error: Exception, name: str, title: str) -> ReadError:
    """Return the ReadError that explains a decoder's exception to the user."""
    if isinstance(error, MemoryError):
        return ReadError(
            f"{name}: there is not enough memory to decode it; free some, "
            "or use an uncompressed TIFF or an NPY file, which imgops reads a piece at a time"
        )
    if isinstance(error, NotImplementedError):
        return ReadError(f"{name}: this kind of {title} cannot be read ({error}); {_CONVERT_ELSEWHERE}")
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # EINVAL is a seek to a damaged offset
        return ReadError(f"{name}: cannot be read: {error.strerror}")
    cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH] or type(error).__name__
    return ReadError(f"{name}: the {title} file is damaged or cut off ({cause}); get a whole copy")
