"""What a pair must meet to pass, and which place in the file a failure names."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from support import geotags, save, save_stack
from support_batch import command, records
from support_tiff import gdal_write

import imgops

u8, f32 = np.uint8, np.float32
A = np.full((10, 10), 100, u8)
ONE_PIXEL_OFF_BY_10 = A + (np.arange(100) == 0).reshape(10, 10).astype(u8) * 10  # its MAE is 0.1


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({"require": "mae<=0.2"}, True),
        ({"require": "mae<=0.2", "tolerance": 10}, True),
        ({"require": "mae<=0.2", "tolerance": 9}, False),
        ({"require": "mae<=0.2", "tolerance": 0}, False),
        ({"require": "mae<=0.05", "tolerance": 10}, False),
        ({"require": "mae<=0.2", "rtol": 0.1}, True),
        ({"require": "mae<=0.2", "rtol": 0.09}, False),
        ({"require": "mae<=0.2", "allow": 1}, True),
        ({"require": "mae<=0.2", "allow": 0}, False),
        ({"require": "mae<=0.05", "allow": 1}, False),
    ],
)
def test_a_requirement_is_a_further_condition(options, passes):
    assert imgops.verdict(A, ONE_PIXEL_OFF_BY_10, verify=True, **options).equal == passes


@pytest.mark.parametrize(
    ("flags", "rule", "code"),
    [
        ("--allow 0", 'require = ["mae<=0.2"]', 1),
        ("--require mae<=0.05", "allow = 1", 1),
        ("--require mae<=0.05", "allow = 1\nrequire = []", 0),
        ("--tolerance 2", 'allow = "100%"\nrequire = ["mae<=0.2"]', 0),
    ],
)
def test_a_rule_adds_its_condition_to_the_flags(flags, rule, code):
    save("a/x.png", A)
    save("b/x.png", ONE_PIXEL_OFF_BY_10)
    Path("rules.toml").write_text(f'[[rule]]\nmatch = "*"\n{rule}\n')
    command(f"compare a b --rules rules.toml {flags}", code=code)


@pytest.mark.parametrize(("a", "b"), [(1, np.nan), (np.nan, 1), (1, np.inf), (np.inf, -np.inf), (np.nan, np.inf)])
def test_allow_forgives_no_nan_or_infinity(a, b):
    verdict = imgops.verdict(f32([a, 0]), f32([b, 0]), allow="100%", verify=True)
    assert not verdict.equal and "never forgiven" in verdict.message
    assert imgops.verdict(f32([a, 0]), f32([a, 5]), allow=1)


def test_allow_forgives_no_missing_sample():
    save("a.tif", np.int16([[1, 2]]), extratags=geotags(-9))
    save("b.tif", np.int16([[1, -9]]), extratags=geotags(-9))
    assert not imgops.verdict("a.tif", "b.tif", allow=2)
    assert imgops.verdict("a.tif", "b.tif", ignore=[(1, 0, 1, 1)])


def test_allow_forgives_no_nan_in_a_later_part():
    for name, value in ("a.fits", 1), ("b.fits", np.nan):
        parts = [fits.ImageHDU(f32([[0, 0]]), name="SCI"), fits.ImageHDU(f32([[0, value]]), name="ERR")]
        fits.HDUList([fits.PrimaryHDU(), *parts]).writeto(name)
    assert not imgops.verdict("a.fits", "b.fits", allow="100%")


def test_allow_is_granted_once_for_all_parts():
    for name, value in ("a.fits", 0), ("b.fits", 1):
        parts = [fits.ImageHDU(f32([[0, value]]), name=part) for part in ("SCI", "ERR")]
        fits.HDUList([fits.PrimaryHDU(), *parts]).writeto(name)
    assert [imgops.verdict("a.fits", "b.fits", allow=count).equal for count in (1, 2)] == [False, True]


def test_a_real_tolerance_on_a_scaled_raster_needs_its_real_values():
    gdal_write("a.tif", np.uint16([[[100]]]), attributes={"scales": [0.5]})
    gdal_write("b.tif", np.uint16([[[104]]]), attributes={"scales": [0.5]})
    with pytest.raises(imgops.OperandError, match="--mixed scale"):
        imgops.verdict("a.tif", "b.tif", tolerance="2real")
    assert imgops.verdict("a.tif", "b.tif", tolerance="2real", mixed="scale")


def test_two_quantizations_need_a_unit_for_the_tolerance():
    def verdict(tolerance):  # of the real values 1 and 1.25
        return imgops.verdict(u8([2]), u8([5]), quant_a=(0.5, 0), quant_b=(0.25, 0), tolerance=tolerance, verify=True)

    with pytest.raises(imgops.OperandError, match=r"1step .* 1real"):
        verdict(1)
    assert [verdict(each).equal for each in (0, "1step", "0.25real", "0.2real")] == [False, True, True, False]


def test_real_values_under_one_quantization():
    quantized = {"quant_a": (0.5, 0), "quant_b": (0.5, 0), "verify": True}
    assert not imgops.verdict(u8([2]), u8([4]), tolerance=1, **quantized)
    assert imgops.verdict(u8([2]), u8([4]), tolerance="1real", **quantized)


def test_float32_does_not_merge_quantized_samples():
    quantized = {"quant_a": (0.5, 0), "quant_b": (0.5, 0), "verify": True}
    assert not imgops.verdict(np.int32([2**30]), np.int32([2**30 + 1]), **quantized)


def test_float32_does_not_merge_scaled_fits_samples():
    for name, last in ("a.fits", 1), ("b.fits", 2):
        hdu = fits.PrimaryHDU(np.int16([[0, last]]))
        hdu.header.update(BSCALE=1e-3, BZERO=1e6)
        hdu.writeto(name)
    assert imgops.verdict("a.fits", "b.fits", verify=True).differing == 1


def test_float32_does_not_merge_the_scaled_samples_of_one_reference_for_a_folder():
    Path("in").mkdir()
    for name, last in ("reference.fits", 1), ("in/other.fits", 2), ("in/same.fits", 1):
        hdu = fits.PrimaryHDU(np.int16([[0, last]]))
        hdu.header.update(BSCALE=1e-3, BZERO=1e6)
        hdu.writeto(name)
    found = [(record["a"], record["differing"]) for record in records("compare in reference.fits", code=1)]
    assert found == [("in/other.fits", 1), ("in/same.fits", 0)]


def test_a_tolerance_under_1_adds_to_rtol_on_an_integer_image():
    save("a.png", u8([[100, 100]]))
    save("b.png", u8([[101, 102]]))
    assert "--tolerance 50%" in command("compare a.png b.png --tolerance 0.5", code=2).stderr
    assert records("compare a.png b.png --tolerance 0.5 --rtol 0.006", code=1)[0]["differing"] == 1


@pytest.mark.parametrize("options", [{}, {"mixed": "scale"}])
def test_float32_does_not_merge_scaled_raster_samples(options):
    for name, last in ("a.tif", 1), ("b.tif", 2):
        gdal_write(name, np.int16([[[0, last]]]), attributes={"scales": [1e-3], "offsets": [1e6]})
    assert imgops.verdict("a.tif", "b.tif", verify=True, **options).differing == 1


def test_a_selection_does_not_renumber_the_plane():
    stack = save_stack("a.ome.tif", np.zeros((4, 3, 2, 2), u8), "TC").copy()
    stack[2, 2, 1, 0] = 9
    save_stack("b.ome.tif", stack, "TC")
    for selection in ("--select t=1:3", "--select t=2", "--select t=3,2 --select c=2,0"):
        assert "x=0, y=1, channel 2, t=2" in command(f"compare a.ome.tif b.ome.tif {selection}", code=1).text


def test_a_selection_does_not_renumber_a_tensors_index():
    tensor = save("a.npy", np.zeros((4, 2, 2, 3), f32)).copy()
    tensor[2, 1, 0, 2] = 9
    save("b.npy", tensor)
    [record] = records("compare a.npy b.npy --select page=1:3 --select c=1:", code=1)
    assert record["worst"]["index"] == [2, 1, 0, 2]
