"""Coordinate systems, as GeoTIFF's keys state them. Without a database, only common spellings are unified."""

import re
from typing import Any

from imgops.formats.tiff import tags
from imgops.formats.tiff.tags import Tag

Keys = dict[int, Any]  # each value is a code, a tuple of floats, or text

MODEL, RASTER_TYPE = 1024, 1025
_GEOGRAPHIC, _DATUM, _ANGLE_UNIT, _RADIUS, _FLATTENING = 2048, 2050, 2054, 2057, 2059
_PROJECTED, _CITATION, _PROJECTION, _METHOD, _LENGTH_UNIT, _UNIT_SIZE = 3072, 3073, 3074, 3075, 3076, 3077
_LONGITUDE, _LATITUDE, _EASTING, _NORTHING, _SCALE = 3080, 3081, 3082, 3083, 3092
_USER_DEFINED, _METRE, _DEGREE, _OTHER_DEGREE, _TRANSVERSE_MERCATOR = 32767, 9001, 9102, 9122, 1
_ESRI_PREFIX = "ESRI PE String = "  # a system that the keys cannot spell follows it, as well-known text

# Writers differ in whether they call a parameter that of the natural origin, the false origin or the centre.
_ALIASES = {3084: _LONGITUDE, 3088: _LONGITUDE, 3095: _LONGITUDE, 3085: _LATITUDE, 3089: _LATITUDE}
_ALIASES |= {3086: _EASTING, 3090: _EASTING, 3087: _NORTHING, 3091: _NORTHING, 3093: _SCALE}
_WKT_PARAMETERS = {
    "standard_parallel_1": 3078,
    "standard_parallel_2": 3079,
    "central_meridian": _LONGITUDE,
    "longitude_of_center": _LONGITUDE,
    "latitude_of_origin": _LATITUDE,
    "latitude_of_center": _LATITUDE,
    "false_easting": _EASTING,
    "false_northing": _NORTHING,
    "scale_factor": _SCALE,
}
_WKT_METHODS = {"transverse_mercator": 1, "lambert_azimuthal_equal_area": 10, "albers": 11, "sinusoidal": 24}
_WKT_DATUMS = {"wgs_1984": 4326, "north_american_1983": 4269, "etrs_1989": 4258}
# A UTM zone's system has this code plus the zone, on each geographic system and hemisphere.
_UTM_NORTH, _UTM_SOUTH = 16000, 16100
_UTM = {(4326, _UTM_NORTH): 32600, (4326, _UTM_SOUTH): 32700, (4269, _UTM_NORTH): 26900, (4258, _UTM_NORTH): 25800}


def read_keys(page: Any) -> Keys:
    directory = tags.numbers(page, tags.GEO_KEYS)
    doubles, text = tags.numbers(page, tags.GEO_DOUBLES), tags.text(page, tags.GEO_TEXT).encode()
    keys: Keys = {}
    for at in range(4, len(directory) - 3, 4):
        key, location, count, value = directory[at : at + 4]
        if location == tags.GEO_DOUBLES:
            keys[key] = doubles[value : value + count]
        elif location == tags.GEO_TEXT:
            keys[key] = text[value : value + count].decode(errors="replace").removesuffix("|")
        elif key and value and not location:  # 0 is "undefined"
            keys[key] = value
    return keys


def key_tags(keys: Keys) -> list[Tag]:
    directory, doubles, text = [1, 1, 0, len(keys)], list[float](), b""
    for key, value in sorted(keys.items()):
        if isinstance(value, str):
            encoded = f"{value}|".encode()
            directory += key, tags.GEO_TEXT, len(encoded), len(text)
            text += encoded
        elif isinstance(value, tuple):
            directory += key, tags.GEO_DOUBLES, len(value), len(doubles)
            doubles += value
        else:
            directory += key, 0, 1, value
    found = [tags.number_tag(tags.GEO_KEYS, tags.SHORT, tuple(directory))] if keys else []
    if doubles:
        found.append(tags.number_tag(tags.GEO_DOUBLES, tags.DOUBLE, tuple(doubles)))
    if text:
        found.append(tags.text_tag(tags.GEO_TEXT, text))
    return found


def keys_of_wkt(wkt: str) -> Keys:
    """Well-known text as a GeoTIFF would state it: by its EPSG code if it has one."""
    code = re.search(r'(?:AUTHORITY|ID)\["EPSG",\s*"?(\d+)"?\]\s*\]\s*$', wkt)
    if code and int(code[1]) < _USER_DEFINED:
        if wkt.startswith("PROJ"):
            return {MODEL: 1, _PROJECTED: int(code[1])}
        if wkt.startswith("GEOG"):
            return {MODEL: 2, _GEOGRAPHIC: int(code[1])}
    return {MODEL: _USER_DEFINED, _CITATION: _ESRI_PREFIX + wkt}


