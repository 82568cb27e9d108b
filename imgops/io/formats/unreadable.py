"""Recognises formats that imgops cannot read, so that an error can name the format and say how to convert it.

It is imported only to refuse a file. It does not decide which files of a folder are images: `core.filetypes` does.
"""

import os
import re
import shlex
from typing import NamedTuple

from imgops.core.filetypes import FILE_TYPES, format_from_signature

_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1a]")  # other than white space and escape


class _FormatRule(NamedTuple):
    """How to recognise a format: a file must match `signature` and have one of `extensions`, where each is given."""

    title: str
    advice: str  # {file} stands for the file's name
    signature: bytes = b""  # a regular expression for the file's start
    extensions: str = ""  # separated by spaces
    is_text: bool = False


class UnreadableFormat(NamedTuple):
    """What to tell the user about a file that imgops cannot read."""

    title: str  # the name of its format
    advice: str  # how to convert this file
    is_text: bool  # the format is a text format


# The advice names each output by adding to the input's name, so that following it does not replace another file.
_VIDEO = (
    "save its frames as a stack of PNGs with: ffmpeg -i {file} -fps_mode passthrough -c:v png -f image2pipe {file}.pngs"
)
FFMPEG_ADVICE = "convert it with: ffmpeg -i {file} {file}.png"
_FFMPEG_WITHOUT_PATTERNS = "convert it with: ffmpeg -pattern_type none -i {file} -update 1 {file}.png"
_FRAME_NUMBER = re.compile(r"%\d*d")  # ffmpeg reads a name with this in it as a numbered sequence
_OIIO = "convert it with OpenImageIO: oiiotool {file} -o {file}.tif"
_OIIO_FLOAT = "convert it with OpenImageIO: oiiotool {file} -d float -o {file}.tif"
_OIIO_16_BITS = "convert it with OpenImageIO: oiiotool {file} -d uint16 -o {file}.tif"
# A Photoshop file's first image is all its layers merged. OpenImageIO refuses a file whose layers are zipped.
_MAGICK_FIRST_IMAGE = "convert it with ImageMagick: magick {file} -delete 1--1 {file}.png"
_BIO_FORMATS = "convert it with Bio-Formats: bfconvert {file} {file}.ome.tif"
GDAL_ADVICE = "convert it with GDAL: gdal_translate {file} {file}.tif"
_GDAL_DATASETS = "convert each of its datasets with GDAL: gdal_translate -sds {file} {file}.tif"
LIBRAW_ADVICE = "develop it to TIFF with LibRaw: dcraw_emu -4 -T {file}"
_GHOSTSCRIPT = "render it with Ghostscript: gs -sDEVICE=png16m -r150 -dEPSCrop -o {file}-%d.png {file}"
_LIBRSVG = "render it with librsvg: rsvg-convert {file} -o {file}.png"
_GDAL_DATA_FILE = "this is only a header, so convert the data file beside it with GDAL: gdal_translate DATA DATA.tif"
_EXPORT = "export it as PNG or TIFF from the program that made it"

_HDF5 = rb"(?:.{512}|.{1024})?\x89HDF\r\n\x1a\n"  # 512 or 1024 bytes of the writer's own may come first
_OLE = rb"\xd0\xcf\x11\xe0"  # Microsoft's compound file, a container that several formats are built on
_XML_PROLOG = rb"(?:\xef\xbb\xbf)?(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*(?:\[.*?\])?\s*>)*+"

