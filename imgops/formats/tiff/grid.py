"""Where a GeoTIFF lies: an affine transform, control points or a camera model, and a coordinate system."""

from typing import Any, NamedTuple

from imgops.errors import WriteError
from imgops.formats.tiff import crs, tags
from imgops.formats.tiff.geokeys import Key, Keys, key_tags, read_keys
from imgops.formats.tiff.tags import Tag
from imgops.spec.header import Grid

Transform = tuple[float, ...]  # as in Grid
_PIXEL_IS_POINT = 2
_RPC_TERMS = 92  # the first two only estimate its error


class Georeference(NamedTuple):
    """A grid, and how its file spelled it."""

    grid: Grid | None = None
    keys: Keys = {}  # noqa: RUF012 - never changed
    tags: tuple[Tag, ...] = ()


def is_affine(transform: Transform) -> bool:
    return len(transform) == 6


def from_centres(transform: Transform) -> Transform:
    """An affine transform that gives a pixel's centre, as one that gives its corner."""
    a, b, east, d, e, north = transform
    return a, b, east - (a + b) / 2, d, e, north - (d + e) / 2


def turned(transform: Transform, orientation: int, rows: int, columns: int) -> Transform:
    """An affine transform once its picture is turned upright. The rows and columns are the upright picture's."""
    a, b, east, d, e, north = transform
    if orientation > 4:
        a, b, d, e = b, a, e, d
    if orientation in (2, 3, 6, 7):
        a, d, east, north = -a, -d, east + a * columns, north + d * columns
    if orientation in (3, 4, 7, 8):
        b, e, east, north = -b, -e, east + b * rows, north + e * rows
    return a, b, east, d, e, north


def _affine(page: Any) -> Transform | None:
    scale, ties, matrix = (tags.numbers(page, code) for code in (tags.PIXEL_SCALE, tags.TIEPOINTS, tags.MATRIX))
    if len(matrix) == 16:
        return matrix[0], matrix[1], matrix[3], matrix[4], matrix[5], matrix[7]
    if len(scale) < 2 or not all(scale[:2]) or len(ties) < 6:
        return None
    column, row, _, east, north, _ = ties[:6]
    return scale[0], 0, east - column * scale[0], 0, -scale[1], north + row * scale[1]


def _transform(page: Any, keys: Keys) -> Transform | None:
    if affine := _affine(page):
        return from_centres(affine) if keys.get(Key.RASTER_TYPE) == _PIXEL_IS_POINT else affine
    if len(control_points := tags.numbers(page, tags.TIEPOINTS)) > 6:
        return control_points
    camera = tags.numbers(page, tags.RPC)
    return (0, 0, *camera[2:]) if len(camera) == _RPC_TERMS else None


def read(page: Any) -> Georeference:
    keys = read_keys(page)
    transform = _transform(page, keys)
    numeric = (tags.PIXEL_SCALE, tags.TIEPOINTS, tags.MATRIX, tags.RPC, tags.GEO_KEYS, tags.GEO_DOUBLES)
    stated = [
        tags.number_tag(code, page.tags[code].dtype, tags.numbers(page, code)) for code in numeric if code in page.tags
    ]
    if tags.GEO_TEXT in page.tags:
        stated.append(tags.text_tag(tags.GEO_TEXT, tags.text(page, tags.GEO_TEXT)))
    return Georeference(Grid(transform, crs.comparable(keys)) if transform else None, keys, tuple(stated))


def _transform_tags(transform: Transform) -> list[Tag]:
    if not is_affine(transform):
        return [tags.number_tag(tags.RPC if len(transform) == _RPC_TERMS else tags.TIEPOINTS, tags.DOUBLE, transform)]
    a, b, east, d, e, north = transform
    if b or d or e > 0:
        return [tags.number_tag(tags.MATRIX, tags.DOUBLE, (a, b, 0, east, d, e, 0, north, 0, 0, 0, 0, 0, 0, 0, 1))]
    return [
        tags.number_tag(tags.PIXEL_SCALE, tags.DOUBLE, (a, -e, 0)),
        tags.number_tag(tags.TIEPOINTS, tags.DOUBLE, (0, 0, 0, east, north, 0)),
    ]


def georeference(transform: Transform | None, keys: Keys) -> Georeference:
    """What a GeoTIFF would state for a transform that gives pixels' corners."""
    keys = {key: value for key, value in keys.items() if key != Key.RASTER_TYPE}
    if not transform:
        return Georeference(None, keys, tuple(key_tags(keys)))
    return Georeference(Grid(transform, crs.comparable(keys)), keys, (*_transform_tags(transform), *key_tags(keys)))


def grid_tags(grid: Grid | None, stated: Georeference, name: str) -> tuple[Tag, ...]:
    """Return the tags for the grid of the result with this name. They are A's own if the grid is A's."""
    if grid != stated.grid:
        return georeference(grid.transform, crs.stored_keys(grid.keys)).tags if grid else ()
    if not crs.can_be_stored(stated.keys):
        raise WriteError(
            f"{name}: cannot hold the coordinate system {stated.keys[Key.SRS][:60]!r}; "
            "give it in the .aux.xml as WKT or as an EPSG code, or use --no-geo to leave it out"
        )
    return stated.tags
