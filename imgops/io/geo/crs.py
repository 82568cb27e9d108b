"""Parses, compares and names coordinate reference systems (CRS), without a database of them.

`parse_crs` turns a text into GeoKeys. `canonical_keys` brings the common spellings of one system to the same keys, and
keeps all other differences. `crs_name` names the result for messages and for `info`. A "code" is a number from the EPSG
registry, and WKT is the well-known text of a system.
"""

import re
from typing import Any
from zlib import crc32

from imgops.io.geo import wkt
from imgops.io.geo.geokeys import GEOGRAPHIC_MODEL, PROJECTED_MODEL, USER_DEFINED, GeoKey, GeoKeys

CanonicalKeys = tuple[tuple[int, Any], ...]  # sorted pairs of a key and its value, as in Grid.keys

_ESRI_PREFIX = "ESRI PE String = "  # in a citation, it is followed by the WKT of a system that keys cannot express
# The groups are the horizontal system's code and, after a plus sign, the vertical system's.
_EPSG_CODE = re.compile(
    r"""(?: epsga?: | \+init=epsg: | urn:(?:x-)?(?:ogc|opengis):(?:def:)?crs:epsg:(?:[\d.]*:)?
    | https?://(?:www\.)?opengis\.net/def/crs/epsg/[\d.]+/ ) \s*(\d{1,5}) (?:\+(?:epsg:)?(\d{1,5}))?""",
    re.VERBOSE,
)
_CRS84 = re.compile(r"crs:84|.*ogc\b.*\bcrs84")  # WGS 84 with the longitude first
_NAMED_SYSTEMS = {"wgs84": 4326, "wgs72": 4322, "nad83": 4269, "nad27": 4267}

# EPSG numbers most geographic systems in the 4000s, and their datums 2000 higher.
_GEOGRAPHIC_CODES = range(4000, 5000)
_DATUM_CODES = range(6000, 7000)

# GeoTIFF has separate keys for a parameter at the natural origin, the false origin and the centre, which writers mix.
_KEY_ALIASES: dict[int, int] = {
    **dict.fromkeys((3084, 3088, 3095), GeoKey.CENTRAL_MERIDIAN),
    **dict.fromkeys((3085, 3089), GeoKey.LATITUDE_OF_ORIGIN),
    **dict.fromkeys((3086, 3090), GeoKey.FALSE_EASTING),
    **dict.fromkeys((3087, 3091), GeoKey.FALSE_NORTHING),
    3093: GeoKey.SCALE_FACTOR,
}

# Numbers are rounded to as many significant digits as all writers keep, which is fewer for two keys.
_DIGITS = 10
_FEWER_DIGITS: dict[int, int] = {GeoKey.ANGLE_UNIT: 5, GeoKey.PRIME_MERIDIAN: 7}

_GREENWICH_CODE = 8901
_METRE_CODE = 9001
_DEGREE_CODE = 9102
_OTHER_DEGREE_CODE = 9122
_ZERO = (0.0,)  # a key holds numbers as a tuple, whereas a bare int is a code
_METRE = (1.0,)
_DEGREE = (0.017453,)  # in radians, rounded
# The size of the metre, the foot, the US survey foot, the kilometre and the degree, by their codes.
_UNIT_SIZES = {_METRE_CODE: _METRE, 9002: (0.3048,), 9003: (0.3048006096,), 9036: (1000.0,), _DEGREE_CODE: _DEGREE}

