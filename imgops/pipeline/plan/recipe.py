"""From options and headers to a Recipe: line the inputs up, see that they agree, and let the operation decide."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from imgops.core.filetypes import FILE_TYPES, implies_alpha, written_format
from imgops.core.header import Header, Metadata
from imgops.core.inputs import CALIBRATION_ROLES, Constant, FrameSet, InputInfo, NumberOperands
from imgops.core.options import Options
from imgops.core.recipe import Operand, Recipe
from imgops.errors import Disagreement, ImgopsError, OperandError
from imgops.ops.base import AlignedInputs, InputRequirements, Operation, ResolvedNumbers
from imgops.pipeline.plan import broadcasting
from imgops.pipeline.plan.agreement import require_same_metadata, require_same_scale
from imgops.pipeline.plan.conversions import with_meaning
from imgops.pipeline.plan.output import form_of, require_whole_numbers, store_for, with_stretch
from imgops.pipeline.plan.percentages import Percentages

_NO_METADATA = Header._field_defaults["metadata"]


def plan_recipe(
    operation: Operation[Any],
    options: Options,
    inputs: Sequence[InputInfo],
    numbers: NumberOperands = (),
    extension: str | None = None,
) -> Recipe[Any]:
    """Decide how to compute. `extension` is that of the output, if it is to be a file.

    The inputs are the operands that are no numbers, then the pictures that options name, then the masks of those that
    are `masked`.
    """
    options = _without_images(options)
    try:
        recipe, requirements = _cached(operation, options, tuple(map(_nameless, inputs)), numbers, extension)
    except ImgopsError:
        pass  # The cache knows no names, so ask again for a message that has them.
    else:
        _require_same_metadata(
            inputs, options, requirements
        )  # nor does it know metadata, which differs from file to file
        return recipe
    return _resolve(operation, options, inputs, numbers, extension)[0]


def _require_same_metadata(inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements) -> None:
    if len(inputs) < 2:
        return
    require_same_metadata([each for each in inputs if each.role not in ("ignore", "valid")], options, requirements)
    for mask in (each for each in inputs if each.role == "ignore"):
        try:
            require_same_metadata([inputs[0], mask], options, requirements)
        except Disagreement as error:  # which a verdict would take for a difference between A and B
            raise OperandError(f"--ignore: {error}") from None


def _without_images(options: Options) -> Options:
    """Return the options without the images that they name, which the cache of recipes must not keep alive."""
    if not options.ignore and not options.flat:
        return options
    some_frames = FrameSet("", ())
    return options._replace(
        ignore=options.ignored_rectangles,
        flat=options.flat and some_frames,
        dark=options.dark and some_frames,
        flat_dark=some_frames if isinstance(options.flat_dark, FrameSet) else options.flat_dark,
    )


def _nameless(given: InputInfo) -> InputInfo:
    """An input less all that tells it from others of its kind."""
    header, metadata = given.header, given.header.metadata
    if metadata is not _NO_METADATA:
        exposure = metadata.exposure if given.role in CALIBRATION_ROLES else None  # a flat's is held against its dark's
        metadata = Metadata(bands=metadata.bands, exposure=exposure, calibration_frame=metadata.calibration_frame)
    frames = given.frames and Header("", given.frames.spec, given.frames.format)
    return InputInfo(given.role, Header("", header.spec, header.format, metadata), frames)


@lru_cache(maxsize=256)
def _cached(
    operation: Operation[Any],
    options: Options,
    inputs: tuple[InputInfo, ...],
    numbers: NumberOperands,
    extension: str | None,
) -> tuple[Recipe, InputRequirements]:
    return _resolve(operation, options, inputs, numbers, extension)


def _with_numbers(options: Options, numbers: NumberOperands) -> Options:
    """Return the options with the operands that are numbers written into the formula, if there is one."""
    return options._replace(formula=options.formula.with_numbers(numbers)) if options.formula else options


def _resolve(
    operation: Operation[Any],
    options: Options,
    inputs: Sequence[InputInfo],
    typed: NumberOperands,
    extension: str | None,
) -> tuple[Recipe, InputRequirements]:
    headers = [each.header for each in inputs]
    sides = [each for each in inputs if each.role == "operand"]
    meeting = [each for each in inputs if each.role not in ("ignore", "valid")]
    kind = extension and written_format(extension)
    requirements = operation.requirements(_with_numbers(options, typed), [each.header.spec for each in sides])
    as_picture = kind is not None and not FILE_TYPES[kind].tensors
    several = any(len(each or ()) > 1 for each in typed)
    requirements = requirements._replace(
        channels=requirements.channels or as_picture or several, alpha=requirements.alpha or implies_alpha(extension)
    )

    if requirements.same_size and len(sides) > 1:
        broadcasting.require_same_size(sides[0], sides[1], options)
    layout = broadcasting.arrange(meeting, options, requirements)
    _require_same_metadata(inputs, options, requirements)
    require_same_scale(meeting, options, requirements)
    operands = with_meaning(layout.operands[: len(sides)], headers, options, requirements)
    measured = [operand for index, operand in enumerate(operands) if index == 0 or index not in requirements.weights]
    percentages = Percentages(measured, headers[0].name, options)
    numbers = percentages.in_operands(typed, requirements)
    options = _with_numbers(percentages.in_options(), numbers)
    operands += layout.operands[len(sides) :]
    operands += [_as_ignored(each, layout, headers[0], options) for each in inputs if each.role == "ignore"]
    operands = with_valid_masks(operands, inputs)

    with_alpha = any(each.alpha for i, each in enumerate(operands[: len(sides)]) if not (i and options.mask))
    alpha = options.alpha_channel if with_alpha else None
    _require_one_per_channel(numbers, options, layout.colours + (alpha == "data"), headers[0])
    store = partial(store_for, list(map(_as_in_its_files, operands, inputs)), headers, layout, options, kind)
    plan = operation.plan(AlignedInputs(options, inputs, tuple(operands), numbers, layout.colours, alpha, kind, store))
    require_whole_numbers(plan, headers[0].name)
    plan = with_stretch(plan, inputs[0].frames or headers[0], operands[0], options, kind)
    if requirements.sure_alpha and not options.is_given("alpha_channel"):
        _require_sure_alpha(headers[: len(sides)])

    shape = (*layout.extent, (plan.colours or layout.colours) + plan.alpha)
    array_shape, array_axes = layout.as_array(shape[-1])
    spec = form_of(shape, array_shape, plan, operands[: len(sides)], headers, kind)
    recipe = Recipe(
        plan.params, tuple(operands), shape, layout.colours, alpha, plan.store, spec, array_shape, array_axes
    )
    return recipe._replace(needs_peak_of_one=percentages.assumed_one), requirements


def _as_ignored(mask: InputInfo, layout: broadcasting.Geometry, a: Header, options: Options) -> Operand:
    try:
        operand = broadcasting.as_ignored(mask, layout, a)
    except Disagreement as error:  # which a verdict would take for a difference between A and B
        raise OperandError(f"--ignore: {error}") from None
    return operand._replace(nodata=None) if options.no_geo else operand


def _as_in_its_files(operand: Operand, given: InputInfo) -> Operand:
    """Combined frames have NaN where they are missing, but their result marks that as their files did."""
    if given.frames is None or given.role != "operand":
        return operand
    return operand._replace(nodata=given.frames.spec.nodata, valid=0 if given.frames.spec.masked else None)


def with_valid_masks(operands: Sequence[Operand], inputs: Sequence[InputInfo]) -> list[Operand]:
    """The operands, and after them the masks of those that are `masked`."""
    operands = list(operands)
    owners = [
        index for index, each in enumerate(inputs) if each.header.spec.masked and each.role not in ("ignore", "valid")
    ]
    for owner, mask in zip(owners, inputs[len(operands) :], strict=False):
        operands[owner] = operands[owner]._replace(valid=len(operands))
        operands.append(broadcasting.as_valid(mask, operands[owner]))
    return operands


def _require_one_per_channel(numbers: ResolvedNumbers, options: Options, channels: int, a: Header) -> None:
    given: list[tuple[str, Sequence[object] | None]]
    given = [("an operand" if options.formula else "B", each) for each in numbers]
    given += [("--mean", options.mean), ("--std", options.std)]
    if isinstance(options.flat_dark, Constant):
        given.append(("--flat-dark", options.flat_dark.values))
    for title, values in given:
        if values and len(values) not in (1, channels):
            raise OperandError(
                f"{title} has {len(values)} numbers but {a.name} has {channels} colour channel{'s' * (channels != 1)}; "
                "give one number, or one for each channel"
            )


def _require_sure_alpha(headers: Sequence[Header]) -> None:
    for header in headers:
        if header.spec.doubtful_alpha:
            raise OperandError(
                f"{header.name} is tagged as RGBA but described as four slices; use --alpha-channel data for slices, "
                "or --alpha-channel keep if the fourth is alpha"
            )
