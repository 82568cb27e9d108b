"""Applies GDAL's sidecars to an image of any format. As in GDAL, an .aux.xml outranks the image's own tags, and
those outrank a .tab or a world file."""

import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

import numpy as np

from imgops.core.arrays import Reader
from imgops.core.header import Header, Metadata
from imgops.core.options import ReadOptions
from imgops.core.source import Source, SourceWrapper
from imgops.errors import ImgopsError, ReadError
from imgops.io.find_sidecars import Sidecars
from imgops.io.formats.file_source import FileSource
from imgops.io.formats.shared.guard import Watch, reading
from imgops.io.formats.shared.metadata import with_exif
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tiff import crs, gdal, geo, grid, mapinfo, reader, rpc
from imgops.io.formats.tiff.aux_xml import AuxXml
from imgops.io.formats.tiff.geokeys import USER_DEFINED
from imgops.io.formats.tiff.metadata import TiffMetadata
from imgops.io.formats.tiff.source import differs_from, mask_header

_PNG_DEPTH_OFFSET, _PNG_PALETTE = 24, 3
_ERDAS_PLACE, _ERDAS_NODATA = re.compile(rb"(?:Map_Info|MapToPixelXForm)\0"), re.compile(rb"Eimg_NonInitializedValue\0")
_ARCGIS_CODE = re.compile(r"""<refSysID\b[^>]*>\s*<identCode\b[^>]*\scode=["'](\d{1,9})""")


class _WithSidecars(SourceWrapper):
    """An image with the header that its sidecars give it, and perhaps with a mask from one of them."""

    def __init__(self, inner: Source, header: Header, mask: Source | None) -> None:
        super().__init__(inner, header)
        self._own_mask = mask
        self.mask = mask or self.mask

    def wrap(self, view: Source) -> Source:
        stored = self.header._replace(spec=self.header.spec._replace(premultiplied=True))
        return _WithSidecars(view, stored, None)

    def wrap_mask(self, mask: Source) -> Source:
        return mask

    def close(self) -> None:
        if self._own_mask:
            self._own_mask.close()
        super().close()


class _ColourMask(SourceWrapper):
    """The mask of an image in which the pixels of one colour are missing."""

    def __init__(self, image: Source, colour: Sequence[float]) -> None:
        super().__init__(image, mask_header(image.header))
        self._colour = colour

    def wrap(self, view: Source) -> None:
        """A mask has no mask or premultiplied view of its own."""

    def reader(self, threads: int = 1) -> Reader:
        read, bands = self.inner.reader(threads), slice(0, len(self._colour))
        return lambda region: differs_from(read((*region[:3], bands)), self._colour) * np.uint8(255)

    def close(self) -> None:
        """Leave the image open: the source that has this mask closes it."""


def _shown(request: ReadRequest, path: str) -> str:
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
    except gdal.NoNumber as error:
        raise ReadError(f"{name}: {error} is not supported; set it to a number, or use --no-geo") from None
    except (ValueError, LookupError, ElementTree.ParseError) as error:  # an unknown encoding is a LookupError
        raise ReadError(f"{name}: cannot be applied to its image ({error}); mend or remove it") from None


def _own(header: Header) -> TiffMetadata:
    return header.metadata.tiff or TiffMetadata()


def _require_stored_orientation(header: Header, request: ReadRequest, name: str) -> None:
    by_exif = with_exif(Metadata(), header.metadata.exif).orientation != header.metadata.orientation
    if not request.options.no_orient and (_own(header).turned or by_exif):
        raise ReadError(f"{name}: speaks of the stored pixels, which the image's orientation turns; use --no-orient")


def _is_converted(header: Header, request: ReadRequest) -> bool:
    """Whether the samples that are read may be others than the stored ones, of which GDAL speaks."""
    indexed = header.format in ("gif", "bmp") and header.spec.shape[-1] == 1
    if header.format == "png" and request.path:
        with open(request.path, "rb") as file:
            file.seek(_PNG_DEPTH_OFFSET)
            depth, colour_type = file.read(2)
        if depth < 8 and colour_type != _PNG_PALETTE:
            return True
        indexed = colour_type == _PNG_PALETTE
    return _own(header).converted or header.spec.coloured_palette or (indexed and not request.options.palette_index)


def _world_transform(path: str) -> grid.Transform:
    terms = Path(path).read_text("utf-8-sig").replace(",", ".").split()[:6]
    if len(terms) < 6:
        raise ValueError("a world file has six numbers")
    a, d, b, e, east, north = map(float, terms)
    return grid.from_centres((a, b, east, d, e, north))


def _transform_of(header: Header) -> grid.Transform:
    return header.spec.place.grid.transform if header.spec.place.grid else ()


def _takes_camera(header: Header) -> bool:
    """Tell whether an RPC model would be what places the image: it has no grid and no control points."""
    return len(_transform_of(header)) in (0, grid.RPC_TERMS)


def _placed(header: Header, transform: grid.Transform, request: ReadRequest, name: str) -> Header:
    """Return the header with the transform of the sidecar that has this name."""
    _require_stored_orientation(header, request, name)
    return geo.placed(header, transform)