# The values that a user-defined system implies for the keys that it leaves out.
_GEOGRAPHIC_DEFAULTS: GeoKeys = {
    GeoKey.GEOGRAPHIC: USER_DEFINED,
    GeoKey.DATUM: USER_DEFINED,
    GeoKey.DATUM_NAME: "",
    GeoKey.PRIME_MERIDIAN: _ZERO,
    GeoKey.ANGLE_UNIT: _DEGREE,
    GeoKey.TOWGS84: (),
}
_SYSTEM_DEFAULTS: GeoKeys = {GeoKey.PROJECTED: USER_DEFINED, GeoKey.PROJECTION: USER_DEFINED, GeoKey.OTHER_CLAUSES: ""}
_PARAMETER_DEFAULTS: GeoKeys = {
    **dict.fromkeys((GeoKey.STANDARD_PARALLEL_1, GeoKey.STANDARD_PARALLEL_2, GeoKey.CENTRAL_MERIDIAN), _ZERO),
    **dict.fromkeys((GeoKey.LATITUDE_OF_ORIGIN, GeoKey.FALSE_EASTING, GeoKey.FALSE_NORTHING), _ZERO),
    GeoKey.SCALE_FACTOR: (1.0,),
}

_PROJECTION_KEYS = {GeoKey.PROJECTED, GeoKey.PROJECTION, GeoKey.METHOD}  # any of them shows that a system is projected
_SYSTEM_KEYS = {  # any of them shows that a file defines a system at all
    *_PROJECTION_KEYS,
    GeoKey.GEOGRAPHIC,
    GeoKey.DATUM,
    GeoKey.ELLIPSOID,
    GeoKey.SEMI_MAJOR_AXIS,
    GeoKey.OTHER_CLAUSES,
}

# A UTM zone's projection has one of these codes plus the zone.
_UTM_NORTH = 16000
_UTM_SOUTH = 16100
# A UTM zone's projected system has one of these codes plus the zone, by geographic system and hemisphere.
_UTM_BASE_CODES = {
    (4326, _UTM_NORTH): 32600,
    (4326, _UTM_SOUTH): 32700,
    (4269, _UTM_NORTH): 26900,
    (4258, _UTM_NORTH): 25800,
}
_UTM_ZONES = {4326: range(1, 61), 4269: range(1, 24), 4258: range(28, 39)}  # the zones that have such a code

_LONGEST_TEXT = 48  # characters of one key's value in a name


def _get_code(keys: GeoKeys, key: GeoKey) -> int | None:
    """Return the key's value if that is a code, and None if it is absent, user-defined, numbers or text."""
    value = keys.get(key)
    return value if isinstance(value, int) and value != USER_DEFINED else None


def _keys_for_epsg_code(code: int) -> GeoKeys:
    """Return the keys for an EPSG code, guessing its kind from its range. GDAL finds the system if that is wrong."""
    if code in _GEOGRAPHIC_CODES:
        return {GeoKey.MODEL: GEOGRAPHIC_MODEL, GeoKey.GEOGRAPHIC: code}
    return {GeoKey.MODEL: PROJECTED_MODEL, GeoKey.PROJECTED: code}


def _parse_identifier(text: str) -> GeoKeys:
    """Return the keys for an identifier such as "EPSG:32633+5773", a URN or "WGS84", and {} for any other text."""
    text = text.lower()
    name = "wgs84" if _CRS84.fullmatch(text) else text
    if name in _NAMED_SYSTEMS:
        return _keys_for_epsg_code(_NAMED_SYSTEMS[name])

    match = _EPSG_CODE.fullmatch(text)
    if not match or not all(0 < int(code) < USER_DEFINED for code in match.groups() if code):
        return {}
    horizontal, vertical = match.groups()
    keys = _keys_for_epsg_code(int(horizontal))
    if vertical:
        keys[GeoKey.VERTICAL] = int(vertical)
    return keys


