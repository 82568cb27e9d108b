"""Compares and names coordinate systems, without a database of them.

Common spellings of one system are brought to the same keys. What is not plainly the same stays different.
"""

import re
from typing import Any
from zlib import crc32

from imgops.io.formats.tiff import wkt
from imgops.io.formats.tiff.geokeys import GEOGRAPHIC_MODEL, PROJECTED_MODEL, USER_DEFINED, Key
from imgops.io.formats.tiff.geokeys import Keys as Keys

Comparable = tuple[tuple[int, Any], ...]  # as in Grid.keys

_ESRI_PREFIX = "ESRI PE String = "  # a system that the keys cannot spell follows it, as WKT
_EPSG_CODE = re.compile(
    r"""(?: epsga?: | \+init=epsg: | urn:(?:x-)?(?:ogc|opengis):(?:def:)?crs:epsg:(?:[\d.]*:)?
    | https?://(?:www\.)?opengis\.net/def/crs/epsg/[\d.]+/ ) \s*(\d{1,5}) (?:\+(?:epsg:)?(\d{1,5}))?""",
    re.VERBOSE,
)
_CRS84 = re.compile(r"crs:84|.*ogc\b.*\bcrs84")
_NAMED_SYSTEMS = {"wgs84": 4326, "wgs72": 4322, "nad83": 4269, "nad27": 4267}

# Writers differ in whether they call a parameter that of the natural origin, the false origin or the centre.
_ALIASES: dict[int, int] = {
    **dict.fromkeys((3084, 3088, 3095), Key.CENTRAL_MERIDIAN),
    **dict.fromkeys((3085, 3089), Key.LATITUDE_OF_ORIGIN),
    **dict.fromkeys((3086, 3090), Key.FALSE_EASTING),
    **dict.fromkeys((3087, 3091), Key.FALSE_NORTHING),
    3093: Key.SCALE_FACTOR,
}
_DIGITS = 10  # as many as all writers keep, but for these keys:
_FEWER_DIGITS: dict[int, int] = {Key.ANGLE_UNIT: 5, Key.PRIME_MERIDIAN: 7}
_GREENWICH, _DEGREE_CODE, _OTHER_DEGREE_CODE = 8901, 9102, 9122
_ZERO, _METRE, _DEGREE = (0.0,), (1.0,), (0.017453,)
_UNITS = {9001: _METRE, 9002: (0.3048,), 9003: (0.3048006096,), 9036: (1000.0,), _DEGREE_CODE: _DEGREE}

# What it means that a user-defined system leaves a key out.
_GEOGRAPHIC_DEFAULTS: Keys = {
    Key.GEOGRAPHIC: USER_DEFINED,
    Key.DATUM: USER_DEFINED,
    Key.DATUM_NAME: "",
    Key.PRIME_MERIDIAN: _ZERO,
    Key.ANGLE_UNIT: _DEGREE,
    Key.TOWGS84: (),
}
_SYSTEM_DEFAULTS: Keys = {Key.PROJECTED: USER_DEFINED, Key.PROJECTION: USER_DEFINED, Key.OTHER_CLAUSES: ""}
_PARAMETER_DEFAULTS: Keys = {
    **dict.fromkeys((Key.STANDARD_PARALLEL_1, Key.STANDARD_PARALLEL_2, Key.CENTRAL_MERIDIAN), _ZERO),
    **dict.fromkeys((Key.LATITUDE_OF_ORIGIN, Key.FALSE_EASTING, Key.FALSE_NORTHING), _ZERO),
    Key.SCALE_FACTOR: (1.0,),
}
_OF_A_PROJECTION = {Key.PROJECTED, Key.PROJECTION, Key.METHOD}
_OF_A_SYSTEM = {*_OF_A_PROJECTION, Key.GEOGRAPHIC, Key.DATUM, Key.ELLIPSOID, Key.SEMI_MAJOR_AXIS, Key.OTHER_CLAUSES}

