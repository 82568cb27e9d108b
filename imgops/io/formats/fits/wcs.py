"""A FITS header's world coordinate system (WCS): which cards make it up, and where they put the image on the sky."""

import re
from collections.abc import Iterable, Sequence
from math import cos, degrees, isfinite, radians, sin

from imgops.core.header import LinearAxis
from imgops.core.wcs import KNOWN_PROJECTIONS, Polynomial, PolynomialTerm, Wcs
from imgops.io.formats.fits.cards import Card, Value

# The standard's keywords, with the letter of an alternative system, and those of SIP, IRAF and other distortions.
KEYWORDS = re.compile(
    r"(?:C(?:TYPE|UNIT|RVAL|DELT|RPIX|ROTA|NAME|RDER|SYER|ZPHS|PERI)\d+|(?:PC|CD|PV|PS)\d+_\d+|(?:PC|CD)\d{4,6}"
    r"|WCSAXES|WCSNAME|LONPOLE|LATPOLE|RADESYS|EQUINOX|SPECSYS|RESTFRQ|RESTWAV)[A-Z]?"
    r"|RADECSYS|EPOCH|RESTFREQ|[AB]P?_(?:\d+_\d+|ORDER|DMAX)|WCSDIM|LTV\d+|LTM\d+_\d+|WAT\d+_\d+"
    r"|(?:HIERARCH )?(?:C[PQ](?:DIS|ERR)|D[PQ])\d+[A-Z]?(?:\..*)?"
)
_LONGITUDE_AND_LATITUDE = re.compile(r"RA-- DEC-|(.)LON \1LAT|(..)LN \2LT")
_CELESTIAL_TYPE = re.compile(r"(?:RA--|DEC-|.LON|.LAT|..LN|..LT)")
_DEGREES_IN = {"arcmin": 1 / 60, "arcsec": 1 / 3600, "mas": 1 / 3_600_000, "rad": degrees(1)}
_OTHER_PARAMETERS = re.compile(r"PV[12]_\d+|WAT[12]_\d+")
_HIGHEST_TPV_DEGREE = 7
_SMALLEST_PIXEL, _LONGEST_SIDE = 1e-20, 2.0**32  # in degrees, and in pixels


class _Header:
    """The values of a header's WCS cards."""

    def __init__(self, cards: Iterable[Card]) -> None:
        self.values: dict[str, Value] = {card.keyword: card.value for card in cards}

    def text(self, keyword: str) -> str:
        return str(self.values.get(keyword) or "").strip().upper()

    def number(self, keyword: str, default: float = 0.0) -> float:
        """Return a card's number. Some programs write it as a string, and EQUINOX as J2000 or B1950."""
        try:
            value = float(str(self.values.get(keyword)).lstrip("JB"))
        except ValueError:
            return default
        return value if isfinite(value) else default

    def has_any(self, *keywords: str) -> bool:
        return not self.values.keys().isdisjoint(keywords)

    def degrees_in_unit(self, axis: int) -> float:
        return _DEGREES_IN.get(self.text(f"CUNIT{axis}").lower(), 1)


def wcs_cards(cards: Iterable[Card]) -> tuple[Card, ...]:
    """Return the cards that belong to the WCS."""
    return tuple(card for card in cards if KEYWORDS.fullmatch(card.keyword))


def _matrix_row(header: _Header, axis: int, longitude_axis: int) -> list[float]:
    """Return how much one world axis changes from column to column, and from row to row, in its own unit."""
    step = header.number(f"CDELT{axis}", 1)
    if header.has_any("PC1_1", "PC1_2", "PC2_1", "PC2_2"):
        return [step * header.number(f"PC{axis}_{other}", axis == other) for other in (1, 2)]
    if header.has_any("CD1_1", "CD1_2", "CD2_1", "CD2_2"):
        return [header.number(f"CD{axis}_{other}") for other in (1, 2)]
    if header.has_any("PC001001", "PC001002", "PC002001", "PC002002"):
        return [step * header.number(f"PC00{axis}00{other}", axis == other) for other in (1, 2)]
    latitude_axis = 3 - longitude_axis
    angle = radians(header.number(f"CROTA{latitude_axis}"))
    shear = -sin(angle) if axis == longitude_axis else sin(angle)
    return [header.number(f"CDELT{other}", 1) * (cos(angle) if other == axis else shear) for other in (1, 2)]


def _reference_frame(header: _Header, longitude_type: str) -> str:
    """Name the coordinates. ICRS and FK5 at equinox 2000 lie within 0.03 arcseconds, and count as one."""
    name = longitude_type.rstrip("-")
    if name not in ("RA", "ELON"):
        return name
    frame = header.text("RADESYS") or header.text("RADECSYS")
    default = 1950 if frame.startswith("FK4") else 2000
    equinox = 2000 if frame == "ICRS" else header.number("EQUINOX", header.number("EPOCH", default))
    return f"{'RA and Dec' if name == 'RA' else name}, equinox {equinox:g}"


def _sip_polynomial(header: _Header, letter: str) -> Polynomial:
    matches = (re.fullmatch(rf"{letter}_(\d)_(\d)", keyword) for keyword in header.values)
    return tuple(PolynomialTerm(header.number(match[0]), int(match[1]), int(match[2])) for match in matches if match)