def parse_crs(text: str, axis_mapping: str = "", fallback_code: int | None = None) -> GeoKeys:
    """Return the keys that store a system given as an identifier or as WKT. Any other text is kept under `GeoKey.SRS`.

    `axis_mapping` is GDAL's dataAxisToSRSAxisMapping, and `fallback_code` is an EPSG code that accompanies the WKT.
    """
    if keys := _parse_identifier(text):
        is_known_geographic = keys.get(GeoKey.GEOGRAPHIC) in _NAMED_SYSTEMS.values()
        is_latitude_first = is_known_geographic and not _CRS84.fullmatch(text.lower())
        directions = ["north", "east"] if is_latitude_first else []
    elif systems := wkt.parse_wkt(text):
        keys = wkt.epsg_code_keys(systems, fallback_code)
        lacks_a_code = GeoKey.MODEL not in keys or keys.get(GeoKey.VERTICAL) == USER_DEFINED
        if lacks_a_code:  # so the WKT itself is stored, in a citation
            keys.pop(GeoKey.PROJECTED, None)  # readers ignore the citation if this key has a code
            keys |= {GeoKey.MODEL: USER_DEFINED, GeoKey.PROJECTED_CITATION: _ESRI_PREFIX + text}
        keys[GeoKey.SRS] = text
        directions = wkt.axis_directions(systems[0])
    else:
        return {GeoKey.SRS: text}

    # The mapping numbers the system's axis that the grid's x is, and then the one that its y is.
    axis_order = re.findall(r"-?\d+", axis_mapping)[:2]
    if (directions[:2], axis_order) in [(["north", "east"], ["1", "2"]), (["east", "north"], ["2", "1"])]:
        keys[GeoKey.AXES_SWAPPED] = True
    return keys


def fits_in_geotiff(keys: GeoKeys) -> bool:
    """Return whether a GeoTIFF can hold the system. It cannot hold a PROJ string, or a code that is not EPSG's."""
    return GeoKey.MODEL in keys or GeoKey.SRS not in keys


def canonical_keys(declared: GeoKeys) -> CanonicalKeys:
    """Return a file's keys in a form that can be compared: two systems agree if each key that both have is equal."""
    keys = _normalise_values(_extract_definition(declared))
    if not keys.keys() & _SYSTEM_KEYS:
        return _sorted_pairs(keys)

    implied_model = PROJECTED_MODEL if keys.keys() & _PROJECTION_KEYS else GEOGRAPHIC_MODEL
    model = keys.setdefault(GeoKey.MODEL, implied_model)
    code_key = GeoKey.GEOGRAPHIC if model == GEOGRAPHIC_MODEL else GeoKey.PROJECTED
    code = _get_code(keys, code_key)
    if not code:  # its definition may still amount to a code
        keys = _SYSTEM_DEFAULTS | _complete_geographic(keys)
        if model == PROJECTED_MODEL:
            keys = _complete_projection(keys)
        code = None if keys[GeoKey.OTHER_CLAUSES] else _get_code(keys, code_key)

    keys = _reduce_to_code(keys, code) if code else keys | {GeoKey.PROJECTED: USER_DEFINED}
    keys[GeoKey.AXES_SWAPPED] = GeoKey.AXES_SWAPPED in declared
    return _sorted_pairs(keys)


def _sorted_pairs(keys: GeoKeys) -> CanonicalKeys:
    """Return the keys and their values as a sorted tuple, which can be hashed."""
    return tuple(sorted((int(key), value) for key, value in keys.items()))


def _extract_definition(declared: GeoKeys) -> GeoKeys:
    """Return the keys that define a file's system: its codes and numbers, and whatever its citations or WKT add."""
    keys = {_KEY_ALIASES.get(key, key): value for key, value in declared.items() if not isinstance(value, str)}
    keys.pop(GeoKey.RASTER_TYPE, None)
    if datum := re.search(r"Datum = ([^|]*)", str(declared.get(GeoKey.GEOGRAPHIC_CITATION))):
        keys[GeoKey.DATUM_NAME] = wkt.normalise_datum_name(datum[1])
    if GeoKey.VERTICAL_CITATION in declared and not (
        _get_code(keys, GeoKey.VERTICAL) or _get_code(keys, GeoKey.VERTICAL_DATUM)
    ):
        keys[GeoKey.VERTICAL] = declared[GeoKey.VERTICAL_CITATION]  # nothing else distinguishes this vertical system

    text = declared.get(GeoKey.SRS)
    if not text and not any(_get_code(keys, key) for key in _PROJECTION_KEYS):
        _, _, text = str(declared.get(GeoKey.PROJECTED_CITATION)).partition(_ESRI_PREFIX)
    if not text:
        return keys

    systems = wkt.parse_wkt(text)
    if not systems:
        return keys | {GeoKey.OTHER_CLAUSES: " ".join(text.split())}
    wkt_keys = wkt.to_geokeys(systems)
    if _get_code(keys, GeoKey.VERTICAL):
        wkt_keys.pop(GeoKey.VERTICAL, None)
    return keys | wkt_keys


