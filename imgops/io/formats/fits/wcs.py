"""Parses a FITS header's world coordinate system (WCS): the image's position on the sky, and its linear axes.

The results serve only to check that two files agree. So a parameter that `core.wcs.Wcs` cannot compute with is not an
error. It is added to the system's name as text, which must then be the same in both files.

The keywords end in an axis number, counted from 1:

- CTYPE names the coordinate and the projection, and CUNIT the unit. A celestial axis is a longitude or latitude on the
  sky, such as right ascension (RA) and declination (Dec).
- CRPIX is the reference pixel, and CRVAL its coordinate.
- CDELT is the step per pixel. The matrix PC or the angle CROTA rotates it, and the matrix CD does both at once.
- PV holds a projection's parameters. SIP and TPV are two conventions for a distortion by polynomials.
"""

import re
from collections.abc import Iterable, Sequence
from math import cos, degrees, isfinite, radians, sin

from imgops.core.header import LinearAxis
from imgops.core.wcs import KNOWN_PROJECTIONS, Polynomial, PolynomialTerm, Wcs
from imgops.io.formats.fits.cards import Card, CardValue

# The standard's keywords, in which a final letter marks an alternative WCS of the same image. Then come older
# spellings, and the keywords of SIP, of the IRAF software and of other distortions.
WCS_KEYWORDS = re.compile(
    r"(?:C(?:TYPE|UNIT|RVAL|DELT|RPIX|ROTA|NAME|RDER|SYER|ZPHS|PERI)\d+|(?:PC|CD|PV|PS)\d+_\d+|(?:PC|CD)\d{4,6}"
    r"|WCSAXES|WCSNAME|LONPOLE|LATPOLE|RADESYS|EQUINOX|SPECSYS|RESTFRQ|RESTWAV)[A-Z]?"
    r"|RADECSYS|EPOCH|RESTFREQ|[AB]P?_(?:\d+_\d+|ORDER|DMAX)|WCSDIM|LTV\d+|LTM\d+_\d+|WAT\d+_\d+"
    r"|(?:HIERARCH )?(?:C[PQ](?:DIS|ERR)|D[PQ])\d+[A-Z]?(?:\..*)?"
)
_LONGITUDE_AND_LATITUDE = re.compile(r"RA-- DEC-|(.)LON \1LAT|(..)LN \2LT")
_CELESTIAL_COORDINATE = re.compile(r"RA--|DEC-|.LON|.LAT|..LN|..LT")
_PROJECTION_PARAMETERS = re.compile(r"PV[12]_\d+|WAT[12]_\d+")
_DEGREES_PER_UNIT = {"arcmin": 1 / 60, "arcsec": 1 / 3600, "mas": 1 / 3_600_000, "rad": degrees(1)}
_HIGHEST_TPV_DEGREE = 7
_SMALLEST_PIXEL_DEGREES = 1e-20
_LONGEST_SIDE = 2.0**32  # of any image, in pixels


class _WcsValues:
    """The values of a header's WCS cards, by keyword."""

    def __init__(self, cards: Iterable[Card]) -> None:
        self.by_keyword: dict[str, CardValue] = {card.keyword: card.value for card in cards}

    def text(self, keyword: str) -> str:
        """Return a card's value as text in upper case, or "" if it is missing."""
        return str(self.by_keyword.get(keyword) or "").strip().upper()

    def number(self, keyword: str, default: float = 0.0) -> float:
        """Return a card's value as a finite number, or else `default`.

        Some programs write numbers as strings, and EQUINOX as J2000 or B1950.
        """
        try:
            value = float(str(self.by_keyword.get(keyword)).lstrip("JB"))
        except ValueError:
            return default
        return value if isfinite(value) else default

    def has_any(self, *keywords: str) -> bool:
        """Return whether the header has at least one of these keywords."""
        return not self.by_keyword.keys().isdisjoint(keywords)

    def degrees_per_unit(self, axis: int) -> float:
        """Return the factor that converts an axis's coordinates from its CUNIT to degrees."""
        return _DEGREES_PER_UNIT.get(self.text(f"CUNIT{axis}").lower(), 1)

    def coordinate(self, axis: int) -> str:
        """Return the first four characters of an axis's CTYPE, which name its coordinate: "RA--" in "RA---TAN"."""
        return self.text(f"CTYPE{axis}")[:4].ljust(4, "-")

    def projection(self, axis: int) -> str:
        """Return the code of the projection in an axis's CTYPE: "TAN" in "RA---TAN"."""
        return self.text(f"CTYPE{axis}")[5:8]


def select_wcs_cards(cards: Iterable[Card]) -> tuple[Card, ...]:
    """Return the cards that belong to the WCS."""
    return tuple(card for card in cards if WCS_KEYWORDS.fullmatch(card.keyword))


