"""`calc`: formulas against Python's own integers and floats, and what is refused."""

import math
import operator
import pickle
from functools import partial

import numpy as np
import pytest
import tifffile
from hypothesis import assume, given
from hypothesis import strategies as st
from support import INTEGERS, cli, geotags, load, noise, same, save, tree

import imgops
from imgops.ops.calc import parser, terms

u8, u16, i16, f32, nan = np.uint8, np.uint16, np.int16, np.float32, math.nan


def by_zero(function, x, y):
    if y or isinstance(x + y, int):
        return function(x, y) if y else 0
    with np.errstate(all="ignore"):
        return float(function(np.float64(x), y))


def ieee(function):
    """Python raises where IEEE has an answer."""
    return lambda *numbers: float(np.errstate(all="ignore")(function)(*map(np.float64, numbers)))


def kept_whole(function):
    return lambda x: x if isinstance(x, int) or not math.isfinite(x) else math.copysign(function(x), x)


def alike(*numbers):
    return numbers if all(isinstance(each, int) for each in numbers) else tuple(map(float, numbers))


WHOLE = {
    "({} + {})": operator.add,
    "({} - {})": operator.sub,
    "({} * {})": operator.mul,
    "({} // {})": partial(by_zero, operator.floordiv),
    "({} % {})": partial(by_zero, operator.mod),
    "(-{})": operator.neg,
    "abs({})": abs,
    "min({}, {})": min,
    "max({}, {}, {})": max,
    "clip({}, {}, {})": lambda x, low, high: min(max(x, low), high),
    "round({})": kept_whole(round),
    "floor({})": kept_whole(math.floor),
    "({} < {})": lambda x, y: int(x < y),
    "({} >= {})": lambda x, y: int(x >= y),
    "({} == {})": lambda x, y: int(x == y),
    "({} != {})": lambda x, y: int(x != y),
    "({} and {})": lambda x, y: int(bool(x and y)),
    "({} or {})": lambda x, y: int(bool(x or y)),
    "(not {})": lambda x: int(not x),
    "where({}, {}, {})": None,
    "isnan({})": None,
}
IEEE = WHOLE | {"({} / {})": ieee(operator.truediv), "sqrt({})": ieee(np.sqrt)}
ANY = IEEE | {"exp({})": None, "log({})": None, "asinh({})": None, "({} ** {})": None}


def formulas(specs, numbers):
    def grown(parts):
        return st.sampled_from(list(specs)).flatmap(lambda spec: st.tuples(st.just(spec), *[parts] * spec.count("{}")))

    return grown(st.recursive(st.sampled_from(["a", "b", "a", "b", *numbers]), grown, max_leaves=6))


def text_of(formula):
    return formula[0].format(*map(text_of, formula[1:])) if isinstance(formula, tuple) else str(formula)


def value_of(formula, names):
    if not isinstance(formula, tuple):
        return names.get(formula, formula)
    spec, *args = formula[0], *(value_of(part, names) for part in formula[1:])
    if spec.startswith("isnan"):
        return int(math.isnan(args[0]))
    if spec.startswith("where"):
        return nan if math.isnan(args[0]) else alike(*args[1:])[not args[0]]
    return nan if any(map(math.isnan, args)) else IEEE[spec](*alike(*args))


def samples(dtype, seed):
    limits = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype in INTEGERS else [nan, math.inf]
    special = np.array([0, 1, 2, *limits], dtype)
    return np.concatenate([np.repeat(special, 5) if seed else np.tile(special, 5), noise(15, dtype, seed)])


def operands_of(formula, types):
    used = set(text_of(formula).replace("(", " ").replace(")", " ").replace(",", " ").replace("-", " ").split())
    assume(used & {"a", "b"})
    return {name: samples(types[seed], seed) for seed, name in enumerate("ab") if name in used}


def by_python(formula, operands):
    rows = zip(*(x.tolist() for x in operands.values()), strict=True)
    values = [value_of(formula, dict(zip(operands, row, strict=True))) for row in rows]
    is_condition = any(word in formula[0] for word in ("<", "=", " and ", " or ", "not ", "isnan"))
    return [255 * (value == 1) for value in values] if is_condition else values


@given(formulas(WHOLE, [0, 1, 2, 7, 255, 65536, 10**20]), st.tuples(*[st.sampled_from(INTEGERS)] * 2))
def test_whole_formulas_equal_pythons_integers(formula, types):
    operands = operands_of(formula, types)
    try:
        result = imgops.calc(text_of(formula), operands, mixed="raw", verify=True)
    except imgops.OperandError as error:
        assert "--dtype float64" in str(error)
        assert imgops.calc(text_of(formula), operands, mixed="raw", dtype="float64", verify=True).dtype == float
    else:
        assert result.tolist() == by_python(formula, operands)


