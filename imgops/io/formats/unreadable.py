"""Names the formats that imgops cannot read, each with a way to convert it. It is imported only for such files.

It has no say in which files of a folder are images: `spec/filetypes.py` decides that.
"""

import os
import re
import shlex
from typing import NamedTuple

from imgops.core.filetypes import FILE_TYPES, recognise

_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1a]")  # other than white space and escape


class _Format(NamedTuple):
    """A file has this format if it has the signature and one of the extensions. Either may be left empty."""

    title: str
    advice: str  # {file} stands for the file's name
    signature: bytes = b""  # a regular expression for the file's start
    extensions: str = ""  # separated by spaces
    is_text: bool = False


class Unreadable(NamedTuple):
    """What to tell the user of a file that imgops cannot read."""

    title: str
    advice: str
    is_text: bool


# Each output is named by adding to the input's name, so that no command replaces a file that is there.
_VIDEO = "make it a stack with: ffmpeg -i {file} -fps_mode passthrough -c:v png -f image2pipe {file}.pngs"
_FFMPEG = "convert it with: ffmpeg -i {file} {file}.png"
_FFMPEG_WITHOUT_PATTERNS = "convert it with: ffmpeg -pattern_type none -i {file} -update 1 {file}.png"
_FRAME_NUMBER = re.compile(r"%\d*d")  # ffmpeg takes a name that has this for a numbered sequence
_OIIO = "convert it with OpenImageIO: oiiotool {file} -o {file}.tif"
_OIIO_FLOAT = "convert it with OpenImageIO: oiiotool {file} -d float -o {file}.tif"
_OIIO_16_BITS = "convert it with OpenImageIO: oiiotool {file} -d uint16 -o {file}.tif"
_BIO_FORMATS = "convert it with Bio-Formats: bfconvert {file} {file}.ome.tif"
_GDAL = "convert it with GDAL: gdal_translate {file} {file}.tif"
_GDAL_DATASETS = "convert each of its datasets with GDAL: gdal_translate -sds {file} {file}.tif"
_LIBRAW = "develop it to TIFF with LibRaw: dcraw_emu -4 -T {file}"
_GHOSTSCRIPT = "render it with Ghostscript: gs -sDEVICE=png16m -r150 -o {file}-%d.png {file}"
_LIBRSVG = "render it with librsvg: rsvg-convert {file} -o {file}.png"
_BESIDE_HEADER = "convert the file of samples beside this header to TIFF with gdal_translate"
_EXPORT = "export it as PNG or TIFF from the program that made it"

_HDF5 = rb"(?:.{512}|.{1024})?\x89HDF\r\n\x1a\n"  # a block of the user's own may come first
_OLE = rb"\xd0\xcf\x11\xe0"
_XML_PROLOG = rb"(?:\xef\xbb\xbf)?(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*(?:\[.*?\])?\s*>)*+"

