"""Rows lined up, highlights, and the pictures that a report embeds."""

import json
import re
from base64 import b64decode
from html import unescape
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import load, noise, same, save

import imgops

RED, YELLOW, GREEN, PINK = [255, 0, 0], [255, 200, 0], [140, 225, 165], [255, 140, 150]


def text_page(lines, seed=0):
    """White, with 6 rows of noise in every 20. Its first column is white throughout."""
    page = np.full((lines, 20, 40), 255, "uint8")
    page[:, 7:13, 1:] = noise((lines, 6, 39), seed=seed) // 2
    return page.reshape(-1, 40)


def highlight(a, b, **options):
    save("a.png", a)
    save("b.png", b)
    [result] = imgops.run("compare", "a.png", "b.png", output="out.png", jobs=1, **options)
    return result, load("out.png")


def rows_of(picture, colour):
    return np.flatnonzero((picture == colour).all(-1).any(-1)).tolist()


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["keep", "keep", "insert", "remove"]), min_size=1, max_size=8))
def test_only_the_lines_that_came_or_went_are_marked(edits):
    edits = [each for edit in edits for each in (edit, "keep")]
    lines = text_page(len(edits)).reshape(-1, 20, 40)
    a, b = (
        np.vstack([line for line, edit in zip(lines, edits, strict=True) if edit != absent])
        for absent in ("insert", "remove")
    )
    if len(a) != len(b):
        out = highlight(a, b)[1]
        assert len(out) == 20 * len(edits) and not rows_of(out, RED)
        assert [len(rows_of(out, each)) for each in (GREEN, PINK)] == [
            20 * edits.count(e) for e in ("insert", "remove")
        ]


def test_a_banner_is_found_when_no_other_row_matches_exactly():
    page = text_page(12)
    b = np.vstack([page[:100], np.full((17, 40), 200, "uint8"), page[100:]])
    out = highlight(page, b ^ (noise(b.shape) & 1), tolerance=1)[1]
    assert not rows_of(out, RED) and len(out) == len(b)
    assert np.flatnonzero(out[:, 20, 1].astype(int) - out[:, 20, 2] > 40).tolist() == list(range(100, 117))


def test_a_change_below_a_banner_is_red_unless_it_is_ignored_where_it_lies_in_a():
    page = text_page(6)
    b = np.vstack([page[:40], text_page(1, seed=1), page[40:]])
    b[110, 5] = 255
    assert np.argwhere((highlight(page, b)[1] == RED).all(-1)).tolist() == [[110, 5]]
    out = highlight(page, b, ignore=(5, 90, 1, 1))[1]
    assert not rows_of(out, RED) and out[110, 5, 2] > out[110, 5, 0] + 40


def test_the_message_names_each_shift():
    page = text_page(9)
    b = np.vstack([page[:40], np.full((17, 40), 200, "uint8"), page[40:120], page[140:]])
    assert re.search(r"; 17 rows inserted at y=40, 20 rows removed at y=12[0-7]$", highlight(page, b)[0].message)


def test_forgiven_pixels_are_yellow():
    a = np.tile(np.uint8([0] * 10 + [128] + [255] * 29), (20, 1))
    b = a.copy()
    b[:, 10], b[10, 30] = 170, 0
    out = highlight(a, b, antialiasing=True)[1]
    assert (out[:, 10] == YELLOW).all() and np.argwhere((out == RED).all(-1)).tolist() == [[10, 30]]


def test_rows_line_up_between_rgb_and_rgba():
    page = noise((30, 8, 3))
    b = np.dstack([np.delete(page, np.s_[10:13], 0), np.full((27, 8), 255, "uint8")])
    assert np.flatnonzero(np.ptp(highlight(page, b)[1], axis=-1).any(-1)).tolist() == [10, 11, 12]


def test_a_tolerated_largest_difference_does_not_hide_the_page_that_fails():
    a = save("a.tif", np.float32([1000, 1]).reshape(2, 1, 1, 1) * np.ones((2, 4, 5, 1), "float32")).copy()
    a[0, 0, 0] += 9
    a[1, 2, 3] += 1
    save("b.tif", a)
    imgops.run("compare", "a.tif", "b.tif", rtol=0.1, output="out.png")
    assert np.argwhere((load("out.png") == RED).all(-1)).tolist() == [[2, 3]]


def test_one_long_row_is_folded():
    flat = save("a.npy", np.zeros(20_500, "float32")).copy()
    flat[[12_345, -1]] = 1
    save("b.npy", flat)
    imgops.run("compare", "a.npy", "b.npy", output="out.png", report="report.html")
    assert np.argwhere((load("out.png") == RED).all(-1)).tolist() == [[12, 345], [20, 499]]
    assert "rows of 1000 samples" in Path("report.html").read_text("utf-8")


def test_a_canvas_too_large_to_keep_gives_the_same_highlight(monkeypatch):
    page = text_page(20)
    b = np.vstack([page[:140], text_page(1, seed=1), page[140:]])
    b[[9, 309], 5] = 255
    marks = np.ptp(whole := highlight(page, b)[1], axis=-1) > 0
    monkeypatch.setattr("imgops.comparison.row_alignment._BAND_SAMPLES", 7 * 40)
    monkeypatch.setattr("imgops.report.images.scene._KEPT_PIXELS", 0)
    same(highlight(page, b)[1], whole)
    monkeypatch.setattr("imgops.report.images.scene._MOST_CELLS", 2000)  # the frames may move
    assert rows_of(highlight(page, b)[1], RED) == [9, 309] and marks[9].any()


