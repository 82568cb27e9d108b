"""GDAL's own tags: the nodata value, and XML items with each band's description, scale and offset."""

import re
from collections.abc import Sequence
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from imgops.core.header import Scaling
from imgops.io.formats.tiff import grid, tags
from imgops.io.formats.tiff.tags import Tag

# Microsoft's C library prints NaN as -1.#IND, 1.#QNAN0 or -nan(ind), and infinity as 1.#INF00.
_NAN = re.compile(r"[-+]?(?:1\.#(?:ind|[qs]nan)|nan)")
_INFINITY = re.compile(r"([-+]?)(?:1\.#)?inf")
_DECIMAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")


class Item(NamedTuple):
    name: str
    text: str
    band: int | None = None
    role: str = ""
    domain: str = ""


class NoNumber(ValueError):
    """A nodata value is a word, such as "None". GDAL takes it for 0, which its writer can hardly have meant."""


def parse_number(text: str) -> float:
    """Return the number that a text begins with, as GDAL does. A comma may stand for the point."""
    plain = text.strip().lower().replace(",", ".")
    if _NAN.match(plain):
        return np.nan
    if infinity := _INFINITY.match(plain):
        return float(f"{infinity[1]}inf")
    if decimal := _DECIMAL.match(plain):
        return float(decimal[0])
    raise NoNumber(f"the nodata value {text[:40]!r}")


def parse_nodata(text: str, dtype: np.dtype[Any]) -> float | None:
    """A nodata value, if a sample of this type can have it."""
    value = parse_number(text)
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        return int(value) if value.is_integer() and limits.min <= value <= limits.max else None
    # Writers print the extreme float32 with too few digits, or with so many that it overflows.
    top = float(np.finfo(dtype).max)
    if isfinite(value) and abs(value) > top * (1 - 1e-5):
        return (top if value > 0 else -top) if abs(value) < top * (1 + 1e-5) else None
    return value


def nodata(page: Any, dtype: np.dtype[Any]) -> float | None:
    text = tags.text(page, tags.NODATA)
    return parse_nodata(text, dtype) if text else None


def read_items(page: Any) -> list[Item]:
    """Return the page's metadata. GDAL keeps an elevation model's scale and offset in the grid's tags instead."""
    items = _items_of_xml(page)
    if page.samplesperpixel == 1 and (heights := grid.height_scale(page)):
        scale, offset = heights
        items += Item("SCALE", str(scale), 0, "scale"), Item("OFFSET", str(offset), 0, "offset")
    return items


def _items_of_xml(page: Any) -> list[Item]:
    if not (xml := tags.text(page, tags.GDAL_METADATA)):
        return []
    from html import unescape
    from xml.etree import ElementTree

    try:
        elements = ElementTree.fromstring(xml).iter("Item")
    except ElementTree.ParseError as error:
        if 'role="scale"' in xml or 'role="offset"' in xml:
            raise ValueError(f"GDAL's metadata: {error}") from None
        return []
    return [
        Item(
            each.get("name", ""),
            unescape(each.text or ""),  # GDAL escapes it twice
            int(each.attrib["sample"]) if "sample" in each.attrib else None,
            each.get("role", "").lower(),
            each.get("domain", ""),
        )
        for each in elements
    ]


def renumbered(items: Sequence[Item], bands: Sequence[int]) -> list[Item]:
    """The items of the whole raster, and those of these bands, which are numbered anew in this order."""
    by_band: dict[int | None, list[Item]] = {}
    for item in items:
        by_band.setdefault(item.band, []).append(item)
    kept = [item._replace(band=new) for new, old in enumerate(bands) for item in by_band.get(old, ())]
    return by_band.get(None, []) + kept


def _of_bands(items: Sequence[Item], role: str) -> dict[int | None, str]:
    return {item.band: item.text for item in items if item.role == role}


def band_names(items: Sequence[Item], channels: int) -> tuple[str, ...]:
    described = _of_bands(items, "description")
    names = tuple(described.get(band, "") for band in range(channels))
    return names if any(names) else ()


def band_units(items: Sequence[Item], colours: int, stretch: int = 1) -> Scaling:
    """`stretch` is what the stored samples are multiplied by when they are read."""
    scales, offsets = _of_bands(items, "scale"), _of_bands(items, "offset")
    return Scaling(
        "gdal",
        tuple(float(scales[band]) / stretch if band in scales else 1.0 for band in range(colours)),
        tuple(float(offsets.get(band, 0)) for band in range(colours)),
    )


def missing_colour(items: Sequence[Item]) -> list[float]:
    """The values that make a pixel missing if every band has its own."""
    return [parse_number(value) for item in items if item.name == "NODATA_VALUES" for value in item.text.split()]


def lasting(items: Sequence[Item]) -> tuple[Item, ...]:
    """Those that neither speak of the old samples or their encoding, nor are stated in the form."""
    return tuple(
        item
        for item in items
        if item.role not in ("description", "scale", "offset")
        and item.domain != "IMAGE_STRUCTURE"
        and not item.name.startswith(("STATISTICS_", "NODATA_VALUES"))
    )


def metadata_tag(items: Sequence[Item], names: Sequence[str], units: Scaling | None) -> Tag | None:
    items = list(items)
    items += [Item("DESCRIPTION", name, band, "description") for band, name in enumerate(names) if name]
    for band, (scale, offset) in enumerate(zip(units.scales, units.offsets, strict=True) if units else ()):
        if (scale, offset) != (1, 0):
            items += Item("OFFSET", str(offset), band, "offset"), Item("SCALE", str(scale), band, "scale")
    if not items:
        return None
    from html import escape
    from xml.etree import ElementTree

    root = ElementTree.Element("GDALMetadata")
    for item in items:
        band_text = "" if item.band is None else str(item.band)
        attributes = {"name": item.name, "domain": item.domain, "sample": band_text, "role": item.role}
        element = ElementTree.SubElement(root, "Item", {key: value for key, value in attributes.items() if value})
        element.text = escape(item.text, quote=False)
    return tags.text_tag(tags.GDAL_METADATA, ElementTree.tostring(root, "unicode"))
