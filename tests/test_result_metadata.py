"""A result's metadata is true or absent."""

import numpy as np
import OpenEXR
import pytest
import rasterio
import tifffile
from support import same, save
from support_batch import command, records
from support_science import fits_result, save_fits
from support_tiff import gdal_write

import imgops

STORED = np.uint16([[10, 20, 30]])


def raster_result(words):
    """Run a command under --verify, and return what GDAL reads: the first row, its scale, offset and unit."""
    command(f"{words} --verify -f -o out.tif")
    with rasterio.open("out.tif") as file:
        return file.read(1, masked=True)[0].tolist(), file.scales[0], file.offsets[0], file.units[0]


def save_imagej(name, samples=STORED, **entries):
    tifffile.imwrite(name, samples, imagej=True, metadata=entries)


def imagej_result(words):
    command(f"{words} --verify -f -o out.tif")
    with tifffile.TiffFile("out.tif") as file:
        return file.imagej_metadata


@pytest.mark.parametrize(
    ("words", "unit"),
    [
        ("subtract a.fits b.fits", "adu"),
        ("subtract a.fits plain.fits", "adu"),
        ("multiply a.fits 2", "adu"),
        ("multiply a.fits plain.fits", "adu"),
        ("combine a.fits b.fits --method std", "adu"),
        ("normalize a.fits --method flatfield --flat b.fits", "adu"),
        ("calc sqrt(a*b)-p a=a.fits b=b.fits p=plain.fits", "adu"),
        ("calc where(a>0,p,0) a=a.fits p=plain.fits", None),
        ("calc a/p a=a.fits p=plain.fits", None),
        ("calc (a-b)/(a+b) a=a.fits b=b.fits", None),
        ("calc log(a) a=a.fits", None),
        ("divide a.fits b.fits", None),
        ("multiply a.fits b.fits", None),
        ("normalize a.fits", None),
        ("add a.fits 0 --activation tanh", None),
        ("compare a.fits 5 --op gt", None),
    ],
)
def test_a_result_keeps_the_unit_only_while_it_is_in_it(words, unit):
    save_fits("a.fits", STORED, BUNIT="adu")
    save_fits("b.fits", STORED // 2, BUNIT="ADU")
    save_fits("plain.fits", STORED)
    assert fits_result(words)[1].get("BUNIT") == unit


def test_a_unit_goes_into_another_format_unless_its_scale_cannot():
    gdal_write("plain.tif", STORED[None], attributes={"units": ["m"]})
    gdal_write("scaled.tif", STORED[None], attributes={"units": ["m"], "scales": [0.5]})
    assert fits_result("add plain.tif 0")[1]["BUNIT"] == "m"
    assert "BUNIT" not in fits_result("add scaled.tif 0")[1]
    samples, header = fits_result("subtract scaled.tif plain.tif --mixed scale")
    assert (samples.tolist(), header["BUNIT"]) == ([[-5, -10, -15]], "m")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("subtract", ([5, 10, 15], -0.5, 0, "K")),
        ("absdiff", ([5, 10, 15], 0.5, 0, "K")),
        ("subtract --mixed raw", ([5, 10, 15], -0.5, 0, "K")),
        ("subtract --mixed scale", ([-2.5, -5, -7.5], 1, 0, "K")),
        ("subtract --scale 2", ([10, 20, 30], 1, 0, None)),
        ("subtract --offset 1", ([6, 11, 16], 1, 0, None)),
        ("subtract --activation relu", ([5, 10, 15], 1, 0, None)),
    ],
)
def test_a_difference_keeps_the_scale_that_both_rasters_have(words, expected):
    stated = {"scales": [-0.5], "offsets": [273.0], "units": ["K"]}
    gdal_write("a.tif", STORED[None], attributes=stated)
    gdal_write("b.tif", STORED[None] // 2, attributes=stated)
    assert raster_result(f"{words} a.tif b.tif") == expected


def test_a_difference_of_other_scales_has_none():
    gdal_write("a.tif", STORED[None], attributes={"scales": [0.5]})
    gdal_write("b.tif", STORED[None] // 2, attributes={"scales": [0.25]})
    assert raster_result("subtract a.tif b.tif --mixed raw") == ([5, 10, 15], 1, 0, None)


@pytest.mark.parametrize("words", ["compare a.tif b.tif --op gt", "calc a>b a=a.tif b=b.tif"])
def test_a_tiff_mask_marks_missing_input(words):
    gdal_write("a.tif", np.int16([[[-1, 2, 9, 9]]]), nodata=-1)
    gdal_write("b.tif", np.int16([[[5, 5, 5, 5]]]), valid=[[1, 1, 1, 0]])
    assert raster_result(words)[0] == [None, 0, 255, None]
    same(tifffile.imread("out.tif", key=0), np.uint8([[0, 0, 255, 0]]))


def test_combine_counts_its_frames():
    for index in range(3):
        save_fits(f"lights/{index}.fits", NCOMBINE=9)
    save("stack.tif", np.zeros((5, 2, 2, 1), "uint8"))
    assert fits_result("combine lights")[1]["NCOMBINE"] == 3
    assert fits_result("combine stack.tif --select page=1:5")[1]["NCOMBINE"] == 4


# ImageJ


@pytest.mark.parametrize(
    "entries",
    [
        {"cf": 0, "c0": -32768, "c1": 1},
        {"cf": 0, "c0": -3, "c1": 0.5},
        {"cf": 1, "c0": 1, "c1": 2, "c2": 3},
        {"cf": 0, "c0": 5, "vunit": "HU"},
        {"cf": 1, "vunit": "HU"},
        {"cf": 20, "c0": 1, "c1": 2, "vunit": "HU"},
        {"vunit": "HU"},
    ],
    ids=str,
)
def test_a_calibration_that_imagej_ignores_is_not_applied(entries):
    save_imagej("a.tif", **entries)
    same(imgops.calc("a", {"a": "a.tif"}), STORED)
    assert "unit" not in records("info a.tif")[0]["metadata"]


def test_imagej_applies_no_calibration_to_rgb():
    save_imagej("a.tif", rgb := np.uint8([[[1, 2, 3]]]), cf=0, c0=-3, c1=0.5, vunit="HU")
    same(imgops.calc("a", {"a": "a.tif"}), rgb)


@pytest.mark.parametrize("unit", ["HU", "Gray Value"])
def test_a_calibration_is_written_with_the_unit_that_imagej_needs(unit):
    save_imagej("a.tif", cf=0, c0=-1000, c1=0.5, vunit=unit)
    assert imagej_result("add a.tif 0").items() >= {"cf": 0, "c0": -1000, "c1": 0.5, "vunit": unit}.items()
    assert imagej_result("subtract a.tif a.tif").items() >= {"cf": 0, "c0": 0, "c1": 0.5, "vunit": unit}.items()
    assert not imagej_result("add a.tif 1").keys() & {"cf", "vunit"}


def test_a_signed_result_has_the_real_values_in_imagej():
    """ImageJ adds 32768 to signed samples before it applies the function."""
    save_imagej("a.tif", cf=0, c0=-1000, c1=0.5, vunit="HU")
    save_imagej("b.tif", STORED * 2, cf=0, c0=-1000, c1=0.5, vunit="HU")
    entries = imagej_result("subtract a.tif b.tif --dtype int16")
    real = entries["c0"] + entries["c1"] * (tifffile.imread("out.tif") + 32768.0)
    assert real.tolist() == [[-5, -10, -15]] == imgops.calc("x", {"x": "out.tif"}, mixed="scale").tolist()


def test_real_values_keep_imagejs_unit_and_those_under_a_curve_do_not():
    save_imagej("line.tif", cf=0, c0=-1000, c1=0.5, vunit="HU")
    entries = imagej_result("subtract line.tif line.tif --mixed scale")
    assert entries["vunit"] == "HU" and "cf" not in entries
    save_imagej("curve.tif", cf=21, vunit="OD")
    assert not imagej_result("add curve.tif 0 --mixed raw").keys() & {"cf", "vunit"}
    command("add curve.tif 0 -f -o out.tif", code=2)


def test_an_inverted_y_axis_carries_over():
    save_imagej("a.tif", unit="um", inverty=True)
    assert imagej_result("add a.tif 1")["inverty"] is True


@pytest.mark.parametrize(
    ("unit", "per_unit", "resolution_unit", "expected"),
    [("um", 4, "NONE", "µm"), ("um", 40000, "CENTIMETER", "µm"), ("cm", 4, "CENTIMETER", "cm")],
)
def test_imagejs_pixel_size_in_ome(unit, per_unit, resolution_unit, expected):
    resolution = {"resolution": (per_unit, per_unit), "resolutionunit": resolution_unit}
    tifffile.imwrite("a.tif", STORED, imagej=True, metadata={"unit": unit}, **resolution)
    command("add a.tif 0 -o out.ome.tif")
    pixels = tifffile.xml2dict(tifffile.tiffcomment("out.ome.tif"))["OME"]["Image"]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeXUnit"]) == (0.25, expected)
    assert imgops.verdict("a.tif", "out.ome.tif").equal


# Associated alpha


@pytest.mark.parametrize(
    "words",
    [
        "add glow/a.tif 0 -o out/a.exr",
        "add glow 0 --format exr -o out",
        "calc a a=glow/a.tif -o out/a.exr",
        "combine glow/a.tif glow/a.tif -o out/a.exr",
    ],
)
def test_associated_alpha_keeps_its_colour_under_alpha_0_in_an_exr(words):
    glow = save("glow/a.tif", np.float32([[[0.5, 0.25, 2, 0], [0.1, 0.2, 0.3, 0.7]]]), extrasamples=["assocalpha"])
    command(f"{words} --verify")
    same(OpenEXR.File("out/a.exr").channels()["RGBA"].pixels, glow)


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("calc (n-r)/(n+r) n=nir.tif r=red.tif", None),
        ("divide nir.tif red.tif", None),
        ("divide nir.tif nir.tif", "nir"),
        ("multiply nir.tif red.tif --mask", "nir"),
    ],
)
def test_a_ratio_of_two_bands_has_neither_name(words, name):
    for band in ("nir", "red"):
        gdal_write(f"{band}.tif", np.ones((1, 2, 2), "uint16"), attributes={"descriptions": [band]})
    command(f"{words} -o out.tif")
    with rasterio.open("out.tif") as raster:
        assert raster.descriptions == (name,)