# A UTM zone's system has this code plus the zone, on each geographic system and hemisphere.
_UTM_NORTH, _UTM_SOUTH = 16000, 16100
_UTM = {(4326, _UTM_NORTH): 32600, (4326, _UTM_SOUTH): 32700, (4269, _UTM_NORTH): 26900, (4258, _UTM_NORTH): 25800}
_UTM_ZONES = {4326: range(1, 61), 4269: range(1, 24), 4258: range(28, 39)}
_LONGEST_TEXT = 48  # of one key in a name


def _code(keys: Keys, key: Key) -> int | None:
    """Return the key's value if that is a code."""
    value = keys.get(key)
    return value if isinstance(value, int) and value != USER_DEFINED else None


def _keys_of_code(code: int) -> Keys:
    """Return the keys for an EPSG code of unknown kind. Most follow this rule, and GDAL finds the rest anyway."""
    if code in range(4000, 5000):
        return {Key.MODEL: GEOGRAPHIC_MODEL, Key.GEOGRAPHIC: code}
    return {Key.MODEL: PROJECTED_MODEL, Key.PROJECTED: code}


def _keys_of_name(text: str) -> Keys:
    """Return the keys for a text such as "EPSG:32633+5773", a URN or "WGS84", or none if it is no such text."""
    text = text.lower()
    if code := 4326 if _CRS84.fullmatch(text) else _NAMED_SYSTEMS.get(text):
        return _keys_of_code(code)
    match = _EPSG_CODE.fullmatch(text)
    if not match or not all(0 < int(code) < USER_DEFINED for code in match.groups() if code):
        return {}
    return _keys_of_code(int(match[1])) | ({Key.VERTICAL: int(match[2])} if match[2] else {})


def keys_of_srs(text: str, axis_mapping: str = "", known_code: int | None = None) -> Keys:
    """Return the keys that store a system given as text.

    `axis_mapping` is GDAL's dataAxisToSRSAxisMapping, and `known_code` is an EPSG code that is given beside WKT.
    """
    if named := _keys_of_name(text):
        is_latitude_first = named.get(Key.GEOGRAPHIC) in _NAMED_SYSTEMS.values() and not _CRS84.fullmatch(text.lower())
        keys, directions = named, ["north", "east"] if is_latitude_first else []
    elif systems := wkt.parse(text):
        keys = wkt.code_keys(systems, known_code)
        if Key.MODEL not in keys or keys.get(Key.VERTICAL) == USER_DEFINED:
            keys.pop(Key.PROJECTED, None)  # with it, the text would be passed over
            keys |= {Key.MODEL: USER_DEFINED, Key.PROJECTED_CITATION: _ESRI_PREFIX + text}
        keys[Key.SRS], directions = text, wkt.axis_directions(systems[0])
    else:
        return {Key.SRS: text}
    order = re.findall(r"-?\d+", axis_mapping)[:2]
    if (directions[:2], order) in [(["north", "east"], ["1", "2"]), (["east", "north"], ["2", "1"])]:
        keys[Key.AXES_SWAPPED] = True
    return keys


def can_be_stored(keys: Keys) -> bool:
    """Tell whether a GeoTIFF can hold the system. It cannot hold a PROJ string, or a code that is not EPSG's."""
    return Key.MODEL in keys or Key.SRS not in keys