def _normalise_values(declared: GeoKeys) -> GeoKeys:
    """Return the keys with rounded numbers, a size for each known unit, and equivalent values spelled one way."""
    keys = dict(declared)
    if keys.get(GeoKey.MODEL) == USER_DEFINED:
        del keys[GeoKey.MODEL]
    if keys.get(GeoKey.ANGLE_UNIT_CODE) == _OTHER_DEGREE_CODE:
        keys[GeoKey.ANGLE_UNIT_CODE] = _DEGREE_CODE
    for code_key, size_key in (
        (GeoKey.ANGLE_UNIT_CODE, GeoKey.ANGLE_UNIT),
        (GeoKey.LENGTH_UNIT_CODE, GeoKey.LENGTH_UNIT),
    ):
        if keys.get(code_key) in _UNIT_SIZES:
            keys.setdefault(size_key, _UNIT_SIZES[keys[code_key]])
    match keys.get(GeoKey.TOWGS84):
        case x, y, z:  # a shift without rotation or scale
            keys[GeoKey.TOWGS84] = x, y, z, 0, 0, 0, 0
    match keys.get(GeoKey.STANDARD_PARALLEL_1), keys.get(GeoKey.STANDARD_PARALLEL_2):
        case [first], [second] if first > second:
            keys[GeoKey.STANDARD_PARALLEL_1] = (second,)
            keys[GeoKey.STANDARD_PARALLEL_2] = (first,)
    return {key: _round_numbers(key, value) if isinstance(value, tuple) else value for key, value in keys.items()}


def _round_numbers(key: int, values: tuple[float, ...]) -> tuple[float | str, ...]:
    """Round a key's numbers. NaN becomes text, so that it equals itself, and adding 0 turns -0.0 into 0.0."""
    digits = _FEWER_DIGITS.get(key, _DIGITS)
    return tuple(float(f"{value:.{digits}g}") + 0 if value == value else "nan" for value in values)


def _complete_geographic(declared: GeoKeys) -> GeoKeys:
    """Return the keys with the geographic system's code if that can be derived, and else with its defaults added."""
    keys = _GEOGRAPHIC_DEFAULTS | declared
    # A code that imgops cannot turn into a number stands in for the number, and so agrees only with itself.
    if _get_code(keys, GeoKey.PRIME_MERIDIAN_CODE) not in (None, _GREENWICH_CODE):
        keys[GeoKey.PRIME_MERIDIAN] = declared.get(GeoKey.PRIME_MERIDIAN, keys[GeoKey.PRIME_MERIDIAN_CODE])
    if _get_code(keys, GeoKey.ANGLE_UNIT_CODE):
        keys[GeoKey.ANGLE_UNIT] = declared.get(GeoKey.ANGLE_UNIT, keys[GeoKey.ANGLE_UNIT_CODE])

    code = _get_code(keys, GeoKey.GEOGRAPHIC)
    is_degrees_from_greenwich = keys[GeoKey.PRIME_MERIDIAN] == _ZERO and keys[GeoKey.ANGLE_UNIT] == _DEGREE
    if not code and is_degrees_from_greenwich and keys[GeoKey.DATUM] in _DATUM_CODES:
        code = keys[GeoKey.DATUM] - _DATUM_CODES.start + _GEOGRAPHIC_CODES.start
    if code:
        implied = (GeoKey.DATUM, GeoKey.DATUM_NAME)
        return {key: value for key, value in declared.items() if key not in implied} | {GeoKey.GEOGRAPHIC: code}

    if _get_code(keys, GeoKey.DATUM):
        keys[GeoKey.DATUM_NAME] = ""
    keys.setdefault(GeoKey.SEMI_MAJOR_AXIS, keys.get(GeoKey.ELLIPSOID, ()))
    match keys[GeoKey.SEMI_MAJOR_AXIS], keys.get(GeoKey.INVERSE_FLATTENING):
        case [float(semi_major)], [float(inverse_flattening)]:  # the inverse flattening is 0 for a sphere
            semi_minor = semi_major - semi_major / inverse_flattening if inverse_flattening else semi_major
            keys.setdefault(GeoKey.SEMI_MINOR_AXIS, _round_numbers(GeoKey.SEMI_MINOR_AXIS, (semi_minor,)))
    return keys