def _find_celestial_axes(values: _WcsValues) -> tuple[int, int] | None:
    """Return the numbers of the longitude and latitude axes, or None unless they are axes 1 and 2, in any order."""
    for longitude_axis, latitude_axis in ((1, 2), (2, 1)):
        if _LONGITUDE_AND_LATITUDE.fullmatch(f"{values.coordinate(longitude_axis)} {values.coordinate(latitude_axis)}"):
            return longitude_axis, latitude_axis
    return None


def _read_matrix_row(values: _WcsValues, axis: int, longitude_axis: int, latitude_axis: int) -> list[float]:
    """Return how much one world axis changes from column to column, and from row to row, in its own unit.

    If the header has several conventions, the first of these wins: PC, CD, the old spelling of PC, or CROTA.
    """
    step = values.number(f"CDELT{axis}", 1)
    identity_row = {1: 1, 2: 0} if axis == 1 else {1: 0, 2: 1}  # by pixel axis
    if values.has_any("PC1_1", "PC1_2", "PC2_1", "PC2_2"):
        return [step * values.number(f"PC{axis}_{other}", identity_row[other]) for other in (1, 2)]
    if values.has_any("CD1_1", "CD1_2", "CD2_1", "CD2_2"):
        return [values.number(f"CD{axis}_{other}") for other in (1, 2)]
    if values.has_any("PC001001", "PC001002", "PC002001", "PC002002"):
        return [step * values.number(f"PC00{axis}00{other}", identity_row[other]) for other in (1, 2)]

    angle = radians(values.number(f"CROTA{latitude_axis}"))
    off_diagonal = -sin(angle) if axis == longitude_axis else sin(angle)
    return [values.number(f"CDELT{other}", 1) * (cos(angle) if other == axis else off_diagonal) for other in (1, 2)]


def _describe_reference_frame(values: _WcsValues, longitude_axis: int) -> str:
    """Return a name for the sky's coordinate frame, with its equinox, which is the year that it refers to.

    The frames ICRS and FK5 at equinox 2000 lie within 0.03 arcseconds of each other, and get the same name.
    """
    name = values.coordinate(longitude_axis).rstrip("-")
    if name not in ("RA", "ELON"):  # only equatorial and ecliptic coordinates depend on an equinox
        return name
    frame = values.text("RADESYS") or values.text("RADECSYS")
    default_equinox = 1950 if frame.startswith("FK4") else 2000
    equinox = 2000 if frame == "ICRS" else values.number("EQUINOX", values.number("EPOCH", default_equinox))
    return f"{'RA and Dec' if name == 'RA' else name}, equinox {equinox:g}"


def _read_sip_polynomial(values: _WcsValues, letter: str) -> Polynomial:
    """Return the SIP distortion along x (letter A) or y (letter B), whose keywords hold the powers of x and y."""
    terms = []
    for keyword in values.by_keyword:
        if powers := re.fullmatch(rf"{letter}_(\d)_(\d)", keyword):
            terms.append(PolynomialTerm(values.number(keyword), int(powers[1]), int(powers[2])))
    return tuple(terms)


def _read_tpv_polynomial(values: _WcsValues, axis: int) -> Polynomial:
    """Return an axis's TPV distortion. Its terms are numbered by degree, with a radial one after each odd degree."""
    powers = []  # of x, y and the radius, for each term
    for degree in range(_HIGHEST_TPV_DEGREE + 1):
        powers += [(degree - y_power, y_power, 0) for y_power in range(degree + 1)]
        if degree % 2:
            powers.append((0, 0, degree))

    terms = []
    for index, term_powers in enumerate(powers):
        coefficient = values.number(f"PV{axis}_{index}", 1 if index == 1 else 0)  # the default is no distortion
        if coefficient:
            terms.append(PolynomialTerm(coefficient, *term_powers))
    return tuple(terms)


def _is_tpv(values: _WcsValues, longitude_axis: int, latitude_axis: int) -> bool:
    """Return whether the PV cards are a TPV distortion. The program SCAMP writes one under the projection TAN."""
    projection = values.projection(longitude_axis)
    return projection == "TPV" or (projection == "TAN" and values.has_any(f"PV{latitude_axis}_1"))