def _rounded(*values: float | str) -> tuple[float, ...]:
    return tuple(float(f"{float(value):.10g}") for value in values)


def _spelled_out(wkt: str) -> Keys:
    """What well-known text says, less the names that its writer made up."""
    wkt, number = wkt.lower(), r"\s*([-+.\de]+)"
    keys: Keys = {MODEL: 2}
    if datum := re.search(r'datum\["(?:d_)?([^"]*)"', wkt):
        keys[_GEOGRAPHIC] = _WKT_DATUMS.get(datum[1], _USER_DEFINED)
    if ellipsoid := re.search(rf'(?:spheroid|ellipsoid)\["[^"]*",{number},{number}', wkt):
        keys |= {_RADIUS: _rounded(ellipsoid[1]), _FLATTENING: _rounded(ellipsoid[2])}
    method = re.search(r'(?:projection|method)\["([^"]*)"', wkt)
    if not method:
        return keys
    keys |= {MODEL: 1, _PROJECTED: _USER_DEFINED, _METHOD: _WKT_METHODS.get(method[1], method[1])}
    rest = re.findall(r'extension\["proj4",\s*"([^"]*)"', wkt)
    for name, value in sorted(re.findall(rf'parameter\["([^"]*)",{number}', wkt)):
        if name in _WKT_PARAMETERS:
            keys[_WKT_PARAMETERS[name]] = _rounded(value)
        else:
            rest.append(f"{name}={float(value):.10g}")
    unit = _rounded(*re.findall(rf'unit\["[^"]*",{number}', wkt)[-1:])
    return keys | {_CITATION: " ".join(rest), _UNIT_SIZE: unit} | ({_LENGTH_UNIT: _METRE} if unit == (1,) else {})


def _utm_projection(keys: Keys) -> int | None:
    """The code of the UTM zone that a projection's parameters amount to."""
    stated = [keys.get(key) for key in (_METHOD, _SCALE, _EASTING, _LATITUDE)]
    if stated != [_TRANSVERSE_MERCATOR, (0.9996,), (500_000,), (0,)] or not keys.get(_LONGITUDE):
        return None
    zone = (keys[_LONGITUDE][0] + 183) / 6
    hemisphere = {(0,): _UTM_NORTH, (10_000_000,): _UTM_SOUTH}.get(keys.get(_NORTHING, ()))
    return hemisphere + int(zone) if hemisphere and zone.is_integer() else None


def _is_user_defined(keys: Keys, key: int) -> bool:
    return keys.get(key, _USER_DEFINED) == _USER_DEFINED


def comparable(stated: Keys) -> tuple[tuple[int, Any], ...]:
    """The keys that tell systems apart, in one spelling."""
    keys: Keys = {
        _ALIASES.get(key, key): _rounded(*value) if isinstance(value, tuple) else value
        for key, value in stated.items()
        if key != RASTER_TYPE and not isinstance(value, str)
    }
    if keys.get(_ANGLE_UNIT) == _OTHER_DEGREE:
        keys[_ANGLE_UNIT] = _DEGREE
    if _is_user_defined(keys, _GEOGRAPHIC) and keys.get(_DATUM) in range(6000, 7000):
        keys[_GEOGRAPHIC] = keys[_DATUM] - 2000  # EPSG numbers a datum after its geographic system
    if keys.get(MODEL) == _USER_DEFINED:
        del keys[MODEL]
    wkt = str(stated.get(_CITATION, "")).partition(_ESRI_PREFIX)[2]
    if wkt and _is_user_defined(keys, _PROJECTED):
        keys = _spelled_out(wkt) | keys
    if _is_user_defined(keys, _PROJECTION):
        keys.pop(_PROJECTION, None)
        if projection := _utm_projection(keys):
            keys[_PROJECTION] = projection
    if _is_user_defined(keys, _PROJECTED) and _PROJECTION in keys and keys.get(_LENGTH_UNIT, _METRE) == _METRE:
        zone = keys[_PROJECTION] % 100
        if first := _UTM.get((keys.get(_GEOGRAPHIC, 0), keys[_PROJECTION] - zone)):
            keys[_PROJECTED] = first + zone
    return tuple(sorted(keys.items()))
