"""Turns a job's options and headers into a Recipe. `_resolve` has the steps.

The files of a batch are usually alike, so recipes are cached. The cache's key leaves out the file names and nearly all
the metadata, which differ from file to file but do not change the recipe.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.filetypes import FILE_TYPES, format_for_extension, implies_alpha
from imgops.core.header import Header, Metadata
from imgops.core.inputs import CALIBRATION_ROLES, Constant, FrameSet, InputInfo, NumberOperands
from imgops.core.option_types import Percentage
from imgops.core.options import Options
from imgops.core.recipe import Operand, Recipe
from imgops.errors import Disagreement, ImgopsError, OperandError
from imgops.ops.base import AlignedInputs, InputRequirements, Operation, ResolvedNumbers
from imgops.pipeline.plan import broadcasting
from imgops.pipeline.plan.conversions import PercentageConverter, plan_conversions
from imgops.pipeline.plan.metadata import require_same_metadata, require_srgb
from imgops.pipeline.plan.output import (
    build_result_spec,
    choose_store,
    require_integers_for_wrap,
    stretch_deep_photo,
    warn_of_widening,
)
from imgops.pipeline.plan.units import require_same_scale

_NO_METADATA = Header._field_defaults["metadata"]
_MASK_ROLES = ("ignore", "valid")  # these inputs mark pixels, and their values are not computed with


def plan_recipe(
    operation: Operation[Any],
    options: Options,
    inputs: Sequence[InputInfo],
    numbers: NumberOperands = (),
    extension: str | None = None,
) -> Recipe[Any]:
    """Return the recipe for a job, or raise if its headers and options do not fit each other.

    The inputs are the operands that are not numbers, then the images that options name, then the masks that mark the
    operands' missing pixels. `extension` is that of the output, if it is to be a file.
    """
    options = _strip_images(options)
    try:
        recipe, requirements = _resolve_cached(operation, options, tuple(map(_anonymise, inputs)), numbers, extension)
    except ImgopsError:
        pass  # its message has no file names, so plan again below with the real inputs, to raise the error with them
    else:
        _require_metadata_to_agree(inputs, options, requirements)  # the cached call did not see the metadata
        return recipe
    recipe, _ = _resolve(operation, options, inputs, numbers, extension)
    return recipe


def _resolve(
    operation: Operation[Any],
    options: Options,
    inputs: Sequence[InputInfo],
    raw_numbers: NumberOperands,
    extension: str | None,
) -> tuple[Recipe, InputRequirements]:
    """Work out the recipe without the cache. Return it, and what the operation requires of its operands."""
    headers = [info.header for info in inputs]
    a = headers[0]
    main_inputs = [info for info in inputs if info.role == "operand"]
    main_count = len(main_inputs)
    value_inputs = [info for info in inputs if info.role not in _MASK_ROLES]  # the main inputs, any flat and darks
    file_format = extension and format_for_extension(extension)

    # 1. Ask what the operation, and the output's format, require of the operands.
    requirements = _find_requirements(operation, options, main_inputs, raw_numbers, extension)

    # 2. Put the inputs on common working axes, and check that their values mean the same.
    if requirements.needs_same_size and main_count > 1:
        broadcasting.require_same_size(main_inputs[0], main_inputs[1], options)
    alignment = broadcasting.align_inputs(value_inputs, options, requirements)
    _require_metadata_to_agree(inputs, options, requirements)
    require_same_scale(value_inputs, options, requirements)

    # 3. Decide how each operand's samples are converted. That fixes full scale, so percentages can become numbers.
    operands = plan_conversions(alignment.operands[:main_count], headers, options, requirements)
    with_units = [  # A, and the other operands that are not weights or masks
        operand for index, operand in enumerate(operands) if index == 0 or index not in requirements.unitless_operands
    ]
    _require_flat_dark_in_clear_units(inputs, options)
    percentages = PercentageConverter(with_units, a.name, options)
    numbers = percentages.convert_operands(raw_numbers, requirements)
    options = _inline_numbers(percentages.convert_options(), numbers)

    # 4. Add the other inputs: any flat and darks, the masks of --ignore, and the masks of missing pixels.
    operands += alignment.operands[main_count:]
    operands += [_plan_ignore_mask(info, alignment, a, options) for info in inputs if info.role == "ignore"]
    operands = attach_valid_masks(operands, inputs)

    # 5. Settle the channels that go through the formula. Under --mask, B is the mask, so its alpha does not count.
    has_alpha = operands[0].has_alpha if options.mask else any(operand.has_alpha for operand in operands[:main_count])
    alpha_mode = options.alpha_channel if has_alpha else None
    colours = alignment.colours
    _require_one_per_channel(numbers, options, colours + 1 if alpha_mode == "data" else colours, a)

    # 6. Let the operation choose its parameters and how its result is stored, and check those choices.
    operands_in_files = list(map(_restore_missing_markers, operands, inputs))
    store_chooser = partial(choose_store, operands_in_files, headers, alignment, options, file_format)
    aligned = AlignedInputs(options, inputs, tuple(operands), numbers, colours, alpha_mode, file_format, store_chooser)
    plan = operation.plan(aligned)
    require_integers_for_wrap(plan, a.name)
    plan = stretch_deep_photo(plan, inputs[0].frame_header or a, operands[0], options, file_format)
    if requirements.refuses_doubtful_alpha and not options.is_given("alpha_channel"):
        _require_unambiguous_alpha(headers[:main_count])

    # 7. Describe the result: on the working axes, as an array, and as an image.
    result_channels = (plan.colour_count or colours) + plan.has_alpha
    shape = (*alignment.extent, result_channels)
    array_shape, array_axes = alignment.result_as_array(result_channels)
    spec = build_result_spec(shape, array_shape, plan, operands[:main_count], headers, file_format)
    recipe = Recipe(plan.params, tuple(operands), shape, colours, alpha_mode, plan.store, spec, array_shape, array_axes)
    warning = plan.warning or warn_of_widening(plan, main_inputs, options, file_format)
    takes_floats_for_colours = options.needs_colour_differences and operands[0].dtype in FLOAT_TYPES
    needs_peak_of_one = percentages.assumed_full_scale_of_one or takes_floats_for_colours
    return recipe._replace(needs_peak_of_one=needs_peak_of_one, warning=warning), requirements


# The cache of recipes

_resolve_cached = lru_cache(maxsize=256)(_resolve)


def _strip_images(options: Options) -> Options:
    """Return the options without the images that they name, which the cache of recipes must not keep alive."""
    if not options.ignore and not options.flat:
        return options
    placeholder = FrameSet("", ())  # planning needs to know only that the option was given
    return options._replace(
        ignore=options.ignored_rectangles,
        flat=placeholder if options.flat else None,
        dark=placeholder if isinstance(options.dark, FrameSet) else options.dark,
        flat_dark=placeholder if isinstance(options.flat_dark, FrameSet) else options.flat_dark,
    )


def _anonymise(info: InputInfo) -> InputInfo:
    """Return an input without its name, and with only the metadata that a recipe depends on."""
    header, metadata = info.header, info.header.metadata
    if metadata is not _NO_METADATA:
        exposure = metadata.exposure if info.role in CALIBRATION_ROLES else None  # a flat's is compared with its dark's
        metadata = Metadata(
            has_data_channels=metadata.has_data_channels,
            exposure=exposure,
            calibration_frame=metadata.calibration_frame,
        )
    frame_header = Header("", info.frame_header.spec, info.frame_header.format) if info.frame_header else None
    return InputInfo(info.role, Header("", header.spec, header.format, metadata), frame_header)


# Parts of the steps


def _find_requirements(
    operation: Operation[Any],
    options: Options,
    main_inputs: Sequence[InputInfo],
    numbers: NumberOperands,
    extension: str | None,
) -> InputRequirements:
    """Return the operation's requirements, with those that follow from the output's format and from the numbers."""
    requirements = operation.requirements(_inline_numbers(options, numbers), [info.header.spec for info in main_inputs])
    writes_image = extension is not None and not FILE_TYPES[format_for_extension(extension)].holds_tensors
    has_numbers_per_channel = any(values is not None and len(values) > 1 for values in numbers)
    return requirements._replace(
        needs_channel_axis=requirements.needs_channel_axis or writes_image or has_numbers_per_channel,
        makes_alpha=requirements.makes_alpha or implies_alpha(extension),
    )


def _inline_numbers(options: Options, numbers: NumberOperands) -> Options:
    """Return the options with the operands that are numbers written into the formula of `calc`, if there is one."""
    return options._replace(formula=options.formula.with_numbers(numbers)) if options.formula else options


def _require_metadata_to_agree(inputs: Sequence[InputInfo], options: Options, requirements: InputRequirements) -> None:
    """Raise if the inputs' metadata disagree. A mask of --ignore is compared only with A."""
    if options.needs_colour_differences:
        require_srgb([info.header for info in inputs if info.role == "operand"])
    if len(inputs) < 2:
        return
    require_same_metadata([info for info in inputs if info.role not in _MASK_ROLES], options, requirements)
    for mask in (info for info in inputs if info.role == "ignore"):
        try:
            require_same_metadata([inputs[0], mask], options, requirements)
        except Disagreement as error:  # a verdict would report a Disagreement as a difference between A and B
            raise OperandError(f"--ignore: {error}") from None