def _stated_values(stated: Keys) -> Keys:
    """Return the codes and numbers that a file states, with those of its WKT where GDAL would read that."""
    keys = {_ALIASES.get(key, key): value for key, value in stated.items() if not isinstance(value, str)}
    keys.pop(Key.RASTER_TYPE, None)
    if datum := re.search(r"Datum = ([^|]*)", str(stated.get(Key.GEOGRAPHIC_CITATION))):
        keys[Key.DATUM_NAME] = wkt.datum_name(datum[1])
    if Key.VERTICAL_CITATION in stated and not (_code(keys, Key.VERTICAL) or _code(keys, Key.VERTICAL_DATUM)):
        keys[Key.VERTICAL] = stated[Key.VERTICAL_CITATION]  # nothing else tells it from another
    text = stated.get(Key.SRS)
    if not text and not any(_code(keys, key) for key in _OF_A_PROJECTION):
        text = str(stated.get(Key.PROJECTED_CITATION)).partition(_ESRI_PREFIX)[2]
    if not text:
        return keys
    if not (systems := wkt.parse(text)):
        return keys | {Key.OTHER_CLAUSES: " ".join(text.split())}
    from_text = wkt.keys_of(systems)
    if _code(keys, Key.VERTICAL):
        from_text.pop(Key.VERTICAL, None)
    return keys | from_text


def _in_one_spelling(stated: Keys) -> Keys:
    """Return the keys with their numbers rounded, and with what can be said in two ways said in both."""
    keys = dict(stated)
    if keys.get(Key.MODEL) == USER_DEFINED:
        del keys[Key.MODEL]
    if keys.get(Key.ANGLE_UNIT_CODE) == _OTHER_DEGREE_CODE:
        keys[Key.ANGLE_UNIT_CODE] = _DEGREE_CODE
    for code, size in (Key.ANGLE_UNIT_CODE, Key.ANGLE_UNIT), (Key.LENGTH_UNIT_CODE, Key.LENGTH_UNIT):
        if keys.get(code) in _UNITS:
            keys.setdefault(size, _UNITS[keys[code]])
    match keys.get(Key.TOWGS84):
        case x, y, z:
            keys[Key.TOWGS84] = x, y, z, 0, 0, 0, 0
    match keys.get(Key.STANDARD_PARALLEL_1), keys.get(Key.STANDARD_PARALLEL_2):
        case [first], [second] if first > second:
            keys[Key.STANDARD_PARALLEL_1], keys[Key.STANDARD_PARALLEL_2] = (second,), (first,)
    return {key: _rounded(key, value) if isinstance(value, tuple) else value for key, value in keys.items()}


def _rounded(key: int, values: tuple[float, ...]) -> tuple[float | str, ...]:
    """Round a key's numbers. NaN becomes text, so that it equals itself."""
    digits = _FEWER_DIGITS.get(key, _DIGITS)
    return tuple(float(f"{value:.{digits}g}") + 0 if value == value else "nan" for value in values)


def _with_geographic(stated: Keys) -> Keys:
    """Return the keys with the geographic system's code if that is plain, and else with all that defines it."""
    keys = _GEOGRAPHIC_DEFAULTS | stated
    # A code that imgops cannot turn into a number stands in its place, and so agrees only with itself.
    if _code(keys, Key.PRIME_MERIDIAN_CODE) not in (None, _GREENWICH):
        keys[Key.PRIME_MERIDIAN] = stated.get(Key.PRIME_MERIDIAN, keys[Key.PRIME_MERIDIAN_CODE])
    if _code(keys, Key.ANGLE_UNIT_CODE):
        keys[Key.ANGLE_UNIT] = stated.get(Key.ANGLE_UNIT, keys[Key.ANGLE_UNIT_CODE])
    is_usual = (keys[Key.PRIME_MERIDIAN], keys[Key.ANGLE_UNIT]) == (_ZERO, _DEGREE)
    of_datum = keys[Key.DATUM] - 2000 if is_usual and keys[Key.DATUM] in range(6000, 7000) else None  # EPSG's rule
    if code := _code(keys, Key.GEOGRAPHIC) or of_datum:
        implied = (Key.DATUM, Key.DATUM_NAME)
        return {key: value for key, value in stated.items() if key not in implied} | {Key.GEOGRAPHIC: code}
    if _code(keys, Key.DATUM):
        keys[Key.DATUM_NAME] = ""
    match keys.setdefault(Key.SEMI_MAJOR_AXIS, keys.get(Key.ELLIPSOID, ())), keys.get(Key.INVERSE_FLATTENING):
        case [float(axis)], [float(flattening)]:  # a sphere has 0
            semi_minor = axis - axis / flattening if flattening else axis
            keys.setdefault(Key.SEMI_MINOR_AXIS, _rounded(Key.SEMI_MINOR_AXIS, (semi_minor,)))
    return keys


