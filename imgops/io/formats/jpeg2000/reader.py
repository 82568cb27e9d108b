"""Opens a JPEG 2000 file, which is either a bare codestream or a JP2 container of boxes.

The codestream is the compressed image. It gives the size and the sample type, and is checked for missing data. The
boxes give the metadata, and say what the components (stored channels) mean. The header box, jp2h, holds colr for the
colour space, cdef for the channels' order and alpha, and pclr and cmap for a palette. OpenJPEG is given only the
codestream, because with the boxes it would apply their colour profile. So the rest of what they say is applied here.
"""

import struct
from functools import cache, partial
from typing import NamedTuple

import imagecodecs
import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.source import Source
from imgops.io.formats.jpeg2000 import markers
from imgops.io.formats.jpeg2000.markers import START, CodestreamParts, SizeSegment
from imgops.io.formats.shared.isobmff import boxes_by_type, end_of_first_file, iter_boxes
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.samples import (
    Palette,
    apply_orientation,
    cmyk_to_rgb,
    declared_bits,
    normalise_alpha,
    orient_header,
    scale_to_8_bits,
)
from imgops.io.formats.shared.sources import ThreadedLazySource
from imgops.io.metadata.colour_space import SRGB_CHUNKS
from imgops.io.metadata.exif_xmp import merge_exif

_HeaderBoxes = dict[bytes, memoryview]  # the body of each box inside the JP2 header box, by kind

# The colour spaces that a colr box gives by number. sYCC is sRGB as brightness and two chroma (colour) components.
_UNKNOWN, _CMYK, _SRGB, _GREY, _SYCC = 0, 12, 16, 17, 18
_LEAST_COMPONENTS = {_CMYK: 4, _SYCC: 3}
_ENUMERATED_METHOD, _PROFILE_METHODS = b"\1", (2, 3)  # a colr box's first byte: a number or a profile follows
_COLR_VALUE_START = 3  # where that box has its colour space or profile
_COLOUR, _ALPHA, _PREMULTIPLIED_ALPHA = range(3)  # kinds of channel in a cdef box
_YCC_TO_RGB = ((1, 1, 1), (0, -0.344136, 1.772), (1.402, -0.714136, 0))
_SUPPORTED_SUBSAMPLING = ([(1, 1), (2, 2), (2, 2)], [(1, 1), (2, 1), (2, 1)])  # chroma at half size, or half width
_UNSIGNED_8_BITS = 7  # as `Component.depth` has it
_MOST_BITS = 31

# These move the packet headers, reorder the packets or shift their bit planes, which `packets` cannot follow.
_UNUSUAL_PACKET_MARKERS = {markers.POC, markers.PPM, markers.PPT, markers.RGN}
_HIGH_THROUGHPUT = 0x40  # the flag in a code block's style that marks HTJ2K, a faster variant of the format

_UUID_BYTES = 16  # a uuid box starts with an identifier that says what it holds
_GEOTIFF_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_EXIF_UUID = b"JpgTiffExif->JP2"
_RESOLUTION_FIELDS = struct.Struct(">HHHHbb")  # pixels a metre, down and across, as fractions and powers of ten


class _Codestream(NamedTuple):
    """A codestream that has been checked, and what its headers declare."""

    data: bytes
    end: int  # the offset after its end marker
    shape: tuple[int, int, int]  # rows, columns and components
    bits: int
    is_signed: bool
    is_subsampled: bool  # its chroma is subsampled, in which case the decoder gives RGB
    may_be_lossy: bool

    @property
    def dtype(self) -> str:
        """The smallest integer type that holds its samples."""
        size = next(size for size in (8, 16, 32) if self.bits <= size)
        return f"int{size}" if self.is_signed else f"uint{size}"


def _is_tile_lossless(size: SizeSegment, parts: CodestreamParts, number: int) -> bool:
    """Return whether a tile's packet headers prove it lossless. Raise ValueError if they show packets to be missing."""
    from imgops.io.formats.jpeg2000.packets import has_all_passes

    tile = parts.tiles[number]
    headers = tile.segments, parts.main_header
    if any(segment.marker in _UNUSUAL_PACKET_MARKERS for segments in headers for segment in segments):
        return False
    codings = markers.read_codings(headers, len(size.components))
    packets = b"".join(tile.parts)
    try:
        area = size.tile_area(number)
        is_complete = has_all_passes(packets, area, size.components, codings, markers.read_progression(headers))
    except ValueError:
        # `packets` can parse HTJ2K's headers only if they have no refinement passes, so the error may be false.
        if any(coding.block_style & _HIGH_THROUGHPUT for coding in codings):
            return False
        raise
    return is_complete and all(coding.is_reversible for coding in codings)


