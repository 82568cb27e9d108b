"""The five verbs, against answers worked out by hand and against exact fractions."""

import operator
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image
from strategies import fractions, samples
from support import INTEGERS, ROUND, VERBS, load, noise, same, save

import imgops

u8, i8, u16, i16, u32, i32, f16, f32, f64 = (np.dtype(code).type for code in "BbHhIiefd")
nan, inf = np.nan, np.inf
OPERATORS = dict(zip(VERBS, [lambda a, b: abs(a - b), operator.sub, operator.mul, operator.add, Fraction], strict=True))


@given(st.data(), st.sampled_from(VERBS), fractions, fractions, st.sampled_from(list(ROUND)), st.booleans())
def test_integers_equal_exact_fractions(data, verb, scale, offset, rounding, wrap):
    a = data.draw(samples((12,), data.draw(st.sampled_from(INTEGERS))))
    b = data.draw(samples((12,), data.draw(st.sampled_from(INTEGERS))) | fractions)
    dtype = data.draw(st.sampled_from(INTEGERS))
    options = {"scale": scale, "offset": offset, "rounding": rounding, "dtype": dtype, "mixed": "raw"}
    try:  # wrap is refused exactly where float64 has to stand in
        wrapped = getattr(imgops, verb)(a, b, overflow="wrap", **options)
    except imgops.OperandError:
        assume(False)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    expected = []
    for x, y in zip(a.tolist(), np.broadcast_to(b, 12).tolist(), strict=True):
        value = 0 if verb == "divide" and not y else ROUND[rounding](OPERATORS[verb](x, y) * scale + offset)
        expected.append((value - low) % (high - low + 1) + low if wrap else min(max(value, low), high))
    same(wrapped if wrap else getattr(imgops, verb)(a, b, **options), np.array(expected, dtype))


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("even", [2, -2, -3]), ("up", [3, -2, -3]), ("away", [3, -3, -3]), ("zero", [2, -2, -2]), ("floor", [2, -3, -3])],
)
def test_the_five_roundings(rounding, expected):
    same(imgops.divide(i16([25, -25, -27]), 10, rounding=rounding), i16(expected))
    same(imgops.add(f32([2.5, -2.5, -2.7]), 0, rounding=rounding, dtype="int16"), i16(expected))


