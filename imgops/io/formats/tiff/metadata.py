"""What carries over from a TIFF: resolution, colour profile, EXIF, XMP, and what only a TIFF result can hold."""

from typing import Any, BinaryIO, NamedTuple

from imgops.core.header import Metadata
from imgops.io.formats.tiff import tags
from imgops.io.formats.tiff.gdal import Item
from imgops.io.formats.tiff.grid import Georeference
from imgops.io.formats.tiff.stack import Stack

_CAMERA_TAGS = (271, 272, 315, 33432, 34665, 34853)


class Display(NamedTuple):
    """How grey samples are shown. It does not change their values."""

    table: bytes = b""  # uint16: the red of each value, then the green, then the blue
    inverted: bool = False


class TiffMetadata(NamedTuple):
    stack: Stack | None = None
    display: Display = Display()
    georeference: Georeference = Georeference()
    items: tuple[Item, ...] = ()
    # What a sidecar's values and coordinates would no longer fit.
    converted: bool = False  # the samples that are read are not the stored ones
    turned: bool = False  # an orientation has been applied

    def describe(self) -> dict[str, Any]:
        if not self.stack:
            return {}
        calibration = {key: value for key, value in self.stack.positions[0].calibration.items() if key != "Info"}
        return {self.stack.kind: calibration} if calibration else {}


def read(page: Any, file: BinaryIO) -> Metadata:
    orientation = page.tags.valueof(tags.ORIENTATION, 1)
    profile, xmp = page.tags.valueof(tags.ICC_PROFILE), page.tags.valueof(tags.XMP)
    xmp = xmp.encode() if isinstance(xmp, str) else xmp
    metadata = Metadata(
        icc=profile if isinstance(profile, bytes) else None,
        xmp=xmp if isinstance(xmp, bytes) else None,
        orientation=int(orientation) if orientation in range(1, 9) else 1,
    )
    ratios = [page.tags.valueof(code) for code in (tags.X_RESOLUTION, tags.Y_RESOLUTION)]
    if all(isinstance(ratio, tuple) and len(ratio) == 2 and min(ratio) > 0 for ratio in ratios):
        across, down = (top / bottom for top, bottom in ratios)
        unit = tags.RESOLUTION_UNITS.get(page.tags.valueof(tags.RESOLUTION_UNIT, 2), "none")
        metadata = metadata._replace(resolution=(across, down), unit=unit)
    if any(code in page.tags for code in _CAMERA_TAGS):
        from imgops.io.formats.shared import exif

        tiff = page.parent
        metadata = metadata._replace(exif=exif.from_tiff(file, page.offset, tiff.byteorder == "<", tiff.is_bigtiff))
    return metadata
