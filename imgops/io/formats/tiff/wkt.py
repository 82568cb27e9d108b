"""Turns the well-known text (WKT) of a coordinate system into GeoTIFF's keys.

Only the common clauses of WKT 1 are interpreted. Every other clause is kept as text, so two systems agree only if they
spell it alike.
"""

import re
from collections.abc import Iterator
from math import isclose
from typing import NamedTuple

from imgops.io.formats.tiff.geokeys import GEOGRAPHIC_MODEL, PROJECTED_MODEL, USER_DEFINED, Key, Keys

METHODS = {"transverse_mercator": 1, "lambert_azimuthal_equal_area": 10, "albers": 11, "sinusoidal": 24}
_PARAMETERS = {
    "standard_parallel_1": Key.STANDARD_PARALLEL_1,
    "standard_parallel_2": Key.STANDARD_PARALLEL_2,
    "central_meridian": Key.CENTRAL_MERIDIAN,
    "longitude_of_center": Key.CENTRAL_MERIDIAN,
    "latitude_of_origin": Key.LATITUDE_OF_ORIGIN,
    "latitude_of_center": Key.LATITUDE_OF_ORIGIN,
    "false_easting": Key.FALSE_EASTING,
    "false_northing": Key.FALSE_NORTHING,
    "scale_factor": Key.SCALE_FACTOR,
}
# ArcGIS gives a datum by its name alone. The ellipsoids of these differ by a tenth of a millimetre.
_DATUMS = {"wgs1984": 6326, "northamerican1983": 6269, "etrs1989": 6258}
_THEIR_ELLIPSOID = 6378137, 298.257223
_NO_DATUM_NAME = re.compile("unknown|unnamed|undefined|notspecified|userdefined|custom")

_OLDER_KEYWORDS = {"geodcrs": "geogcrs", "basegeodcrs": "basegeogcrs"}  # of WKT 2 before 2019
_PROJECTED, _GEOGRAPHIC = ("projcs", "projcrs"), ("geogcs", "geogcrs")
_COMPOUND, _VERTICAL = ("compd_cs", "compoundcrs"), ("vert_cs", "vertcs", "vertcrs")
# These do not change where a point lies: whole clauses, and the names that some others begin with.
_REMARKS = ("authority", "id", "usage", "scope", "area", "bbox", "remark")
_FREELY_NAMED = (*_PROJECTED, *_GEOGRAPHIC, *_COMPOUND, "basegeogcrs", "conversion", "ellipsoid", "axis")

_TOKEN = re.compile(
    r"""(?P<keyword>[a-z]\w*+)\s*+[\[(] | (?P<end>[\])]) | "(?P<quoted>(?:[^"]|"")*+)"
    | (?P<number>[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?+) | (?P<word>\w++|[^\s,])""",
    re.VERBOSE,
)
_DEEPEST = 20  # real texts reach about half of this


class Clause(NamedTuple):
    """KEYWORD["name", 1.0, CHILD[...]], in lower case."""

    keyword: str
    values: list[str | float]
    children: list["Clause"]

    def walk(self) -> Iterator["Clause"]:
        """Yield this clause and all that it holds."""
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def code(self) -> int | None:
        """The clause's EPSG code, if it has one that a key can hold."""
        for child in self.children:
            match child.keyword, *child.values:
                case "authority" | "id", "epsg", stated, *_:
                    digits = str(stated).removesuffix(".0")
                    return int(digits) if digits.isdecimal() and 0 < int(digits) < USER_DEFINED else None
        return None

    def text(self) -> str:
        """Return the clause in one spelling, without remarks and the names that its writer made up."""
        values = self.values[1:] if self.keyword in _FREELY_NAMED else self.values
        parts = [value if isinstance(value, str) else f"{value + 0:.10g}" for value in values]
        parts += [child.text() for child in self.children if child.keyword not in _REMARKS]
        return f"{self.keyword}[{','.join(parts)}]"


def parse(text: str) -> list[Clause]:
    """Return the systems in a text, with a compound one split into its parts. A text that is no WKT has none."""
    root = Clause("", [], [])
    still_open = [root]
    for token in _TOKEN.finditer(text.lower()):
        current = still_open[-1]
        if token["keyword"] and len(still_open) < _DEEPEST:
            current.children.append(Clause(_OLDER_KEYWORDS.get(token["keyword"], token["keyword"]), [], []))
            still_open.append(current.children[-1])
        elif token["keyword"] or current is root:
            return []
        elif token["end"]:
            still_open.pop()
        else:
            current.values.append(float(token["number"]) if token["number"] else token["quoted"] or token["word"] or "")
    if len(still_open) > 1:
        return []
    parts = [part for each in root.children for part in (each.children if each.keyword in _COMPOUND else [each])]
    return [part for part in parts if part.keyword not in _REMARKS]


def datum_name(stated: str) -> str:
    """Return a datum's name as GDAL and ArcGIS would both spell it, or "" if it only says that there is none."""
    name = re.sub(r"^d_|[\W_]", "", stated.lower())
    # GDAL keeps a datum's grid of shifts in the name: "Unknown based on Bessel 1841 ellipsoid using nadgrids=a.gsb".
    return name.partition("nadgrids")[2] if _NO_DATUM_NAME.search(name) else name


