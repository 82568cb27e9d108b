"""What EXIF says of a picture, and what of EXIF and XMP is still true of a result."""

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from imgops.core.header import Metadata

if TYPE_CHECKING:
    from imgops.io.formats.shared.exif import Exif

_ACROSS, _DOWN, _UNIT = 282, 283, 296
# How the samples are stored, and a TIFF's own profile and XMP.
_STRUCTURE = {*range(254, 269), *range(273, 285), _UNIT, *range(317, 340), *range(512, 533), 700, 34675}
_STALE = (40962, 40963, 37121, 37122, 37500)  # the size, the encoding, and maker notes, whose offsets would break
_XMP_ORIENTATION = (
    rb"""\stiff:Orientation\s*=\s*(?:"(\d*)"|'(\d*)')|<tiff:Orientation\b[^<>]*>\s*(\d*)\s*</tiff:Orientation>"""
)


@cache
def _adobe_rgb() -> bytes:
    import imagecodecs

    profile = imagecodecs.cms_profile("adobergb")
    return profile[:24] + b"\x07\xce\0\1\0\1" + bytes(6) + profile[36:]  # dated 1998, in place of the time now


def with_exif(metadata: Metadata, block: bytes | None) -> Metadata:
    """The metadata with an EXIF block and its orientation; also its resolution and colour space, if it has none."""
    if not block:
        return metadata
    from imgops.io.formats.shared import exif

    tags = exif.read(block)
    across, down, unit, orientation = (
        tags.main[code].number() if code in tags.main else None for code in (_ACROSS, _DOWN, _UNIT, exif.ORIENTATION)
    )
    if metadata.resolution is None and across and down and 0 < across < 2**32 and 0 < down < 2**32 and unit != 1:
        metadata = metadata._replace(resolution=(across, down), unit="cm" if unit == 3 else "inch")
    # A camera that is set to Adobe RGB says so by this code, and embeds no profile.
    rule = tags.interoperability.get(1)
    if rule and rule.data.startswith(b"R03") and not metadata.icc and not metadata.png_colour:
        metadata = metadata._replace(icc=_adobe_rgb())
    return metadata._replace(exif=block, orientation=next((n for n in range(2, 9) if n == orientation), 1))


def carried_exif(metadata: Metadata) -> "Exif":
    """The tags that are still true: no thumbnail, old size or maker notes. Orientation and resolution are left out."""
    from imgops.io.formats.shared import exif

    tags = exif.read(metadata.exif or b"")
    return tags._replace(
        main={code: tag for code, tag in tags.main.items() if code not in _STRUCTURE},
        camera={code: tag for code, tag in tags.camera.items() if code not in _STALE},
        interoperability={},
    )


def exif_block(metadata: Metadata) -> bytes | None:
    """The EXIF block to write, with the prefix that JPEG wants."""
    if not metadata.exif and metadata.orientation == 1:
        return None
    from imgops.io.formats.shared import exif

    tags = carried_exif(metadata)
    if metadata.orientation != 1:
        tags.main[exif.ORIENTATION] = exif.Tag.of(exif.SHORT, metadata.orientation)
    if metadata.dpi and min(metadata.dpi) > 0.001 and max(metadata.dpi) < 4e6:
        for code, dots in zip((_ACROSS, _DOWN), metadata.dpi, strict=True):
            tags.main[code] = exif.Tag.of(exif.RATIONAL, round(dots * 1000), 1000)
        tags.main[_UNIT] = exif.Tag.of(exif.SHORT, 2)
    return exif.to_block(tags)


def xmp_packet(metadata: Metadata) -> bytes | None:
    """The XMP to write. It keeps an orientation only if that is yet to be applied."""

    def if_true(stated: re.Match[bytes]) -> bytes:
        return stated[0] if b"%d" % metadata.orientation in stated.groups() else b""

    return re.sub(_XMP_ORIENTATION, if_true, metadata.xmp) if metadata.xmp else None


def with_durations(metadata: Metadata, seconds: Sequence[float]) -> Metadata:
    """Add how long each page is shown. Writers put 0 for every frame if they were given no timing."""
    return metadata._replace(durations=tuple(seconds)) if len(seconds) > 1 and any(seconds) else metadata
