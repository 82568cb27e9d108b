"""Each fast case gives the exact path's samples, and counts the same ones as clipped."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INTEGERS, load, noise, same, save

import imgops
from imgops.core.channels import copy_channels
from imgops.devices import HOST
from imgops.kernels import numpy_backend, storing, tables
from imgops.ops.windows import sum_whole_windows
from imgops.pipeline import compute

TABLE_CALLS = [
    ("multiply", "b.npy", {"quant_a": (0.1, 3), "quant_b": (0.07, -2), "quant_out": (0.3, 9)}),
    ("subtract", "b.npy", {"activation": "tanh:300,0.01"}),
    ("multiply", "1.234567", {}),
    ("multiply", "1.234567,0.3", {}),
    ("divide", "7", {"dtype": "float32", "activation": "sqrt"}),
]


SMALL_CALLS = [
    ("absdiff", "uint8", "uint8", {}),
    ("subtract", "int16", "uint8", {"dtype": "int8", "overflow": "wrap"}),
    ("multiply", "uint16", "uint8", {"mask": True}),
    ("multiply", "float32", 0.1, {"activation": "relu"}),
    ("divide", "uint8", 3, {}),
    ("compare", "uint8", "uint8", {"op": "gt", "reduce": "any"}),
]


def every_pair(dtype):
    """All pairs of an 8-bit type; of a wider one, all pairs of its extremes and of some others."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = (
        np.arange(low, high + 1) if high < 256 else [low, low + 1, 0, 1, high // 2, high - 1, high, *noise(249, dtype)]
    )
    return [
        np.tile(grid, (8, 1)).reshape(-1, len(values) // 2, 2) for grid in np.meshgrid(*[np.array(values, dtype)] * 2)
    ]


def outcome(dtype, verb, b, options):
    compute._build_kernel.cache_clear()
    for side, samples in zip("ab", every_pair(dtype), strict=True):
        save(f"{side}.npy", samples)
    [result] = imgops.run(verb, "a.npy", b, output="out.npy", overwrite=True, **options)
    assert result.status == "ok"
    return load("out.npy"), result.clipped


def spy(function, calls):
    return lambda *arguments: calls.append(arguments) or function(*arguments)


@pytest.mark.parametrize("verb", storing.SHORTCUTS)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_shortcut_equals_the_exact_path(verb, dtype, monkeypatch):
    used = []
    monkeypatch.setitem(storing.SHORTCUTS, verb, spy(storing.SHORTCUTS[verb], used))
    short = outcome(dtype, verb, "b.npy", {})
    monkeypatch.delitem(storing.SHORTCUTS, verb)
    np.testing.assert_equal(short, outcome(dtype, verb, "b.npy", {}))
    assert used and short[1]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_absdiff_of_every_pair(dtype):
    a, b = every_pair(dtype)
    same(imgops.absdiff(a, b), np.abs(a.astype(int) - b).astype(f"u{a.itemsize}"))


@pytest.mark.parametrize(("verb", "b", "options"), TABLE_CALLS)
def test_table_equals_the_steps(verb, b, options, monkeypatch):
    for dtype in ["uint8", "int8"] if b == "b.npy" else ["uint8", "int8", "uint16", "int16"]:
        with monkeypatch.context() as patch:
            used = []
            patch.setattr(tables, "_TAKE_COST", 0)
            patch.setattr(tables, "_look_up_function", spy(tables._look_up_function, used))
            looked_up = outcome(dtype, verb, b, options)
            patch.setattr(tables, "_MIN_USES_PER_ENTRY", np.inf)
            np.testing.assert_equal(looked_up, outcome(dtype, verb, b, options))
            assert used


@given(st.data())
def test_a_small_call_equals_the_general_one(data):
    verb, a, b, options = data.draw(st.sampled_from(SMALL_CALLS))
    layout = data.draw(st.sampled_from([np.ascontiguousarray, np.asfortranarray, np.flip]))
    a = layout(noise((4, 5, 3), a, seed=data.draw(st.integers(0, 9))))
    b = noise(data.draw(st.sampled_from([(4, 5, 3), (3,), (4, 5, 1)])), b, seed=10) if isinstance(b, str) else b
    short = getattr(imgops, verb)(a, b, **options)
    same(short, getattr(imgops, verb)(a, b, out=np.empty_like(short), verify=True, **options))


def test_a_small_call_fills_out_even_if_that_is_strided_or_overlaps_an_operand():
    a = np.uint8([10, 20, 30, 40])
    out = np.zeros(4, "uint8")
    assert imgops.add(a, 1, out=out) is out
    assert out.tolist() == [11, 21, 31, 41]

    wide = np.zeros(8, "uint8")
    imgops.add(a, 1, out=wide[::2])
    assert wide.tolist() == [11, 0, 21, 0, 31, 0, 41, 0]

    b = np.uint8([15, 15, 35, 35])
    imgops.subtract(a, b, out=b)
    assert b.tolist() == [0, 5, 0, 5]


def test_a_small_call_refuses_an_out_of_another_type():
    with pytest.raises(imgops.ImgopsError, match="out"):
        imgops.add(np.uint8([1, 2]), 1, out=np.zeros(2, "int16"))


def test_small_calls_tell_numbers_apart_that_python_calls_equal():
    x = np.uint8([200])
    assert imgops.add(x, 0, scale=1).tolist() == [200]
    with pytest.raises(imgops.UsageError):
        imgops.add(x, 0, scale=True)


def test_a_repeated_small_call_reads_its_file_of_scales_again():
    for scales, expected in ([1, 2], [10, 20]), ([3, 4], [30, 40]):
        save("scales.npy", np.float32(scales))
        real = imgops.add(np.int8([10, 10]), 0, quant_a="scales.npy,0", quant_axis=0, dtype="float32")
        assert real.tolist() == expected


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_choosing_equals_numpys_however_often_the_condition_holds(dtype, share):
    a, b = noise((64, 64), dtype), noise((64, 64), dtype, seed=1)
    on = np.random.default_rng(0).random(a.shape) < share
    operands = {"c": on.astype(dtype), "a": a, "b": b}
    same(imgops.calc("where(c > 0, a, b)", operands), np.where(on, a, b))
    same(imgops.calc("where(c > 0, a, b) > 9", operands), (np.where(on, a, b) > 9) * np.uint8(255))


def test_every_half_widens_as_numpy_does():
    halves = np.arange(2**16).astype("uint16").view("float16")
    for part in (halves, halves[np.isfinite(halves)], halves[:0x7C00], halves[:0x7C01], halves[:0xFC00]):
        same(numpy_backend.widen_half(part).view("uint32"), part.astype("float32").view("uint32"))


def test_narrowing_rounds_as_numpy_does_around_every_boundary():
    halves = np.arange(0x7C00).astype("uint16").view("float16").astype("float32")
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate(
        [halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65519.996, 1e-40]], dtype="float32"
    )
    for values in (x, -x, np.append(x, np.float32([65520, np.nan]))):
        out = np.empty(values.shape, "float16")
        with np.errstate(over="ignore"):
            numpy_backend.narrow_half(values, out)
            same(out.view("uint16"), values.astype("float16").view("uint16"))


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3, 11]))
def test_window_sums_in_tiles_equal_the_plain_sums(rows, columns, size):
    planes = noise((2, rows + size - 1, columns + size - 1)).astype(float)
    weights = tuple(map(float, range(1, size + 1)))
    windows = np.lib.stride_tricks.sliding_window_view(planes, (size, size), axis=(1, 2))
    same(sum_whole_windows(planes, weights), (windows * np.outer(weights, weights)).sum(axis=(3, 4)))


