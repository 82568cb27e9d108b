"""Reads the place that a MapInfo .tab gives a raster: control points, and a coordinate system."""

import re

import numpy as np

from imgops.io.formats.tiff.grid import Transform, of_points

_PAIR = r"\(([^(),]+),([^(),]+)\)"
_POINT = re.compile(rf"^[ \t]*{_PAIR}\s*{_PAIR}\s*label", re.IGNORECASE | re.MULTILINE)  # (x, y) (column, row)
_SYSTEM = re.compile(r"^[ \t]*(coordsys\b.*)", re.IGNORECASE | re.MULTILINE)
_LARGEST_ERROR = 0.25  # in pixels; up to this, GDAL takes the points for a grid


def transform(text: str) -> Transform:
    """Return the affine transform that fits the control points, or the points themselves if none does."""
    points = np.array(_POINT.findall(text), float)
    if not len(points) or not np.isfinite(points).all():
        raise ValueError("it has no control points")
    on_ground, in_image = points[:, :2], points[:, 2:]
    # Fitted relative to the first point, so that large coordinates cost no digits.
    design = np.column_stack([in_image, np.ones(len(points))])
    offsets = on_ground - on_ground[0]
    terms, _, rank, _ = np.linalg.lstsq(design, offsets)
    pixel_size = np.abs(terms[:2]).sum() / 2
    if rank < 3 or not np.abs(design @ terms - offsets).max() < _LARGEST_ERROR * pixel_size:
        return of_points([(column, row, 0, x, y, 0) for x, y, column, row in points.tolist()])
    terms = terms.round(11 - int(np.log10(pixel_size))) + 0  # the fit's noise would turn a north-up grid
    terms[2] += on_ground[0]
    return tuple(terms.T.ravel().tolist())


def system(text: str) -> str:
    """Return the CoordSys clause, or "" if there is none."""
    found = _SYSTEM.search(text)
    return found[1].strip() if found else ""
