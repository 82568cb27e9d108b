"""Tensors in a verdict: layouts, quantization, tolerances, metrics and requirements."""

from math import inf, log10, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from support import geotags, noise, same, save

import imgops

u8, i8, f16, f32 = np.uint8, np.int8, np.float16, np.float32
ALL = ["mae", "rmse", "psnr", "max", "ssim", "sqnr", "cosine"]


def plain_ssim(a, b, peak, counted=None):
    """By the paper's formula, one window at a time."""
    taps = np.exp(-(np.arange(-5, 6) ** 2) / 4.5)
    weights, found = np.outer(taps, taps) / taps.sum() ** 2, []
    a, b = np.atleast_3d(a / peak, b / peak)
    for y, x, c in np.ndindex(a.shape[0] - 10, a.shape[1] - 10, a.shape[2]):
        if counted is None or counted[y : y + 11, x : x + 11].all():
            p, q = a[y : y + 11, x : x + 11, c], b[y : y + 11, x : x + 11, c]
            mp, mq = (weights * p).sum(), (weights * q).sum()
            vp, vq, cov = ((weights * u * v).sum() for u, v in ((p - mp,) * 2, (q - mq,) * 2, (p - mp, q - mq)))
            found.append((2 * mp * mq + 1e-4) * (2 * cov + 9e-4) / ((mp**2 + mq**2 + 1e-4) * (vp + vq + 9e-4)))
    return np.mean(found)


@pytest.mark.parametrize("block", [300, 2**22])
@pytest.mark.parametrize(("dtype", "peak"), [("uint8", 255), ("uint16", 4095), ("float32", 2)])
def test_ssim_however_it_is_cut(dtype, peak, block, tiny_bands):
    a = (noise((14, 47, 2)) / 255 * peak).astype(dtype)
    b = (a * 0.8 + a[::-1] * 0.2).astype(dtype)
    tiny_bands(block)
    assert imgops.verdict(a, b, metrics="ssim", peak=peak, verify=True).ssim == pytest.approx(
        plain_ssim(a, b, peak), abs=1e-6
    )


def test_ssim_leaves_out_windows_that_touch_what_is_ignored_or_missing():
    a, b, counted = noise((13, 30)) | 1, noise((13, 30), seed=1) | 1, np.ones((13, 30), bool)
    counted[0, 14] = False
    expected = pytest.approx(plain_ssim(a, b, 255, counted), abs=1e-6)
    assert imgops.verdict(a, b, metrics="ssim", ignore=(14, 0, 1, 1), verify=True).ssim == expected
    for name, samples in (("a.tif", a), ("b.tif", b)):
        save(name, samples * counted, extratags=geotags(0))
    assert imgops.verdict("a.tif", "b.tif", metrics="ssim", verify=True).ssim == expected
    assert imgops.verdict(a[:10], b[:10], metrics="ssim", verify=True).ssim is None


def test_metrics_of_real_values():
    verdict = imgops.verdict(f32([3, -4]), i8([16, 4]), quant_b=(0.5, 10), metrics="sqnr,cosine", verify=True)
    assert (verdict.mae, verdict.max, verdict.worst.b, verdict.worst.real_b) == (0.5, 1, 4, -3)
    assert (verdict.sqnr, verdict.cosine) == pytest.approx((10 * log10(25), 21 / 5 / 18**0.5))
    assert verdict.psnr == pytest.approx(10 * log10(16 / 0.5))  # the peak is A's largest magnitude


@pytest.mark.parametrize(
    ("a", "b", "sqnr", "cosine"),
    [([0, 0], [0, 0], inf, 1), ([0, 0], [1, 0], -inf, 0), ([1, 0], [0, 0], 0, 0), ([nan, 2], [nan, 2], inf, 1)],
)
def test_metrics_at_their_edges(a, b, sqnr, cosine):
    verdict = imgops.verdict(f32(a), f32(b), metrics=["sqnr", "cosine"], verify=True)
    assert (verdict.sqnr, verdict.cosine) == (sqnr, cosine)


def test_alpha_counts_only_where_it_is_not_opaque():
    rgb, other = noise((12, 12, 3)), noise((12, 12, 3), seed=1)
    for name, samples in (("a", rgb), ("b", other)):
        save(f"{name}.png", samples)
        save(f"{name}-opaque.png", np.dstack([samples, np.full((12, 12), 255, u8)]))
    plain, opaque = (
        imgops.verdict(f"a{kind}.png", f"b{kind}.png", metrics=ALL, verify=True) for kind in ("", "-opaque")
    )
    assert [getattr(opaque, name) for name in ALL] == pytest.approx([getattr(plain, name) for name in ALL])


def test_alpha_counts_if_it_shows_only_in_rows_that_are_the_same():
    a = np.full((400, 300, 4), 255, u8)
    a[0, 0, 3] = 9
    b = a.copy()
    b[399, 0, 0] = 15
    save("a.png", a)
    save("b.png", b)
    assert imgops.verdict("a.png", "b.png", verify=True).mae == 240 / a.size


@pytest.mark.parametrize(
    ("b", "require", "equal"),
    [
        ([9, 10], ["sqnr>=23", "max<=1"], True),
        ([9, 10], ["sqnr>=23.1"], False),
        ([10, 10], ["psnr>=999", "ulp<=0"], True),
        ([10, 10], ["ssim>=0"], False),  # too small to have a value
        ([nan, 10], ["mae>=0"], False),
        ([10], ["mae<=99"], False),
    ],
)
def test_require(b, require, equal):
    assert imgops.verdict(f32([10, 10]), f32(b), require=require, verify=True).equal is equal


