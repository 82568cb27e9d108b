"""The metadata of a TIFF: resolution, colour profile, EXIF, ImageJ and OME calibration, and GeoTIFF."""

import re
from math import isfinite, prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgops.spec.dtypes import RANGES
from imgops.spec.header import Grid, Metadata

NODATA = 42113
_SCALE, _TIEPOINTS, _MATRIX, _KEYS, _DOUBLES, _TEXT, _GDAL, _RPC = (
    33550,
    33922,
    34264,
    34735,
    34736,
    34737,
    42112,
    50844,
)
_RASTER_TYPE, _POINT = 1025, 2
_CAMERA_TAGS = (271, 272, 315, 33432, 34665, 34853)
UNITS = {1: "none", 2: "inch", 3: "cm"}
# Statistics, and the scale and offset to physical values, speak of the old samples.
_STALE_ITEM = re.compile(
    r'\s*<Item\b[^>]*(?:name="STATISTICS_|role="(?:scale|offset|unittype)")[^>]*>.*?</Item>', re.DOTALL
)
_IMAGEJ_KEYS = (
    "unit",
    "yunit",
    "zunit",
    "tunit",
    "spacing",
    "finterval",
    "fps",
    "loop",
    "mode",
    "xorigin",
    "yorigin",
    "zorigin",
    "Info",
    "Labels",
    "LUTs",
)
_OME_KEYS = ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ", "TimeIncrement")
_OME_CHANNEL_KEYS = (
    "Name",
    "Color",
    "Fluor",
    "EmissionWavelength",
    "EmissionWavelengthUnit",
    "ExcitationWavelength",
    "ExcitationWavelengthUnit",
)


class Stack(NamedTuple):
    """What ImageJ or OME metadata says of a TIFF's pages."""

    kind: str  # "imagej" or "ome"
    axes: tuple[tuple[str, int], ...]  # outermost first, such as (("T", 2), ("Z", 5)); empty if unknown
    calibration: dict[str, Any]


class TiffMetadata(NamedTuple):
    stack: Stack | None = None
    geotags: tuple[tuple[int, int, int, Any], ...] = ()  # TIFF tags: code, type, count, value

    def describe(self) -> dict[str, Any]:
        if not self.stack:
            return {}
        hidden = ("UUID", "Info", "Labels", "LUTs", "Channel")
        plain = {key: value for key, value in self.stack.calibration.items() if key not in hidden}
        return {self.stack.kind: dict(self.stack.axes) | plain}


def resized(stack: Stack, pages: int) -> Stack:
    """The stack after --page or --lag has left fewer pages."""
    long = [name for name, size in stack.axes if size > 1]
    calibration = {key: value for key, value in stack.calibration.items() if key not in ("Labels", "LUTs", "Channel")}
    return Stack(stack.kind, ((long[0], pages),) if len(long) == 1 else (), calibration)


def _numbers(page: Any, code: int) -> tuple[Any, ...]:
    return tuple(np.ravel(page.tags[code].value).tolist()) if code in page.tags else ()


def nodata(page: Any, dtype: str) -> float | None:
    """The nodata value, if a sample of this type can have it."""
    if NODATA not in page.tags:
        return None
    value = float(str(page.tags[NODATA].value).replace(",", "."))
    if dtype in RANGES:
        return int(value) if value.is_integer() and RANGES[dtype][0] <= value <= RANGES[dtype][1] else None
    # Writers print the extreme float32 with too few digits, or with so many that it overflows.
    top = float(np.finfo(dtype).max)
    if isfinite(value) and abs(value) > top * (1 - 1e-5):
        return (top if value > 0 else -top) if abs(value) < top * (1 + 1e-5) else None
    return value