@pytest.mark.parametrize(
    ("verb", "a", "b", "options", "expected"),
    [
        ("absdiff", i8([-128, 5]), i8([127, 7]), {}, u8([255, 2])),
        ("absdiff", u8([1, 255]), 300, {"dtype": "int16"}, i16([299, 45])),
        ("subtract", u8([3]), i8([-128]), {}, i16([131])),
        ("subtract", u32([2**32 - 1]), i32([-1]), {}, f64([2**32])),
        ("add", u8([250, 1]), u8([10, 1]), {"overflow": "wrap"}, u8([4, 2])),
        ("add", np.array([True, False]), 1, {}, u8([255, 1])),
        ("add", np.int64([-5]), np.uint8(2), {}, i32([-3])),  # a numpy scalar is a number
        ("add", np.array(3, "uint8"), np.array(4, "uint8"), {}, np.array(7, "uint8")),
        ("add", u16([1]).astype(">u2"), u16([2]), {}, u16([3])),
        ("add", np.zeros((0, 3), "uint8"), 1, {}, np.zeros((0, 3), "uint8")),
        ("add", u8([[[1, 1, 1]]]), (1, "1/2", 2.5), {}, u8([[[2, 2, 4]]])),
        ("multiply", u8([5, 15, 25]), 0.1, {}, u8([0, 2, 2])),  # 0.1 is one tenth, so these are ties
        ("multiply", u16([1000]), u8([51]), {}, u16([200])),
        ("multiply", f32([0.1, 3e38]), u8([255, 255]), {}, f32([0.1, 3e38])),
        ("multiply", u32([2**32 - 1]), u32([2**32 - 1]), {"overflow": "wrap"}, u32([1])),
        ("multiply", i16([-3]), i16([1]), {"scale": "1/2", "rounding": "zero"}, i16([-1])),
        ("multiply", f32([nan, 2, 3]), u8([0, 0, 9]), {"mask": True}, f32([0, 0, 3])),
        ("multiply", f16([300]), f16([300]), {"scale": "1/300"}, f16([300])),
        ("multiply", f32([1e-30]), "1e50", {}, f32([1e20])),
        ("divide", u8([1, 0]), u8([0, 0]), {}, f32([inf, nan])),
        ("divide", i32([7, -7]), i32([2, 2]), {"rounding": "zero", "dtype": "int32"}, i32([3, -3])),
        ("divide", f32([1]), f32([0]), {"dtype": "uint8", "offset": 5}, u8([0])),
        ("divide", u8([9]), 0, {}, u8([0])),
        ("add", f32([nan, inf, -inf, 3e9]), 0, {"dtype": "int32"}, i32([0, 2**31 - 1, -(2**31), 2**31 - 1])),
        ("add", f64([0.49999999999999994]), 0, {"dtype": "uint8", "rounding": "away"}, u8([0])),
        ("subtract", u16([65535]), u8([254]), {"mixed": "scale"}, u16([257])),
        ("subtract", u8([51]), f32([0.2]), {"mixed": "scale"}, f32([0])),
        # real values 1.5 and -1.5 are 0.5 and -0.5 steps of 3, which round away before the zero point is added
        ("add", u8([13, 7]), 0, {"quant_a": (0.5, 10), "quant_out": (3, 101)}, u8([102, 100])),
        ("multiply", i8([4]), u8([3]), {"quant_a": (0.5, 0), "quant_b": (2, -2), "dtype": "float32"}, f32([20])),
        ("add", f32([1]), 0, {"quant_out": (0.25, 3), "dtype": "int8"}, i8([7])),
        ("subtract", u8([1, 9]), 5, {"activation": "abs"}, u8([0, 4])),  # fitted first, so no absdiff
        ("add", i16([25, 35, -25]), 0, {"activation": "linear:0.1,0"}, i16([2, 4, -2])),
        ("add", i16([-4, -1, 1, 4]), 0, {"activation": "hard-swish"}, i16([0, 0, 1, 4])),
        ("add", f32([500, -500, nan]), 0, {"activation": "soft-relu"}, f32([500, 0, nan])),
        ("add", f32([-1, 4]), 0, {"activation": "sqrt"}, f32([nan, 2])),
        ("add", u8([0, 200]), 0, {"quant_a": (0.1, 100), "activation": "bounded-relu:0,6"}, u8([100, 160])),
    ],
)
def test_worked_by_hand(verb, a, b, options, expected):
    same(getattr(imgops, verb)(a, b, verify=True, **options), expected)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("sigmoid", [0.2689414, 0.8807971]),
        ("tanh:2,0.5", [-0.9242343, 1.5231883]),
        ("elu:2", [-1.2642411, 2]),
        ("soft-relu", [0.3132617, 2.1269280]),
        ("leaky-relu:0.25", [-0.25, 2]),
        ("relu", [0, 2]),
        ("square", [1, 4]),
    ],
)
def test_activations_of_minus_one_and_two(activation, expected):
    np.testing.assert_allclose(imgops.add(f32([-1, 2]), 0, activation=activation), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("a", "b", "options", "fragment"),
    [
        (u8([1]), u16([1]), {}, "--mixed"),
        (u8([1, 2]), u8([1, 2, 3]), {}, "shape"),
        (u8([1]), u8([1]), {"quant_a": (1, 0)}, "--quant-b"),
        (f32([1]), 1, {"quant_a": (1, 0)}, "--quant-a"),
        (u8([1]), 1, {"quant_b": (1, 0)}, "--quant-b"),
        (i32([1]), 10**12, {"scale": 10**12, "overflow": "wrap"}, "--overflow"),
        (np.int64([2**40]), 1, {}, "int32"),
        (np.uint64([1]), 1, {}, "uint64"),
        (np.ma.array([1], mask=[True]), 1, {}, "masked"),
        (u8([1]), (1, 2), {}, "channel"),
        (5, 1, {}, "must be an array"),
        (u8([1]), 1, {"scale": "1e999"}, "--scale"),
        (u8([1]), 1, {"activation": "linear:1"}, "linear:A,B"),
        (u8([1]), 1, {"output": "x.png"}, "output"),
        (u8([1]), 1, {"out": u16([0])}, "uint8"),
    ],
)
def test_refusals_name_the_way_out(a, b, options, fragment):
    with pytest.raises(imgops.ImgopsError, match=fragment):
        imgops.add(a, b, **options)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1]], ids=["same", "reversed"])