def report(a, b, extension="tif", **options):
    """The page, and the overviews of A and B."""
    save(f"a.{extension}", a)
    save(f"b.{extension}", b)
    imgops.run("compare", f"a.{extension}", f"b.{extension}", report="report.html", **options)
    page = Path("report.html").read_text("utf-8")
    pictures = re.findall(r'src="data:image/png;base64,([^"]*)', page[page.index("The whole image") :])
    return page, *(imagecodecs.png_decode(b64decode(each)) for each in pictures[:2])


def geometry(page):
    return json.loads(unescape(re.search('data-geometry="([^"]*)', page)[1]))


RAMP = np.arange(1000, 1400, dtype="uint16").reshape(20, 20)


def test_a_hot_pixel_does_not_darken_the_picture():
    hot = RAMP.copy()
    hot[3, 3] = 65535
    _, a, b = report(RAMP, hot)
    assert a.min() == 0 and a.max() > 190 and b[3, 3] == 255
    same(a[4:], b[4:])


def test_both_sides_have_one_stretch_whatever_their_types():
    values = np.arange(100, dtype="uint8").reshape(10, 10)
    page, a, b = report(values, 2 * values.astype("uint16"), mixed="raw")
    assert (a.max(), b.max()) == (128, 255) and "0 is black and 198 is white" in page


def test_nan_has_a_colour_of_its_own():
    holed = RAMP.astype("float32")
    holed[0, 1] = np.nan
    page, _, b = report(RAMP.astype("float32"), holed)
    assert b[0, :2].tolist() == [[0, 0, 0], [255, 0, 255]] and "NaN, infinite or missing" in page


def test_a_quantized_side_is_drawn_by_its_real_values():
    steps = np.arange(-50, 50, dtype="int8").reshape(10, 10)
    real = (steps / 4).astype("float32")
    real[5, 5] = 0
    page, a, b = report(real, steps, "npy", quant_b=(0.25, 0))
    assert np.argwhere(a != b).tolist() == [[5, 5]] and "-12.5 is black and 12.25 is white" in page


def test_a_scale_for_each_row_is_honoured():
    steps, scales = np.full((3, 4), 10, "int8"), np.float32([1, 2, 4])
    real = steps * scales[:, None]
    real[0, 0] = 40
    _, a, b = report(real, steps, "npy", quant_b=(scales, 0), quant_axis=0)
    assert np.argwhere(a != b).tolist() == [[0, 0]] and b[:, 1].tolist() == [0, 85, 255]


def test_a_picture_over_a_chequerboard_is_not_taken_for_its_samples():
    a = np.full((9, 9, 4), 255, "uint8")
    b = a.copy()
    b[4, 4, 3] = 9
    sides = geometry(report(a, b, "png")[0])["sides"]
    assert (sides["a"]["plain"], sides["b"]["plain"]) == (True, False)


def test_the_channel_that_changed_is_shown_and_the_others_listed():
    tensor = np.zeros((2, 6, 7, 12), "float32")
    changed = tensor.copy()
    changed[1, 2, 3, 9], changed[1, 4, :2, 3], changed[0, 0, 0, 1] = 5, 1, 1
    page, a, b = report(tensor, changed, "npy")
    assert not a.any() and np.argwhere(b).tolist() == [[2, 3]]
    assert re.search(r"1, channel 9</b>. Also different: [^;]*1, channel 3 \(2\); [^;]*0, channel 1 \(1\)\.", page)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_every_failure_has_a_crop_within_the_budget(monkeypatch, dtype):
    monkeypatch.setattr("imgops.report.write.TOTAL_PREVIEW_BYTES", 9 * 6000)
    for number in range(8):
        save(f"a/{number}.tif", noise((120, 160, 3), dtype))
        save(f"b/{number}.tif", noise((120, 160, 3), dtype, seed=1))
    save("b/new.tif", noise((120, 160, 3), dtype))
    imgops.run("compare", "a", "b", report="report.html", jobs=1)
    page = Path("report.html").read_text("utf-8")
    embedded = re.findall(r'(?:src="data:[^,"]*,|data-stored=")([^"]*)', page)
    assert (page.count("<h3>Change at"), page.count("<h3>The whole image")) == (8, 9)
    assert sum(len(b64decode(each)) for each in embedded) <= 9 * 6000 and "Left out" not in page


def test_the_page_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr("imgops.report.write.TOTAL_PREVIEW_BYTES", 6 * 2500)
    for module in ("html", "write"):
        monkeypatch.setattr(f"imgops.report.{module}.MOST_FAILURES", 5)
    for number in range(7):
        a = save(f"a/{number}.png", noise((200, 200))).copy()
    a[::90, ::90] ^= 1
    save("b.png", a)
    imgops.run("compare", "a", "b.png", report="report.html", jobs=1)
    page = Path("report.html").read_text("utf-8")
    assert "2 more failures; the crops of some changes in 5 pairs" in page and page.count("1 of 9 crops") == 5


def test_many_changes_are_joined_and_none_is_lost():
    dots = np.zeros((900, 900), "uint8")
    dots[::50, ::50] = dots[::50, 5::50] = 255
    dots[300:700] = 0
    page = report(0 * dots, dots, "png")[0]
    assert geometry(page)["changes"] == [[0, 0, 856, 251], [0, 700, 856, 151]]
