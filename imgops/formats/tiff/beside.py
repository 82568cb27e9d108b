"""Applies GDAL's sidecars to an image of any format. As in GDAL, an .aux.xml outranks the image's own tags, and
those outrank a world file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

import numpy as np

from imgops.errors import ImgopsError, ReadError
from imgops.formats.file_source import FileSource
from imgops.formats.shared.guard import Watch, reading
from imgops.formats.shared.metadata import with_exif
from imgops.formats.shared.request import Request
from imgops.formats.tiff import geo, grid, reader
from imgops.formats.tiff.aux_xml import AuxXml
from imgops.formats.tiff.metadata import TiffMetadata
from imgops.formats.tiff.source import differs_from, mask_header
from imgops.model import Reader, Source
from imgops.spec.header import Header, Metadata
from imgops.spec.options import Options
from imgops.spec.sidecars import Sidecars

_PNG_DEPTH_OFFSET, _PNG_PALETTE = 24, 3


class _WithSidecars(Source):
    def __init__(self, source: Source, header: Header, mask: Source | None) -> None:
        self._source, self.header, self._own_mask = source, header, mask
        self.mask = mask or source.mask
        self.reads_like(source)
        if source.premultiplied:
            stored = header._replace(form=header.form._replace(premultiplied=True))
            self.premultiplied = _WithSidecars(source.premultiplied, stored, None)

    def reader(self, threads: int = 1) -> Reader:
        return self._source.reader(threads)

    def close(self) -> None:
        if self._own_mask:
            self._own_mask.close()
        self._source.close()


class _ColourMask(Source):
    """Pixels of one colour are missing."""

    def __init__(self, source: Source, colour: Sequence[float]) -> None:
        self._source, self._colour, self.header = source, colour, mask_header(source.header)
        self.reads_like(source)

    def reader(self, threads: int = 1) -> Reader:
        read, bands = self._source.reader(threads), slice(0, len(self._colour))
        return lambda region: differs_from(read((*region[:3], bands)), self._colour) * np.uint8(255)


def _shown(request: Request, path: str) -> str:
    """A sidecar's name, as its image's was typed."""
    return os.path.join(os.path.dirname(request.name), os.path.basename(path))


@contextmanager
def _understood(name: str) -> Iterator[None]:
    try:
        yield
    except ImgopsError:
        raise
    except OSError as error:
        raise ReadError(f"{name}: cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, ElementTree.ParseError) as error:
        raise ReadError(f"{name}: cannot be applied to its image ({error}); mend or remove it") from None


def _own(header: Header) -> TiffMetadata:
    return header.metadata.tiff or TiffMetadata()


def _require_stored_orientation(header: Header, request: Request, name: str) -> None:
    by_exif = with_exif(Metadata(), header.metadata.exif).orientation != header.metadata.orientation
    if not request.options["no_orient"] and (_own(header).turned or by_exif):
        raise ReadError(f"{name}: speaks of the stored pixels, which the image's orientation turns; use --no-orient")


def _is_converted(header: Header, request: Request) -> bool:
    """Whether the samples that are read may be others than the stored ones, of which GDAL speaks."""
    indexed = header.format in ("gif", "bmp") and header.form.shape[-1] == 1
    if header.format == "png" and request.path:
        with open(request.path, "rb") as file:
            file.seek(_PNG_DEPTH_OFFSET)
            depth, colour_type = file.read(2)
        if depth < 8 and colour_type != _PNG_PALETTE:
            return True
        indexed = colour_type == _PNG_PALETTE
    return _own(header).converted or header.form.coloured_palette or (indexed and not request.options["palette_index"])


def _world_transform(path: str) -> grid.Transform:
    terms = Path(path).read_text("utf-8-sig").replace(",", ".").split()[:6]
    if len(terms) < 6:
        raise ValueError("a world file has six numbers")
    a, d, b, e, east, north = map(float, terms)
    return grid.from_centres((a, b, east, d, e, north))


def _with_aux(header: Header, aux: AuxXml, request: Request, name: str) -> Header:
    if aux.transform:
        _require_stored_orientation(header, request, name)
    if aux.speaks_of_values and _is_converted(header, request):
        raise ReadError(
            f"{name}: its nodata, scale or offset is for stored values, which are converted as they are read; "
            "use --palette-index for a palette, or --no-geo to ignore nodata"
        )
    return aux.applied_to(header)


def _mask_of(file: BinaryIO, path: str, header: Header, name: str, options: Options) -> Source:
    watch = Watch(file, path)
    with reading(name, "TIFF", watch):
        mask = reader.open_source(Request(file, name, "tif", Options(max_pixels=options["max_pixels"]), path))
    if mask.header.form.shape[-1] > 1:
        raise ReadError(f"{name}: a GDAL mask for each band is not supported; give the bands one mask, or use --no-geo")
    if (mask.header.form.shape[:3], mask.header.form.dtype) != (header.form.shape[:3], "uint8"):
        raise ValueError(f"it is {mask.header.form.describe()}, of {mask.header.form.dtype}")
    return FileSource(mask, file, "TIFF", watch, None)


def apply(source: Source, request: Request, found: Sidecars) -> Source:
    header = source.header
    mask: Source | None = None
    if found.aux:
        with _understood(name := _shown(request, found.aux)):
            aux = AuxXml(found.aux, name, request.options["no_geo"])
            header = _with_aux(header, aux, request, name)
        if 0 < len(aux.missing_colour) <= header.form.shape[-1] and not header.form.masked:
            mask = _ColourMask(source, aux.missing_colour)
    if found.world and not (header.form.place.grid and grid.is_affine(header.form.place.grid.transform)):
        with _understood(name := _shown(request, found.world)):
            _require_stored_orientation(header, request, name)
            header = geo.placed(header, _world_transform(found.world))
    if found.mask and not header.form.masked and not request.options["no_geo"]:
        with _understood(name := _shown(request, found.mask)), ExitStack() as on_error:
            _require_stored_orientation(header, request, name)
            mask = _mask_of(on_error.enter_context(open(found.mask, "rb")), found.mask, header, name, request.options)
            on_error.pop_all()
    if mask:
        header = header._replace(form=header.form._replace(masked=True))
    return source if header == source.header else _WithSidecars(source, header, mask)
