"""From options and headers to a Recipe: line the inputs up, see that they agree, and let the operation decide."""

from collections.abc import Sequence
from functools import lru_cache, partial

from imgops.errors import Disagreement, ImgopsError, OperandError
from imgops.operations.home import Call, Home, Needs, Numbers
from imgops.resolve import geometry
from imgops.resolve.agreement import require_same_metadata, require_same_scale
from imgops.resolve.meaning import with_meaning
from imgops.resolve.percentages import Percentages
from imgops.resolve.result import form_of, require_whole_numbers, store_for, with_stretch
from imgops.spec.filetypes import FILE_TYPES, implies_alpha, written_format
from imgops.spec.given import FIELDS, Constant, Frames, Given, TypedNumbers
from imgops.spec.header import Header, Metadata
from imgops.spec.option import flag
from imgops.spec.options import Options
from imgops.spec.recipe import Operand, Recipe
from imgops.spec.values import Rectangle

_NO_METADATA = Header._field_defaults["metadata"]


def resolve(
    home: Home, options: Options, inputs: Sequence[Given], numbers: TypedNumbers = (), extension: str | None = None
) -> Recipe:
    """Decide how to compute. `extension` is that of the output, if it is to be a file.

    The inputs are the operands that are no numbers, then the pictures that options name, then the masks of those that
    are `masked`.
    """
    settings = tuple([(name, _without_pictures(name, value)) for name, value in options.items()])
    try:
        recipe, needs = _cached(home, settings, tuple(map(_nameless, inputs)), numbers, extension)
    except ImgopsError:
        pass  # The cache knows no names, so ask again for a message that has them.
    else:
        _require_same_metadata(inputs, options, needs)  # nor does it know metadata, which differs from file to file
        return recipe
    return _resolve(home, Options(settings), inputs, numbers, extension)[0]


def _require_same_metadata(inputs: Sequence[Given], options: Options, needs: Needs) -> None:
    if len(inputs) < 2:
        return
    require_same_metadata([each for each in inputs if each.role not in ("ignore", "valid")], options, needs)
    for mask in (each for each in inputs if each.role == "ignore"):
        try:
            require_same_metadata([inputs[0], mask], options, needs)
        except Disagreement as error:  # which a verdict would take for a difference between A and B
            raise OperandError(f"--ignore: {error}") from None


def _without_pictures(name: str, value: object) -> object:
    if name == "ignore":
        return tuple(area for area in value if isinstance(area, Rectangle))  # type: ignore[attr-defined]
    return True if isinstance(value, Frames) else value


def _nameless(given: Given) -> Given:
    """An input less all that tells it from others of its kind."""
    header, metadata = given.header, given.header.metadata
    if metadata is not _NO_METADATA:
        exposure = metadata.exposure if given.role in FIELDS else None  # a flat's is held against its dark's
        metadata = Metadata(bands=metadata.bands, exposure=exposure, calibration_frame=metadata.calibration_frame)
    frames = given.frames and Header("", given.frames.form, given.frames.format)
    return Given(given.role, Header("", header.form, header.format, metadata), frames)


@lru_cache(maxsize=256)
def _cached(
    home: Home,
    settings: tuple[tuple[str, object], ...],
    inputs: tuple[Given, ...],
    numbers: TypedNumbers,
    extension: str | None,
) -> tuple[Recipe, Needs]:
    return _resolve(home, Options(settings), inputs, numbers, extension)


def _with_numbers(options: Options, numbers: TypedNumbers) -> Options:
    """Return the options with the operands that are numbers written into the formula, if there is one."""
    return Options(options, formula=options["formula"].with_numbers(numbers)) if "formula" in options else options