def _complete_projection(declared: GeoKeys) -> GeoKeys:
    """Add defaults to the keys of a projected system that has no code, and add a code if it is a standard UTM zone."""
    keys = _PARAMETER_DEFAULTS | declared if GeoKey.METHOD in declared else dict(declared)
    keys.setdefault(GeoKey.LENGTH_UNIT, _get_code(keys, GeoKey.LENGTH_UNIT_CODE) or _METRE)
    projection = _get_code(keys, GeoKey.PROJECTION) or _find_utm_projection(keys)
    if not projection:
        return keys

    keys[GeoKey.PROJECTION] = projection
    zone = projection % 100
    geographic = keys.get(GeoKey.GEOGRAPHIC, 0)
    base_code = _UTM_BASE_CODES.get((geographic, projection - zone))
    is_standard = keys[GeoKey.LENGTH_UNIT] == _METRE and not keys.get(GeoKey.OTHER_CLAUSES)
    if base_code and zone in _UTM_ZONES[geographic] and is_standard:
        keys[GeoKey.PROJECTED] = base_code + zone
    return keys


def _find_utm_projection(keys: GeoKeys) -> int | None:
    """Return the code of the UTM zone that a projection's parameters define, or None if they define none."""
    parameters = [keys.get(key) for key in (GeoKey.METHOD, GeoKey.SCALE_FACTOR, GeoKey.LATITUDE_OF_ORIGIN)]
    if parameters != [wkt.METHOD_CODES["transverse_mercator"], (0.9996,), _ZERO]:
        return None
    zones_by_meridian = {(6 * zone - 183,): zone for zone in range(1, 61)}
    zone = zones_by_meridian.get(keys[GeoKey.CENTRAL_MERIDIAN])
    match keys[GeoKey.FALSE_EASTING], keys[GeoKey.FALSE_NORTHING], keys[GeoKey.LENGTH_UNIT]:
        case [float(easting)], [float(northing)], [float(unit)] if zone:
            origin_in_metres = round(easting * unit, 2), round(northing * unit, 2)
            return {(500_000.0, 0.0): _UTM_NORTH + zone, (500_000.0, 1e7): _UTM_SOUTH + zone}.get(origin_in_metres)
    return None


def _reduce_to_code(keys: GeoKeys, code: int) -> GeoKeys:
    """Return the keys to compare for a system with an EPSG code, which goes under `PROJECTED` even if it is geographic.

    The file's numbers and its codes for units and projection are kept, because they may contradict the code. So are the
    vertical system and the epoch. The rest is dropped.
    """
    numbers = {key: value for key, value in keys.items() if isinstance(value, tuple) and value}
    code_keys = (GeoKey.ANGLE_UNIT_CODE, GeoKey.LENGTH_UNIT_CODE, GeoKey.GEOGRAPHIC, GeoKey.PROJECTION, GeoKey.METHOD)
    other_codes = {key: keys[key] for key in code_keys if _get_code(keys, key) not in (None, code)}
    vertical_and_epoch = {key: value for key, value in keys.items() if GeoKey.VERTICAL <= key <= GeoKey.EPOCH}
    return numbers | other_codes | vertical_and_epoch | {GeoKey.PROJECTED: code}


