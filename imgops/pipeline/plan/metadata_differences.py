"""How two headers differ in one kind of metadata. `agreement.py` decides which kinds matter to an operation.

Each public function returns a sentence that names both files and both values, or None if the headers agree. What a
file does not state agrees with anything.
"""

import re
from collections.abc import Iterator, Sequence
from math import isclose
from shlex import quote
from typing import TypeVar

from imgops.core.channel_names import channel_names
from imgops.core.header import AxisSpacing, FitsTable, Grid, Header
from imgops.core.wcs import largest_shift
from imgops.pipeline.plan.unit_names import in_base_unit, same_unit

T = TypeVar("T")

_DEFAULT_CHANNEL_NAME = re.compile(r"[rgby]|c\d+|", re.IGNORECASE)
_LAYER_PREFIX = re.compile(r"^.*\.(?=[a-z]\w*$)", re.IGNORECASE)
_MOST_LISTED = 12
_LARGEST_SHIFT = 0.501  # half a pixel, and a little for rounding errors


def _in_pairs(first: Sequence[T], second: Sequence[T]) -> Iterator[tuple[T, T]]:
    """Pair the values of two files' channels or pages. A single value is paired with each of the other's."""
    if len(first) == 1 or len(second) == 1:
        return ((x, y) for x in first for y in second)
    return zip(first, second, strict=False)


def _listed(values: Sequence[object]) -> str:
    texts = [f"{value:.10g}" if isinstance(value, float) else str(value) or "(no name)" for value in values]
    return ", ".join(texts[:_MOST_LISTED]) + ", ..." * (len(texts) > _MOST_LISTED)


def _but(a: Header, b: Header, what: str, first: object, second: object) -> str:
    return f"{a.name} has {what} {first} but {b.name} has {second}"


def unit_names(a: Header, b: Header) -> str | None:
    """Compare the names of the units of the samples, channel by channel or page by page."""
    own, others = (each.spec.unit_names or each.metadata.page_unit_names for each in (a, b))
    for first, second in _in_pairs(own, others):
        if not same_unit(first, second):
            return f"{a.name} is in {first} but {b.name} is in {second}; convert one"
    return None


def _same_transform(first: tuple[float, ...], second: tuple[float, ...], side: int) -> bool:
    """Return whether no pixel moves by more than about a thousandth of its size."""
    if len(first) != 6 or len(second) != 6:
        return first == second or not (first and second)
    slack = max(abs(term) for term in (*first[:2], *first[3:5])) / 1000
    reaches = (side, side, 1) * 2
    return all(abs(x - y) * reach <= slack for x, y, reach in zip(first, second, reaches, strict=True))


def _other_grid(first: Grid, second: Grid, side: int) -> str | None:
    systems = dict(first.keys), dict(second.keys)
    # Writers differ in which keys they spell out, so only those that both have can disagree.
    if any(systems[0][key] != systems[1][key] for key in systems[0].keys() & systems[1].keys()):
        from imgops.io.formats.tiff.crs import name_of

        in_full = name_of(first.keys) == name_of(second.keys)
        names = (name_of(grid.keys, in_full=in_full) for grid in (first, second))
        return "on different coordinate systems, {} and {}; resample one".format(*names)
    if _same_transform(first.transform, second.transform, side):
        return None
    return f"on different grids, ({_listed(first.transform)}) and ({_listed(second.transform)}); resample one"


def place(a: Header, b: Header) -> str | None:
    """Compare the grids on the ground, the data windows and the row orders."""
    first, second = a.spec.place, b.spec.place
    if first == second:
        return None
    cause = None
    if first.grid and second.grid:
        cause = _other_grid(first.grid, second.grid, max(a.spec.shape[1:3]))
    if first.window and second.window and first.window != second.window:
        corners = " and ".join("x={}, y={}".format(*each.window) for each in (first, second) if each.window)
        cause = f"at different places in their frames, {corners}; crop them alike"
    if first.row_order and second.row_order and first.row_order != second.row_order:
        cause = f"in different row orders, {first.row_order} and {second.row_order}; flip one"
    return cause and f"{a.name} and {b.name} are {cause}"