def _require_idle_erdas_aux(path: str, name: str, options: ReadOptions) -> None:
    """Refuse an ERDAS .aux that GDAL would take a place or nodata from, not just statistics or overviews."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if _ERDAS_NODATA.search(data):
            stated, way_out = "nodata", "--no-geo"
        elif _ERDAS_PLACE.search(data) and not options.ignore_place:
            stated, way_out = "a place", "--ignore-metadata place"
        else:
            return
    raise ReadError(
        f"{name}: {stated} in an ERDAS .aux is not supported; convert the image with gdal_translate, or use {way_out}"
    )


def _with_mapinfo(header: Header, text: str, request: ReadRequest, name: str) -> Header:
    """Return the header with a .tab's place. Its coordinate system serves only where the image has none."""
    header = _placed(header, mapinfo.transform(text), request, name)
    has_system = crs.name_of(crs.comparable(_own(header).georeference.keys))
    if has_system or request.options.ignore_place or not (system := mapinfo.system(text)):
        return header
    return geo.placed(header, None, crs.keys_of_srs(system))


def _with_those_before_aux(header: Header, request: ReadRequest, found: Sidecars) -> Header:
    """Apply the sidecars that outrank the image's own tags, but not an .aux.xml."""
    if found.rpc and _takes_camera(header):
        with _understood(name := _shown(request, found.rpc)):
            header = _placed(header, rpc.of_text(Path(found.rpc).read_text("latin-1")), request, name)
    if found.arcgis_xml:
        with _understood(_shown(request, found.arcgis_xml)):
            code = _ARCGIS_CODE.search(Path(found.arcgis_xml).read_text("latin-1"))
        if code and 0 < int(code[1]) < USER_DEFINED:
            header = geo.placed(header, None, crs.keys_of_srs(f"EPSG:{code[1]}"))
    if found.erdas_aux and not found.aux and not request.options.no_geo:
        with _understood(name := _shown(request, found.erdas_aux)):
            _require_idle_erdas_aux(found.erdas_aux, name, request.options)
    return header


def _with_missing_grid(header: Header, request: ReadRequest, found: Sidecars) -> Header:
    """Apply the sidecars that GDAL turns to only where the image has no grid."""
    world_comes_first = header.format == "jpg" and found.world
    if found.mapinfo and not world_comes_first and not grid.is_affine(_transform_of(header)):
        with _understood(name := _shown(request, found.mapinfo)):
            header = _with_mapinfo(header, Path(found.mapinfo).read_text("latin-1"), request, name)
    if found.world and not grid.is_affine(_transform_of(header)):
        with _understood(name := _shown(request, found.world)):
            header = _placed(header, _world_transform(found.world), request, name)
    return header


def _with_aux(header: Header, aux: AuxXml, request: ReadRequest, name: str) -> Header:
    if _takes_camera(header) and (camera := aux.camera()):
        header = _placed(header, camera, request, name)
    if aux.transform:
        _require_stored_orientation(header, request, name)
    if aux.speaks_of_values and _is_converted(header, request):
        raise ReadError(
            f"{name}: its nodata, scale or offset is for stored values, which are converted as they are read; "
            "use --palette-index for a palette, or --no-geo to ignore nodata"
        )
    return aux.applied_to(header)


def _mask_of(file: BinaryIO, path: str, header: Header, name: str, options: ReadOptions) -> Source:
    watch = Watch(file, path)
    with reading(name, "TIFF", watch):
        mask = reader.open_source(ReadRequest(file, name, "tif", ReadOptions(max_pixels=options.max_pixels), path))
    if mask.header.spec.shape[-1] > 1:
        raise ReadError(f"{name}: a GDAL mask for each band is not supported; give the bands one mask, or use --no-geo")
    if (mask.header.spec.shape[:3], mask.header.spec.dtype) != (header.spec.shape[:3], "uint8"):
        raise ValueError(f"it is {mask.header.spec.describe()}, of {mask.header.spec.dtype}")
    return FileSource(mask, file, "TIFF", watch, None)


def apply(source: Source, request: ReadRequest, found: Sidecars) -> Source:
    header = _with_those_before_aux(source.header, request, found)
    mask: Source | None = None
    if found.aux:
        with _understood(name := _shown(request, found.aux)):
            aux = AuxXml(found.aux, name, request.options)
            header = _with_aux(header, aux, request, name)
        if 0 < len(aux.missing_colour) <= header.spec.shape[-1] and not header.spec.masked:
            mask = _ColourMask(source, aux.missing_colour)
    header = _with_missing_grid(header, request, found)
    if found.mask and not header.spec.masked and not request.options.no_geo:
        with _understood(name := _shown(request, found.mask)), ExitStack() as on_error:
            _require_stored_orientation(header, request, name)
            mask = _mask_of(on_error.enter_context(open(found.mask, "rb")), found.mask, header, name, request.options)
            on_error.pop_all()
    if mask:
        header = header._replace(spec=header.spec._replace(masked=True))
    return source if header == source.header else _WithSidecars(source, header, mask)
