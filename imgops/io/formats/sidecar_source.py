"""Wraps an image of any format in a source that has the header and the validity mask that its sidecars give it.

Sidecars are metadata files beside the image; `Sidecars` lists their kinds. Most give georeferencing: a coordinate
reference system (CRS), and a transform from pixels to it. A transform is affine, or a list of control points, or an RPC
(rational polynomial coefficients) camera model. Nodata is a sample value that marks a pixel as missing.

The precedence is GDAL's: an .aux.xml overrides the image's own tags, and those override a .tab or a world file.
`geo/sidecars.py` parses the files. This module is among the formats because it needs the TIFF code: a .msk is a TIFF,
and a header keeps its georeferencing as GeoTIFF tags.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO
from xml.etree import ElementTree

import numpy as np

from imgops.core.arrays import Array, Reader, Region
from imgops.core.header import Header, Metadata
from imgops.core.options import ReadOptions
from imgops.core.source import Source, SourceWrapper
from imgops.errors import ImgopsError, ReadError
from imgops.io.formats.file_source import FileSource
from imgops.io.formats.shared.reading import ChangeDetector, ReadRequest, guard_reading
from imgops.io.formats.tiff import reader as tiff_reader
from imgops.io.formats.tiff.metadata import get_tiff_metadata, replace_georeferencing
from imgops.io.formats.tiff.rows import differs_from_colour, mask_header
from imgops.io.geo import crs
from imgops.io.geo.find_sidecars import Sidecars
from imgops.io.geo.grid import RPC_TERMS, Transform, is_affine
from imgops.io.geo.nodata import NonNumericNodata
from imgops.io.geo.sidecars import (
    AuxXml,
    read_arcgis_epsg_code,
    read_mapinfo_tab,
    read_rpc_file,
    read_world_file,
    require_ignorable_erdas_aux,
)
from imgops.io.metadata.exif_xmp import merge_exif

_PNG_DEPTH_OFFSET = 24  # of the bit depth in a PNG file; the colour type follows it
_PNG_PALETTE = 3  # a colour type


class _SidecarSource(SourceWrapper):
    """An image with the header that its sidecars give it, and perhaps with a mask from one of them."""

    def __init__(self, inner: Source, header: Header, mask: Source | None) -> None:
        super().__init__(inner, header)
        self._sidecar_mask = mask
        self.mask = mask or self.mask

    def wrap(self, related: Source) -> Source:
        """Give the image's premultiplied view the header from the sidecars too."""
        premultiplied_header = self.header._replace(spec=self.header.spec._replace(premultiplied=True))
        return _SidecarSource(related, premultiplied_header, None)

    def wrap_mask(self, mask: Source) -> Source:
        """Return the image's own mask unchanged, because sidecars move no pixels."""
        return mask

    def close(self) -> None:
        if self._sidecar_mask:
            self._sidecar_mask.close()
        super().close()


class _ColourMask(SourceWrapper):
    """The mask of an image in which the pixels of one colour are missing."""

    def __init__(self, image: Source, colour: Sequence[float]) -> None:
        super().__init__(image, mask_header(image.header))
        self._colour = colour

    def wrap(self, related: Source) -> None:
        """Return None, because a mask has no mask or premultiplied view of its own."""

    def reader(self, threads: int = 1) -> Reader:
        read_image = self.inner.reader(threads)
        channels = slice(0, len(self._colour))

        def read_mask(region: Region) -> Array:
            return differs_from_colour(read_image((*region[:3], channels)), self._colour) * np.uint8(255)

        return read_mask

    def close(self) -> None:
        """Leave the image open: the source that has this mask closes it."""