def place_on_sky(a: Header, b: Header) -> str | None:
    """Compare the celestial coordinates, to half a pixel."""
    for first, second in dict.fromkeys(_in_pairs(a.metadata.wcs, b.metadata.wcs)):
        if first is None or second is None or first == second:
            continue
        _, rows, columns, _ = a.spec.shape
        if first.system != second.system:
            apart = "in different celestial coordinates"
        elif (shift := largest_shift(first, second, columns, rows)) <= _LARGEST_SHIFT:
            continue
        else:
            apart = f"up to {round(shift, 2):g} pixels apart on the sky"
        both = " and ".join(f"({each.describe(columns, rows)})" for each in (first, second))
        return f"{a.name} and {b.name} are {apart}, {both}; register them first"
    return None


def linear_axes(a: Header, b: Header) -> str | None:
    """Compare the coordinates along FITS axes that are not celestial, to half a step."""
    for first, second in zip(a.metadata.linear_axes, b.metadata.linear_axes, strict=False):
        # Axes of other lengths meet only after --select or --page, which say which planes belong together.
        if first is None or second is None or first.length != second.length:
            continue
        shift = max(abs(first.first - second.first), abs(first.last - second.last))
        is_alike = first.kind == second.kind and same_unit(first.unit, second.unit)
        if not is_alike or shift > _LARGEST_SHIFT * abs(first.step):
            return f"{_but(a, b, 'the axis', first.describe(), second.describe())}; resample one"
    return None


def framing(a: Header, b: Header) -> str | None:
    """Compare the display windows and pixel aspects of two EXRs."""
    first, second = a.metadata, b.metadata
    if first.display_window and second.display_window and first.display_window != second.display_window:
        windows = (f"({_listed(each)})" for each in (first.display_window, second.display_window))
        return f"{_but(a, b, 'the display window', *windows)}; render them alike"
    if (
        first.pixel_aspect
        and second.pixel_aspect
        and not isclose(first.pixel_aspect, second.pixel_aspect, rel_tol=1e-6)
    ):
        aspects = f"{first.pixel_aspect:.7g}", f"{second.pixel_aspect:.7g}"
        return f"{_but(a, b, 'the pixel aspect', *aspects)}; render them alike"
    return None


def _same_step(first: AxisSpacing, second: AxisSpacing) -> bool:
    (size, unit), (other_size, other_unit) = (in_base_unit(each.size, each.unit) for each in (first, second))
    return unit == other_unit and isclose(size, other_size, rel_tol=max(first.precision, second.precision))


def spacing(a: Header, b: Header) -> str | None:
    """Compare the pixel sizes and time steps of two microscope images."""
    for own_steps, other_steps in _in_pairs(a.metadata.spacing, b.metadata.spacing):
        for first, second in ((x, y) for x in own_steps for y in other_steps if x.axis == y.axis):
            if not _same_step(first, second):
                what = "a time step of" if first.axis == "t" else f"a pixel size along {first.axis} of"
                sizes = (f"{each.size:g} {each.unit}" for each in (first, second))
                return f"{_but(a, b, what, *sizes)}; correct one"
    return None


def durations(a: Header, b: Header) -> str | None:
    """Compare how long each frame of two animations is shown, to a millisecond."""
    first, second = a.metadata.durations, b.metadata.durations
    if not len(first) == len(second) == a.spec.shape[0] > 1:  # --page leaves a still image
        return None
    for page, (own, other) in enumerate(zip(first, second, strict=True)):
        if abs(own - other) > 0.000999:
            return f"{a.name} shows frame {page} for {own * 1000:g} ms but {b.name} for {other * 1000:g} ms; retime one"
    return None


def _colour_names(header: Header) -> tuple[str, ...]:
    return channel_names(header)[: header.spec.colours] if header.spec.is_image else ()


def _stated_names(header: Header) -> list[str]:
    """Return each colour channel's name in lower case, or "" where it has only a default one."""
    return ["" if _DEFAULT_CHANNEL_NAME.fullmatch(name) else name.casefold() for name in _colour_names(header)]


def _other_channels(a: Header, b: Header) -> str:
    names = _but(a, b, "the channels", _listed(_colour_names(a)), _listed(_colour_names(b)))
    return f"{names}; give files with the same channels"


def channel_order(a: Header, b: Header) -> str | None:
    """Find the same channels in another order."""
    if not (a.spec.channel_names or b.spec.channel_names):
        return None
    first, second = ([name.casefold() for name in _colour_names(each)] for each in (a, b))
    if first == second or not all(first) or sorted(first) != sorted(second):
        return None
    names = _but(a, b, "the channels", _listed(_colour_names(a)), _listed(_colour_names(b)))
    return f"{names}; put them in one order with --select {quote('c=' + ','.join(_colour_names(a)))}"


