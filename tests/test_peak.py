"""The peak of PSNR and SSIM, and EXR files whose layers have other ranges."""

from math import log10
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import OpenEXR
import pytest
from support import geotags, noise, save
from support_batch import command, records, refused

import imgops

f32 = np.float32


@pytest.mark.parametrize(("dtype", "peak"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_psnr_comes_with_its_peak(dtype, peak):
    save("a.tif", np.zeros((12, 12), dtype))
    save("b.tif", np.ones((12, 12), dtype))
    [record] = records("compare a.tif b.tif --metrics ssim --junit junit.xml --report r.html", code=1)
    assert (record["psnr"], record["peak"]) == (pytest.approx(20 * log10(peak)), peak)
    assert f"dB (peak {peak}), SQNR" in command("compare a.tif b.tif --metrics sqnr", code=1).text
    assert f"(peak {peak})" in Path("r.html").read_text("utf-8")
    assert ElementTree.parse("junit.xml").find(".//property[@name='peak']").get("value") == str(peak)


def test_a_table_gives_the_range_of_its_peaks():
    for dtype in ("uint8", "uint16"):
        save(f"a/{dtype}.png", noise(dtype=dtype))
        save(f"b/{dtype}.png", noise(dtype=dtype, seed=1))
    assert "(peak 255 to 65535)" in command("compare a b --metrics psnr", code=1).text


def test_elevations_have_no_peak_until_one_is_given():
    save("a.tif", np.full((12, 12), 900, f32))
    save("b.tif", np.full((12, 12), 910, f32))
    [record] = records("compare a.tif b.tif", code=1)
    assert (record["rmse"], record["psnr"], record["peak"]) == (10, None, None)
    for option in ("--metrics psnr", "--metrics ssim", "--require psnr>=30"):
        refused(f"compare a.tif b.tif {option}", "a.tif", "--peak")
    [record] = records("compare a.tif b.tif --require psnr>=30 --peak 1000 --verify")
    assert (record["psnr"], record["peak"]) == (pytest.approx(40), 1000)


@pytest.mark.parametrize(
    ("samples", "peak"),
    [
        ([1, 1, -1, 1], 1),
        ([1, 1, 1, 1.001], None),
        ([0, 0, 0, 2], 1),  # a highlight
        ([0.5, 0.5, np.inf, np.nan], 1),
        ([1.5, np.nan, np.nan, np.nan], None),
    ],
)
def test_the_root_mean_square_of_the_finite_samples_decides(samples, peak):
    a = save("a.tif", f32([samples]))
    save("b.tif", a + 0.25)
    assert imgops.verdict("a.tif", "b.tif").peak == peak


def test_a_tensors_peak_is_its_largest_magnitude():
    verdict = imgops.verdict(f32([-900, 0]), f32([-891, 9]), metrics="psnr")
    assert (verdict.psnr, verdict.peak) == (pytest.approx(40), 900)


def save_render(name, colour, **others):
    channels = dict.fromkeys("RGB", colour) | others
    OpenEXR.File({}, {key: np.full((12, 12), value, f32) for key, value in channels.items()}).write(name)


def test_depth_does_not_swamp_a_black_render():
    save_render("a.exr", 0.5, Z=1e4)
    save_render("black.exr", 0, Z=1e4)
    [record] = records("compare a.exr black.exr --require sqnr>=60 --verify", code=1)
    assert record["sqnr"] > 60 and "the layer RGB does not meet sqnr>=60" in record["message"]


def test_each_layer_is_held_to_a_requirement():
    layers = {"diffuse.R": 0.5, "diffuse.G": 0.5, "diffuse.B": 0.5, "Z": 1e4}
    save_render("a.exr", 0.5, **layers)
    save_render("near.exr", 0.5001, **layers | {"Z": 10001})
    save_render("far.exr", 0.5, **layers | {"diffuse.G": 0.25})
    command("compare a.exr near.exr --require sqnr>=60")
    command("compare a.exr near.exr --require sqnr>=60 --tolerance 0.5", code=1)
    message = imgops.verdict("a.exr", "far.exr", require="sqnr>=60").message
    assert "the layer diffuse does not meet" in message and "layer RGB" not in message


def test_psnr_skips_a_layer_without_a_peak_and_says_so():
    save_render("a.exr", 0.5, Z=1e4)
    save_render("b.exr", 0.25, Z=2e4)
    [record] = records("compare a.exr b.exr --require psnr>=12")
    assert (record["psnr"], record["peak"]) == (pytest.approx(20 * log10(4)), 1)
    assert "skip Z" in record["message"] and "skip Z" in command("compare a.exr b.exr --require psnr>=12").text


def test_no_layer_has_a_peak():
    save_render("a.exr", 50, Z=1e4)
    refused("compare a.exr a.exr --require psnr>=12", "a.exr", "--peak")


def test_a_nan_fails_a_layer_that_psnr_skips():
    save_render("a.exr", 0.5, Z=1e4)
    save_render("b.exr", 0.5, Z=np.nan)
    assert not imgops.verdict("a.exr", "b.exr", require="psnr>=12")


def test_alpha_is_measured_with_the_colours():
    save_render("a.exr", 0.5, A=1, Z=1e4)
    save_render("b.exr", 0.5, A=0.5, Z=1e4)
    assert "the layer RGB does not meet" in imgops.verdict("a.exr", "b.exr", require="sqnr>=60").message


def test_nodata_does_not_take_away_the_peak():
    save("a.tif", f32([[0.5, -9999]]), extratags=geotags(-9999))
    save("b.tif", f32([[0.25, -9999]]), extratags=geotags(-9999))
    assert imgops.verdict("a.tif", "b.tif").peak == 1


def test_a_requirement_does_not_skip_bright_colours_that_differ():
    save_render("a.exr", 2, Z=0.5)
    save_render("black.exr", 0, Z=0.5)
    save_render("deeper.exr", 2, Z=0.5001)
    refused("compare a.exr black.exr --require psnr>=60", "a.exr", "--peak")
    command("compare a.exr black.exr --require psnr>=60 --peak 2", code=1)
    command("compare a.exr deeper.exr --require psnr>=60")