def open_with_sidecars(source: Source, request: ReadRequest, sidecars: Sidecars) -> Source:
    """Read the sidecars, and return the source wrapped with what they change, or itself if they change nothing."""
    header = _apply_sidecars_before_aux_xml(source.header, request, sidecars)

    mask: Source | None = None
    if sidecars.aux:
        with _reading_sidecar(request, sidecars.aux) as name:
            aux = AuxXml(sidecars.aux, name, request.options)
            header = _apply_aux_xml(header, aux, request, name)
        if 0 < len(aux.nodata_colour) <= header.spec.shape[-1] and not header.spec.has_mask:
            mask = _ColourMask(source, aux.nodata_colour)

    header = _apply_fallback_sidecars(header, request, sidecars)

    if sidecars.mask and not header.spec.has_mask and not request.options.no_geo:
        with _reading_sidecar(request, sidecars.mask) as name, ExitStack() as close_on_error:
            _require_stored_orientation(header, request, name)
            file = close_on_error.enter_context(open(sidecars.mask, "rb"))
            mask = _open_mask_file(file, sidecars.mask, header, name, request.options)
            close_on_error.pop_all()
    if mask:
        header = header._replace(spec=header.spec._replace(has_mask=True))
    return source if header == source.header else _SidecarSource(source, header, mask)


@contextmanager
def _reading_sidecar(request: ReadRequest, path: str) -> Iterator[str]:
    """Yield a sidecar's name for messages, and turn any error in reading it into a ReadError with that name.

    The name has the image's folder as the user typed it.
    """
    name = os.path.join(os.path.dirname(request.name), os.path.basename(path))
    try:
        yield name
    except ImgopsError:
        raise
    except OSError as error:
        raise ReadError(f"{name}: cannot be read: {error.strerror}") from None
    except NonNumericNodata as error:
        raise ReadError(f"{name}: {error} is not supported; set it to a number, or use --no-geo") from None
    except (ValueError, LookupError, ElementTree.ParseError) as error:  # an unknown encoding is a LookupError
        raise ReadError(f"{name}: cannot be applied to its image ({error}); correct or remove it") from None


def _apply_sidecars_before_aux_xml(header: Header, request: ReadRequest, sidecars: Sidecars) -> Header:
    """Return the header after applying the sidecars that outrank the image's own tags but not an .aux.xml."""
    if sidecars.rpc and _accepts_rpc(header):
        with _reading_sidecar(request, sidecars.rpc) as name:
            header = _apply_transform(header, read_rpc_file(sidecars.rpc), request, name)
    if sidecars.arcgis_xml:
        with _reading_sidecar(request, sidecars.arcgis_xml):
            code = read_arcgis_epsg_code(sidecars.arcgis_xml)
        if code:
            header = replace_georeferencing(header, None, crs.parse_crs(f"EPSG:{code}"))
    if sidecars.erdas_aux and not sidecars.aux and not request.options.no_geo:
        with _reading_sidecar(request, sidecars.erdas_aux) as name:
            require_ignorable_erdas_aux(sidecars.erdas_aux, name, request.options)
    return header


def _apply_aux_xml(header: Header, aux: AuxXml, request: ReadRequest, name: str) -> Header:
    """Return the header with everything that an .aux.xml declares, except for its nodata colour."""
    if _accepts_rpc(header) and (camera_model := aux.read_rpc()):
        header = _apply_transform(header, camera_model, request, name)
    if aux.transform:
        _require_stored_orientation(header, request, name)
    if aux.describes_stored_values and _converts_samples(header, request):
        raise _converted_samples_error(header, aux, request, name)
    header = header._replace(spec=aux.apply_to_spec(header.spec))
    crs_keys = aux.read_crs()
    return replace_georeferencing(header, aux.transform, crs_keys) if aux.transform or crs_keys else header


def _converted_samples_error(header: Header, aux: AuxXml, request: ReadRequest, name: str) -> ReadError:
    """Return the error for an .aux.xml that describes samples which are converted as they are read.

    It offers only the options that help with this file.
    """
    remedies = []
    if _has_expanded_palette(header, request):
        remedies.append("read the palette's indices with --palette-index")
    if aux.has_scaling:
        remedies.append("remove its Scale and Offset, and any NoDataValue")
    else:
        remedies.append("ignore the nodata with --no-geo")
    what = "scale or offset" if aux.has_scaling else "nodata"
    return ReadError(
        f"{name}: its {what} is for stored values, which are converted as they are read; {', or '.join(remedies)}"
    )


def _apply_fallback_sidecars(header: Header, request: ReadRequest, sidecars: Sidecars) -> Header:
    """Return the header with a .tab or a world file applied. As in GDAL, an existing affine transform wins."""
    prefers_world_file = header.format == "jpg" and sidecars.world
    if sidecars.mapinfo and not prefers_world_file and not is_affine(_get_transform(header)):
        with _reading_sidecar(request, sidecars.mapinfo) as name:
            header = _apply_mapinfo_tab(header, sidecars.mapinfo, request, name)
    if sidecars.world and not is_affine(_get_transform(header)):
        with _reading_sidecar(request, sidecars.world) as name:
            header = _apply_transform(header, read_world_file(sidecars.world), request, name)
    return header


