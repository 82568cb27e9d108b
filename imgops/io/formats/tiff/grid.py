"""Where a GeoTIFF lies: an affine transform, control points or a camera model, and a coordinate system."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from imgops.core.header import Grid
from imgops.errors import WriteError
from imgops.io.formats.tiff import crs, tags
from imgops.io.formats.tiff.geokeys import Key, Keys, key_tags, read_keys
from imgops.io.formats.tiff.tags import Tag

Transform = tuple[float, ...]  # as in Grid
_PIXEL_IS_POINT = 2
RPC_TERMS = 92  # the first two only estimate its error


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


def of_points(points: Sequence[Sequence[float]]) -> Transform:
    """Return control points, each a column, row, 0, x, y and z, as a transform."""
    if len(points) == 1:  # six numbers would be taken for an affine transform
        points = [*points, *points]
    return tuple(term for point in points for term in point)


def _affine(page: Any) -> Transform | None:
    """Return the page's affine transform. As in GDAL, a scale with a tiepoint outranks a matrix."""
    scale, ties, matrix = (tags.numbers(page, code) for code in (tags.PIXEL_SCALE, tags.TIEPOINTS, tags.MATRIX))
    if len(scale) >= 2 and all(scale[:2]) and len(ties) >= 6:
        column, row, _, east, north, _ = ties[:6]
        width, height = scale[0], abs(scale[1])  # GDAL takes a negative ScaleY for a writer's slip: north is still up
        return width, 0, east - column * width, 0, -height, north + row * height
    return (matrix[0], matrix[1], matrix[3], matrix[4], matrix[5], matrix[7]) if len(matrix) == 16 else None


def height_scale(page: Any) -> tuple[float, float] | None:
    """Return the scale and offset that the grid's Z terms give the samples of a file with a vertical system."""
    scale, ties, directory = (tags.numbers(page, code) for code in (tags.PIXEL_SCALE, tags.TIEPOINTS, tags.GEO_KEYS))
    is_older_than_1_1 = directory[2:3] == (0,)  # GDAL then passes over the vertical system
    if len(scale) < 3 or not scale[2] or len(ties) < 6 or is_older_than_1_1 or Key.VERTICAL not in read_keys(page):
        return None
    return scale[2], ties[5] - ties[2] * scale[2]


def _transform(page: Any, keys: Keys) -> Transform | None:
    counts_from_centre = keys.get(Key.RASTER_TYPE) == _PIXEL_IS_POINT
    if affine := _affine(page):
        return from_centres(affine) if counts_from_centre else affine
    ties, shift = tags.numbers(page, tags.TIEPOINTS), 0.5 * counts_from_centre
    if points := [ties[start : start + 6] for start in range(0, len(ties) - 5, 6)]:
        return of_points([(column + shift, row + shift, *rest) for column, row, *rest in points])
    camera = tags.numbers(page, tags.RPC)
    return (0, 0, *camera[2:]) if len(camera) == RPC_TERMS else None


def read(page: Any) -> Georeference:
    keys = read_keys(page)
    transform = _transform(page, keys)
    numeric = (tags.PIXEL_SCALE, tags.TIEPOINTS, tags.MATRIX, tags.RPC, tags.GEO_KEYS, tags.GEO_DOUBLES)
    values = {code: tags.numbers(page, code) for code in numeric if code in page.tags}
    if height_scale(page):  # it may not be the result's, and would outrank the one that is written
        column, row, _, east, north, *_ = values[tags.TIEPOINTS]
        values[tags.TIEPOINTS] = column, row, 0, east, north, 0
        values[tags.PIXEL_SCALE] = *values[tags.PIXEL_SCALE][:2], 0
    stated = [tags.number_tag(code, page.tags[code].dtype, numbers) for code, numbers in values.items()]
    if tags.GEO_TEXT in page.tags:
        stated.append(tags.text_tag(tags.GEO_TEXT, tags.text(page, tags.GEO_TEXT)))
    return Georeference(Grid(transform, crs.comparable(keys)) if transform else None, keys, tuple(stated))


def _transform_tags(transform: Transform) -> list[Tag]:
    if not is_affine(transform):
        return [tags.number_tag(tags.RPC if len(transform) == RPC_TERMS else tags.TIEPOINTS, tags.DOUBLE, transform)]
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
            "give it in an .aux.xml as WKT or as an EPSG code, or use --ignore-metadata place to leave it out"
        )
    return stated.tags
