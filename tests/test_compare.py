"""Masks and verdicts."""

import math
import os
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import dtypes, samples
from support import cli, geotags, load, noise, records, same, save, tree

import imgops
from imgops.testing import assert_equal

u8, f32, nan, inf = np.uint8, np.float32, np.nan, np.inf


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        (u8([1, 2]), "3/2", {"op": "ge"}, [0, 255]),
        (u8([1, 2]), "3/2", {"op": "ne", "true_value": 1}, [1, 1]),
        (u8([0, 255]), -1, {"op": "gt"}, [255, 255]),
        (np.uint32([2**32 - 1]), np.int32([-1]), {"op": "eq"}, [0]),
        (np.float16([0.1, inf]), 0.1, {"op": "eq"}, [255, 0]),
        (np.float16([inf, 65504]), 1e6, {"op": "gt"}, [255, 0]),  # the number would overflow, so it is not rounded
        (f32([nan, 1]), nan, {"op": "ne"}, [255, 255]),
        (f32([nan, inf, 1.5]), f32([nan, inf, 1]), {"op": "eq", "tolerance": 0.5}, [0, 255, 255]),
        (u8([1, 2]), 1.1, {"op": "eq", "tolerance": 0.1}, [255, 0]),
        (u8([4, 5]), 2, {"op": "gt", "quant_a": (0.5, 0)}, [0, 255]),
        (u8([[[1, 9], [9, 9]]]), 5, {"op": "gt", "reduce": "all"}, [[0, 255]]),
    ],
)
def test_masks(a, b, options, expected):
    same(imgops.compare(a, b, verify=True, **options), u8(expected))


@given(st.data(), dtypes, st.integers(0, 10**6))
def test_one_changed_bit_is_never_equal(data, dtype, place):
    a = data.draw(samples((5, 6, 3), dtype))
    a[np.isnan(a)] = 1
    b, at = a.copy(), np.unravel_index(place % a.size, a.shape)
    assert imgops.verdict(a, b)
    b.view(f"u{a.itemsize}")[at] ^= 1
    result = imgops.verdict(a, b)
    assert not result and (result.differing, result.bbox, result.worst.tensor_index) == (1, (at[1], at[0], 1, 1), at)


def test_figures():
    result = imgops.verdict(u8([[10, 10, 10], [10, 10, 10]]), u8([[10, 13, 10], [10, 10, 6]]), tolerance=3)
    assert result[:5] == (False, 6, 1, 4, (2, 1, 1, 1))
    assert result[5:8] == pytest.approx((7 / 6, math.sqrt(25 / 6), 10 * math.log10(255**2 * 6 / 25)))
    assert (result.worst.x, result.worst.y, result.worst.a, result.worst.b) == (2, 1, 10, 6)


@pytest.mark.parametrize(
    ("a", "b", "options", "differing"),
    [
        (f32([nan, nan, inf, inf, 0]), f32([nan, 1, inf, -inf, -0.0]), {"tolerance": 1e30, "rtol": 9}, 2),
        (u8([100, 100]), u8([129, 130]), {"rtol": 0.29}, 1),  # in floats, 0.29 × 100 is under 29
        (u8([5, 6]), 5, {}, 1),
        (u8([5]), "5.0000000000000000000001", {}, 1),
        (u8([10, 10]), u8([11, 12]), {"quant_a": (0.1, 0), "quant_b": (0.1, 0), "tolerance": 1}, 1),
        (u8([10, 10]), u8([10, 5]), {"quant_a": (1, 0), "quant_b": (2, 0)}, 1),
        (u8([[1, 1, 1]]), u8([[2, 2, 2]]), {"ignore": [(0, 0, 1, 9), u8([[0, 1, 0]])]}, 1),
    ],
)
def test_what_differs(a, b, options, differing):
    assert imgops.verdict(a, b, verify=True, **options).differing == differing


def test_nothing_to_compare_is_no_equal():
    for operands, options in [((u8([]), u8([])), {}), ((u8([[1]]), u8([[2]])), {"ignore": (0, 0, 1, 1)})]:
        with pytest.raises(imgops.OperandError):
            imgops.verdict(*operands, **options)


def test_sizes_and_shapes_are_different_without_figures():
    save("a.png", noise((4, 5)))
    for b in (noise((4, 5))[:1], noise((4, 5))[None, None].repeat(2, 0), noise((5, 4))):
        result = imgops.verdict("a.png", b)
        assert not result and result.differing is None and "5×4" in result.message


def test_hidden_colour_is_told():
    save("a.png", u8([[[1, 0], [5, 255]]]))
    save("b.png", u8([[[2, 0], [5, 255]]]))
    assert "transparent" in cli("compare a.png b.png", code=1).text
    cli("compare a.png b.png --ignore 0,0,1,1")


def test_the_same_sample_is_not_equal_if_it_is_nodata_on_one_side():
    save("a.tif", u8([[0, 1]]), extratags=geotags(0))
    save("b.tif", u8([[0, 1]]), extratags=geotags())
    assert imgops.verdict("a.tif", "b.tif", tolerance=255).differing == 1
    assert imgops.verdict("a.tif", "b.tif", no_geo=True)