def _resolve(
    home: Home, options: Options, inputs: Sequence[Given], typed: TypedNumbers, extension: str | None
) -> tuple[Recipe, Needs]:
    headers = [each.header for each in inputs]
    sides = [each for each in inputs if each.role == "operand"]
    meeting = [each for each in inputs if each.role not in ("ignore", "valid")]
    kind = extension and written_format(extension)
    needs = home.needs(_with_numbers(options, typed), [each.header.form for each in sides])
    as_picture = kind is not None and not FILE_TYPES[kind].tensors
    several = any(len(each or ()) > 1 for each in typed)
    needs = needs._replace(
        channels=needs.channels or as_picture or several, alpha=needs.alpha or implies_alpha(extension)
    )

    if needs.same_size and len(sides) > 1:
        geometry.require_same_size(sides[0], sides[1], options)
    layout = geometry.arrange(meeting, options, needs)
    _require_same_metadata(inputs, options, needs)
    require_same_scale(meeting, options, needs)
    operands = with_meaning(layout.operands[: len(sides)], headers, options, needs)
    measured = [operand for index, operand in enumerate(operands) if index == 0 or index not in needs.weights]
    percentages = Percentages(measured, headers[0].name, options)
    numbers = percentages.in_operands(typed, needs)
    options = _with_numbers(percentages.in_options(), numbers)
    operands += layout.operands[len(sides) :]
    operands += [_as_ignored(each, layout, headers[0], options) for each in inputs if each.role == "ignore"]
    operands = with_valid_masks(operands, inputs)

    with_alpha = any(each.alpha for i, each in enumerate(operands[: len(sides)]) if not (i and "mask" in options))
    alpha = options["alpha_channel"] if with_alpha else None
    _require_one_per_channel(numbers, options, layout.colours + (alpha == "data"), headers[0])
    store = partial(store_for, list(map(_as_in_its_files, operands, inputs)), headers, layout, options, kind)
    decision = home.decide(Call(options, inputs, tuple(operands), numbers, layout.colours, alpha, kind, store))
    require_whole_numbers(decision, headers[0].name)
    decision = with_stretch(decision, inputs[0].frames or headers[0], operands[0], options, kind)
    if needs.sure_alpha and "alpha_channel" not in options:
        _require_sure_alpha(headers[: len(sides)])

    shape = (*layout.extent, (decision.colours or layout.colours) + decision.alpha)
    array_shape, array_axes = layout.as_array(shape[-1])
    form = form_of(shape, array_shape, decision, operands[: len(sides)], headers, kind)
    recipe = Recipe(
        decision.operation, tuple(operands), shape, layout.colours, alpha, decision.store, form, array_shape, array_axes
    )
    return recipe._replace(needs_peak_of_one=percentages.assumed_one), needs


def _as_ignored(mask: Given, layout: geometry.Geometry, a: Header, options: Options) -> Operand:
    try:
        operand = geometry.as_ignored(mask, layout, a)
    except Disagreement as error:  # which a verdict would take for a difference between A and B
        raise OperandError(f"--ignore: {error}") from None
    return operand._replace(nodata=None) if options["no_geo"] else operand


def _as_in_its_files(operand: Operand, given: Given) -> Operand:
    """Combined frames have NaN where they are missing, but their result marks that as their files did."""
    if given.frames is None or given.role != "operand":
        return operand
    return operand._replace(nodata=given.frames.form.nodata, valid=0 if given.frames.form.masked else None)


def with_valid_masks(operands: Sequence[Operand], inputs: Sequence[Given]) -> list[Operand]:
    """The operands, and after them the masks of those that are `masked`."""
    operands = list(operands)
    owners = [
        index for index, each in enumerate(inputs) if each.header.form.masked and each.role not in ("ignore", "valid")
    ]
    for owner, mask in zip(owners, inputs[len(operands) :], strict=False):
        operands[owner] = operands[owner]._replace(valid=len(operands))
        operands.append(geometry.as_valid(mask, operands[owner]))
    return operands


def _require_one_per_channel(numbers: Numbers, options: Options, channels: int, a: Header) -> None:
    given: list[tuple[str, Sequence[object] | None]]
    given = [("an operand" if "formula" in options else "B", each) for each in numbers]
    given += [(flag(name), options[name]) for name in ("mean", "std")]
    if isinstance(options["flat_dark"], Constant):
        given.append(("--flat-dark", options["flat_dark"].values))
    for title, values in given:
        if values and len(values) not in (1, channels):
            raise OperandError(
                f"{title} has {len(values)} numbers but {a.name} has {channels} colour channel{'s' * (channels != 1)}; "
                "give one number, or one for each channel"
            )


def _require_sure_alpha(headers: Sequence[Header]) -> None:
    for header in headers:
        if header.form.doubtful_alpha:
            raise OperandError(
                f"{header.name} is tagged as RGBA but described as four slices; use --alpha-channel data for slices, "
                "or --alpha-channel keep if the fourth is alpha"
            )