def _describe_unsupported_parameters(values: _WcsValues, projection: str, longitude_axis: int) -> list[str]:
    """Return, as text, whatever the header declares about its projection that `Wcs` does not compute with."""
    is_known = projection in KNOWN_PROJECTIONS
    descriptions = [] if is_known else [projection or "no projection"]
    # Some programs spell out PV's defaults, and repeat LONPOLE and LATPOLE (where the sky's pole lies) as PV cards.
    defaults = {f"PV{longitude_axis}_2": 0 if projection == "CAR" else 90}
    pole_keywords = f"PV{longitude_axis}_3", f"PV{longitude_axis}_4"
    for keyword in sorted(filter(_PROJECTION_PARAMETERS.fullmatch, values.by_keyword)):
        if keyword.startswith("WAT"):  # IRAF writes these for any projection, but with a distortion only for some
            if not is_known:
                descriptions.append(f"{keyword}={values.text(keyword)}")
        elif keyword not in pole_keywords and values.number(keyword) not in (0, defaults.get(keyword)):
            descriptions.append(f"{keyword}={values.number(keyword):.9g}")
    return descriptions


def _read_rotation(values: _WcsValues, pole_keyword: str, projection: str, latitude: float) -> float:
    """Return the image's rotation in degrees: how far the pole's longitude in `pole_keyword` is from its default.

    The default puts north up. `latitude` is the reference pixel's.
    """
    if projection == "CAR" or projection not in KNOWN_PROJECTIONS:
        default = 0 if latitude >= 0 else 180
        return (default - values.number(pole_keyword, default)) % 180
    return 180 - values.number(pole_keyword, 0 if latitude == 90 else 180)


def _is_usable(wcs: Wcs) -> bool:
    """Return whether a WCS gives positions. A failed fit to the stars may leave zeros, or numbers that overflow."""
    if not _SMALLEST_PIXEL_DEGREES < wcs.pixel_size <= 360:
        return False
    try:
        return all(isfinite(sum(wcs.direction(position, position))) for position in (0.0, _LONGEST_SIDE))
    except (OverflowError, ValueError):
        return False


def celestial_wcs(cards: Sequence[Card]) -> Wcs | None:
    """Return where these WCS cards put the image on the sky, or None unless its columns and rows are celestial axes."""
    values = _WcsValues(cards)
    axes = _find_celestial_axes(values)
    if axes is None:
        return None
    longitude_axis, latitude_axis = axes

    longitude, latitude = (values.number(f"CRVAL{axis}") * values.degrees_per_unit(axis) for axis in axes)
    matrix = []
    for axis in axes:
        matrix += [term * values.degrees_per_unit(axis) for term in _read_matrix_row(values, axis, *axes)]

    system = [_describe_reference_frame(values, longitude_axis)]
    pole_keyword = "LONPOLE"
    if _is_tpv(values, longitude_axis, latitude_axis):
        projection = "TAN"
        plane_distortion = _read_tpv_polynomial(values, longitude_axis), _read_tpv_polynomial(values, latitude_axis)
    else:
        projection = values.projection(longitude_axis)
        plane_distortion = None
        system += _describe_unsupported_parameters(values, projection, longitude_axis)
        if values.has_any(f"PV{longitude_axis}_3"):  # this overrides LONPOLE
            pole_keyword = f"PV{longitude_axis}_3"

    wcs = Wcs(
        ", ".join(system),
        projection,
        reference_pixel=(values.number("CRPIX1"), values.number("CRPIX2")),
        reference_point=(longitude, latitude),
        matrix=(matrix[0], matrix[1], matrix[2], matrix[3]),
        rotation=_read_rotation(values, pole_keyword, projection, latitude),
        pixel_distortion=(_read_sip_polynomial(values, "A"), _read_sip_polynomial(values, "B")),
        plane_distortion=plane_distortion,
    )
    return wcs if _is_usable(wcs) else None


def _read_linear_axis(values: _WcsValues, axis: int, length: int) -> LinearAxis | None:
    """Return the coordinates along one axis, or None if it is celestial or declares no type or reference value."""
    ctype = values.text(f"CTYPE{axis}")
    if not ctype or _CELESTIAL_COORDINATE.match(values.coordinate(axis)) or not values.has_any(f"CRVAL{axis}"):
        return None
    step = values.number(f"CDELT{axis}", 1) * values.number(f"PC{axis}_{axis}", 1)
    if not values.has_any(f"PC{axis}_{axis}"):
        step = values.number(f"CD{axis}_{axis}", step)
    first = values.number(f"CRVAL{axis}") + (1 - values.number(f"CRPIX{axis}")) * step
    unit = str(values.by_keyword.get(f"CUNIT{axis}") or "").strip()
    return LinearAxis(ctype, unit, first, step, length)


def read_linear_axes(cards: Sequence[Card], lengths: Sequence[int]) -> list[LinearAxis | None]:
    """Return the evenly spaced coordinates, such as wavelengths, along each axis. An axis without them gives None."""
    values = _WcsValues(cards)
    return [_read_linear_axis(values, axis, length) for axis, length in enumerate(lengths, 1)]