def screenshot(channels):
    """Large enough that runs of equal rows are passed over. Any alpha is opaque."""
    picture = np.full((400, 300, channels), 100, u8)
    picture[..., 3:] = 255
    return picture


def save_unfiltered(name, picture):
    """Write a PNG in which no row depends on the one above."""
    Path(name).write_bytes(imagecodecs.png_encode(picture, filter=imagecodecs.PNG.FILTER.NONE))
    return picture


@pytest.mark.parametrize("rows", [[0], [200], [399], [0, 150, 399]], ids=str)
def test_large_pngs_that_share_most_rows_get_the_figures_of_the_whole_picture(rows):
    changed = save_unfiltered("a.png", screenshot(3)).copy()
    changed[rows, 7, 1] += 6
    save_unfiltered("b.png", changed)
    result = imgops.verdict("a.png", "b.png")
    assert (result.equal, result.pixels, result.differing, result.max) == (False, 120_000, len(rows), 6)
    assert result.bbox == (7, rows[0], 1, rows[-1] - rows[0] + 1)
    assert result.mae == pytest.approx(6 * len(rows) / 360_000)


@pytest.mark.parametrize(("alpha", "channels"), [(255, 3), (254, 4)])
def test_alpha_counts_in_the_mean_even_if_it_shows_only_in_rows_that_both_pngs_share(alpha, channels):
    picture = screenshot(4)
    picture[20, 20, 3] = alpha
    save_unfiltered("a.png", picture)
    picture[390, 7, 1] += 6
    save_unfiltered("b.png", picture)
    assert imgops.verdict("a.png", "b.png").mae == pytest.approx(6 / (120_000 * channels))


def test_large_pngs_with_the_same_rows_are_equal_whatever_follows_them():
    save_unfiltered("a.png", screenshot(3))
    Path("b.png").write_bytes(Path("a.png").read_bytes() + b"trailing")
    result = imgops.verdict("a.png", "b.png")
    assert (result.equal, result.pixels, result.differing) == (True, 120_000, 0)


def test_rows_that_two_large_pngs_share_differ_under_other_scales():
    changed = save_unfiltered("a.png", screenshot(3)).copy()
    changed[399] = 50
    save_unfiltered("b.png", changed)
    assert imgops.verdict("a.png", "b.png", quant_a=(1, 0), quant_b=(2, 0)).differing == 399 * 300


def test_json_is_strict_with_nan():
    save("a.npy", f32([1, 2]))
    save("b.npy", f32([1, nan]))
    [record] = records("compare a.npy b.npy", code=1)
    assert (record["max"], record["mae"], record["worst"]) == (None, None, {"index": [1], "a": 2, "b": None})


def test_assert_equal_shows_the_figures():
    assert_equal(u8([[1, 2]]), u8([[1, 3]]), tolerance=1)
    with pytest.raises(AssertionError, match=r"(?s)1 of 2 samples differ.*index \[0, 1\]: A is 2, B is 9"):
        assert_equal(u8([[1, 2]]), u8([[1, 9]]))


def red(picture):
    return picture[..., 0].astype(int) > picture[..., 1:].max(axis=-1).astype(int) + 50


def test_one_pixel_of_a_large_picture_is_red_and_framed():
    a = save("a.png", np.full((900, 1600), 128, "uint8")).copy()
    a[700, 1234] += 1
    save("b.png", a)
    imgops.run("compare", "a.png", "b.png", output="out.png")
    out = load("out.png")
    assert np.argwhere(red(out)).tolist() == [[700, 1234]]
    frame = np.argwhere(out[..., 2].astype(int) > out[..., 0].astype(int) + 100)
    assert (
        (frame.min(axis=0) < (690, 1224)).all()
        and (frame.max(axis=0) > (710, 1244)).all()
        and np.ptp(frame, axis=0).max() < 60
    )


def test_highlight_marks_the_area_that_only_one_has():
    a = noise((6, 6), "uint16")
    save("a.png", a[:4])
    save("b.png", a[:, :5])
    imgops.run("compare", "a.png", "b.png", output="out.png")
    expected = np.zeros((6, 6), bool)
    expected[:4, 5] = expected[4:, :5] = True
    same(red(load("out.png")), expected)


def test_highlight_of_a_stack_shows_the_worst_page_stretched():
    a = save("a.tif", np.tile(f32([[0.001, 0.002, 0.003]]), (3, 1, 1))[..., None]).copy()
    a[2, 0, 1] = 0.0025
    save("b.tif", a)
    imgops.run("compare", "a.tif", "b.tif", output="out.png")
    assert load("out.png").tolist() == [[[192] * 3, [255, 0, 0], [255] * 3]]


def test_a_rerun_leaves_no_stale_highlight_and_touches_nothing_else():
    for name in ("fixed.png", "gone.png", "still.png", "broken.png"):
        save(f"a/{name}", noise())
        save(f"b/{name}", noise(seed=1))
    cli("compare a b -o out", code=1)
    with open("out/kept-copy.png", "wb") as copy:
        copy.write(tree("out")["gone.png"])
    save("out/mine.png", noise())
    save("b/fixed.png", noise())
    open("b/broken.png", "wb").close()
    for side in "ab":
        os.remove(f"{side}/gone.png")
    cli("compare a b -o out", code=2)
    assert list(tree("out")) == ["kept-copy.png", "mine.png", "still.png"]