def test_tensors_count_samples():
    verdict = imgops.verdict(np.zeros((1, 1, 10), u8), u8([[[1] * 5 + [0] * 5]]), allow=1, verify=True)
    assert (verdict.equal, verdict.pixels, verdict.differing) == (False, 10, 5)


@given(
    st.sampled_from([f16, bfloat16, f32, np.float64]), st.integers(-9, 9), st.integers(0, 9), st.sampled_from([0, 1, 2])
)
def test_ulp_counts_the_floats_between(dtype, start, steps, centre):
    def moved(x, count):
        for _ in range(abs(count)):
            x = np.nextafter(x, np.array([count * inf], dtype))
        return x

    a = moved(np.array([centre], dtype), start)
    verdict = imgops.verdict(a, moved(a, steps), tolerance="4ulp", metrics="ulp", verify=True)
    assert (verdict.ulp, verdict.equal) == (steps, steps <= 4)


def test_no_number_of_ulp_reaches_what_overflows():
    assert imgops.verdict(f32([1e6, inf, nan]), f16([65504, inf, nan]), tolerance="9999ulp", verify=True).differing == 1


def test_neighbours_are_always_one_step_apart():
    steps = np.arange(-128, 127).astype(i8)
    real = (steps.astype(f32) - 3) * f32(0.0123)
    options = {"quant_b": (0.0123, 3), "tolerance": "1step", "verify": True}
    assert imgops.verdict(real, steps + 1, **options).equal
    assert imgops.verdict(real - f32(0.0002), steps + 1, **options).differing == 255


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_scale_for_each_index_in_any_cut(axis, tiny_bands):
    q = noise((3, 3, 4, 3), "int8")
    scales, zeros = f32([0.5, 0.25, 3]), i8([1, -2, 0])
    shape = np.roll([3, 1, 1, 1], axis)
    real = (q.astype(f32) - zeros.reshape(shape)) * scales.reshape(shape)
    tiny_bands(16)
    options = {"quant_axis": axis, "verify": True}
    same(imgops.add(q, 0, quant_a=(scales, zeros), dtype="float32", **options), real)
    same(imgops.add(real, 0, quant_out=(scales, zeros), dtype="int8", **options), q)
    assert imgops.verdict(real, q, quant_b=(scales, zeros), layout="nchw", **options).equal


def test_the_file_of_scales_is_an_input():
    save("q.npy", i8([1, 2]))
    save("scales.npy", f32([1, 2]))
    with pytest.raises(imgops.WriteError, match="is an input"):
        imgops.run("add", "q.npy", 0, quant_a="scales.npy,0", quant_axis=0, output="scales.npy", overwrite=True)


def test_each_side_has_its_layout_and_a_dump_takes_the_others_shape():
    a = save("a.npy", noise((2, 3, 3, 3), "int8"))
    a.transpose(0, 2, 3, 1).tofile("b.bin")
    assert imgops.verdict("a.npy", "b.bin", raw="int8", layout=("nchw", "nhwc"), verify=True).equal
    assert not imgops.verdict("a.npy", "b.bin", raw="int8", layout="nchw").equal
    same(
        imgops.add("b.bin", "a.npy", raw="int8", layout="nhwc,nchw", dtype="int16"),
        2 * np.int16(a).transpose(0, 2, 3, 1),
    )


def test_bfloat16_is_computed_in_float32_and_rounded_once():
    a = np.array([1, 256], bfloat16)
    same(imgops.add(a, np.array([2**-8, 1], bfloat16), offset=2**-7, verify=True).astype(f32), f32([1 + 2**-6, 258]))
    assert imgops.add(a, f16([1, 1]), verify=True).dtype == f32


def test_under_ulp_integer_tensors_must_be_equal():
    ids = np.int32([7, 2**24])
    assert imgops.verdict(ids, ids, tolerance="2ulp", metrics=["ulp"], verify=True).ulp == 0
    assert imgops.verdict(ids, ids + np.int32([0, 1]), tolerance="2ulp", verify=True).differing == 1


def test_a_verdict_says_what_is_probably_amiss():
    assert "--quant-b" in imgops.verdict(np.float32([0.5]), np.int8([64])).message
    assert "11×11" in imgops.verdict(np.zeros((4, 30)), np.zeros((4, 30)), require=["ssim>=0.9"]).message


def test_only_equal_pictures_have_an_ssim_of_1():
    a = np.full((200, 200), 60000, "uint16")
    b = a.copy()
    b[0, 0] += 1
    assert [imgops.verdict(a, x, require=["ssim>=1"], verify=True).equal for x in (a, b)] == [True, False]


@pytest.mark.parametrize("dtype, largest_bits", [("float16", 0x7BFF), ("float32", 0x7F7F_FFFF)])
def test_ulp_spans_the_whole_range_and_takes_all_nans_as_equal(dtype, largest_bits):
    largest = np.finfo(dtype).max
    a, b = np.array([largest, nan, inf], dtype), np.array([-largest, -nan, inf], dtype)
    assert imgops.verdict(a, b, metrics="ulp").ulp == 2 * largest_bits
    assert imgops.verdict(a[1:], b[1:], tolerance="0ulp", metrics="ulp").equal


def test_sqnr_of_tensors_that_are_quantized_alike_is_that_of_their_real_values():
    a, b = np.uint8([13, 14]), np.uint8([13, 15])  # the real values are 1.5, 2 and 1.5, 2.5
    verdict = imgops.verdict(a, b, quant_a=(0.5, 10), quant_b=(0.5, 10), metrics="sqnr")
    assert verdict.sqnr == pytest.approx(10 * np.log10(6.25 / 0.25))


@pytest.mark.parametrize("odd", [nan, inf])
def test_a_tensors_peak_leaves_out_what_is_not_finite(odd):
    assert imgops.verdict(f32([odd, -3, 2]), f32([odd, -3, 1])).peak == 3
