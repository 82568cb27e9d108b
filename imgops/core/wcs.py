"""A celestial world coordinate system (WCS): where each pixel of a FITS image lies on the sky.

The formulas are those of Calabretta and Greisen (2002). They serve only to tell whether two images lie at the same
place, which must work without astropy.
"""

from collections.abc import Callable
from itertools import product
from math import asin, atan, atan2, cos, degrees, dist, hypot, radians, sin, sqrt
from operator import mul
from typing import NamedTuple

Vector = tuple[float, float, float]


class PolynomialTerm(NamedTuple):
    """One term of a distortion: coefficient × x^i × y^j × r^k, where r is the distance from the origin."""

    coefficient: float
    i: int
    j: int
    k: int = 0


Polynomial = tuple[PolynomialTerm, ...]

# For each zenithal projection: from a distance on the plane to the angle from the reference point, in radians.
_ZENITHAL: dict[str, Callable[[float], float]] = {
    "TAN": atan,
    "SIN": lambda radius: asin(min(radius, 1)),
    "ARC": lambda radius: radius,
    "STG": lambda radius: 2 * atan(radius / 2),
    "ZEA": lambda radius: 2 * asin(min(radius / 2, 1)),
}
KNOWN_PROJECTIONS = (*_ZENITHAL, "CAR")
_LARGEST_LINEAR_SHIFT = 10  # in pixels; up to this shift the sky is treated as flat


class Wcs(NamedTuple):
    """The celestial coordinates of one image. Angles are in degrees, and longitude comes before latitude."""

    # text that names the reference frame and any parameters that this class does not evaluate; two files must match
    system: str
    projection: str  # FITS's code, such as "TAN"
    reference_pixel: tuple[float, float]  # CRPIX, counted from 1
    reference_point: tuple[float, float]  # CRVAL
    matrix: tuple[float, float, float, float]  # from pixel offsets to the projection plane, row by row
    rotation: float = 0  # of the plane about the reference point, by LONPOLE
    pixel_distortion: tuple[Polynomial, Polynomial] = ((), ())  # SIP: what is added to the pixel offsets
    plane_distortion: tuple[Polynomial, Polynomial] | None = None  # TPV: what replaces the plane's coordinates

    @property
    def pixel_size(self) -> float:
        """The side of a square pixel of the same area, in degrees."""
        a, b, c, d = self.matrix
        return sqrt(abs(a * d - b * c))

    def cropped(self, x: int, y: int) -> "Wcs":
        """Return the coordinates of the same image without its first `x` columns and `y` rows."""
        return self._replace(reference_pixel=(self.reference_pixel[0] - x, self.reference_pixel[1] - y))

    def _plane_position(self, column: float, row: float) -> tuple[float, float]:
        """Return a pixel's position on the projection plane, in radians."""
        u, v = column - self.reference_pixel[0], row - self.reference_pixel[1]
        u, v = u + _evaluate(self.pixel_distortion[0], u, v), v + _evaluate(self.pixel_distortion[1], u, v)
        a, b, c, d = self.matrix
        x, y = a * u + b * v, c * u + d * v
        if self.plane_distortion:
            x, y = _evaluate(self.plane_distortion[0], x, y), _evaluate(self.plane_distortion[1], y, x)
        return radians(x), radians(y)

    def direction(self, column: float, row: float) -> Vector:
        """Return the unit vector that points to a pixel's place on the sky. Columns and rows count from 1."""
        x, y = self._plane_position(column, row)
        # First the vector relative to the reference point: its components towards that point, east and north.
        if self.projection == "CAR":
            ahead, east, north = cos(y) * cos(x), cos(y) * sin(x), sin(y)
        else:
            # An unknown projection is taken for ARC. That is close near the reference point, and both files err alike.
            angle = _ZENITHAL.get(self.projection, _ZENITHAL["ARC"])(hypot(x, y))
            bearing = atan2(y, x)
            ahead, east, north = cos(angle), sin(angle) * cos(bearing), sin(angle) * sin(bearing)
        east, north = _rotate(east, north, self.rotation)
        longitude, latitude = self.reference_point
        in_equator, z = _rotate(ahead, north, latitude)
        return *_rotate(in_equator, east, longitude), z

    def _format_coordinates(self, column: float, row: float) -> str:
        """Return a pixel's longitude and latitude as text."""
        x, y, z = self.direction(column, row)
        return f"{degrees(atan2(y, x)) % 360:.7f} {degrees(atan2(z, hypot(x, y))):+.7f}"

    def describe(self, columns: int, rows: int) -> str:
        """Return as text where an image of this size has its centre and first pixel, and its pixel size."""
        centre = self._format_coordinates((columns + 1) / 2, (rows + 1) / 2)
        first_pixel = self._format_coordinates(1, 1)
        return f"centre {centre}, first pixel {first_pixel}, {self.pixel_size * 3600:.6g} arcsec a pixel, {self.system}"


def _evaluate(polynomial: Polynomial, x: float, y: float) -> float:
    """Return the value of a distortion polynomial at (x, y)."""
    return sum(coefficient * x**i * y**j * hypot(x, y) ** k for coefficient, i, j, k in polynomial)


def _rotate(x: float, y: float, angle: float) -> tuple[float, float]:
    """Turn a point counter-clockwise by so many degrees."""
    cosine, sine = cos(radians(angle)), sin(radians(angle))
    return x * cosine - y * sine, x * sine + y * cosine


def _difference(first: Vector, second: Vector) -> Vector:
    """Return the vector `first` - `second`."""
    return first[0] - second[0], first[1] - second[1], first[2] - second[2]


def _dot(first: Vector, second: Vector) -> float:
    """Return the dot product of two vectors."""
    return sum(map(mul, first, second))


def _shift_at(first: Wcs, second: Wcs, column: float, row: float) -> float:
    """Return how far apart on the sky two systems put the same column and row, in pixels of `first`."""
    here, there = first.direction(column, row), second.direction(column, row)
    in_mean_pixels = degrees(2 * asin(min(dist(here, there) / 2, 1))) / first.pixel_size
    # Pixels may be oblong, and they shrink towards the edge of a wide field. So write a small shift as
    # columns × across + rows × up, where `across` and `up` lead to the next column and row, and solve by Cramer's rule.
    # That fails if the pixel has almost no area, as at the pole of a map.
    across, up = (_difference(first.direction(*point), here) for point in ((column + 1, row), (column, row + 1)))
    squared_area = _dot(across, across) * _dot(up, up) - _dot(across, up) ** 2
    if in_mean_pixels > _LARGEST_LINEAR_SHIFT or squared_area <= 1e-4 * radians(first.pixel_size) ** 4:
        return in_mean_pixels
    shift = _difference(there, here)
    columns = _dot(shift, across) * _dot(up, up) - _dot(shift, up) * _dot(across, up)
    rows = _dot(shift, up) * _dot(across, across) - _dot(shift, across) * _dot(across, up)
    return hypot(columns, rows) / squared_area


def largest_shift(first: Wcs, second: Wcs, columns: int, rows: int) -> float:
    """Return the largest shift, in pixels, between the places where two systems put an image of this size.

    The centre and the middles of the edges count as well as the corners, which in a map of the whole sky are the poles.
    """
    points = product((0.5, (columns + 1) / 2, columns + 0.5), (0.5, (rows + 1) / 2, rows + 0.5))
    return max(_shift_at(first, second, *point) for point in points)