def test_out_may_overlap_an_input(view, tiny_bands):
    a, b = noise((50, 9)), noise((50, 9), seed=1)
    expected = (a.astype(int) - b).clip(0).astype("uint8")
    tiny_bands(64)
    out = b[view]
    assert imgops.subtract(a, b, out=out) is out
    same(out, expected)


def test_out_may_be_an_input_moved_down_by_a_row(tiny_bands):
    rows = noise((51, 9)) // 2
    expected = rows[:-1] + 1
    tiny_bands(64)
    imgops.add(rows[:-1], 1, out=rows[1:], jobs=1)
    same(rows[1:], expected)


RGBA, OTHER = u8([[[10, 20, 30, 255], [5, 5, 5, 100]]]), u8([[[13, 20, 0, 250], [5, 5, 5, 100]]])


@pytest.mark.parametrize(
    ("verb", "b", "options", "expected"),
    [
        ("absdiff", OTHER, {}, u8([[[5, 5, 30], [0, 0, 0]]])),
        ("absdiff", OTHER[..., :3], {}, u8([[[3, 0, 30], [155, 155, 155]]])),
        ("absdiff", OTHER, {"alpha_channel": "data"}, u8([[[3, 0, 30, 5], [0, 0, 0, 0]]])),
        ("absdiff", OTHER, {"alpha_channel": "drop"}, u8([[[3, 0, 30], [0, 0, 0]]])),
        ("add", OTHER, {}, u8([[[23, 40, 30, 250], [10, 10, 10, 100]]])),
        ("add", OTHER[..., 0], {"dtype": "float32"}, f32([[[23, 33, 43, 1], [10, 10, 10, 100 / 255]]])),
        ("multiply", u8([[[0, 0], [0, 9]]]), {"mask": True}, u8([[[0, 0, 0, 255], [5, 5, 5, 100]]])),
    ],
)
def test_alpha(verb, b, options, expected):
    same(getattr(imgops, verb)(Image.fromarray(RGBA), Image.fromarray(b), verify=True, **options), expected)


def test_opaque_meets_opaque_across_depths():
    save("a.png", u8([[[7, 255]]]))
    save("b.png", u16([[[9, 65535]]]))
    same(imgops.absdiff("a.png", "b.png", mixed="raw"), u16([[2]]))
    assert imgops.verdict("a.png", "b.png", mixed="raw").max == 2


def test_a_grey_picture_spreads_over_a_tensor_and_the_other_way_round():
    grey, rgb = save("grey.png", noise((5, 5))), save("rgb.png", noise((5, 5, 3)))
    same(imgops.absdiff(grey[..., None], "grey.png"), np.zeros((5, 5, 1), "uint8"))
    expected = np.abs(rgb.astype(int) - grey[..., None]).astype("uint8")
    same(imgops.absdiff(rgb, "grey.png"), expected)
    same(imgops.absdiff("rgb.png", grey), expected)
    same(imgops.absdiff(rgb.transpose(2, 0, 1), "grey.png", layout="nchw"), expected.transpose(2, 0, 1))


def test_a_weight_file_that_looks_like_labels_is_refused():
    save("a.png", u8([[200, 200]]))
    save("labels.png", u8([[0, 31]]))
    with pytest.raises(imgops.OperandError, match="--mask"):
        imgops.multiply("a.png", "labels.png")
    same(imgops.multiply("a.png", "labels.png", mask=True), u8([[0, 200]]))


def test_each_sample_that_does_not_fit_counts_once():
    save("a.npy", i8([-100, 0, 20, 100]))
    [result] = imgops.run("multiply", "a.npy", 2, activation="square", output="out.npy")
    same(load("out.npy"), i8([127, 0, 127, 127]))
    assert result.clipped == 3


@pytest.mark.parametrize("shape", [(4000, 4000), (16_000_000,), (1, 1, 16_000_000)])
def test_temporaries_stay_small(shape):
    a = np.ones(shape, "uint16")
    out = np.empty_like(a)
    tracemalloc.start()
    imgops.multiply(a, a, scale="1/7", activation="sigmoid", out=out, jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 << 20 and out.min() == out.max() == 0  # sigmoid(0) is a half, which rounds to even
