"""Converts the well-known text (WKT) of a coordinate system to GeoKeys, which `crs.py` compares.

Only the common clauses of WKT 1 are interpreted. Every other clause is kept as text, so two systems agree only if they
spell it alike.
"""

import re
from collections.abc import Iterator
from math import isclose
from typing import NamedTuple

from imgops.io.geo.geokeys import GEOGRAPHIC_MODEL, PROJECTED_MODEL, USER_DEFINED, GeoKey, GeoKeys

# GeoTIFF's code for each projection method, and its key for each parameter.
METHOD_CODES = {"transverse_mercator": 1, "lambert_azimuthal_equal_area": 10, "albers": 11, "sinusoidal": 24}
_PARAMETER_KEYS = {
    "standard_parallel_1": GeoKey.STANDARD_PARALLEL_1,
    "standard_parallel_2": GeoKey.STANDARD_PARALLEL_2,
    "central_meridian": GeoKey.CENTRAL_MERIDIAN,
    "longitude_of_center": GeoKey.CENTRAL_MERIDIAN,
    "latitude_of_origin": GeoKey.LATITUDE_OF_ORIGIN,
    "latitude_of_center": GeoKey.LATITUDE_OF_ORIGIN,
    "false_easting": GeoKey.FALSE_EASTING,
    "false_northing": GeoKey.FALSE_NORTHING,
    "scale_factor": GeoKey.SCALE_FACTOR,
}

# ArcGIS gives a datum by its name alone. The ellipsoids of these three differ by only a tenth of a millimetre.
_KNOWN_DATUM_CODES = {"wgs1984": 6326, "northamerican1983": 6269, "etrs1989": 6258}
_KNOWN_ELLIPSOID = 6378137, 298.257223  # the semi-major axis and the inverse flattening
_PLACEHOLDER_DATUM_NAME = re.compile("unknown|unnamed|undefined|notspecified|userdefined|custom")

_RENAMED_KEYWORDS = {"geodcrs": "geogcrs", "basegeodcrs": "basegeogcrs"}  # WKT 2's keywords of 2015 and of 2019
# The keywords of each kind of system.
_PROJECTED = ("projcs", "projcrs")
_GEOGRAPHIC = ("geogcs", "geogcrs")
_COMPOUND = ("compd_cs", "compoundcrs")
_VERTICAL = ("vert_cs", "vertcs", "vertcrs")
# These clauses do not change where a point lies.
_REMARKS = ("authority", "id", "usage", "scope", "area", "bbox", "remark")
# The first value of these clauses is a name that the writer chooses, so it is not compared.
_FREELY_NAMED = (*_PROJECTED, *_GEOGRAPHIC, *_COMPOUND, "basegeogcrs", "conversion", "ellipsoid", "axis")

_TOKEN = re.compile(
    r"""(?P<keyword>[a-z]\w*+)\s*+[\[(] | (?P<end>[\])]) | "(?P<quoted>(?:[^"]|"")*+)"
    | (?P<number>[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?+) | (?P<word>\w++|[^\s,])""",
    re.VERBOSE,
)
_DEEPEST_NESTING = 20  # real texts reach about half of this


class Clause(NamedTuple):
    """One node of WKT, such as KEYWORD["name", 1.0, CHILD[...]], in lower case."""

    keyword: str
    values: list[str | float]
    children: list["Clause"]

    def walk(self) -> Iterator["Clause"]:
        """Yield this clause and all the clauses nested in it."""
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def epsg_code(self) -> int | None:
        """The clause's EPSG code, if it has one that a GeoKey can hold."""
        for child in self.children:
            match child.keyword, *child.values:
                case "authority" | "id", "epsg", code, *_:
                    digits = str(code).removesuffix(".0")
                    return int(digits) if digits.isdecimal() and 0 < int(digits) < USER_DEFINED else None
        return None

    def canonical_text(self) -> str:
        """Return the clause as text, with rounded numbers, and without remarks or names that its writer made up."""
        values = self.values[1:] if self.keyword in _FREELY_NAMED else self.values
        # Adding 0 turns -0.0 into 0.0.
        parts = [value if isinstance(value, str) else f"{value + 0:.10g}" for value in values]
        parts += [child.canonical_text() for child in self.children if child.keyword not in _REMARKS]
        return f"{self.keyword}[{','.join(parts)}]"


