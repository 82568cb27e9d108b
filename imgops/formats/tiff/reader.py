"""Reading TIFF, page by page and in bands."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import tifffile

from imgops.formats.shared.protocol import Request, Target, row_reader
from imgops.formats.shared.quiet import captured_logs
from imgops.formats.shared.regions import SharedFile
from imgops.formats.shared.samples import orient, upright
from imgops.formats.tiff import metadata as tiff_metadata
from imgops.formats.tiff.rows import Layout, Mapper, Page, PageRows
from imgops.model import Array, Decoded, Encoder, Reader, Source, whole
from imgops.spec.header import Header, Place

_OVERVIEW_OR_MASK = 0b101
_ORIENTATION, _PALETTE, _SUB_IFDS, _DNG_VERSION = 274, 320, 330, 50706
# tifffile only logs some damage. Its other warnings are about metadata, and intact files cause them too.
_GRAVE_WARNING = re.compile("missing required tags|incompletely written|could not read all values|first page")


class TiffSource(Source):
    streams = True

    def __init__(self, header: Header, pages: Sequence[Page]) -> None:
        self.header, self._pages = header, pages
        layout = pages[0].layout
        self.footprint = 0 if layout.raw else 2 * layout.held_rows * layout.planes * layout.row_bytes

    def reader(self, threads: int = 1) -> Reader:
        current: tuple[int, PageRows] | None = None
        mapper: Mapper = map
        if threads > 1 and self._pages[0].layout.across > 1:
            from concurrent.futures import ThreadPoolExecutor

            mapper = ThreadPoolExecutor(threads).map  # its threads end with the pass, when it is collected

        def read_rows(index: int, top: int, bottom: int) -> Array:
            nonlocal current
            page = self._pages[index]
            if current is None or current[0] != index:
                current = index, PageRows(page, mapper)
            return page.layout.colour.true(current[1].read(top, bottom))

        return row_reader(read_rows)


def _raise_logged(records: list[logging.LogRecord]) -> None:
    for record in records:
        if record.levelno >= logging.ERROR or _GRAVE_WARNING.search(record.getMessage()):
            raise ValueError(re.sub(r"<[^<>]*> ?", "", record.getMessage()))


def _stacked_behind(tiff: Any, page: Any) -> int:
    """How many images a file with one directory holds. ImageJ and MetaMorph write long stacks like that."""
    if page.is_imagej and page.is_contiguous:
        return int((tiff.imagej_metadata or {}).get("images", 1))
    if page.is_stk or '"truncated": true' in page.description:
        return int(tiff.series[0].size // page.size)
    return 1


def _directories(request: Request, tiff: Any) -> list[tuple[Any, Sequence[int], Sequence[int], int]]:
    """Each image: a page that is like it, and its own offsets, byte counts and number."""
    alike: dict[object, Any] = {}
    found, visited = [], set()
    for number, page in enumerate(tiff.pages):
        if page.offset in visited:  # tifffile would go round for ever
            raise ValueError("its pages form a loop")
        visited.add(page.offset)
        tags = page.keyframe.tags
        if _DNG_VERSION in tags or (page.subfiletype & 1 and _SUB_IFDS in tags and not number):
            raise request.unsupported("camera raw", "develop it to TIFF first")
        palette = tags[_PALETTE].value.tobytes() if _PALETTE in tags else None
        key = (
            page.hash,
            page.subfiletype,
            tags.valueof(_ORIENTATION),
            palette,
            page.jpegtables,
            tags.valueof(tiff_metadata.NODATA),
        )
        found.append((alike.setdefault(key, page.keyframe), page.dataoffsets, page.databytecounts, number))
    if not found:
        raise ValueError("it has no pages")
    # Overviews are passed over, unless the writer has marked every page as one.
    found = [each for each in found if not each[0].subfiletype & _OVERVIEW_OR_MASK] or found
    page, offsets, counts, number = found[0]
    if len(found) == 1 and (images := _stacked_behind(tiff, page)) > 1:
        if not page.is_contiguous:
            raise request.unsupported("a compressed stack in one TIFF directory")
        if "page" not in request.options and offsets[0] + images * page.nbytes > tiff.filehandle.size:
            raise ValueError(f"it is too short for the {images} images it describes; --page 0 reads the first")
        held = min(images, tiff.filehandle.size // page.nbytes + 1)
        found = [(page, [offset + i * page.nbytes for offset in offsets], counts, number) for i in range(held)]
    return found


def _kind(layout: Layout) -> object:
    """What must agree for pages to form a stack."""
    form = layout.colour.form
    return (
        form.shape,
        form.dtype,
        form.alpha,
        layout.page.tags.valueof(_ORIENTATION, 1),
        layout.page.tags.valueof(tiff_metadata.NODATA),
    )


def open_source(request: Request) -> Source:
    file = SharedFile(request.file)
    request.file.seek(0)
    with captured_logs() as records:
        # OME's and ScanImage's own readers would pull in other files, or guess where pages are.
        tiff = tifffile.TiffFile(request.file, is_ome=False, is_scanimage=False)
        every = _directories(request, tiff)
        _raise_logged(records)
        chosen = request.pick(every, lambda each: None)
        layouts = {key: Layout(request, page, file) for key, page in {id(page): page for page, *_ in chosen}.items()}
        kinds = {key: _kind(layout) for key, layout in layouts.items()}
        request.pick(chosen, lambda each: kinds[id(each[0])])
        pages = [layouts[id(page)].place(offsets, counts, number) for page, offsets, counts, number in chosen]
        first, colour = pages[0].layout.page, pages[0].layout.colour
        metadata = tiff_metadata.read(tiff, first, request.file, len(every))._replace(bands=colour.bands)
        form = colour.form._replace(
            shape=(len(pages), *colour.form.shape[1:]),
            nodata=tiff_metadata.nodata(first, colour.form.dtype)
            if colour.as_stored or request.options["palette_index"]
            else None,
            place=Place(tiff_metadata.grid(first)),
        )
    source = TiffSource(Header(request.name, form, "tif", metadata), pages)
    header, orientation = upright(source.header, not request.options["no_orient"])
    if orientation == 1:
        return source
    request.limit(form.shape)
    return Decoded(header, lambda: orient(source.reader()(whole(form.shape)), orientation))


def encoder(target: Target) -> Encoder:
    from imgops.formats.tiff.writer import TiffEncoder

    return TiffEncoder(target)
