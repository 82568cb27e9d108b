"""Compares the grids of two georeferenced rasters. It is imported only for files that have one."""

from imgops.core.header import Grid
from imgops.errors import list_values
from imgops.io.geo.grid import crop_transform, find_pixel, is_affine


def describe_grid_difference(first: Grid, second: Grid, longest_side: int) -> str | None:
    """Return how two rasters differ in their coordinate systems or transforms, or None if they do not."""
    first_keys, second_keys = dict(first.keys), dict(second.keys)
    # Writers differ in which keys they spell out, so only those that both have can disagree.
    if any(first_keys[key] != second_keys[key] for key in first_keys.keys() & second_keys.keys()):
        from imgops.io.geo.crs import crs_name

        short_names_match = crs_name(first.keys) == crs_name(second.keys)
        first_name, second_name = (crs_name(grid.keys, in_full=short_names_match) for grid in (first, second))
        return f"on different coordinate systems, {first_name} and {second_name}; resample one"
    if _is_same_transform(first.transform, second.transform, longest_side):
        return None
    return f"on different grids, ({list_values(first.transform)}) and ({list_values(second.transform)}); resample one"


def find_pixel_offset(first: Grid, second: Grid, longest_side: int) -> tuple[int, int] | None:
    """Return the first grid's column and row at which the second begins, or None if their pixels do not coincide."""
    if not (is_affine(first.transform) and is_affine(second.transform)):
        return None
    x, y = map(round, find_pixel(first.transform, second.transform))
    expected = first._replace(transform=crop_transform(first.transform, x, y))
    return None if describe_grid_difference(expected, second, longest_side) else (x, y)


def _is_same_transform(first: tuple[float, ...], second: tuple[float, ...], longest_side: int) -> bool:
    """Return whether two GeoTIFF transforms put every pixel in the same place, to about a thousandth of a pixel.

    A transform is six affine terms, or else control points, which must be equal. An empty one agrees with any.
    """
    if not (is_affine(first) and is_affine(second)):
        return first == second or not (first and second)
    x_per_column, x_per_row, _x_origin, y_per_column, y_per_row, _y_origin = first
    tolerance = max(map(abs, (x_per_column, x_per_row, y_per_column, y_per_row))) / 1000
    # An error per column or per row adds up across the image, and an error in the origin does not.
    multipliers = (longest_side, longest_side, 1) * 2
    terms = zip(first, second, multipliers, strict=True)
    return all(abs(term - other) * multiplier <= tolerance for term, other, multiplier in terms)