def parse_wkt(text: str) -> list[Clause]:
    """Return the systems in a text, with a compound one split into its parts. Return [] if the text is not WKT."""
    root = Clause("", [], [])
    open_clauses = [root]
    for token in _TOKEN.finditer(text.lower()):
        current = open_clauses[-1]
        if keyword := token["keyword"]:
            if len(open_clauses) >= _DEEPEST_NESTING:
                return []
            child = Clause(_RENAMED_KEYWORDS.get(keyword, keyword), [], [])
            current.children.append(child)
            open_clauses.append(child)
        elif current is root:  # a value or a closing bracket outside any clause
            return []
        elif token["end"]:
            open_clauses.pop()
        elif token["number"]:
            current.values.append(float(token["number"]))
        else:
            current.values.append(token["quoted"] or token["word"] or "")
    if len(open_clauses) > 1:
        return []

    systems = []
    for clause in root.children:
        systems += clause.children if clause.keyword in _COMPOUND else [clause]
    return [system for system in systems if system.keyword not in _REMARKS]


def normalise_datum_name(name: str) -> str:
    """Return a datum's name in a form that is the same for GDAL and ArcGIS.

    Of a placeholder such as "unknown", only the name of its grid of shifts is returned, which is usually "".
    """
    name = re.sub(r"^d_|[\W_]", "", name.lower())
    # GDAL keeps a datum's grid of shifts in the name: "Unknown based on Bessel 1841 ellipsoid using nadgrids=a.gsb".
    return name.partition("nadgrids")[2] if _PLACEHOLDER_DATUM_NAME.search(name) else name


def axis_directions(system: Clause) -> list[str]:
    """Return where a system's axes point, such as "east" and "north"."""
    return [str(child.values[-1]) for child in system.children if child.keyword == "axis" and child.values]


def _has_usual_axes(system: Clause) -> bool:
    """Return whether the axes are those that GeoTIFF implies. Around a pole both point north, or both south."""
    usual = [[], ["east", "north"], ["north", "north"], ["south", "south"]]
    if system.keyword == "geogcs":  # GDAL puts the longitude first in a grid, whatever the text's order
        usual.append(["north", "east"])
    return axis_directions(system) in usual


def _datum_keys(datum: Clause, name: str) -> GeoKeys:
    """Return a key with the datum's code if it has one or is well known, and else a key with its name."""
    name = normalise_datum_name(name)
    # A spheroid's values are its name, its semi-major axis and its inverse flattening.
    ellipsoid = [value for child in datum.children if child.keyword == "spheroid" for value in child.values[1:]]
    has_known_ellipsoid = len(ellipsoid) == 2 and all(
        isinstance(value, float) and isclose(value, known, rel_tol=1e-8)
        for value, known in zip(ellipsoid, _KNOWN_ELLIPSOID, strict=True)
    )
    code = datum.epsg_code or (_KNOWN_DATUM_CODES.get(name) if has_known_ellipsoid else None)
    return {GeoKey.DATUM: code} if code else {GeoKey.DATUM_NAME: name}