# The first match counts, so a format comes before the container that it is built on.
_RULES = (
    # Medicine and microscopy
    _FormatRule("DICOM", _BIO_FORMATS, rb".{128}DICM"),
    _FormatRule("NIfTI", _BIO_FORMATS, rb".{344}n[+i]1\0|.{4}n[+i]2\0\r\n"),
    _FormatRule("NRRD", _BIO_FORMATS, rb"NRRD000\d"),
    _FormatRule("MRC", _BIO_FORMATS, rb".{208}MAP[ \0][\x44\x11]"),
    _FormatRule("Nikon ND2", _BIO_FORMATS, rb"\xda\xce\xbe\x0a"),
    _FormatRule("Zeiss CZI", _BIO_FORMATS, rb"ZISRAWFILE"),
    _FormatRule("Zeiss ZVI", _BIO_FORMATS, _OLE, "zvi"),
    _FormatRule("Leica LIF", _BIO_FORMATS, rb"\x70\0\0\0.{4}\x2a.{4}<\0"),
    _FormatRule("Olympus OIR", _BIO_FORMATS, rb"OLYMPUSRAWFORMAT"),
    _FormatRule("Olympus OIB", _BIO_FORMATS, _OLE, "oib"),
    _FormatRule("Imaris", _BIO_FORMATS, _HDF5, "ims"),
    # Astronomy, maps and arrays
    _FormatRule("XISF", "save it as FITS with PixInsight or Siril", rb"XISF0100"),
    _FormatRule("SER video", "save it as FITS with Siril", rb"LUCAM-RECORDER"),
    _FormatRule(
        "MATLAB", "save each array with numpy.save, after scipy.io.loadmat or h5py", rb"MATLAB \d\.\d MAT-file"
    ),
    _FormatRule("NetCDF", _GDAL_DATASETS, rb"CDF[\x01\x02\x05]"),
    _FormatRule("NetCDF", _GDAL_DATASETS, _HDF5, "nc nc4"),
    _FormatRule("HDF5", "save each dataset with numpy.save, after reading it with h5py", _HDF5),
    _FormatRule("HDF4", _GDAL_DATASETS, rb"\x0e\x03\x13\x01"),
    _FormatRule("GRIB", GDAL_ADVICE, rb"GRIB...[\x01\x02]"),
    _FormatRule("NITF", GDAL_ADVICE, rb"(?:NITF|NSIF)0\d\.\d\d"),
    _FormatRule("Erdas Imagine", GDAL_ADVICE, rb"EHFA_HEADER_TAG"),
    _FormatRule("GDAL VRT", GDAL_ADVICE, _XML_PROLOG + rb"<VRTDataset", is_text=True),
    _FormatRule("ENVI", _GDAL_DATA_FILE, rb"ENVI\s*\n", is_text=True),
    _FormatRule(
        "PyTorch", "save the tensors with safetensors.torch.save_file", rb"PK\x03\x04|\x80[\x02-\x05]", "pt pth ckpt"
    ),
    # Film, games and graphics
    _FormatRule("DPX", _OIIO_16_BITS, rb"SDPX|XPDS"),
    _FormatRule("Cineon", _OIIO_16_BITS, rb"\x80\x2a\x5f\xd7|\xd7\x5f\x2a\x80"),
    _FormatRule("Radiance HDR", _OIIO_FLOAT, rb"#\?(?:RADIANCE|RGBE)"),
    _FormatRule("DDS", _OIIO, rb"DDS \x7c\0\0\0"),
    _FormatRule("KTX", "convert it to PNG or EXR with ktx extract, of KTX-Software", rb"\xabKTX [12]\d\xbb"),
    _FormatRule("Photoshop", _MAGICK_FIRST_IMAGE, rb"8BPS\0"),
    _FormatRule("GIMP XCF", _EXPORT, rb"gimp xcf "),
    _FormatRule("QOI", FFMPEG_ADVICE, rb"qoif"),
    _FormatRule("SGI", FFMPEG_ADVICE, rb"\x01\xda[\0\x01][\x01\x02]\0[\x01-\x03]"),
    _FormatRule("Sun raster", FFMPEG_ADVICE, rb"\x59\xa6\x6a\x95"),
    _FormatRule("XPM", FFMPEG_ADVICE, rb"/\* XPM \*/", is_text=True),
    _FormatRule("ICO", FFMPEG_ADVICE, rb"\0\0[\x01\x02]\0[^\0]\0"),
    _FormatRule("Apple ICNS", _EXPORT, rb"icns\0"),
    _FormatRule("JPEG XR", "convert it with jxrlib: JxrDecApp -i {file} -o {file}.tif", rb"II\xbc[\0\x01]"),
    # Documents
    _FormatRule("PDF", "render its pages with Poppler: pdftoppm -png -r 150 {file} {file}", rb"%PDF-"),
    _FormatRule("PostScript", _GHOSTSCRIPT, rb"%!PS", is_text=True),
    _FormatRule("SVG", _LIBRSVG, _XML_PROLOG + rb"<(?:\w+:)?svg[\s>]", is_text=True),
    # Video
    _FormatRule("MOV video", _VIDEO, rb"....(?:ftypqt  |moov|mdat|wide....mdat)"),
    _FormatRule("MP4 video", _VIDEO, rb"....ftyp(?:iso|mp4|avc|M4V|3g|dash|MSNV|XAVC|f4v)"),
    _FormatRule("WebM video", _VIDEO, rb"\x1a\x45\xdf\xa3.{0,40}webm"),
    _FormatRule("MKV video", _VIDEO, rb"\x1a\x45\xdf\xa3"),
    _FormatRule("AVI video", _VIDEO, rb"RIFF....AVI "),
    _FormatRule("MPEG video", _VIDEO, rb"\0\0\x01[\xb3\xba]"),
    _FormatRule("MPEG-TS video", _VIDEO, rb"\x47.{187}\x47.{187}\x47", "ts"),
    _FormatRule("MPEG-TS video", _VIDEO, rb"(?:....\x47.{187}){3}", "mts m2ts"),
    _FormatRule("WMV video", _VIDEO, rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"),
    _FormatRule("FLV video", _VIDEO, rb"FLV\x01"),
    _FormatRule("MXF video", _VIDEO, rb"\x06\x0e\x2b\x34\x02\x05\x01\x01"),
    _FormatRule("Y4M video", _VIDEO, rb"YUV4MPEG2 "),
    _FormatRule("IVF video", _VIDEO, rb"DKIF\0\0"),
    _FormatRule("Ogg video", _VIDEO, rb"OggS", "ogv"),
    _FormatRule("H.264 or H.265 video", _VIDEO, rb"\0?\0\0\x01", "h264 264 h265 265 hevc"),
    # Formats without a signature, or whose older files lack it
    _FormatRule("TGA", FFMPEG_ADVICE, extensions="tga targa"),
    _FormatRule("PCX", FFMPEG_ADVICE, extensions="pcx"),
    _FormatRule("DICOM", _BIO_FORMATS, extensions="dcm dicom"),
    _FormatRule("MRC", _BIO_FORMATS, extensions="mrc mrcs"),
    _FormatRule("Princeton Instruments SPE", _BIO_FORMATS, extensions="spe"),
    _FormatRule("Gatan DigitalMicrograph", _BIO_FORMATS, extensions="dm3 dm4"),
    _FormatRule("DeltaVision", _BIO_FORMATS, rb".{96}(?:\xa0\xc0|\xc0\xa0)", "dv r3d"),
    _FormatRule("camera raw", LIBRAW_ADVICE, extensions="arw cr2 cr3 crw dng mrw nef orf pef raf rw2 srw x3f"),
)


def looks_like_text(start: bytes) -> bool:
    """Return whether a file's first bytes have none of the control characters that are rare in text."""
    return not _CONTROL_CHARACTER.search(start)


def _matches(rule: _FormatRule, extension: str, start: bytes) -> bool:
    """Return whether a file with this extension and these first bytes has the format that a rule describes."""
    if rule.extensions and extension not in rule.extensions.split():
        return False
    if not rule.signature:  # text formats have some of these extensions too
        return not looks_like_text(start)
    return re.match(rule.signature, start, re.DOTALL) is not None


def _quote_file_name(name: str) -> str:
    """Return a file's name quoted for a shell, and spelled so that no converter takes it for an option or URL."""
    if name == "-":  # standard input would have to be saved first
        return "FILE"
    looks_like_option_or_url = name.startswith("-") or ":" in os.path.splitdrive(name)[1]
    return shlex.quote(os.path.join(os.curdir, name) if looks_like_option_or_url else name)


def fill_in_file_name(advice: str, name: str) -> str:
    """Return the advice with a file's name in place of {file}, so that its command can be pasted into a shell."""
    if advice == FFMPEG_ADVICE and _FRAME_NUMBER.search(name):
        advice = _FFMPEG_WITHOUT_PATTERNS
    return advice.replace("{file}", _quote_file_name(name))


def describe_unreadable(name: str, start: bytes) -> UnreadableFormat | None:
    """Return the title of a file's format and advice on converting it, if it is one that imgops cannot read.

    `start` is the file's first few kilobytes, after any gzip compression is undone. The result is None if imgops reads
    the format or does not know it.
    """
    recognised = format_from_signature(start)  # a key of FILE_TYPES, or the title of a format that imgops refuses
    if recognised in FILE_TYPES:
        return None
    unzipped_name = name.removesuffix(".gz")
    extension = os.path.splitext(unzipped_name)[1][1:].lower()
    for rule in _RULES:
        is_match = rule.title == recognised if recognised else _matches(rule, extension, start)
        if not is_match:
            continue
        if name == unzipped_name or rule.advice == _BIO_FORMATS:  # only that converter unpacks a file by itself
            advice = fill_in_file_name(rule.advice, name)
        else:
            advice = f"unpack it with gunzip, and then {fill_in_file_name(rule.advice, unzipped_name)}"
        return UnreadableFormat(rule.title, advice, rule.is_text)
    return None