def _utm_projection(keys: Keys) -> int | None:
    """Return the code of the UTM zone that a projection's parameters amount to."""
    stated = [keys.get(key) for key in (Key.METHOD, Key.SCALE_FACTOR, Key.LATITUDE_OF_ORIGIN)]
    if stated != [wkt.METHODS["transverse_mercator"], (0.9996,), _ZERO]:
        return None
    zone = {(6 * zone - 183,): zone for zone in range(1, 61)}.get(keys[Key.CENTRAL_MERIDIAN])
    match keys[Key.FALSE_EASTING], keys[Key.FALSE_NORTHING], keys[Key.LENGTH_UNIT]:
        case [float(easting)], [float(northing)], [float(unit)] if zone:
            origin_in_metres = round(easting * unit, 2), round(northing * unit, 2)
            return {(500_000.0, 0.0): _UTM_NORTH + zone, (500_000.0, 1e7): _UTM_SOUTH + zone}.get(origin_in_metres)
    return None


def _with_projection(stated: Keys) -> Keys:
    """Return the keys of a projected system without a code, with all that defines it, and its code if it is UTM."""
    keys = _PARAMETER_DEFAULTS | stated if Key.METHOD in stated else dict(stated)
    keys.setdefault(Key.LENGTH_UNIT, _code(keys, Key.LENGTH_UNIT_CODE) or _METRE)
    if projection := _code(keys, Key.PROJECTION) or _utm_projection(keys):
        keys[Key.PROJECTION] = projection
        zone, geographic = projection % 100, keys.get(Key.GEOGRAPHIC, 0)
        first = _UTM.get((geographic, projection - zone))
        is_plain = keys[Key.LENGTH_UNIT] == _METRE and not keys.get(Key.OTHER_CLAUSES)
        if first and zone in _UTM_ZONES[geographic] and is_plain:
            keys[Key.PROJECTED] = first + zone
    return keys


def _by_code(keys: Keys, code: int) -> Keys:
    """Return the keys of a system with an EPSG code, which is under one key whether the system is projected or not.

    Numbers that the file gives as well remain, as they may contradict the code. Names and "user-defined" do not.
    """
    numbers = {key: value for key, value in keys.items() if isinstance(value, tuple) and value}
    kept = (Key.ANGLE_UNIT_CODE, Key.LENGTH_UNIT_CODE, Key.GEOGRAPHIC, Key.PROJECTION, Key.METHOD)
    codes = {key: keys[key] for key in kept if _code(keys, key) not in (None, code)}
    of_height = {key: value for key, value in keys.items() if Key.VERTICAL <= key <= Key.EPOCH}
    return numbers | codes | of_height | {Key.PROJECTED: code}


def _model_of(keys: Keys) -> int:
    """Return the kind of system that the other keys imply."""
    return PROJECTED_MODEL if keys.keys() & _OF_A_PROJECTION else GEOGRAPHIC_MODEL