def _tpv_polynomial(header: _Header, axis: int) -> Polynomial:
    """TPV numbers its terms degree by degree, with a radial term after each odd degree."""
    powers = []
    for degree in range(_HIGHEST_TPV_DEGREE + 1):
        powers += [(degree - j, j, 0) for j in range(degree + 1)]
        if degree % 2:
            powers.append((0, 0, degree))
    coefficients = [header.number(f"PV{axis}_{index}", index == 1) for index in range(len(powers))]
    return tuple(PolynomialTerm(value, *power) for value, power in zip(coefficients, powers, strict=True) if value)


def _uncomputed(header: _Header, projection: str, longitude_axis: int) -> list[str]:
    """List what the header states of its projection that `Wcs` does not compute."""
    stated = [] if projection in KNOWN_PROJECTIONS else [projection or "no projection"]
    # Some programs spell out the native latitude of the reference point, and repeat LONPOLE and LATPOLE.
    defaults = {f"PV{longitude_axis}_2": 0 if projection == "CAR" else 90}
    poles = f"PV{longitude_axis}_3", f"PV{longitude_axis}_4"
    parameters = sorted(keyword for keyword in header.values if _OTHER_PARAMETERS.fullmatch(keyword))
    for keyword in parameters:
        is_text = keyword.startswith("WAT")  # IRAF writes these for any projection, with a distortion only for some
        if is_text and projection not in KNOWN_PROJECTIONS:
            stated.append(f"{keyword}={header.text(keyword)}")
        elif not is_text and keyword not in poles and header.number(keyword) not in (0, defaults.get(keyword)):
            stated.append(f"{keyword}={header.number(keyword):.9g}")
    return stated


def _rotation(header: _Header, projection: str, latitude: float, longitude_axis: int) -> float:
    """Return how far LONPOLE is from its default, which puts north up."""
    keyword = f"PV{longitude_axis}_3"
    if not header.has_any(keyword) or _is_tpv(header, longitude_axis):
        keyword = "LONPOLE"
    if projection == "CAR" or projection not in KNOWN_PROJECTIONS:
        default = 0 if latitude >= 0 else 180
        return (default - header.number(keyword, default)) % 180
    return 180 - header.number(keyword, 0 if latitude == 90 else 180)


def _is_tpv(header: _Header, longitude_axis: int) -> bool:
    """Return whether the PV cards are a distortion. SCAMP writes them under the name TAN."""
    projection = header.text(f"CTYPE{longitude_axis}")[5:8]
    return projection == "TPV" or (projection == "TAN" and header.has_any(f"PV{3 - longitude_axis}_1"))


def _is_usable(wcs: Wcs) -> bool:
    """Return whether a WCS gives positions. A failed plate solution may leave zeros, or numbers that overflow."""
    if not _SMALLEST_PIXEL < wcs.pixel_size <= 360:
        return False
    try:
        return all(isfinite(sum(wcs.direction(far, far))) for far in (0.0, _LONGEST_SIDE))
    except (OverflowError, ValueError):
        return False


def celestial_wcs(cards: Sequence[Card]) -> Wcs | None:
    """Return where these WCS cards put the image on the sky; None unless its columns and rows are celestial axes."""
    header = _Header(cards)
    for longitude, latitude in ((1, 2), (2, 1)):
        types = header.text(f"CTYPE{longitude}").ljust(4, "-"), header.text(f"CTYPE{latitude}").ljust(4, "-")
        if _LONGITUDE_AND_LATITUDE.fullmatch(f"{types[0][:4]} {types[1][:4]}"):
            break
    else:
        return None
    axes = longitude, latitude
    a, b, c, d = (term * header.degrees_in_unit(axis) for axis in axes for term in _matrix_row(header, axis, longitude))
    east, north = (header.number(f"CRVAL{axis}") * header.degrees_in_unit(axis) for axis in axes)
    projection, system = types[0][5:8], [_reference_frame(header, types[0][:4])]
    plane_distortion = None
    if _is_tpv(header, longitude):
        projection, plane_distortion = "TAN", (_tpv_polynomial(header, longitude), _tpv_polynomial(header, latitude))
    else:
        system += _uncomputed(header, projection, longitude)
    wcs = Wcs(
        ", ".join(system),
        projection,
        reference_pixel=(header.number("CRPIX1"), header.number("CRPIX2")),
        reference_point=(east, north),
        matrix=(a, b, c, d),
        rotation=_rotation(header, projection, north, longitude),
        pixel_distortion=(_sip_polynomial(header, "A"), _sip_polynomial(header, "B")),
        plane_distortion=plane_distortion,
    )
    return wcs if _is_usable(wcs) else None


def linear_axes(cards: Sequence[Card], lengths: Sequence[int]) -> list[LinearAxis | None]:
    """Return each axis's coordinates; None for one that is celestial, or that states no type or no reference value."""
    header = _Header(cards)

    def along(axis: int, length: int) -> LinearAxis | None:
        kind, diagonal = header.text(f"CTYPE{axis}"), f"{axis}_{axis}"
        if not kind or _CELESTIAL_TYPE.match(kind.ljust(4, "-")) or not header.has_any(f"CRVAL{axis}"):
            return None
        step = header.number(f"CDELT{axis}", 1) * header.number(f"PC{diagonal}", 1)
        if not header.has_any(f"PC{diagonal}"):
            step = header.number(f"CD{diagonal}", step)
        first = header.number(f"CRVAL{axis}") + (1 - header.number(f"CRPIX{axis}")) * step
        return LinearAxis(kind, str(header.values.get(f"CUNIT{axis}") or "").strip(), first, step, length)

    return [along(axis, length) for axis, length in enumerate(lengths, 1)]
