"""The transforms that say where an image's pixels lie on the ground.

A transform is a flat tuple of numbers, and its length shows which of three kinds it is:

- An affine transform has six terms (a, b, east, d, e, north). The top left corner of the pixel at (column, row) lies
  at x = a × column + b × row + east, and y = d × column + e × row + north.
- Ground control points have six terms each, as GeoTIFF's tiepoints do: column, row, 0, x, y and z.
- A satellite's camera model (RPC, for rational polynomial coefficients) has `RPC_TERMS` terms.
"""

from collections.abc import Sequence

Transform = tuple[float, ...]  # as in Grid.transform
RPC_TERMS = 92  # two estimates of the model's error, ten offsets and scales, and four polynomials of 20 coefficients
_RPC_ROW_OFFSET, _RPC_COLUMN_OFFSET = 2, 3  # the indices of two of those


def is_affine(transform: Transform) -> bool:
    """Return whether the transform is affine, and not control points or a camera model."""
    return len(transform) == 6


def centre_to_corner(transform: Transform) -> Transform:
    """Convert an affine transform that gives each pixel's centre to one that gives its top left corner."""
    a, b, east, d, e, north = transform
    return a, b, east - (a + b) / 2, d, e, north - (d + e) / 2


def crop_transform(transform: Transform, x: float, y: float) -> Transform:
    """Return the transform of the same image without its first `x` columns and `y` rows."""
    if is_affine(transform):
        a, b, east, d, e, north = transform
        return a, b, east + a * x + b * y, d, e, north + d * x + e * y
    terms = list(transform)
    if len(terms) == RPC_TERMS:
        terms[_RPC_ROW_OFFSET] -= y
        terms[_RPC_COLUMN_OFFSET] -= x
    else:
        terms[0::6] = [column - x for column in terms[0::6]]
        terms[1::6] = [row - y for row in terms[1::6]]
    return tuple(terms)


def find_pixel(transform: Transform, other: Transform) -> tuple[float, float]:
    """Return the column and row, under one affine transform, of the top left corner of another's image."""
    a, b, east, d, e, north = transform
    eastwards, northwards = other[2] - east, other[5] - north
    determinant = a * e - b * d or 1  # without an area there is no answer, and the grids will not be found to agree
    return (e * eastwards - b * northwards) / determinant, (a * northwards - d * eastwards) / determinant


def orient_transform(transform: Transform, orientation: int, rows: int, columns: int) -> Transform:
    """Return an image's affine transform after an EXIF orientation is applied. `rows` and `columns` are those after."""
    a, b, east, d, e, north = transform
    if orientation > 4:  # rows and columns change places
        a, b = b, a
        d, e = e, d
    if orientation in (2, 3, 6, 7):  # the columns are reversed
        east, north = east + a * columns, north + d * columns
        a, d = -a, -d
    if orientation in (3, 4, 7, 8):  # the rows are reversed
        east, north = east + b * rows, north + e * rows
        b, e = -b, -e
    return a, b, east, d, e, north


def flatten_control_points(points: Sequence[Sequence[float]]) -> Transform:
    """Return control points, each a column, row, 0, x, y and z, as a transform."""
    if len(points) == 1:  # a single point is repeated, because six numbers would be taken for an affine transform
        points = [*points, *points]
    return tuple(term for point in points for term in point)