def grid(page: Any) -> Grid | None:
    if not any(code in page.tags for code in (_TIEPOINTS, _MATRIX)):
        return None
    scale, ties, matrix, directory, doubles = (
        _numbers(page, code) for code in (_SCALE, _TIEPOINTS, _MATRIX, _KEYS, _DOUBLES)
    )
    keys = {
        key: doubles[value : value + count] if place else value
        for key, place, count, value in zip(*[iter(directory[4:])] * 4, strict=False)
        if place in (0, _DOUBLES) and key
    }
    if len(matrix) == 16:
        terms = [matrix[0], matrix[1], matrix[3], matrix[4], matrix[5], matrix[7]]
    elif len(scale) >= 2 and len(ties) == 6:
        terms = [scale[0], 0, ties[3] - ties[0] * scale[0], 0, -scale[1], ties[4] + ties[1] * scale[1]]
    else:
        return Grid(ties, tuple(keys.items()))
    if keys.pop(_RASTER_TYPE, None) == _POINT:  # the coordinates are those of a pixel's centre
        terms[2] -= (terms[0] + terms[1]) / 2
        terms[5] -= (terms[3] + terms[4]) / 2
    return Grid(tuple(terms), tuple(keys.items()))


def _geotags(page: Any) -> tuple[tuple[int, int, int, Any], ...]:
    tags: list[tuple[int, int, int, Any]] = []
    for code in (_SCALE, _TIEPOINTS, _MATRIX, _KEYS, _DOUBLES, _TEXT, _GDAL, _RPC):
        if (tag := page.tags.get(code)) is None:
            continue
        if isinstance(value := tag.value, str):
            value = (_STALE_ITEM.sub("", value) if code == _GDAL else value).encode()
        tags.append(
            (code, 2, 0, value) if isinstance(value, bytes) else (code, tag.dtype, tag.count, _numbers(page, code))
        )
    return tuple(tags)


def _imagej(described: dict[str, Any], pages: int) -> Stack:
    axes = tuple((axis, described.get(key, 1)) for axis, key in (("T", "frames"), ("Z", "slices"), ("C", "channels")))
    calibration = {key: described[key] for key in _IMAGEJ_KEYS if key in described}
    return Stack("imagej", axes if prod(size for _, size in axes) == pages else (), calibration)


def _ome(description: str, samples: int, pages: int) -> Stack | None:
    import uuid
    from xml.etree import ElementTree

    try:
        pixels = ElementTree.fromstring(description).find("{*}Image/{*}Pixels")
        if pixels is None:
            return None
        sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in "TZC"}
        sizes["C"] = max(1, sizes["C"] // samples)
        axes = tuple((axis, sizes[axis]) for axis in reversed(pixels.attrib["DimensionOrder"][2:]))
    except (ElementTree.ParseError, KeyError, ValueError):
        return None
    calibration: dict[str, Any] = {
        key: value for key, value in pixels.attrib.items() if key.removesuffix("Unit") in _OME_KEYS
    }
    # A fresh identifier for each run would make the same command give other bytes.
    calibration["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, description))
    channels = [
        {key: each.attrib[key] for key in _OME_CHANNEL_KEYS if key in each.attrib}
        for each in pixels.findall("{*}Channel")
    ]
    if prod(sizes.values()) != pages:
        return Stack("ome", (), calibration)
    return Stack("ome", axes, calibration | ({"Channel": channels} if len(channels) == sizes["C"] else {}))


def read(tiff: Any, page: Any, file: BinaryIO, pages: int) -> Metadata:
    """The metadata of a page of a file that has so many."""
    tags, first = page.tags, tiff.pages.first
    orientation = tags.valueof(274, 1)
    profile = tags.valueof(34675)
    metadata = Metadata(
        icc=profile if isinstance(profile, bytes) else None,
        orientation=int(orientation) if orientation in range(1, 9) else 1,
    )
    ratios = [tags.valueof(code) for code in (282, 283)]
    if all(isinstance(ratio, tuple) and len(ratio) == 2 and min(ratio) > 0 for ratio in ratios):
        across, down = (top / bottom for top, bottom in ratios)
        metadata = metadata._replace(resolution=(across, down), unit=UNITS.get(tags.valueof(296, 2), "none"))
    stack = None
    if first.is_ome:
        stack = _ome(first.description, first.samplesperpixel, pages)
    elif first.is_imagej:
        stack = _imagej(tiff.imagej_metadata or {}, pages)
    metadata = metadata._replace(tiff=TiffMetadata(stack, _geotags(page)))
    if any(code in tags for code in _CAMERA_TAGS):
        from imgops.formats.shared import exif

        metadata = metadata._replace(exif=exif.from_tiff(file, page.offset, tiff.byteorder == "<", tiff.is_bigtiff))
    return metadata