# The first match counts, so a format comes before the container that it is built on.
_FORMATS = (
    # Medicine and microscopy
    _Format("DICOM", _BIO_FORMATS, rb".{128}DICM"),
    _Format("NIfTI", _BIO_FORMATS, rb".{344}n[+i]1\0|.{4}n[+i]2\0\r\n"),
    _Format("NRRD", _BIO_FORMATS, rb"NRRD000\d"),
    _Format("MRC", _BIO_FORMATS, rb".{208}MAP[ \0][\x44\x11]"),
    _Format("Nikon ND2", _BIO_FORMATS, rb"\xda\xce\xbe\x0a"),
    _Format("Zeiss CZI", _BIO_FORMATS, rb"ZISRAWFILE"),
    _Format("Zeiss ZVI", _BIO_FORMATS, _OLE, "zvi"),
    _Format("Leica LIF", _BIO_FORMATS, rb"\x70\0\0\0.{4}\x2a.{4}<\0"),
    _Format("Olympus OIR", _BIO_FORMATS, rb"OLYMPUSRAWFORMAT"),
    _Format("Olympus OIB", _BIO_FORMATS, _OLE, "oib"),
    _Format("Imaris", _BIO_FORMATS, _HDF5, "ims"),
    # Astronomy, maps and arrays
    _Format("XISF", "save it as FITS with PixInsight or Siril", rb"XISF0100"),
    _Format("SER video", "save it as FITS with Siril", rb"LUCAM-RECORDER"),
    _Format("MATLAB", "save each array with numpy.save, after scipy.io.loadmat or h5py", rb"MATLAB \d\.\d MAT-file"),
    _Format("NetCDF", _GDAL_DATASETS, rb"CDF[\x01\x02\x05]"),
    _Format("NetCDF", _GDAL_DATASETS, _HDF5, "nc nc4"),
    _Format("HDF5", "save each dataset with numpy.save, after reading it with h5py", _HDF5),
    _Format("HDF4", _GDAL_DATASETS, rb"\x0e\x03\x13\x01"),
    _Format("GRIB", _GDAL, rb"GRIB...[\x01\x02]"),
    _Format("NITF", _GDAL, rb"(?:NITF|NSIF)0\d\.\d\d"),
    _Format("Erdas Imagine", _GDAL, rb"EHFA_HEADER_TAG"),
    _Format("GDAL VRT", _GDAL, _XML_PROLOG + rb"<VRTDataset", is_text=True),
    _Format("ENVI", _BESIDE_HEADER, rb"ENVI\s*\n", is_text=True),
    _Format(
        "PyTorch", "save the tensors with safetensors.torch.save_file", rb"PK\x03\x04|\x80[\x02-\x05]", "pt pth ckpt"
    ),
    # Film, games and graphics
    _Format("DPX", _OIIO_16_BITS, rb"SDPX|XPDS"),
    _Format("Cineon", _OIIO_16_BITS, rb"\x80\x2a\x5f\xd7|\xd7\x5f\x2a\x80"),
    _Format("Radiance HDR", _OIIO_FLOAT, rb"#\?(?:RADIANCE|RGBE)"),
    _Format("DDS", _OIIO, rb"DDS \x7c\0\0\0"),
    _Format("KTX", "convert it to PNG or EXR with ktx extract, of KTX-Software", rb"\xabKTX [12]\d\xbb"),
    _Format("Photoshop", _OIIO, rb"8BPS\0"),
    _Format("GIMP XCF", _EXPORT, rb"gimp xcf "),
    _Format("QOI", _FFMPEG, rb"qoif"),
    _Format("SGI", _FFMPEG, rb"\x01\xda[\0\x01][\x01\x02]\0[\x01-\x03]"),
    _Format("Sun raster", _FFMPEG, rb"\x59\xa6\x6a\x95"),
    _Format("XPM", _FFMPEG, rb"/\* XPM \*/", is_text=True),
    _Format("ICO", _FFMPEG, rb"\0\0[\x01\x02]\0[^\0]\0"),
    _Format("Apple ICNS", _EXPORT, rb"icns\0"),
    _Format("JPEG XR", "convert it with jxrlib: JxrDecApp -i {file} -o {file}.tif", rb"II\xbc[\0\x01]"),
    # Documents
    _Format("PDF", "render its pages with Poppler: pdftoppm -png -r 150 {file} {file}", rb"%PDF-"),
    _Format("PostScript", _GHOSTSCRIPT, rb"%!PS", is_text=True),
    _Format("SVG", _LIBRSVG, _XML_PROLOG + rb"<(?:\w+:)?svg[\s>]", is_text=True),
    # Video
    _Format("MOV video", _VIDEO, rb"....(?:ftypqt  |moov|mdat|wide....mdat)"),
    _Format("MP4 video", _VIDEO, rb"....ftyp(?:iso|mp4|avc|M4V|3g|dash|MSNV|XAVC|f4v)"),
    _Format("WebM video", _VIDEO, rb"\x1a\x45\xdf\xa3.{0,40}webm"),
    _Format("MKV video", _VIDEO, rb"\x1a\x45\xdf\xa3"),
    _Format("AVI video", _VIDEO, rb"RIFF....AVI "),
    _Format("MPEG video", _VIDEO, rb"\0\0\x01[\xb3\xba]"),
    _Format("MPEG-TS video", _VIDEO, rb"\x47.{187}\x47.{187}\x47", "ts"),
    _Format("MPEG-TS video", _VIDEO, rb"(?:....\x47.{187}){3}", "mts m2ts"),
    _Format("WMV video", _VIDEO, rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"),
    _Format("FLV video", _VIDEO, rb"FLV\x01"),
    _Format("MXF video", _VIDEO, rb"\x06\x0e\x2b\x34\x02\x05\x01\x01"),
    _Format("Y4M video", _VIDEO, rb"YUV4MPEG2 "),
    _Format("IVF video", _VIDEO, rb"DKIF\0\0"),
    _Format("Ogg video", _VIDEO, rb"OggS", "ogv"),
    _Format("H.264 or H.265 video", _VIDEO, rb"\0?\0\0\x01", "h264 264 h265 265 hevc"),
    # Formats without a signature, or whose older files lack it
    _Format("TGA", _FFMPEG, extensions="tga targa"),
    _Format("PCX", _FFMPEG, extensions="pcx"),
    _Format("DICOM", _BIO_FORMATS, extensions="dcm dicom"),
    _Format("MRC", _BIO_FORMATS, extensions="mrc mrcs"),
    _Format("Princeton Instruments SPE", _BIO_FORMATS, extensions="spe"),
    _Format("Gatan DigitalMicrograph", _BIO_FORMATS, extensions="dm3 dm4"),
    _Format("DeltaVision", _BIO_FORMATS, rb".{96}(?:\xa0\xc0|\xc0\xa0)", "dv r3d"),
    _Format("camera raw", _LIBRAW, extensions="arw cr2 cr3 crw dng mrw nef orf pef raf rw2 srw x3f"),
)


def looks_like_text(start: bytes) -> bool:
    return not _CONTROL_CHARACTER.search(start)


def _matches(row: _Format, extension: str, start: bytes) -> bool:
    if row.extensions and extension not in row.extensions.split():
        return False
    if not row.signature:  # text formats have some of these extensions too
        return not looks_like_text(start)
    return re.match(row.signature, start, re.DOTALL) is not None


def _as_argument(name: str) -> str:
    """Spell a file's name so that a shell and a converter take it for one."""
    if name == "-":  # standard input would have to be saved first
        return "FILE"
    looks_like_option_or_url = name.startswith("-") or ":" in os.path.splitdrive(name)[1]
    return shlex.quote(os.path.join(os.curdir, name) if looks_like_option_or_url else name)


def ffmpeg_advice(name: str) -> str:
    """Return the advice to convert a still image to PNG with ffmpeg."""
    advice = _FFMPEG_WITHOUT_PATTERNS if _FRAME_NUMBER.search(name) else _FFMPEG
    return advice.format(file=_as_argument(name))


def describe_unreadable(name: str, start: bytes) -> Unreadable | None:
    """Return the title of a file's format and advice on converting it, if it is one that imgops cannot read.

    `start` is the file's first few kilobytes. The result is None if imgops reads the format or does not know it.
    """
    kind = recognise(start)
    if kind in FILE_TYPES:
        return None
    extension = os.path.splitext(name)[1][1:].lower()
    for row in _FORMATS:
        if row.title == kind if kind else _matches(row, extension, start):
            advice = ffmpeg_advice(name) if row.advice == _FFMPEG else row.advice.format(file=_as_argument(name))
            return Unreadable(row.title, advice, row.is_text)
    return None