def _apply_mapinfo_tab(header: Header, path: str, request: ReadRequest, name: str) -> Header:
    """Return the header with a .tab's transform, and with its coordinate system if the image has none."""
    transform, crs_text = read_mapinfo_tab(path)
    header = _apply_transform(header, transform, request, name)
    image_crs_name = crs.crs_name(crs.canonical_keys(get_tiff_metadata(header.metadata).georeference.keys))
    if image_crs_name or request.options.ignore_place or not crs_text:
        return header
    return replace_georeferencing(header, None, crs.parse_crs(crs_text))


def _apply_transform(header: Header, transform: Transform, request: ReadRequest, name: str) -> Header:
    """Return the header with the transform from the sidecar called `name`."""
    _require_stored_orientation(header, request, name)
    return replace_georeferencing(header, transform)


def _open_mask_file(file: BinaryIO, path: str, header: Header, name: str, options: ReadOptions) -> Source:
    """Open a .msk as the mask of the image with this header. It must be one uint8 channel of the image's size."""
    detector = ChangeDetector(file, path)
    with guard_reading(name, "TIFF", detector):
        mask = tiff_reader.open_source(ReadRequest(file, name, "tif", ReadOptions(max_pixels=options.max_pixels), path))
    spec = mask.header.spec
    if spec.shape[-1] > 1:
        raise ReadError(f"{name}: a GDAL mask for each band is not supported; give the bands one mask, or use --no-geo")
    if spec.shape[:3] != header.spec.shape[:3] or spec.dtype != "uint8":
        raise ValueError(f"it is {spec.describe()}, of {spec.dtype}")
    return FileSource(mask, file, "TIFF", detector, None)


def _get_transform(header: Header) -> Transform:
    """Return the transform of the header's grid, or an empty tuple if it has none."""
    return header.spec.placement.grid.transform if header.spec.placement.grid else ()


def _accepts_rpc(header: Header) -> bool:
    """Return whether a camera model would be used: the image has no affine transform and no control points."""
    return len(_get_transform(header)) in (0, RPC_TERMS)


def _require_stored_orientation(header: Header, request: ReadRequest, name: str) -> None:
    """Raise a ReadError if the image is rotated or flipped as it is read, as a sidecar describes the stored pixels."""
    exif_orientation = merge_exif(Metadata(), header.metadata.exif).orientation
    is_reoriented = get_tiff_metadata(header.metadata).is_reoriented or exif_orientation != header.metadata.orientation
    if is_reoriented and not request.options.no_orient:
        raise ReadError(
            f"{name}: describes the pixels as they are stored, but the image's orientation tag rotates or flips them; "
            "use --no-orient"
        )


def _converts_samples(header: Header, request: ReadRequest) -> bool:
    """Return whether the samples that are read may differ from the stored ones, which a sidecar's values refer to."""
    if get_tiff_metadata(header.metadata).is_converted or _has_expanded_palette(header, request):
        return True
    if header.format != "png":
        return False
    depth, colour_type = _read_png_kind(request)
    return depth < 8 and colour_type != _PNG_PALETTE  # such samples are scaled up to 8 bits


def _has_expanded_palette(header: Header, request: ReadRequest) -> bool:
    """Return whether the image may have a palette whose colours are read in place of the stored indices."""
    if header.spec.has_coloured_palette:
        return True
    if request.options.palette_index:
        return False
    if header.format == "png":
        _, colour_type = _read_png_kind(request)
        return colour_type == _PNG_PALETTE
    return header.format in ("gif", "bmp") and header.spec.shape[-1] == 1


def _read_png_kind(request: ReadRequest) -> tuple[int, int]:
    """Return a PNG file's bit depth and colour type."""
    assert request.path  # only a file has sidecars
    with open(request.path, "rb") as file:
        file.seek(_PNG_DEPTH_OFFSET)
        depth, colour_type = file.read(2)
    return depth, colour_type