def _plan_ignore_mask(mask: InputInfo, alignment: broadcasting.Alignment, a: Header, options: Options) -> Operand:
    """Return the Operand for a mask of --ignore, or raise an OperandError if it does not fit A."""
    try:
        operand = broadcasting.align_ignore_mask(mask, alignment, a)
    except Disagreement as error:  # a verdict would report a Disagreement as a difference between A and B
        raise OperandError(f"--ignore: {error}") from None
    return operand._replace(nodata=None) if options.no_geo else operand


def attach_valid_masks(operands: Sequence[Operand], inputs: Sequence[InputInfo]) -> list[Operand]:
    """Return the operands followed by their validity masks, with `mask_index` set in each operand that has a mask.

    `inputs` has an entry for each of `operands`, and then one for each validity mask, in the order of their owners.
    """
    operands = list(operands)
    masks = inputs[len(operands) :]
    owners = [index for index, info in enumerate(inputs) if info.header.spec.has_mask and info.role not in _MASK_ROLES]
    if len(masks) < len(owners):  # --no-geo has left only the masks that --align made
        owners = [index for index in owners if inputs[index].header.spec.mask_is_coverage]
    for owner, mask in zip(owners, masks, strict=False):
        operands[owner] = operands[owner]._replace(mask_index=len(operands))
        operands.append(broadcasting.align_valid_mask(mask, operands[owner]))
    return operands


