"""The rule behind --antialiasing, on drawings that a small rasterizer makes here."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

import imgops
from imgops.comparison.antialiasing import HALO, find_forgiven_pixels

FINE = 12  # samples along a pixel's side
INK, PAPER = (30, 40, 50), (250, 250, 245)


def page(text="Total 1,284.50", x=0.0, y=0.0, ink=INK, paper=PAPER, rule=True, radius=6, button=0.4, fringes=False):
    """Text, a hairline and a button, moved by (x, y) pixels. Each pixel is as dark as it is covered."""
    canvas = Image.new("L", (150 * FINE, 44 * FINE))
    draw = ImageDraw.Draw(canvas)
    draw.text((6 * FINE, 6 * FINE), text, 255, ImageFont.load_default(15 * FINE))
    draw.rectangle((6 * FINE, 34 * FINE, 100 * FINE - 1, 35 * FINE - 1), 40 * rule)
    draw.rounded_rectangle((118 * FINE, 8 * FINE, 144 * FINE - 1, 36 * FINE - 1), radius * FINE, round(255 * button))

    def coverage(x):
        moved = np.roll(canvas, (round(y * FINE), round(x * FINE)), (0, 1))
        return np.asarray(Image.fromarray(moved).reduce(FINE)) / 255

    covered = np.dstack([coverage(x + fringes * third / 3) for third in (1, 0, -1)])
    return np.rint(covered * ink + (1 - covered) * paper).astype(np.uint8)


def unforgiven(a, b):
    differs = (a != b).any(axis=-1)
    assert differs.any()
    return differs & ~find_forgiven_pixels(a, b, differs)


NOISE = [{"x": 0.25}, {"x": -0.5}, {"y": 0.33}, {"x": 0.4, "y": 0.4}, {"x": 1}, {"y": 1}, {"fringes": True}]
CHANGES = [
    {"text": "Total 1,234.50"},
    {"text": "Total 1,234.50", "x": 0.25},
    {"text": "Total 1,234.50", "fringes": True},
    {"text": "Total 1.284.50"},
    {"x": 2},
    {"y": 2},
    {"rule": False},
    {"radius": 0},
    {"button": 0.42},
]
THEMES = [{}, {"ink": PAPER, "paper": INK}, {"ink": (220, 60, 60), "paper": (40, 150, 60)}]  # the last has one luma


@pytest.mark.parametrize("theme", THEMES)
def test_another_rasterizer_is_forgiven_and_another_page_is_not(theme):
    base = page(**theme)
    assert [each for each in NOISE if unforgiven(base, page(**theme, **each)).any()] == []
    assert [each for each in CHANGES if not unforgiven(base, page(**theme, **each)).any()] == []


@pytest.mark.parametrize(("ink", "x"), [((50, 60, 70), 0), ((30, 40, 110), 0), ((100, 110, 120), 0.25)])
def test_text_of_another_colour_is_not_forgiven(ink, x):
    assert unforgiven(page(rule=False, button=0), page(rule=False, button=0, ink=ink, x=x)).any()


def test_small_strokes_that_lean_are_not_forgiven_though_none_moves_by_a_pixel():
    def strokes(slant):
        y, x = (np.mgrid[: 20 * FINE, : 60 * FINE] + 0.5) / FINE
        upright_x = x + slant * (y - 10)
        inked = (abs(y - 10) < 3) & (abs(upright_x - 30) < 20) & (upright_x % 5 < 1.5)
        return np.asarray(Image.fromarray(inked * np.uint8(255)).reduce(FINE))[..., None]

    assert unforgiven(strokes(0), strokes(0.2)).any()


def test_only_the_change_is_marked_among_noise():
    moved = page(x=0.25)
    moved[28, 108] = 0
    assert np.argwhere(unforgiven(page(), moved)).tolist() == [[28, 108]]


def test_a_smooth_change_counts_in_full_though_it_has_one_peak():
    distance = np.hypot(*np.mgrid[-40:41, -40:41])
    glow = np.rint((120 - 3 * distance).clip(0)).astype(np.uint8)[..., None]
    assert unforgiven(np.zeros_like(glow), glow)[glow[..., 0] > 10].all()


def test_a_flat_area_may_differ_by_rounding_only():
    flat = np.full((20, 20, 3), 200, np.uint8)
    assert not unforgiven(flat, flat + 1).any()
    assert unforgiven(flat, flat + 2).all()


def test_alpha_is_judged_as_it_is_drawn():
    def cut_out(**changes):
        alpha = page(ink=(255,) * 3, paper=(0,) * 3, **changes)[..., :1]
        return np.dstack([(alpha > 0) * np.uint8([200, 90, 0]), alpha])

    assert not unforgiven(cut_out(), cut_out(x=0.25)).any()
    assert unforgiven(cut_out(), cut_out(text="Total 1,234.50")).any()


@pytest.mark.parametrize("value", [np.nan, np.inf, 255.5, -0.5])
def test_a_deep_sample_that_is_no_colour_is_never_forgiven(value):
    a, b = page().astype(np.float32), page(x=0.25).astype(np.float32)
    assert not unforgiven(a, b).any()
    b[40, 108, 1] = value
    assert np.argwhere(unforgiven(a, b)).tolist() == [[40, 108]]


@st.composite
def pairs(draw):
    """Blotches, and the same partly moved, dimmed and speckled: some of it is forgiven, and some is not."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    height, width, channels = draw(st.integers(1, 60)), draw(st.integers(1, 60)), draw(st.integers(1, 4))
    a = random.choice([20, 90, 255], (20, 20, channels)).repeat(3, axis=0).repeat(3, axis=1)[:height, :width]
    share = random.random((height, 1, 1))
    b = (a * share + np.roll(a, 1, axis=1) * (1 - share)) * draw(st.sampled_from([1, 0.9]))
    b[random.random((height, width)) < 0.01] = 0
    a, b = a.astype(np.uint8), b.astype(np.uint8)
    return a, b, (a != b).any(axis=-1) & (random.random((height, width)) < 0.95)


@settings(max_examples=60)
@given(pairs(), st.data())
def test_the_answer_depends_on_neither_the_block_nor_the_order(pair, data):
    a, b, differs = pair
    whole = find_forgiven_pixels(a, b, differs)
    assert not (whole & ~differs).any()
    assert np.array_equal(find_forgiven_pixels(b, a, differs), whole)

    corner = [data.draw(st.integers(0, size - 1)) for size in differs.shape]
    block = tuple(slice(start, start + data.draw(st.integers(1, 20))) for start in corner)
    framed = tuple(slice(max(part.start - HALO, 0), part.stop + HALO) for part in block)
    from_frame = np.zeros_like(whole)
    from_frame[framed] = find_forgiven_pixels(a[framed], b[framed], differs[framed])
    assert np.array_equal(from_frame[block], whole[block])


def test_the_forgiven_pixels_of_all_parts_are_counted():
    fits = pytest.importorskip("astropy.io.fits")
    a, b = page()[..., 0], page(x=0.5)[..., 0]
    for name, plane in (("a.fits", a), ("b.fits", b)):
        parts = [fits.ImageHDU(plane, name=part) for part in ("SCI", "ERR")]
        fits.HDUList([fits.PrimaryHDU(), *parts]).writeto(name)
    verdict = imgops.verdict("a.fits", "b.fits", antialiasing=True)
    assert verdict.forgiven + verdict.differing == 2 * np.count_nonzero(a != b)