def channel_names_in_full(a: Header, b: Header) -> str | None:
    """Compare the names of the channels, with their layers."""
    if not (a.spec.channel_names and b.spec.channel_names):
        return None
    pairs = _in_pairs(_stated_names(a), _stated_names(b))
    return _other_channels(a, b) if any(x and y and x != y for x, y in pairs) else None


def several_channel_names(a: Header, b: Header) -> str | None:
    """Compare the names, less their layers, where both files name several channels.

    One band less another, or one layer over another, is ordinary arithmetic.
    """
    if not (a.spec.channel_names and b.spec.channel_names):
        return None
    first, second = _stated_names(a), _stated_names(b)
    if min(sum(map(bool, first)), sum(map(bool, second))) < 2:
        return None
    pairs = ((_LAYER_PREFIX.sub("", x), _LAYER_PREFIX.sub("", y)) for x, y in _in_pairs(first, second))
    return _other_channels(a, b) if any(x and y and x != y for x, y in pairs) else None


def flat_channels(a: Header, flat: Header) -> str | None:
    """Find a named channel of the flat that A, which names all of its own, does not have."""
    own = _stated_names(a)
    if own and all(own) and any(name and name not in own for name in _stated_names(flat)):
        return _other_channels(a, flat)
    return None


def bayer_pattern(a: Header, b: Header) -> str | None:
    """Compare the colour filter patterns of two raw frames."""
    first, second = a.metadata.bayer_pattern, b.metadata.bayer_pattern
    if first and second and first != second:
        return f"{_but(a, b, 'the Bayer pattern', first, second)}; give frames from one camera and readout"
    return None


def colour_space(a: Header, b: Header) -> str | None:
    """Compare the colour profiles and gammas, or the chromaticities of two EXRs."""
    first, second = a.metadata, b.metadata
    if first.chromaticities and second.chromaticities:
        if all(abs(x - y) <= 0.0005 for x, y in zip(first.chromaticities, second.chromaticities, strict=True)):
            return None
        both = (" ".join(f"{value:.4g}" for value in each) for each in (first.chromaticities, second.chromaticities))
        return f"{_but(a, b, 'the chromaticities', *both)}; convert one"
    declared = [(each.icc, each.png_colour) for each in (first, second)]
    if declared[0] == declared[1] or not all(map(any, declared)):
        return None
    from imgops.io.formats.shared.colour import colour_disagreement

    spaces = colour_disagreement(first, second)
    return spaces and f"{a.name} and {b.name} declare different colour spaces, {spaces}; convert one"


def dark_exposure(a: Header, dark: Header) -> str | None:
    """Compare a dark's exposure time with that of A or of another dark, to a tenth."""
    first, second = a.metadata.exposure, dark.metadata.exposure
    if first is None or second is None or dark.metadata.is_bias:
        return None
    if abs(first - second) <= first * 0.100001:  # in floats, 1.1 - 1 is more than a tenth
        return None
    return (
        f"{a.name} was exposed for {first:g} s but the dark {dark.name} for {second:g} s; "
        "give darks of the same exposure time"
    )


def _other_table(first: FitsTable, second: FitsTable) -> str | None:
    if len(first.columns) != len(second.columns):
        return f"the columns {_listed(first.columns)} against {_listed(second.columns)}"
    for own, other in zip(first.columns, second.columns, strict=True):
        if own != other:
            return f"the column {own} against {other}"
    if first.rows != second.rows:
        return f"{first.rows} rows against {second.rows}"
    return "other values in its cells" if first.digest != second.digest else None


def tables(a: Header, b: Header) -> str | None:
    """Compare the tables of two FITS files, in their order."""
    first, second = a.metadata.tables, b.metadata.tables
    if first is None or second is None:
        return None
    parts = a.spec.parts if a.spec.parts and {*a.spec.parts} == {*b.spec.parts} else ["0"]
    way_out = f"compare only the images with --select {quote('part=' + ','.join(parts))}"
    if len(first) != len(second):
        return f"{a.name} has {len(first)} table{'s' * (len(first) != 1)} but {b.name} has {len(second)}; {way_out}"
    for number, pair in enumerate(zip(first, second, strict=True), start=1):
        if cause := _other_table(*pair):
            return f"{a.name} and {b.name} differ in table {number}, which has {cause}; {way_out}"
    return None