def storable_keys(system: CanonicalKeys) -> GeoKeys:
    """Turn canonical keys back into keys that a GeoTIFF can store. Return {} if part of the definition is text."""
    keys = {key: value for key, value in system if value not in ("", ())}
    if code := _get_code(keys, GeoKey.PROJECTED):
        vertical = _get_code(keys, GeoKey.VERTICAL)
        return _keys_for_epsg_code(code) | ({GeoKey.VERTICAL: vertical} if vertical else {})
    keys.pop(GeoKey.DATUM_NAME, None)
    return {} if any(isinstance(value, str) for value in keys.values()) else keys


def crs_name(keys: CanonicalKeys, *, in_full: bool = False) -> str | None:
    """Return a short name for the system in `Grid.keys`, such as "EPSG:32633", or None if they define none.

    `in_full` also lists the keys that the rest of the name implies, to tell apart two systems of the same short name.
    """
    values = dict(keys)
    if GeoKey.PROJECTED not in values:
        return None
    defaults = _GEOGRAPHIC_DEFAULTS | _SYSTEM_DEFAULTS | _PARAMETER_DEFAULTS
    defaults |= {GeoKey.LENGTH_UNIT: _METRE, GeoKey.LENGTH_UNIT_CODE: _METRE_CODE, GeoKey.ANGLE_UNIT_CODE: _DEGREE_CODE}
    defaults |= {GeoKey.AXES_SWAPPED: False, GeoKey.ELLIPSOID: USER_DEFINED}
    unusual = {key: value for key, value in keys if key != GeoKey.PROJECTED and value != defaults.get(key)}

    code = _get_code(values, GeoKey.PROJECTED)
    name = f"EPSG:{code}" if code else "user-defined"
    if code and _get_code(values, GeoKey.VERTICAL):
        name += f"+{unusual.pop(GeoKey.VERTICAL)}"

    redundant = set() if in_full else _redundant_keys(unusual, has_code=bool(code))
    details = ", ".join(_describe_key(key, value) for key, value in unusual.items() if key not in redundant)
    return f"{name} ({details})" if details else name


def _redundant_keys(keys: GeoKeys, has_code: bool) -> set[int]:
    """Return the keys that a short name leaves out, because the system's code or its other keys imply them."""
    if has_code:
        return keys.keys() - {GeoKey.VERTICAL, GeoKey.EPOCH, GeoKey.AXES_SWAPPED}
    redundant: set[int] = set()
    if keys.get(GeoKey.MODEL) in (PROJECTED_MODEL, GEOGRAPHIC_MODEL):
        redundant.add(GeoKey.MODEL)
    if GeoKey.GEOGRAPHIC in keys:
        redundant |= {GeoKey.SEMI_MAJOR_AXIS, GeoKey.INVERSE_FLATTENING}
    if GeoKey.INVERSE_FLATTENING in keys:
        redundant.add(GeoKey.SEMI_MINOR_AXIS)
    return redundant


def _describe_key(key: int, value: Any) -> str:
    """Return one key as "label=value" for a name. A long value is cut short, and ends in a checksum of all of it."""
    if isinstance(value, tuple):
        text = " ".join(str(number).removesuffix(".0") for number in value)
    elif key == GeoKey.METHOD:
        method_names = {code: name for name, code in wkt.METHOD_CODES.items()}
        text = method_names.get(value, str(value))
    elif key in (GeoKey.GEOGRAPHIC, GeoKey.DATUM, GeoKey.PROJECTION):
        text = f"EPSG:{value}"
    else:
        text = str(value)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}...#{crc32(text.encode()):08x}"

    labels = {member.value: member.name.lower() for member in GeoKey}
    label = labels.get(key, f"key_{key}")
    return label if value is True else f"{label}={text}"
