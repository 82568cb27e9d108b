"""A JPEG 2000 file's boxes. OpenJPEG is given only the codestream: with the boxes, it would apply their profile."""

import struct

import imagecodecs

from imgops.core.arrays import Array
from imgops.core.header import Header, Metadata
from imgops.core.source import Source
from imgops.io.formats.jpeg2000.codestream import read_codestream
from imgops.io.formats.jpeg2000.markers import START
from imgops.io.formats.jpeg2000.samples import SRGB, SYCC, UNKNOWN, Boxes, Samples
from imgops.io.formats.shared.boxes import boxes, end_of_first_file, first_boxes
from imgops.io.formats.shared.colour import SRGB_CHUNKS
from imgops.io.formats.shared.metadata import with_exif
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.shared.samples import orient, upright
from imgops.io.formats.shared.threaded import DecodedOnThreads

_GEOTIFF = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_XMP = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_EXIF = b"JpgTiffExif->JP2"


def _metadata(header: Boxes, space: int, extras: dict[bytes, bytes]) -> Metadata:
    icc = bytes(header[b"colr"][3:]) if b"colr" in header and header[b"colr"][0] in (2, 3) else None
    metadata = Metadata(icc=icc, png_colour=SRGB_CHUNKS if space in (SRGB, SYCC) else (), xmp=extras.get(_XMP))
    resolutions = first_boxes(header.get(b"res ", b""))
    if len(stated := resolutions.get(b"resc") or resolutions.get(b"resd") or b"") == 10:
        down, down_over, across, across_over, down_power, across_power = struct.unpack(">HHHHbb", stated)
        if min(down, down_over, across, across_over):
            per_cm = across / across_over * 10.0 ** (across_power - 2), down / down_over * 10.0 ** (down_power - 2)
            metadata = metadata._replace(resolution=per_cm, unit="cm")
    return with_exif(metadata, extras.get(_EXIF))


def _with_place(request: ReadRequest, header: Header, geotiff: bytes | None, associated: list[bytes]) -> Header:
    if not geotiff and (gml := next((body for body in associated if b"gml.data" in body[:32]), None)):
        from imgops.io.formats.jpeg2000.gml import as_geotiff

        if not (geotiff := as_geotiff(gml)) and not request.options.ignore_place:
            advice = "convert it to GeoTIFF, or use --ignore-metadata place"
            raise request.unsupported("a GMLJP2 grid that is not UTM", advice)
    if not geotiff:
        return header
    from imgops.io.formats.tiff.geo import geotiff_meaning

    return geotiff_meaning(header, geotiff)


def open_source(request: ReadRequest) -> Source:
    data = request.read_all()
    is_bare = data.startswith(START)
    if not is_bare:
        request.refuse_image_at(end_of_first_file(data))
    found: dict[bytes, list[bytes]] = {}
    for kind, body in [(b"jp2c", memoryview(data))] if is_bare else boxes(data):
        found.setdefault(kind, []).append(bytes(body))
    if len(found.get(b"jp2c", ())) > 1 or b"ftbl" in found or b"moov" in found:
        raise request.unsupported("JPEG 2000 with several codestreams or fragments")
    described = first_boxes(b"".join(found.get(b"jp2h", ())))
    extras = {body[:16]: body[16:] for body in found.get(b"uuid", ())}
    colour = bytes(described.get(b"colr", b""))
    space = int.from_bytes(colour[3:7]) if colour.startswith(b"\1") else UNKNOWN
    stream = read_codestream(request, b"".join(found.get(b"jp2c", ())), is_ycc=space == SYCC)
    # A bare codestream takes in whatever follows it, and so does a last box that states no length.
    request.refuse_image_at(len(data) - len(stream.data[stream.end :]))
    samples = Samples(request, described, space, stream)
    bands = samples.spec.colours not in (1, 3)
    header = Header(request.name, samples.spec, "jp2", _metadata(described, space, extras)._replace(bands=bands))
    header = _with_place(request, header, extras.get(_GEOTIFF), found.get(b"asoc", []))
    header, orientation = upright(header, not request.options.no_orient)

    def decode(threads: int) -> Array:
        stored = imagecodecs.jpeg2k_decode(stream.data, numthreads=threads).reshape(1, *stream.shape)
        return orient(samples.true(stored), orientation)

    return DecodedOnThreads(header, decode, data)