def _restore_missing_markers(operand: Operand, info: InputInfo) -> Operand:
    """Return the operand of `combine` with the nodata value or validity mask of its files, and any other unchanged.

    The reduction of the frames marks missing samples with NaN, but the result is to mark them as the files did.
    """
    if info.frame_header is None or info.role != "operand":
        return operand
    spec = info.frame_header.spec
    # Any index will do, because `choose_store` asks only whether there is a mask.
    return operand._replace(nodata=spec.nodata, mask_index=0 if spec.has_mask else None)


def _require_one_per_channel(numbers: ResolvedNumbers, options: Options, channels: int, a: Header) -> None:
    """Raise an OperandError if a list of numbers has neither a single value nor one for each channel."""
    operand_title = "an operand" if options.formula else "A" if options.number_is_a else "B"
    lists: list[tuple[str, Sequence[object] | None]] = [(operand_title, values) for values in numbers]
    lists += [("--mean", options.mean), ("--std", options.std)]
    darks = {"--dark": options.dark, "--flat-dark": options.flat_dark}
    lists += [(title, dark.values) for title, dark in darks.items() if isinstance(dark, Constant)]
    for title, values in lists:
        if values and len(values) not in (1, channels):
            noun = "channel" if channels == 1 else "channels"
            raise OperandError(
                f"{title} has {len(values)} numbers but {a.name} has {channels} colour {noun}; "
                "give one number, or one for each channel"
            )


def _require_flat_dark_in_clear_units(inputs: Sequence[InputInfo], options: Options) -> None:
    """Raise an OperandError for a percentage as --flat-dark, if A and the flat differ in what 100% would be."""
    dark = options.flat_dark
    if not isinstance(dark, Constant) or not any(isinstance(value, Percentage) for value in dark.values):
        return
    [flat] = [info.frame_header or info.header for info in inputs if info.role == "flat"]
    if flat.spec.full_scale != inputs[0].header.spec.full_scale:
        raise OperandError(
            f"{flat.name} has another full scale than {inputs[0].header.name}, so a percentage is ambiguous; "
            "give --flat-dark a number"
        )


def _require_unambiguous_alpha(headers: Sequence[Header]) -> None:
    """Raise an OperandError if a file's fourth channel could be either alpha or a slice."""
    for header in headers:
        if header.spec.alpha_is_doubtful:
            raise OperandError(
                f"{header.name} is tagged as RGBA but described as four slices; use --alpha-channel data for slices, "
                "or --alpha-channel keep if the fourth is alpha"
            )