def _may_be_lossy(request: ReadRequest, size: SizeSegment, parts: CodestreamParts) -> bool:
    """Return whether the file may have lost anything. Raise ValueError if packets are missing.

    Reading the packet headers is slow, and losslessness matters only to an input of --mask or --ignore. So without
    those options a file counts as lossy.
    """
    is_lossless = cache(partial(_is_tile_lossless, size, parts))
    for number, tile in parts.tiles.items():
        if not tile.declares_its_size:
            is_lossless(number)  # only to check that no packet is missing
    return not (request.options.may_be_mask and all(map(is_lossless, parts.tiles)))


def _read_codestream(request: ReadRequest, data: bytes, is_ycc: bool) -> _Codestream:
    """Parse a codestream's headers. Raise if it is incomplete, too large, or of a kind that is not supported."""
    if not data.startswith(START):
        raise ValueError("its pixels are missing")
    size = SizeSegment.parse(data)
    image, components = size.image, size.components
    rows = max(image.bottom - image.top, 0)
    columns = max(image.right - image.left, 0)
    equivalent_pages = max(len(components) // 4, 1)  # for --max-pixels, every four components count as one page
    request.check_pixel_limit((equivalent_pages, rows, columns))

    if len({component.depth for component in components}) > 1:
        raise request.unsupported_error("JPEG 2000 whose components differ in depth")
    steps = [(component.step_across, component.step_down) for component in components]
    is_subsampled = set(steps) != {(1, 1)}
    if is_subsampled and (not is_ycc or steps not in _SUPPORTED_SUBSAMPLING or image.left or image.top):
        raise request.unsupported_error("JPEG 2000 with subsampled components, other than sYCC's")
    is_signed = components[0].depth >= 128
    bits = components[0].depth % 128 + 1
    if bits > _MOST_BITS:
        raise request.unsupported_error(f"JPEG 2000 of {bits} bits")

    parts = markers.split_codestream(data, size)
    shape = rows, columns, len(components)
    return _Codestream(data, parts.end, shape, bits, is_signed, is_subsampled, _may_be_lossy(request, size, parts))


def _read_channel_order(request: ReadRequest, header_boxes: _HeaderBoxes, count: int) -> tuple[list[int], int]:
    """Return the order for `count` channels from the cdef box, and the last channel's kind: `_COLOUR` unless alpha.

    The colours come first, then the channels of no declared kind, and then alpha.
    """
    if b"cdef" not in header_boxes:
        return list(range(count)), _COLOUR
    kinds: dict[int, int] = {}
    colour_numbers: dict[int, int] = {}
    for index, kind, colour_number in struct.iter_unpack(">HHH", header_boxes[b"cdef"][2:]):  # after their count
        kinds[index] = kind
        colour_numbers[index] = colour_number

    alphas = [index for index, kind in kinds.items() if kind in (_ALPHA, _PREMULTIPLIED_ALPHA)]
    if len(alphas) > 1:
        raise request.unsupported_error("JPEG 2000 with an alpha for each colour")
    if max(kinds, default=0) >= count:
        raise ValueError("it describes a component that it lacks")

    colours = [index for index, kind in kinds.items() if kind == _COLOUR]
    colours.sort(key=lambda index: colour_numbers[index])
    others = sorted(set(range(count)) - {*colours, *alphas})
    last_kind = kinds[alphas[0]] if alphas and count > 1 else _COLOUR
    return colours + others + alphas, last_kind


def _read_palette(request: ReadRequest, header_boxes: _HeaderBoxes, codestream: _Codestream) -> Palette:
    """Return the palette in the pclr box. Raise a ReadError unless it is 8-bit grey or RGB, perhaps with alpha."""
    box = header_boxes[b"pclr"]  # the numbers of entries and columns, the depth of each column, and the entries
    entries, columns = struct.unpack_from(">HB", box)
    table_start = 3 + columns
    mapping = list(struct.iter_unpack(">HBB", header_boxes.get(b"cmap", b"")))
    order, last_kind = _read_channel_order(request, header_boxes, columns)
    has_alpha = last_kind == _ALPHA
    colours = columns - 1 if has_alpha else columns

    # Each channel must be the first component, looked up in the column of the same number.
    maps_columns_in_order = mapping == [(0, 1, column) for column in range(columns)]
    is_8_bit = set(box[3:table_start]) == {_UNSIGNED_8_BITS}
    has_plain_indices = codestream.shape[-1] == 1 and not codestream.is_signed
    has_plain_channels = colours in (1, 3) and last_kind != _PREMULTIPLIED_ALPHA
    if not (maps_columns_in_order and is_8_bit and has_plain_indices and has_plain_channels):
        raise request.unsupported_error("this kind of JPEG 2000 palette", "use --palette-index")

    table = np.frombuffer(box, np.uint8, entries * columns, table_start).reshape(entries, columns)[:, order]
    return Palette.of(table[:, :colours], table[:, -1].tolist() if has_alpha else ())


class _SampleConverter:
    """Converts decoded components to the samples that imgops computes with, which `spec` describes."""

    def __init__(
        self, request: ReadRequest, header_boxes: _HeaderBoxes, colour_space: int, codestream: _Codestream
    ) -> None:
        if colour_space not in (_UNKNOWN, _CMYK, _SRGB, _GREY, _SYCC):
            raise request.unsupported_error(f"JPEG 2000's colour space {colour_space}")
        rows, columns, count = codestream.shape
        if count < _LEAST_COMPONENTS.get(colour_space, 1):
            raise request.unsupported_error(f"JPEG 2000 in CMYK or sYCC with {count} components")
        self._colour_space = colour_space
        self._codestream = codestream
        self._is_indexed = b"pclr" in header_boxes

        # With a palette, cdef describes the palette's columns, and not the components.
        self._order, last_kind = _read_channel_order(request, {} if self._is_indexed else header_boxes, count)
        self._has_alpha = last_kind != _COLOUR
        self._is_premultiplied = last_kind == _PREMULTIPLIED_ALPHA
        if codestream.is_signed and (self._has_alpha or colour_space in (_CMYK, _SYCC)):
            raise request.unsupported_error("signed JPEG 2000 with alpha, inks or chroma")

        self._palette = None
        if self._is_indexed and not request.options.palette_index:
            self._palette = _read_palette(request, header_boxes, codestream)
            spec = self._palette.spec(rows, columns)
        else:
            channels = count - 1 if colour_space == _CMYK else count
            bits = None if self._is_indexed else declared_bits(codestream.bits, codestream.dtype)
            spec = ImageSpec((1, rows, columns, channels), codestream.dtype, has_alpha=self._has_alpha, bits=bits)
        self.spec = spec._replace(lossy=codestream.may_be_lossy)

    def convert(self, stored: Array) -> Array:
        """Look up the palette; or order the channels, turn CMYK and sYCC into RGB, and divide out alpha."""
        if self._is_indexed:
            return self._palette.expand(stored[..., 0]) if self._palette else stored
        samples = stored if self._order == sorted(self._order) else stored[..., self._order]
        bits = self._codestream.bits
        full_scale = 2**bits - 1

        if self._colour_space == _CMYK:
            samples = np.concatenate([cmyk_to_rgb(samples, full_scale), samples[..., 4:]], axis=-1)
        elif self._colour_space == _SYCC and not self._codestream.is_subsampled:
            chroma_zero = full_scale // 2 + 1
            centred = samples[..., :3] - np.array([0, chroma_zero, chroma_zero], np.float32)
            samples[..., :3] = np.rint(centred @ np.array(_YCC_TO_RGB, np.float32)).clip(0, full_scale)

        if bits in (1, 2, 4) and not self._codestream.is_signed:
            samples = scale_to_8_bits(samples, bits)
            bits = 8
        return normalise_alpha(samples, bits, self._is_premultiplied) if self._has_alpha else samples


def _read_colour_space(header_boxes: _HeaderBoxes) -> int:
    """Return the enumerated colour space in the colr box, or `_UNKNOWN` if it has a profile or is missing."""
    box = bytes(header_boxes.get(b"colr", b""))
    if not box.startswith(_ENUMERATED_METHOD):
        return _UNKNOWN
    return int.from_bytes(box[_COLR_VALUE_START : _COLR_VALUE_START + 4])


def _read_pixels_per_cm(header_boxes: _HeaderBoxes) -> tuple[float, float] | None:
    """Return the capture resolution or else the display resolution, across and down, if there is a valid one."""
    resolutions = boxes_by_type(header_boxes.get(b"res ", b""))
    box = resolutions.get(b"resc") or resolutions.get(b"resd") or b""
    if len(box) != _RESOLUTION_FIELDS.size:
        return None
    down, down_divisor, across, across_divisor, down_power, across_power = _RESOLUTION_FIELDS.unpack(box)
    if 0 in (down, down_divisor, across, across_divisor):
        return None
    return across / across_divisor * 10.0 ** (across_power - 2), down / down_divisor * 10.0 ** (down_power - 2)


def _read_metadata(header_boxes: _HeaderBoxes, colour_space: int, uuid_boxes: dict[bytes, bytes]) -> Metadata:
    """Return the colour profile or space, the resolution, XMP and EXIF."""
    has_profile = b"colr" in header_boxes and header_boxes[b"colr"][0] in _PROFILE_METHODS
    metadata = Metadata(
        icc=bytes(header_boxes[b"colr"][_COLR_VALUE_START:]) if has_profile else None,
        png_colour=SRGB_CHUNKS if colour_space in (_SRGB, _SYCC) else (),
        xmp=uuid_boxes.get(_XMP_UUID),
    )
    if resolution := _read_pixels_per_cm(header_boxes):
        metadata = metadata._replace(resolution=resolution, resolution_unit="cm")
    return merge_exif(metadata, uuid_boxes.get(_EXIF_UUID))


def _add_georeferencing(request: ReadRequest, header: Header, geotiff: bytes | None, asoc_boxes: list[bytes]) -> Header:
    """Return the header with any georeferencing: from an embedded GeoTIFF, or else from GML (XML) in an asoc box."""
    gml = next((body for body in asoc_boxes if b"gml.data" in body[:32]), None)  # by the label at its start
    if gml and not geotiff:
        from imgops.io.formats.jpeg2000.gml import convert_gml_to_geotiff

        geotiff = convert_gml_to_geotiff(gml)
        if not geotiff and not request.options.ignore_place:
            advice = "use --ignore-metadata place, or to keep the grid run: gdal_translate {file} {file}.tif"
            raise request.unsupported_error("a GMLJP2 grid that is not UTM", advice)
    if not geotiff:
        return header
    from imgops.io.formats.tiff.metadata import add_geojp2_metadata

    return add_geojp2_metadata(header, geotiff)


def _read_top_level_boxes(request: ReadRequest, data: bytes) -> dict[bytes, list[bytes]]:
    """Return the bodies of a file's boxes by kind. A bare codestream counts as one codestream box, jp2c."""
    if data.startswith(START):
        return {b"jp2c": [data]}
    request.refuse_image_appended_at(end_of_first_file(data))
    bodies: dict[bytes, list[bytes]] = {}
    for kind, body in iter_boxes(data):
        bodies.setdefault(kind, []).append(bytes(body))
    if len(bodies.get(b"jp2c", ())) > 1 or b"ftbl" in bodies or b"moov" in bodies:
        raise request.unsupported_error("JPEG 2000 with several codestreams or fragments")
    return bodies


def open_source(request: ReadRequest) -> Source:
    """Open a JPEG 2000 file. It is decoded whole when its samples are first read."""
    data = request.read_all()
    bodies = _read_top_level_boxes(request, data)
    header_boxes = boxes_by_type(b"".join(bodies.get(b"jp2h", ())))
    uuid_boxes = {body[:_UUID_BYTES]: body[_UUID_BYTES:] for body in bodies.get(b"uuid", ())}
    colour_space = _read_colour_space(header_boxes)

    codestream = _read_codestream(request, b"".join(bodies.get(b"jp2c", ())), is_ycc=colour_space == _SYCC)
    # `codestream.data` includes any later bytes of the file if it is bare, or in a last box that declares no length.
    trailing_bytes = len(codestream.data) - codestream.end
    request.refuse_image_appended_at(len(data) - trailing_bytes)

    converter = _SampleConverter(request, header_boxes, colour_space, codestream)
    metadata = _read_metadata(header_boxes, colour_space, uuid_boxes)
    header = Header(
        request.name,
        converter.spec,
        "jp2",
        metadata._replace(has_data_channels=converter.spec.colour_count not in (1, 3)),
    )
    header = _add_georeferencing(request, header, uuid_boxes.get(_GEOTIFF_UUID), bodies.get(b"asoc", []))
    header, orientation = orient_header(header, not request.options.no_orient)

    def decode(threads: int) -> Array:
        stored = imagecodecs.jpeg2k_decode(codestream.data, numthreads=threads).reshape(1, *codestream.shape)
        return apply_orientation(converter.convert(stored), orientation)

    return ThreadedLazySource(header, decode, data)