def axis_directions(system: Clause) -> list[str]:
    """Return where a system's axes point, such as "east" and "north"."""
    return [str(child.values[-1]) for child in system.children if child.keyword == "axis" and child.values]


def _has_usual_axes(system: Clause) -> bool:
    """Tell whether the axes are those that GeoTIFF implies. Around a pole both point north, or both south."""
    usual = [[], ["east", "north"], ["north", "north"], ["south", "south"]]
    if system.keyword == "geogcs":  # GDAL puts the longitude first in a grid, whatever the text's order
        usual.append(["north", "east"])
    return axis_directions(system) in usual


def _datum_keys(datum: Clause, name: str) -> Keys:
    """Return the datum's code if it has one or is well known, and else its name."""
    name = datum_name(name)
    shape = [value for child in datum.children if child.keyword == "spheroid" for value in child.values[1:]]
    has_known_ellipsoid = len(shape) == 2 and all(
        isinstance(value, float) and isclose(value, known, rel_tol=1e-8)
        for value, known in zip(shape, _THEIR_ELLIPSOID, strict=True)
    )
    code = datum.code or (_DATUMS.get(name) if has_known_ellipsoid else None)
    return {Key.DATUM: code} if code else {Key.DATUM_NAME: name}


def _interpret(clause: Clause, parent: Clause) -> Keys | None:
    """Return what a clause says, apart from those that it holds, or None if it is not one of the common ones."""
    match parent.keyword, clause.keyword, *clause.values:
        case "", "projcs" | "geogcs", _:
            return {}
        case "projcs", "geogcs", _:
            return {Key.GEOGRAPHIC: clause.code} if clause.code else {}
        case "geogcs", "datum", str(name):
            return _datum_keys(clause, name)
        case "datum", "spheroid", _, float(axis), float(flattening):
            return {Key.SEMI_MAJOR_AXIS: (axis,), Key.INVERSE_FLATTENING: (flattening,)}
        case "datum", "towgs84", *terms if all(isinstance(term, float) for term in terms):
            return {Key.TOWGS84: tuple(terms)}
        case "geogcs", "primem", _, float(longitude):
            return {Key.PRIME_MERIDIAN: (longitude,)}
        case "geogcs", "unit", _, float(radians):
            return {Key.ANGLE_UNIT: (radians,)}
        case "projcs", "unit", _, float(metres):
            return {Key.LENGTH_UNIT: (metres,)}
        case "projcs", "projection", str(name):
            return {Key.METHOD: METHODS.get(name, name)}
        case "projcs", "parameter", str(name), float(value) if name in _PARAMETERS:
            return {_PARAMETERS[name]: (value,)}
        case _, "axis", *_ if _has_usual_axes(parent):
            return {}
    return None


def _gather(clause: Clause, parent: Clause, keys: Keys, others: list[str]) -> None:
    """Add what a clause and its children say to `keys`, and the text of what is not interpreted to `others`."""
    if clause.keyword in _REMARKS:
        return
    found = _interpret(clause, parent)
    if found is None or any(keys.get(key, value) != value for key, value in found.items()):
        others.append(clause.text())
        return
    keys |= found
    for child in clause.children:
        _gather(child, clause, keys, others)


def code_keys(systems: list[Clause], known_code: int | None = None) -> Keys:
    """Return the keys for the systems' EPSG codes. `known_code` serves for a horizontal system that gives none."""
    keys: Keys = {}
    for system in systems:
        code = system.code or known_code
        if system.keyword in _VERTICAL:
            keys[Key.VERTICAL] = system.code or USER_DEFINED
        elif code and system.keyword in _PROJECTED:
            keys |= {Key.MODEL: PROJECTED_MODEL, Key.PROJECTED: code}
        elif code and system.keyword in _GEOGRAPHIC:
            keys |= {Key.MODEL: GEOGRAPHIC_MODEL, Key.GEOGRAPHIC: code}
    return keys


def keys_of(systems: list[Clause]) -> Keys:
    """Return all that these systems say. A vertical one without a code is given as text."""
    keys: Keys = {}
    others: list[str] = []
    codes = code_keys(systems)
    for system in systems:
        if system.keyword in _VERTICAL:
            codes[Key.VERTICAL] = system.code or system.text()
            continue
        _gather(system, Clause("", [], systems), keys, others)
        if system.keyword in (*_PROJECTED, *_GEOGRAPHIC):
            keys[Key.MODEL] = PROJECTED_MODEL if system.keyword in _PROJECTED else GEOGRAPHIC_MODEL
        if system.code and system.keyword not in ("projcs", "geogcs"):
            # Two texts with one code may have been edited apart. Their names and zeros vary with the writer.
            defining = [each for each in system.walk() if each.keyword in ("ellipsoid", "primem", "parameter")]
            numbers = [value for each in defining for value in each.values if isinstance(value, float) and value]
            keys[Key.WKT2_NUMBERS] = tuple(sorted(numbers))
    others.sort(key=lambda text: "" if text.startswith("axis") else text)  # only the axes' order matters
    return keys | codes | {Key.OTHER_CLAUSES: " ".join(others)}
