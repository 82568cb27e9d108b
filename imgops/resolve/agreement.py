"""Two numbers meet only if their files say that they mean the same. What a file does not state agrees with anything."""

from collections.abc import Sequence
from itertools import combinations
from math import isclose

from imgops.errors import Disagreement, OperandError
from imgops.operations.home import Needs
from imgops.spec.dtypes import depths_are_mixed
from imgops.spec.given import Given
from imgops.spec.header import Grid, Header, Units
from imgops.spec.naming import channel_names
from imgops.spec.options import Options

_MIXED = "use --mixed raw for values as stored, or --mixed scale"


def require_agreement(inputs: Sequence[Given], options: Options, needs: Needs) -> None:
    """Refuse inputs that disagree in place, channels, units, depth or colour, unless an option settles that."""
    measured = [i for i, each in enumerate(inputs) if each.role == "operand" and i not in needs.weights]
    for (i, first), (j, second) in combinations(enumerate(inputs), 2):
        a, b = first.header, second.header
        if not options["no_geo"]:
            require_same_place(a, b)
        require_same_channels(a, b)
        if i in measured and j in measured and "mixed" not in options:
            require_same_units(a, b, needs.offsets_cancel)
            if needs.same_units and not options.keys() & {"quant_a", "quant_b", "quant_out"}:
                _require_same_depth(a, b)
        if i in measured and second.role == "dark" and options["mixed"] != "raw":
            _require_dark_in_same_units(a, second.frames or b)
        if needs.same_colours and options["mixed"] != "raw":
            _require_same_colours(a, b)
    if not needs.stored_values and "mixed" not in options:
        for header in (inputs[index].header for index in measured):
            if header.form.has_scale:
                raise OperandError(f"{header.name} has {_describe(header.form.units)}; {_MIXED} for real values")


def require_same_place(a: Header, b: Header) -> None:
    first, second = a.form.place, b.form.place
    cause = None
    if first.grid and second.grid:
        cause = _other_grid(first.grid, second.grid, max(a.form.shape[1:3]))
    if first.window and second.window and first.window != second.window:
        cause = "at different places in their frames, x={}, y={} and x={}, y={}; crop them alike".format(
            *first.window, *second.window
        )
    if first.row_order and second.row_order and first.row_order != second.row_order:
        cause = f"in different row orders, {first.row_order} and {second.row_order}; flip one"
    if cause:
        raise Disagreement(f"{a.name} and {b.name} are {cause}, or use --no-geo")


def _other_grid(first: Grid, second: Grid, side: int) -> str | None:
    systems = dict(first.keys), dict(second.keys)
    # Writers differ in which keys they spell out, so only those that both have can disagree.
    if any(systems[0][key] != systems[1][key] for key in systems[0].keys() & systems[1].keys()):
        return "on different coordinate systems; resample one"
    return None if _same_transform(first.transform, second.transform, side) else "on different grids; resample one"


def _same_transform(first: tuple[float, ...], second: tuple[float, ...], side: int) -> bool:
    """Whether no pixel moves by more than about a thousandth of its size."""
    if len(first) != 6 or len(second) != 6:
        return first == second or not (first and second)
    slack = max(abs(term) for term in (*first[:2], *first[3:5])) / 1000
    reaches = (side, side, 1) * 2
    return all(abs(x - y) * reach <= slack for x, y, reach in zip(first, second, reaches, strict=True))


def require_same_channels(a: Header, b: Header) -> None:
    if not (a.form.channel_names or b.form.channel_names):
        return
    first, second = (channel_names(each)[: each.form.colours] for each in (a, b))
    if first != second and all(first) and sorted(first) == sorted(second):
        from shlex import quote

        raise Disagreement(
            f"{a.name} has the channels {', '.join(first)} but {b.name} has {', '.join(second)}; "
            f"put them in one order with --select {quote('c=' + ','.join(first))}"
        )


def same_units(first: Units | None, second: Units | None) -> bool:
    if not (first and second) or first.kind != second.kind:
        return True
    bands = max(len(first.scales), len(second.scales))
    terms = [
        [values[band % len(values)] for values in (units.scales, units.offsets) for band in range(bands)]
        for units in (first, second)
    ]
    return all(isclose(x, y, rel_tol=1e-7) for x, y in zip(*terms, strict=True))  # some writers keep only float32


def _describe(units: Units | None) -> str:
    assert units
    if units.kind == "pnm":
        return f"the maximum value {units.maximum}"
    scales, offsets = (", ".join(f"{value:g}" for value in dict.fromkeys(values[:8])) for values in units[1:])
    return f"scale {scales} and offset {offsets}"


def require_same_units(a: Header, b: Header, offsets_cancel: bool = True) -> None:
    first, second = a.form.units, b.form.units
    if not same_units(first, second):
        real = "real values" if first and first.kind == "gdal" else "shares of the maximum"
        raise Disagreement(f"{a.name} has {_describe(first)} but {b.name} has {_describe(second)}; {_MIXED} for {real}")
    if first and second and first.kind == second.kind and any(first.offsets) and not offsets_cancel:
        raise OperandError(
            f"{a.name} and {b.name} have {_describe(first)}, and the offset would not cancel; {_MIXED} for real values"
        )


def _require_dark_in_same_units(a: Header, dark: Header) -> None:
    if not same_units(a.form.units, dark.form.units):
        raise OperandError(
            f"{a.name} has {_describe(a.form.units)} but its dark has {_describe(dark.form.units)}; "
            "convert both with imgops calc and --mixed scale, or use --mixed raw for values as stored"
        )


def _require_same_depth(a: Header, b: Header) -> None:
    if depths_are_mixed(a.form.dtype, b.form.dtype):
        raise OperandError(
            f"{a.name} is {a.form.dtype} but {b.name} is {b.form.dtype}, so their units may differ; "
            f"{_MIXED} to match full scales"
        )


def _require_same_colours(a: Header, b: Header) -> None:
    declared = [(each.metadata.icc, each.metadata.png_colour) for each in (a, b)]
    if declared[0] == declared[1] or not all(map(any, declared)):
        return
    from imgops.formats.shared.colour import colour_disagreement

    if spaces := colour_disagreement(a.metadata, b.metadata):
        raise Disagreement(
            f"{a.name} and {b.name} declare different colour spaces, {spaces}; convert one, "
            "or use --mixed raw to compare the values as stored"
        )
