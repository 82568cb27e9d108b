"""EXIF blocks: the orientation in them, and what of them is still true of a result."""

from collections.abc import Callable
from typing import BinaryIO

from PIL import Image

from imgops.formats.shared.quiet import no_warnings
from imgops.model import T
from imgops.spec.header import Metadata

ORIENTATION, CAMERA, GPS, INTEROPERABILITY = 274, 34665, 34853, 40965
# Make, model, date, artist and copyright. In a TIFF the other tags, the description too, speak of the file itself.
DESCRIPTIVE = {271, 272, 306, 315, 33432}
_STRUCTURE = {*range(254, 269), *range(273, 285), 296, *range(317, 340), *range(512, 533), CAMERA, GPS, 34675}
_RESOLUTION = (282, 283, 296)
_STALE = (40962, 40963, 37121, 37122, 37500)  # the size, the encoding, and maker notes, whose offsets would break


def _leniently(action: Callable[[], T], otherwise: T) -> T:
    """Cameras write much broken EXIF, which is no reason to refuse their pixels."""
    try:
        with no_warnings():
            return action()
    except Exception:
        return otherwise


def parse(block: bytes) -> Image.Exif:
    exif = Image.Exif()
    exif.load(block)
    return exif


def orientation(block: bytes) -> int:
    value = _leniently(lambda: int(parse(block)[ORIENTATION]), 1)
    return value if value in range(1, 9) else 1


def resolution(block: bytes) -> Metadata:
    def read() -> Metadata:
        across, down, unit = map(parse(block).get, _RESOLUTION)
        sizes = float(across), float(down)  # type: ignore[arg-type]
        return Metadata(sizes, "cm" if unit == 3 else "inch") if min(sizes) > 0 and unit != 1 else Metadata()

    return _leniently(read, Metadata())


def _still_true(source: Image.Exif, tags: set[int]) -> Image.Exif:
    exif = Image.Exif()
    exif.update({tag: source[tag] for tag in sorted(tags) if tag in source})
    for pointer in (CAMERA, GPS):
        stale = (*_STALE, INTEROPERABILITY) if pointer == CAMERA else ()
        if kept := {tag: value for tag, value in source.get_ifd(pointer).items() if tag not in stale}:
            exif[pointer] = kept
    return exif


def from_tiff(file: BinaryIO, offset: int, little_endian: bool, bigtiff: bool) -> bytes | None:
    """The camera's tags in a TIFF page, as an EXIF block."""

    def read() -> bytes:
        source = Image.Exif()
        source.bigtiff, source.endian = bigtiff, "<" if little_endian else ">"
        source.load_from_fp(file, offset)
        return _still_true(source, DESCRIPTIVE).tobytes()

    return _leniently(read, None)


def carried(metadata: Metadata) -> bytes | None:
    """The result's EXIF block, with its prefix: no thumbnail, no old size, and no orientation that is spent."""

    def write() -> bytes:
        exif = Image.Exif()
        if metadata.exif:
            source = parse(metadata.exif)
            exif = _still_true(source, set(source) - _STRUCTURE)
        if metadata.orientation != 1:
            exif[ORIENTATION] = metadata.orientation
        if metadata.dpi:
            exif.update(dict(zip(_RESOLUTION, (*metadata.dpi, 2), strict=True)))
        return exif.tobytes()

    return _leniently(write, None)