def comparable(stated: Keys) -> Comparable:
    """Return the keys that tell systems apart. Two systems agree if each key that both have is the same."""
    keys = _in_one_spelling(_stated_values(stated))
    if not keys.keys() & _OF_A_SYSTEM:
        return tuple(sorted((int(key), value) for key, value in keys.items()))
    model = keys.setdefault(Key.MODEL, _model_of(keys))
    code_key = Key.GEOGRAPHIC if model == GEOGRAPHIC_MODEL else Key.PROJECTED
    if not (code := _code(keys, code_key)):
        keys = _SYSTEM_DEFAULTS | _with_geographic(keys)
        if model == PROJECTED_MODEL:
            keys = _with_projection(keys)
        code = None if keys[Key.OTHER_CLAUSES] else _code(keys, code_key)
    keys = _by_code(keys, code) if code else keys | {Key.PROJECTED: USER_DEFINED}
    keys[Key.AXES_SWAPPED] = Key.AXES_SWAPPED in stated
    return tuple(sorted((int(key), value) for key, value in keys.items()))


def stored_keys(system: Comparable) -> Keys:
    """Return keys that store a system of which only the comparable ones are known, or none if it has text in it."""
    keys = {key: value for key, value in system if value not in ("", ())}
    if code := _code(keys, Key.PROJECTED):
        vertical = _code(keys, Key.VERTICAL)
        return _keys_of_code(code) | ({Key.VERTICAL: vertical} if vertical else {})
    keys.pop(Key.DATUM_NAME, None)
    return {} if any(isinstance(value, str) for value in keys.values()) else keys


def _term(key: int, value: Any) -> str:
    """Return one key as part of a name. A long text is cut, and ends in a checksum of all of it."""
    if isinstance(value, tuple):
        text = " ".join(str(number).removesuffix(".0") for number in value)
    elif key == Key.METHOD:
        text = {code: name for name, code in wkt.METHODS.items()}.get(value, str(value))
    else:
        text = f"EPSG:{value}" if key in (Key.GEOGRAPHIC, Key.DATUM, Key.PROJECTION) else str(value)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}...#{crc32(text.encode()):08x}"
    label = {each.value: each.name.lower() for each in Key}.get(key, f"key_{key}")
    return label if value is True else f"{label}={text}"


def _implied(keys: Keys, is_coded: bool) -> set[int]:
    """Return those of a system's keys that the others already tell a reader."""
    if is_coded:
        return keys.keys() - {Key.VERTICAL, Key.EPOCH, Key.AXES_SWAPPED}
    implied: set[int] = {Key.MODEL} if keys.get(Key.MODEL) in (PROJECTED_MODEL, GEOGRAPHIC_MODEL) else set()
    if Key.GEOGRAPHIC in keys:
        implied |= {Key.SEMI_MAJOR_AXIS, Key.INVERSE_FLATTENING}
    return implied | ({Key.SEMI_MINOR_AXIS} if Key.INVERSE_FLATTENING in keys else set())


def name_of(keys: Comparable, *, in_full: bool = False) -> str | None:
    """Return a short name for the system in `Grid.keys`, such as "EPSG:32633", or None if they state none.

    A file may give numbers beside a code. `in_full` lists those too, for two systems that differ but have one code.
    """
    stated = dict(keys)
    if Key.PROJECTED not in stated:
        return None
    usual = _GEOGRAPHIC_DEFAULTS | _SYSTEM_DEFAULTS | _PARAMETER_DEFAULTS
    usual |= {Key.LENGTH_UNIT: _METRE, Key.LENGTH_UNIT_CODE: 9001, Key.ANGLE_UNIT_CODE: _DEGREE_CODE}
    usual |= {Key.AXES_SWAPPED: False, Key.ELLIPSOID: USER_DEFINED}
    code, vertical = _code(stated, Key.PROJECTED), _code(stated, Key.VERTICAL)
    shown = {key: value for key, value in keys if key != Key.PROJECTED and value != usual.get(key)}
    name = f"EPSG:{code}" if code else "user-defined"
    if code and vertical:
        name += f"+{shown.pop(Key.VERTICAL)}"
    implied = set() if in_full else _implied(shown, is_coded=bool(code))
    terms = ", ".join(_term(key, value) for key, value in shown.items() if key not in implied)
    return f"{name} ({terms})" if terms else name