FLOAT_TYPES = st.tuples(*[st.sampled_from(["uint8", "int16", "float16", "float32", "float64"])] * 2)


@given(formulas(IEEE, [0, 1, 3, 0.5, 0.1, nan]), FLOAT_TYPES)
def test_float_formulas_equal_pythons_floats_rounded_once(formula, types):
    operands = operands_of(formula, types)
    result = imgops.calc(text_of(formula), operands, mixed="raw", verify=True)
    with np.errstate(over="ignore"):
        expected = np.array(by_python(formula, operands), float).astype(result.dtype)
    either_zero = np.isinf(expected) & any(word in text_of(formula) for word in ("min", "max", "clip"))
    same(np.where(either_zero, abs(result), result), np.where(either_zero, abs(expected), expected))


@given(formulas(ANY, [0, 1, 2, 0.5, 700]), FLOAT_TYPES, st.sampled_from([None, "uint8", "int32", "float64"]))
def test_verify_raises_no_false_alarm_over_last_digits(formula, types, dtype):
    compute = partial(imgops.calc, text_of(formula), operands_of(formula, types), mixed="raw", dtype=dtype)
    try:
        result = compute()
    except imgops.OperandError:
        assume(False)
    same(compute(verify=True), result)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("x**3 / x", math.nan), ("x**3 // x", math.nan), ("x**3 * (1 / x)", math.nan), ("x ** x**3", 1)],
)
def test_verify_accepts_a_power_that_is_exactly_zero(formula, expected):
    same(imgops.calc(formula, {"x": np.zeros(1, u8)}, verify=True), np.float32([expected]))


def test_the_power_of_a_half_is_pythons():
    x = [-math.inf, -0.0, 2.0, math.inf]
    assert imgops.calc("x ** 0.5", {"x": np.array(x)}, verify=True).tobytes() == np.array([v**0.5 for v in x]).tobytes()


@pytest.mark.parametrize("name", ["exp", "log", "asinh", "sqrt"])
def test_functions_are_pythons_over_the_whole_range(name):
    x = np.concatenate([np.geomspace(1e-320, 1e308, 300), 1 + noise(50, "float64") * 1e-9, np.arange(1, 710, 7)])
    x = np.concatenate([x[x < 709.7], -x]) if name == "exp" else x
    result = imgops.calc(f"{name}(x)", {"x": x}, verify=True)
    np.testing.assert_array_max_ulp(result, np.array(list(map(getattr(math, name), x))), 2)


@pytest.mark.parametrize(
    ("formula", "types", "expected"),
    [
        ("a - b", "uint8 uint8", "int16"),
        ("a // 2 + b // 2", "uint16 uint16", "uint16"),
        ("a % 10 + b % 10", "int16 uint8", "int16"),
        ("abs(a) + 0 * b", "int8 int8", "uint8"),
        ("a // b", "int16 int16", "int32"),
        ("a * 2.0 + b", "uint8 uint8", "uint16"),
        ("a * b // 4294967296", "uint32 uint32", "uint32"),
        ("a - b", "uint32 uint32", "float64"),
        ("where(a / 2 > 1, a, b)", "uint8 uint8", "float32"),
        ("a + b", "float16 float16", "float32"),
        ("a + b", "float32 float64", "float64"),
        ("0 < a / b < 1", "float64 float64", "uint8"),
    ],
)
def test_the_type_of_the_result(formula, types, expected):
    operands = {name: noise(4, dtype) for name, dtype in zip("ab", types.split(), strict=True)}
    assert imgops.calc(formula, operands).dtype == expected


def test_only_a_division_by_zero_that_is_chosen_counts():
    operands = {"a": "a.npy", "b": "b.npy"}
    save("a.npy", u8([7, 7, 9])), save("b.npy", u8([0, 2, 0]))
    for formula, values, clipped in [("a // b + 1", [1, 4, 1], 2), ("where(b == 0, 5, a % b)", [5, 1, 5], 0)]:
        [result] = imgops.run("calc", formula, operands, output="out.npy", overwrite=True, verify=True)
        assert (load("out.npy").tolist(), result.clipped) == (values, clipped)