def _interpret_clause(clause: Clause, parent: Clause) -> GeoKeys | None:
    """Return the keys for a clause without its children: {} if it needs none, and None if it is not understood."""
    match parent.keyword, clause.keyword, *clause.values:
        case "", "projcs" | "geogcs", _:  # the parent of a top-level clause has no keyword
            return {}
        case "projcs", "geogcs", _:
            return {GeoKey.GEOGRAPHIC: clause.epsg_code} if clause.epsg_code else {}
        case "geogcs", "datum", str(name):
            return _datum_keys(clause, name)
        case "datum", "spheroid", _, float(axis), float(inverse_flattening):
            return {GeoKey.SEMI_MAJOR_AXIS: (axis,), GeoKey.INVERSE_FLATTENING: (inverse_flattening,)}
        case "datum", "towgs84", *terms if all(isinstance(term, float) for term in terms):
            return {GeoKey.TOWGS84: tuple(terms)}
        case "geogcs", "primem", _, float(longitude):
            return {GeoKey.PRIME_MERIDIAN: (longitude,)}
        case "geogcs", "unit", _, float(radians):
            return {GeoKey.ANGLE_UNIT: (radians,)}
        case "projcs", "unit", _, float(metres):
            return {GeoKey.LENGTH_UNIT: (metres,)}
        case "projcs", "projection", str(name):
            return {GeoKey.METHOD: METHOD_CODES.get(name, name)}
        case "projcs", "parameter", str(name), float(value) if name in _PARAMETER_KEYS:
            return {_PARAMETER_KEYS[name]: (value,)}
        case _, "axis", *_ if _has_usual_axes(parent):
            return {}
    return None


def _collect_keys(clause: Clause, parent: Clause, keys: GeoKeys, other_clauses: list[str]) -> None:
    """Add the keys for a clause and its children to `keys`.

    A clause that is not interpreted, or that contradicts an earlier one, is added to `other_clauses` as text instead.
    """
    if clause.keyword in _REMARKS:
        return
    new_keys = _interpret_clause(clause, parent)
    if new_keys is None or any(keys.get(key, value) != value for key, value in new_keys.items()):
        other_clauses.append(clause.canonical_text())
        return
    keys |= new_keys
    for child in clause.children:
        _collect_keys(child, clause, keys, other_clauses)


def _defining_numbers(system: Clause) -> tuple[float, ...]:
    """Return the sorted numbers of a WKT 2 system's ellipsoid, prime meridian and parameters.

    Their names and any zeros are left out, because those vary with the writer.
    """
    clauses = [clause for clause in system.walk() if clause.keyword in ("ellipsoid", "primem", "parameter")]
    return tuple(sorted(value for clause in clauses for value in clause.values if isinstance(value, float) and value))


def epsg_code_keys(systems: list[Clause], fallback_code: int | None = None) -> GeoKeys:
    """Return the keys for the systems' EPSG codes. `fallback_code` is used for a horizontal system that has none."""
    keys: GeoKeys = {}
    for system in systems:
        code = system.epsg_code or fallback_code
        if system.keyword in _VERTICAL:
            keys[GeoKey.VERTICAL] = system.epsg_code or USER_DEFINED
        elif code and system.keyword in _PROJECTED:
            keys |= {GeoKey.MODEL: PROJECTED_MODEL, GeoKey.PROJECTED: code}
        elif code and system.keyword in _GEOGRAPHIC:
            keys |= {GeoKey.MODEL: GEOGRAPHIC_MODEL, GeoKey.GEOGRAPHIC: code}
    return keys


def to_geokeys(systems: list[Clause]) -> GeoKeys:
    """Return keys for everything that these systems define. A vertical system without a code is given as text."""
    keys: GeoKeys = {}
    other_clauses: list[str] = []
    codes = epsg_code_keys(systems)
    for system in systems:
        if system.keyword in _VERTICAL:
            codes[GeoKey.VERTICAL] = system.epsg_code or system.canonical_text()
            continue
        _collect_keys(system, Clause("", [], systems), keys, other_clauses)
        if system.keyword in _PROJECTED:
            keys[GeoKey.MODEL] = PROJECTED_MODEL
        elif system.keyword in _GEOGRAPHIC:
            keys[GeoKey.MODEL] = GEOGRAPHIC_MODEL
        if system.epsg_code and system.keyword not in ("projcs", "geogcs"):
            # One of two texts with the same code may have been edited, so their numbers are compared as well.
            keys[GeoKey.WKT2_NUMBERS] = _defining_numbers(system)

    # The clauses' order does not matter, except among the axes. Those share a sort key, so they keep their order.
    other_clauses.sort(key=lambda text: "" if text.startswith("axis") else text)
    return keys | codes | {GeoKey.OTHER_CLAUSES: " ".join(other_clauses)}
