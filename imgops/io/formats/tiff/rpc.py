"""Reads a satellite's camera model (RPC) from the texts in which GDAL finds one beside an image."""

import re
from collections.abc import Mapping

from imgops.io.formats.tiff.grid import RPC_TERMS, Transform

# GDAL's name for each term and the name in an .RPB, in the order of the TIFF tag.
_NAMES = {
    "line_off": "lineoffset",
    "samp_off": "sampoffset",
    "lat_off": "latoffset",
    "long_off": "longoffset",
    "height_off": "heightoffset",
    "line_scale": "linescale",
    "samp_scale": "sampscale",
    "lat_scale": "latscale",
    "long_scale": "longscale",
    "height_scale": "heightscale",
    "line_num_coeff": "linenumcoef",
    "line_den_coeff": "linedencoef",
    "samp_num_coeff": "sampnumcoef",
    "samp_den_coeff": "sampdencoef",
}
_COEFFICIENTS = 20  # of each polynomial
_ENTRY = re.compile(r"^[ \t]*(\w+)[ \t]*[:=]\s*(\([^()]*\)|.*)", re.MULTILINE)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)


def of_entries(entries: Mapping[str, str]) -> Transform:
    """Return the model that named values give. A value may have a unit after it."""
    entries = {name.lower(): value for name, value in entries.items()}
    terms = [0.0, 0.0]  # in place of the estimates of its error, which are not compared
    for name, other_name in _NAMES.items():
        one_by_one = " ".join(entries.get(f"{name}_{number + 1}", "") for number in range(_COEFFICIENTS))
        terms += map(float, _NUMBER.findall(entries.get(name) or entries.get(other_name) or one_by_one))
    if len(terms) != RPC_TERMS:
        raise ValueError(f"an RPC model has {RPC_TERMS - 2} numbers")
    return tuple(terms)


def of_text(text: str) -> Transform:
    """Return the model in the text of an .RPB or an _RPC.TXT."""
    return of_entries(dict(_ENTRY.findall(text)))