def test_a_division_by_zero_of_missing_samples_does_not_count():
    save("a.tif", u8([[0, 1, 2]]), extratags=geotags(0))
    [result] = imgops.run("calc", "isnan(9 % (a - 1)) + isnan(9 // a)", {"a": "a.tif"}, output="out.tif", verify=True)
    assert (load("out.tif").tolist(), result.clipped) == ([[2, 0, 0]], 1)
    assert imgops.calc("x // 0", {"x": f32([1, -1])}, verify=True).tolist() == [math.inf, -math.inf]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a + gain", "character 5, 'gain': no operand is called gain"),
        ("a + sin(a)", "character 5, 'sin(a)': there is no such function"),
        ("2 * (a + 1", "character 5"),
        ("a +", "at its end"),
        ("a > 1 & a < 5", "character 7, '& a < 5': there is no &; use and"),
        ("a ^ 2", "use **"),
        ("a = 2", "use =="),
        ("a # half", "no comments"),
        ("clip(a, 1)", "clip(x, low, high)"),
        ("max(a)", "max(a, b, ...)"),
        ("abs(a, key=1)", "abs(x)"),
        ("a[-1]", "pick one channel"),
        ("(a + 1)[0]", "pick one channel"),
        ("a[True]", "no one channel"),
        ("a + True", "character 5"),
        ("a * 1e999", "too large"),
        ("a + __import__('os').mkdir('ran')", "no such function"),
        ("a.real", "expected only"),
        ("a in a", "expected only"),
        ("1 + 1", "does not use a"),
        ("a\0", "expected a formula"),
        ("(" * 101 + "a" + ")" * 101, "100 levels"),
        ("-" * 3000 + "a", "100 levels"),
        ("a+" * 2000 + "a", "4001 characters"),
        ("a*" * 1000 + "a % 7", "--dtype float64"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_refusal_says_where_and_why(formula, message):
    with pytest.raises(imgops.ImgopsError) as refusal:
        imgops.calc(formula, {"a": u8([1])})
    assert message in str(refusal.value) and not tree()


def test_formulas_at_the_limits_are_computed():
    a = u8([1, 255])
    assert imgops.calc("a+" * 1999 + "a", {"a": a}).tolist() == [2000, 510000]
    assert imgops.calc("abs(1-" * 100 + "a" + ")" * 100, {"a": a}, verify=True).tolist() == [1, 155]
    assert imgops.calc("a + 9**9**9", {"a": a}, verify=True).tolist() == [math.inf] * 2
    assert imgops.calc(" µ +\n floor", {"µ": a, "floor": 2}).tolist() == [3, 257]
    parsed = parser.parse_formula("a+" * 1999 + "a", ("a",))
    assert pickle.loads(pickle.dumps(parsed)) == parsed


def test_channels_by_index_and_name():
    rgba = save("x.png", noise((5, 5, 4)))
    x, grey = rgba.astype(i16), noise((5, 5), seed=1)
    calc = partial(imgops.calc, verify=True)
    same(calc('x["G"] - x[0]', {"x": "x.png"}, alpha_channel="drop"), x[..., 1] - x[..., 0])
    same(calc('x["A"]', {"x": "x.png"}), rgba[..., 3])
    same(calc('min(x, x["R"])', {"x": "x.png"}), np.dstack([np.minimum(rgba[..., :3], rgba[..., :1]), rgba[..., 3]]))
    same(calc("x - k", {"x": "x.png", "k": (1, 2, 3, 4)}, alpha_channel="data"), x - i16([1, 2, 3, 4]))
    same(calc("x[2] - g", {"x": rgba, "g": grey}), x[..., 2] - grey)
    same(calc("g - x[2]", {"g": grey, "x": rgba.transpose(2, 0, 1)}, layout="nchw"), grey - x[..., 2])
    with pytest.raises(imgops.OperandError, match="0 to 3, R, G, B, A"):
        calc('x["nir"]', {"x": "x.png"})


def test_channels_that_are_stored_as_pages():
    stack, grey = noise((3, 2, 4, 5), "uint16"), save("grey.tif", noise((4, 5), "uint16", 1))
    tifffile.imwrite("s.ome.tif", stack, metadata={"axes": "TCYX", "Channel": {"Name": ["DAPI", "GFP"]}})
    tifffile.imwrite("one.ome.tif", stack[0], metadata={"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}})
    imgops.run("calc", 'max(s["GFP"], s["DAPI"])', {"s": "s.ome.tif"}, output="out.tif", verify=True)
    same(load("out.tif"), stack.max(1))
    same(imgops.calc('min(g, s["GFP"])', {"g": "grey.tif", "s": "one.ome.tif"}), np.minimum(grey, stack[0, 1]))


def with_nodata(name):
    with tifffile.TiffFile(name) as file:
        tag = file.pages[0].tags.get(42113)
        return file.asarray().ravel().tolist(), tag and tag.value


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("where(isnan(a), b, a)", {}, ([1, 20, 3, -32768], "-32768")),
        ("a > 0 or b > 0", {}, ([255, 0, 0, 0], None)),
        ("not isnan(a) and not isnan(b)", {}, ([255, 0, 0, 0], None)),
        ("(a + b) ** 0", {"nodata": -1}, ([1, -1, -1, -1], "-1.0")),
        ("where(a > 2, nan, b)", {"dtype": "uint8"}, ([10, 255, 255, 255], "255")),
    ],
)
def test_missing_samples(formula, options, expected):
    save("a.tif", i16([[1, -9999, 3, -9999]]), extratags=geotags(-9999))
    save("b.tif", i16([[10, 20, -1, -1]]), extratags=geotags(-1))
    [result] = imgops.run("calc", formula, {"a": "a.tif", "b": "b.tif"}, output="out.tif", verify=True, **options)
    assert (with_nodata("out.tif"), result.clipped) == (expected, 0)


def test_a_sample_that_is_missing_in_one_channel_is_marked_beside_a_gdal_mask():
    rasterio = pytest.importorskip("rasterio")
    with rasterio.open("a.tif", "w", "GTiff", 2, 1, 3, "EPSG:32633", rasterio.Affine.scale(10), "uint8") as file:
        file.write(np.full((3, 1, 2), 7, u8))
        file.write_mask(np.array([[True, False]]))
    imgops.run("calc", "where(k, a, 5)", {"a": "a.tif", "k": (1, 0, 0)}, output="out.tif", verify=True)
    assert with_nodata("out.tif") == ([7, 5, 5, 255, 5, 5], "255")


def test_nan_makes_samples_missing_where_the_format_can_say_so():
    save("a.png", u8([[1, 255, 3]]))
    run = partial(imgops.run, "calc", "where(a == 3, nan, a)", {"a": "a.png"}, verify=True)
    run(output="out.tif", dtype="int16")
    assert with_nodata("out.tif") == ([1, 255, -32768], "-32768")
    [result] = run(output="out.png", dtype="uint8")
    assert (load("out.png").tolist(), result.clipped) == ([[1, 255, 0]], 1)


def test_integers_that_float32_cannot_hold_are_not_rounded_on_the_way():
    calc = partial(imgops.calc, mixed="raw")
    operands = {"a": u8([0, 1, 3]), "b": f32([2**24] * 3)}  # from there on, float32 has only even numbers
    same(calc("a + 16777216 > b", operands), u8([0, 255, 255]))
    same(calc("a + 16777216 - b", operands, dtype="float32"), f32([0, 1, 3]))


def test_a_number_is_not_rounded_to_float32_before_the_result_is():
    a = np.arange(256, dtype=u8)
    same(imgops.calc("a * 0.1", {"a": a}, dtype="float32"), f32([value * 0.1 for value in range(256)]))


def test_folders_pair_and_the_first_that_is_no_number_names_the_outputs():
    a, b = save("a/one.png", noise()), save("b/one.tif", noise(seed=1))
    cli("calc -j1 -(k-max(a,b))+k k=2 a=a/ b=b/ --dtype uint8 -o out/")
    same(load("out/one.png"), np.maximum(a, b))


FAULTS = {
    "+": "a + b", "-": "a - b", "*": "a * b", "/": "a / b", "//": "a // b", "%": "a % b", "**": "a ** 0.5 + b",
    "negative": "-a + b", "positive": "+a + b", "abs": "abs(a - b)", "min": "min(a, b)", "max": "max(a, b)",
    "clip": "clip(a, 9, b)", "round": "round(a / b)", "floor": "floor(a / b)", "sqrt": "sqrt(a) + b",
    "exp": "exp(a / 99) + b", "log": "log(a) + b", "asinh": "asinh(a) + b", "eq": "a == b", "ne": "a != b",
    "gt": "a > b", "ge": "a >= b", "lt": "a < b", "le": "a <= b", "and": "a and b", "or": "a or b",
    "not": "not a - b", "where": "where(a > 9, a, b)", "isnan": "isnan(a + b)",
}  # fmt: skip


@pytest.mark.parametrize(("op", "formula"), FAULTS.items())
def test_verify_catches_a_fault_in_each_step(op, formula, monkeypatch):
    def faulty(applied, args, real=terms._apply_operator):
        result = real(applied, args)
        x = result.value
        spoilt = ~x if x.dtype == "bool" else x * (1 + 1e-5) if x.is_float else x + 1
        return result._replace(value=spoilt) if applied == op else result

    monkeypatch.setattr(terms, "_apply_operator", faulty)
    operands = {"a": noise((3, 41)), "b": noise((3, 41), seed=1)}  # no other test leaves a program for this shape
    with pytest.raises(imgops.MismatchError):
        imgops.calc(formula, operands, verify=True)


def test_verify_catches_a_division_by_zero_that_is_not_counted(monkeypatch):
    real = terms._integer_division
    monkeypatch.setattr(terms, "_integer_division", lambda *given: (real(*given)[0], None))
    with pytest.raises(imgops.MismatchError, match="counts 0 clipped"):
        imgops.calc("9 // zeros", {"zeros": np.zeros(43, u8)}, verify=True)