@pytest.mark.parametrize("length", [0, 5, 4096, 10000])
def test_a_dot_product_in_pieces_counts_every_sample(length):
    x = noise((2, length)).astype(float)
    assert HOST.dot(x, x + 1).tolist() == [sum(int(value) * int(value + 1) for value in row) for row in x]


@pytest.mark.parametrize("shape", [(3, 5, 1), (4, 5, 1)])
def test_grey_bytes_are_copied_to_three_channels(shape):
    grey, out = noise(shape), np.zeros((*shape[:2], 3), "uint8")
    copy_channels(grey, out)
    same(out, np.repeat(grey, 3, axis=-1))


@pytest.mark.parametrize("true_count", [0, 1, 100, 199, 200])
@pytest.mark.parametrize("written_over", ["then", "otherwise", "neither"])
def test_where_chooses_alike_however_common_its_condition_is(true_count, written_over):
    condition = np.arange(200) < true_count
    arrays = {"then": np.arange(200.0), "otherwise": np.arange(200.0) - 500, "neither": np.zeros(200)}
    expected = np.where(condition, arrays["then"], arrays["otherwise"])
    numpy_backend._where(condition, arrays["then"], arrays["otherwise"], out=arrays[written_over])
    same(arrays[written_over], expected)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "float16", "float32"])
def test_one_calibration_frame_gives_the_same_as_two_with_that_mean(dtype):
    a, flat = noise((5, 6, 1), "uint8").astype(dtype), np.arange(30).reshape(5, 6, 1).astype(dtype)
    dark = np.full_like(flat, 3)  # above a few of the flat's samples, where unsigned integers would wrap

    def corrected(flat, dark):
        return imgops.normalize(a, method="flatfield", flat=flat, dark=dark, dtype="float32", verify=True)

    from_one = corrected(flat, dark)
    same(from_one, corrected(np.stack([flat, flat]), np.stack([dark - 1, dark + 1])))
    assert np.isnan(from_one).sum() == 4
