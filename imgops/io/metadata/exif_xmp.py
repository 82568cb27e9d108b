"""Takes an input's orientation and resolution from its EXIF, and prepares the EXIF and XMP of an output.

The formats' readers and writers call it. An output inherits its input's tags, except those that would be wrong for the
new file. The parser, `exif.py`, is imported only for files that need it.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

from imgops.core.header import Metadata

if TYPE_CHECKING:
    from imgops.io.metadata.exif import Exif

_X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 282, 283, 296
_NO_UNIT, _INCH, _CENTIMETRE = 1, 2, 3  # the values of the tag _RESOLUTION_UNIT
_INTEROPERABILITY_INDEX = 1

# The main tags that an output does not inherit: how the samples are stored, orientation and resolution, and a TIFF's
# own XMP (700) and colour profile (34675).
_DROPPED_MAIN_TAGS = {
    *range(254, 269), *range(273, 285), _RESOLUTION_UNIT, *range(317, 340), *range(512, 533), 700, 34675,
}  # fmt: skip
# The camera tags that an output does not inherit: the size, the encoding, and maker notes, whose offsets would break.
_DROPPED_CAMERA_TAGS = (40962, 40963, 37121, 37122, 37500)

# An orientation in XMP, as an attribute in either kind of quotes or as an element.
_XMP_ORIENTATION = (
    rb"""\stiff:Orientation\s*=\s*(?:"(\d*)"|'(\d*)')|<tiff:Orientation\b[^<>]*>\s*(\d*)\s*</tiff:Orientation>"""
)


def merge_exif(metadata: Metadata, block: bytes | None) -> Metadata:
    """Return the metadata with this EXIF block and the block's orientation.

    The block's resolution and colour space are used only where the metadata has none yet.
    """
    if not block:
        return metadata
    from imgops.io.metadata import exif

    tags = exif.parse_block(block)

    def read_number(code: int) -> float | None:
        return tags.main[code].first_number() if code in tags.main else None

    x_resolution = read_number(_X_RESOLUTION) or 0
    y_resolution = read_number(_Y_RESOLUTION) or 0
    unit = read_number(_RESOLUTION_UNIT)
    if metadata.resolution is None and 0 < x_resolution < 2**32 and 0 < y_resolution < 2**32 and unit != _NO_UNIT:
        unit_name = "cm" if unit == _CENTIMETRE else "inch"
        metadata = metadata._replace(resolution=(x_resolution, y_resolution), resolution_unit=unit_name)

    # A camera that is set to Adobe RGB says so by the code R03, and embeds no profile.
    index = tags.interoperability.get(_INTEROPERABILITY_INDEX)
    if index and index.data.startswith(b"R03") and not metadata.icc and not metadata.png_colour:
        metadata = metadata._replace(icc=_adobe_rgb_profile())

    orientation = read_number(exif.ORIENTATION) or 1
    return metadata._replace(exif=block, orientation=int(orientation) if orientation in range(1, 9) else 1)


@cache
def _adobe_rgb_profile() -> bytes:
    """Return an ICC profile of Adobe RGB that has the same bytes on every run."""
    import imagecodecs

    profile = imagecodecs.cms_profile("adobergb")
    first_of_january_1998 = b"\x07\xce\0\1\0\1" + bytes(6)  # in place of the current time
    return profile[:24] + first_of_january_1998 + profile[36:]  # bytes 24 to 35 are the date of creation


def exif_for_output(metadata: Metadata) -> "Exif":
    """Return the input's tags that an output inherits. Thumbnail, size, orientation and the like are left out."""
    from imgops.io.metadata import exif

    tags = exif.parse_block(metadata.exif or b"")
    return tags._replace(
        main={code: tag for code, tag in tags.main.items() if code not in _DROPPED_MAIN_TAGS},
        camera={code: tag for code, tag in tags.camera.items() if code not in _DROPPED_CAMERA_TAGS},
        interoperability={},
    )


def build_exif_block(metadata: Metadata) -> bytes | None:
    """Return an output's EXIF block, with the prefix that JPEG needs, or None if it needs no block.

    It has the inherited tags, and the metadata's own orientation and resolution.
    """
    if not metadata.exif and metadata.orientation == 1:
        return None
    from imgops.io.metadata import exif

    tags = exif_for_output(metadata)
    if metadata.orientation != 1:
        tags.main[exif.ORIENTATION] = exif.ExifTag.from_numbers(exif.SHORT, metadata.orientation)
    dpi = metadata.dpi
    if dpi and min(dpi) > 0.001 and max(dpi) < 4e6:  # it is stored in thousandths, in 32 bits
        for code, dots in zip((_X_RESOLUTION, _Y_RESOLUTION), dpi, strict=True):
            tags.main[code] = exif.ExifTag.from_numbers(exif.RATIONAL, round(dots * 1000), 1000)
        tags.main[_RESOLUTION_UNIT] = exif.ExifTag.from_numbers(exif.SHORT, _INCH)
    return exif.pack_block(tags)


def build_xmp_packet(metadata: Metadata) -> bytes | None:
    """Return an output's XMP, if it has any. An orientation in it is removed unless it is the output's own."""

    def keep_if_current(match: re.Match[bytes]) -> bytes:
        return match[0] if b"%d" % metadata.orientation in match.groups() else b""

    return re.sub(_XMP_ORIENTATION, keep_if_current, metadata.xmp) if metadata.xmp else None
