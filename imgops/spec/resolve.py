"""Options and headers in, a Recipe or a refusal out. Every default that depends on the files is here."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from imgops.errors import ImgopsError, OperandError, UsageError
from imgops.spec import geometry
from imgops.spec.dtypes import FLOATS, RANGES, common_type, depths_are_mixed, full_scale, nodata_value, unsigned
from imgops.spec.exact import RATIONAL_ACTIVATIONS, Interval, activation_work, integer_form
from imgops.spec.filetypes import implies_alpha
from imgops.spec.geometry import Geometry
from imgops.spec.header import Form, Header
from imgops.spec.methods import normalization
from imgops.spec.option import flag
from imgops.spec.options import Options
from imgops.spec.recipe import Arithmetic, Comparison, Copy, Judgement, Operand, Operation, Recipe, Store
from imgops.spec.values import Real, Rectangle, is_finite

ARITHMETIC = ("absdiff", "subtract", "multiply", "add", "divide")
METHODS = ("minmax", "zscore", "l1", "l2", "max", "lrn", "lcn", "flatfield")
Number = tuple[Real, ...] | None
_MAY_HOLD_PICTURES = ("flat", "dark", "ignore")


def resolve(
    mode: str, options: Options, headers: Sequence[Header], number: Number = None, extension: str | None = None
) -> Recipe:
    """Decide how to compute. `extension` is that of the output asked for, if any.

    The headers are A's, then B's unless it is a number, then those of --ignore's masks or of the flat and dark.
    """
    settings = tuple(item for item in options.items() if item[0] not in _MAY_HOLD_PICTURES)
    if "ignore" in options:
        settings += (("ignore", tuple(area for area in options["ignore"] if isinstance(area, Rectangle))),)
    try:
        return _resolve_forms(mode, settings, tuple([header.form for header in headers]), number, extension)
    except ImgopsError:
        pass  # The cache knows no names, so ask again for a message that has them.
    return _resolve(mode, Options(settings), headers, number, extension)


@lru_cache(maxsize=256)
def _resolve_forms(
    mode: str, settings: tuple[tuple[str, object], ...], forms: tuple[Form, ...], number: Number, extension: str | None
) -> Recipe:
    return _resolve(mode, Options(settings), [Header("", form) for form in forms], number, extension)


def _resolve(mode: str, options: Options, headers: Sequence[Header], number: Number, extension: str | None) -> Recipe:
    paired = 1 if number is not None or mode in (*METHODS, "read", "write") else 2
    main, masks = (headers[:paired], headers[paired:]) if mode == "verdict" else (headers, ())
    if mode == "verdict" and paired == 2:
        geometry.require_same_size(main[0], main[1], options)
    if not options["no_geo"]:
        for other in main[1:]:
            geometry.require_same_grid(main[0], other)
    needs_channels = (
        mode in ("verdict", "lrn", "lcn", "flatfield")
        or extension not in (None, "npy")
        or any(name in options for name in ("mask", "reduce", "per_channel"))
        or any(len(each or ()) > 1 for each in (number, options["mean"], options["std"]))
    )
    layout = geometry.arrange(
        main, options, channels=needs_channels, alpha_output=implies_alpha(extension), folds_b="mask" in options
    )
    operands = _quantized(layout.operands, main, options)
    with_alpha = any(each.alpha for each in (operands[:paired] if "mask" not in options else operands[:1]))
    alpha = options["alpha_channel"] if with_alpha else None
    channels = layout.colours + (alpha == "data")
    if number is not None:
        _require_one_per_channel("B", number, channels, main[0])

    operation: Operation
    if mode in ARITHMETIC:
        operands = _in_same_units(mode, operands, main, options)
        operation, store = _arithmetic(mode, operands, main, number, options, alpha)
        result_alpha = alpha == "data" or (alpha == "keep" and mode != "absdiff")
    elif mode == "mask":
        operands, store = _in_same_units(mode, operands, main, options), Store("uint8")
        operation = Comparison(options["op"], number, options["tolerance"], options["true_value"], options["reduce"])
        result_alpha = alpha == "data" and "reduce" not in options
    elif mode == "verdict":
        operands, store = _in_same_units(mode, operands, main, options), Store("uint8")
        operation = _judgement(operands, number, options)
        operands += tuple(_ignore_mask(mask, layout, main[0], options) for mask in masks)
        result_alpha = with_alpha
    elif mode in METHODS:
        for name in ("mean", "std"):
            _require_one_per_channel(flag(name), options[name] or (), channels, main[0])
        if mode == "flatfield" and (*layout.extent, layout.colours) != (*operands[0].shape[:-1], operands[0].colours):
            raise geometry.mismatch(main[0], main[1], "; the flat and the dark must have A's size")
        operation, dtype = normalization(mode, operands[0], main[0].name, options)
        store, result_alpha = _store(dtype, operands, options), with_alpha
    else:
        operation, store, result_alpha = Copy(), Store(operands[0].dtype), with_alpha

    shape = (*layout.extent, 1 if "reduce" in options else layout.colours + result_alpha)
    array_shape, array_axes = layout.as_array(shape[-1])
    picture = main[0].form.picture or (extension not in (None, "npy") and 2 <= len(array_shape) <= 4)
    form = Form(
        shape if picture else array_shape,
        store.dtype,
        picture,
        result_alpha,
        nodata=nodata_value(store.dtype) if store.nodata else None,
    )
    if (a := main[0].form).picture:
        form = form._replace(place=a.place, premultiplied=a.premultiplied and result_alpha)
        if a.shape == shape:
            form = form._replace(axes=a.axes, paged_channels=a.paged_channels, channel_names=a.channel_names)
    return Recipe(operation, operands, shape, layout.colours, alpha, store, form, array_shape, array_axes)


def _require_one_per_channel(title: str, numbers: Sequence[Real], channels: int, a: Header) -> None:
    if len(numbers) > 1 and len(numbers) != channels:
        raise OperandError(
            f"{title} has {len(numbers)} numbers but {a.name} has {channels} colour channel{'s' * (channels != 1)}; "
            "give one number, or one for each channel"
        )


def _quantized(operands: Sequence[Operand], headers: Sequence[Header], options: Options) -> tuple[Operand, ...]:
    if not options.keys() & {"quant_a", "quant_b", "quant_out"}:
        return tuple(operands)
    result = []
    for operand, header, name in zip(operands, headers, ("quant_a", "quant_b"), strict=False):
        if name in options and operand.dtype in FLOATS:
            raise OperandError(f"{header.name} is {operand.dtype}, but {flag(name)} is for integers; leave it out")
        if name not in options and operand.dtype in RANGES and not (name == "quant_b" and "mask" in options):
            raise OperandError(
                f"{header.name} holds plain integers, which cannot meet quantized values; "
                f"give {flag(name)} too (1,0 takes them as they are)"
            )
        result.append(operand._replace(quant=options[name]))
    return tuple(result)


def _is_weight(mode: str, operands: Sequence[Operand], options: Options) -> bool:
    plain_b = mode == "multiply" and len(operands) == 2 and not operands[1].quant and "mask" not in options
    return plain_b and operands[1].dtype in ("uint8", "uint16")


def _in_same_units(
    mode: str, operands: tuple[Operand, ...], headers: Sequence[Header], options: Options
) -> tuple[Operand, ...]:
    if len(operands) < 2 or "mask" in options or any(each.quant for each in operands):
        return operands
    a, b = operands
    if _is_weight(mode, operands, options):
        if options["mixed"] == "raw" and "scale" not in options:
            raise OperandError(f"{headers[1].name} is a weight, which --mixed does not change; use --scale 1")
        return operands
    if not depths_are_mixed(a.dtype, b.dtype):
        return operands
    if "mixed" not in options and mode not in ("multiply", "divide"):
        raise OperandError(
            f"{headers[0].name} is {a.dtype} but {headers[1].name} is {b.dtype}, so their units may differ; "
            "use --mixed raw for values as stored, or --mixed scale to match full scales"
        )
    if options["mixed"] != "scale":
        return operands
    common = common_type(a.dtype, b.dtype)
    target = common_type(common, "float32") if common in FLOATS else common
    return tuple(each._replace(rescale=target) if each.dtype in RANGES.keys() - {target} else each for each in operands)


def _store(dtype: str, operands: Sequence[Operand], options: Options) -> Store:
    dtype = options["dtype"] or dtype
    quant = options["quant_out"] or (operands[0].quant if dtype in RANGES else None)
    if quant and dtype in FLOATS:
        raise UsageError("--quant-out needs an integer result; name its type with --dtype")
    rounding = options["rounding"] or ("away" if quant else "even")
    nodata = any(each.nodata is not None for each in operands)
    return Store(dtype, rounding, options["overflow"] == "wrap" and dtype in RANGES, quant, nodata)


def _result_type(verb: str, operands: Sequence[Operand], takes_a: bool) -> str:
    a = operands[0]
    if a.quant:
        return a.dtype
    types = ["float32" if each.quant else each.dtype for each in (operands[:1] if takes_a else operands)]
    if verb == "divide" and not takes_a and a.dtype in RANGES:
        return common_type(*(common_type(dtype, "float32") for dtype in types))
    return unsigned(common_type(*types)) if verb == "absdiff" else common_type(*types)


def _arithmetic(
    verb: str,
    operands: Sequence[Operand],
    headers: Sequence[Header],
    number: Number,
    options: Options,
    alpha: str | None,
) -> tuple[Arithmetic, Store]:
    mask, is_weight = "mask" in options, _is_weight(verb, operands, options)
    weight = is_weight and "scale" not in options
    if weight and headers[1].form.coloured_palette:
        raise OperandError(
            f"{headers[1].name} has a palette with colours, so it looks like labels and not a weight; "
            "use --mask for on and off, or --scale 1/255 to multiply by its colours"
        )
    scale = Fraction(1, full_scale(operands[1].dtype)) if weight else options["scale"]
    store = _store(_result_type(verb, operands, number is not None or is_weight or mask), operands, options)
    operation = Arithmetic(verb, number, scale, options["offset"], None, options["activation"], weight, mask)
    if store.quant or any(each.quant for each in operands):
        if _joins_alpha(operation, alpha):
            raise OperandError("a quantized absdiff has no unit for alpha; use --alpha-channel data or drop")
        return operation._replace(work="float32"), store
    types = formula_types(operation, operands, alpha)
    operation = operation._replace(work=_working_type(operation, types, store.dtype))
    inexact = operation.work and all(each.dtype in RANGES for each in operands)
    if (activation := operation.activation) and store.wrap and activation.name in RATIONAL_ACTIVATIONS:
        inexact = inexact or not activation_work(activation, store.dtype)
    if store.wrap and inexact:
        raise OperandError(
            f"--overflow wrap needs exact integers, but with {headers[0].name}'s {operands[0].dtype} "
            "these constants could pass 64 bits; use simpler constants, or --overflow saturate"
        )
    return operation, store


def formula_types(operation: Arithmetic, operands: Sequence[Operand], alpha: str | None) -> list[str]:
    """The type of each operand as the formula meets it. A mask is bool."""
    types = [each.seen_as for each in operands]
    if _joins_alpha(operation, alpha):
        return [common_type(*types)] * 2
    return [types[0], "bool"] if operation.mask else types


def _joins_alpha(operation: Arithmetic, alpha: str | None) -> bool:
    """Whether the alphas' difference competes with the colours'."""
    return operation.verb == "absdiff" and alpha == "keep" and operation.number is None


def integer_range(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else RANGES[dtype]


def _working_type(operation: Arithmetic, types: Sequence[str], result: str) -> str | None:
    constants = (*(operation.number or ()), operation.scale, operation.offset)
    if any(dtype in FLOATS for dtype in types):
        fit_float32 = all(c == 0 or not is_finite(c) or 1e-37 < abs(float(c)) < 1e38 for c in constants)
        if not fit_float32 or result in RANGES:
            return "float64"
        return common_type(*(dtype for dtype in types if dtype != "bool"), result, "float32")
    if not all(map(is_finite, constants)):
        return "float64"
    a, *b = map(integer_range, types)
    seconds: list[Interval | Fraction] = [*b, *(Fraction(each) for each in operation.number or ())]
    exact = all(integer_form(operation.verb, a, each, operation.scale, operation.offset) for each in seconds)
    return None if exact else "float64"


def counts_steps(operands: Sequence[Operand]) -> bool:
    """Whether both sides of a comparison have one quantization, so that differences count its steps."""
    integers = common_type(*(each.dtype for each in operands)) in RANGES
    return integers and len(operands) == 2 and operands[0].quant is not None and operands[0].quant == operands[1].quant


def _judgement(operands: Sequence[Operand], number: Number, options: Options) -> Judgement:
    a = operands[0]
    peak: float = full_scale(common_type(*(each.seen_as for each in operands)))
    if a.quant:
        steps = RANGES[a.dtype][1] - RANGES[a.dtype][0]
        peak = steps if counts_steps(operands) else steps * a.quant.scale
    return Judgement(number, options["tolerance"], options["rtol"], options["allow"], options["ignore"] or (), peak)


def _ignore_mask(mask: Header, layout: Geometry, a: Header, options: Options) -> Operand:
    own = geometry.as_picture(mask.form, Options(layout=options["layout"], no_geo=True))
    missing = len(layout.extent) + 1 - len(own.shape)
    own = own._replace(axes=(None,) * missing + own.axes, shape=(1,) * missing + own.shape)
    sizes = list(zip(own.shape, layout.extent, strict=False))
    if missing < 0 or any(n != m for n, m in sizes[-2:]) or any(n not in (1, m) for n, m in sizes):
        raise OperandError(
            f"--ignore {mask.name} is {mask.form.describe()} but {a.name} is {a.form.describe()}; "
            "a mask must have the pictures' size"
        )
    return own
