"""The part of resolving that is particular to `normalize`."""

from fractions import Fraction

from imgops.errors import OperandError
from imgops.spec.dtypes import RANGES, common_type, full_scale
from imgops.spec.options import Options
from imgops.spec.recipe import Flatfield, Lcn, Lrn, MinMax, Norm, Normalization, Operand, ZScore


def normalization(method: str, a: Operand, name: str, options: Options) -> tuple[Normalization, str]:
    """The operation, and the result's type unless --dtype gives one."""
    real = "float64" if a.dtype == "float64" else "float32"
    per_channel = "per_channel" in options
    if method == "minmax":
        target = options["to"] or (Fraction(0), Fraction(full_scale(options["dtype"] or a.dtype)))
        return MinMax(options["from_"], options["percentile"], target, per_channel), a.dtype
    if method == "zscore":
        return _zscore(a, name, options), real
    if method == "lrn":
        return _lrn(a, options), real if a.dtype in RANGES and not a.quant else a.dtype
    if method == "lcn":
        return Lcn(options["size"] or 9, options["sigma"], per_channel), real
    if method == "flatfield":
        return Flatfield(), a.dtype
    return Norm(method, per_channel), real


def _zscore(a: Operand, name: str, options: Options) -> ZScore:
    given = (*(options["mean"] or ()), *(options["std"] or ()))
    if a.dtype in RANGES and given and "mixed" not in options and all(0 <= value <= 1 for value in given):
        raise OperandError(
            f"{name} is {a.dtype} but --mean and --std lie within 0 to 1, so their units may differ; "
            "use --mixed scale if they are shares of full scale, or --mixed raw if they are sample values"
        )
    unit = full_scale(a.dtype) if options["mixed"] == "scale" else 1
    mean, std = (options[key] and tuple(value * unit for value in options[key]) for key in ("mean", "std"))
    return ZScore(mean, std, "per_channel" in options)


def _lrn(a: Operand, options: Options) -> Lrn:
    dtype = options["dtype"]
    if a.quant or "quant_out" in options:
        work = "float32"
    else:
        work = "float64" if dtype in RANGES else common_type(a.dtype, dtype or "float32", "float32")
    constants = options["alpha"], options["beta"], options["k"]
    return Lrn(options["region"] == "within", options["size"] or 5, *constants, "average" in options, work)
