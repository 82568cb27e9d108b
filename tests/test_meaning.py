"""Two numbers meet only if their files say that they mean the same."""

from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import rasterio
from astropy.io import fits
from PIL import Image
from support import load, noise, same, save, save_exr
from support_tiff import gdal_write

import imgops

u8, u16, f32, nan = np.uint8, np.uint16, np.float32, np.nan


def written(verb, *operands, output="out.tif", **options):
    [result] = imgops.run(verb, *operands, output=output, overwrite=True, verify=True, **options)
    assert result.status == "ok", result.message
    return result


def by_gdal(name="out.tif"):
    """Its bands as lists, with None for what is missing."""
    with rasterio.open(name) as file:
        return file.read(masked=True)[:, 0].tolist()


def disagree(a, b, flag):
    with pytest.raises(imgops.OperandError, match=flag):
        imgops.subtract(a, b)
    verdict = imgops.verdict(a, b)
    assert not verdict.equal and flag in verdict.message


def test_places():
    save_exr("a.exr", f32([[[1, 2, 3, 1]]]))
    save_exr("b.exr", f32([[[1, 2, 3, 1]]]), left=5)
    for name, order in (("a.fits", "TOP-DOWN"), ("b.fits", "BOTTOM-UP")):
        fits.writeto(name, u8([[1]]), fits.Header({"ROWORDER": order}))
    for kind in ("exr", "fits"):
        disagree(f"a.{kind}", f"b.{kind}", "--ignore-metadata place")
        assert imgops.verdict(f"a.{kind}", f"b.{kind}", ignore_metadata="place").equal
        assert imgops.verdict(f"a.{kind}", f"b.{kind}", no_geo=True).equal
    assert imgops.verdict("a.fits", u8([[1]])).equal


@pytest.mark.parametrize(
    "grid",
    [
        lambda metres: rasterio.Affine(10, 0, 500000 + metres, 0, -10, 4000000),
        lambda metres: rasterio.Affine(10, 0, 500000, 0, -10, 4000000 - metres),
        lambda metres: rasterio.Affine(10 + metres / 100, 0, 500000, 0, -10, 4000000),
    ],
    ids=["moved east", "moved south", "stretched"],
)
def test_grids_may_be_a_thousandth_of_a_pixel_apart_and_no_more(grid):
    for name, metres in ("a.tif", 0), ("near.tif", 0.009), ("far.tif", 0.011):
        gdal_write(name, np.ones((1, 100, 100), u8), transform=grid(metres))
    assert imgops.verdict("a.tif", "near.tif").equal
    disagree("a.tif", "far.tif", "--ignore-metadata place")


def test_units_and_their_real_values():
    gdal_write("a.tif", u16([[[1000, 3000]]]), attributes={"scales": [1e-4]})
    gdal_write("b.tif", u16([[[2000, 4000]]]), attributes={"scales": [1e-4], "offsets": [-0.1]})
    disagree("a.tif", "b.tif", "--mixed")
    assert imgops.verdict("a.tif", "b.tif", mixed="scale", verify=True).equal
    same(imgops.add("a.tif", "b.tif", mixed="scale", verify=True), f32([[0.1, 0.3]]) * 2)
    same(imgops.subtract("b.tif", "a.tif", mixed="raw"), u16([[1000, 1000]]))
    with pytest.raises(imgops.OperandError, match="offset would not cancel"):
        imgops.divide("b.tif", "b.tif")


def test_rasters_without_a_scale_still_match_full_scales():
    gdal_write("a.tif", u16([[[65535]]]))
    gdal_write("b.tif", u8([[[254]]]))
    same(imgops.subtract("a.tif", "b.tif", mixed="scale"), u16([[257]]))


def test_pnm_maximum_values():
    Path("a.pgm").write_text("P2 1 1 1000 500")
    Path("b.pgm").write_text("P2 1 1 4000 500")
    disagree("a.pgm", "b.pgm", "--mixed")
    same(imgops.subtract("a.pgm", "b.pgm", mixed="scale", verify=True), f32([[0.375]]))


def test_channels_in_another_order():
    gdal_write("a.tif", u16([[[1]], [[7]]]), attributes={"descriptions": ["red", "nir"]})
    gdal_write("b.tif", u16([[[7]], [[1]]]), attributes={"descriptions": ["nir", "red"]})
    disagree("a.tif", "b.tif", "--select c=red,nir")
    assert imgops.verdict("a.tif", "b.tif", select="c=red,nir").equal


def test_colour_spaces_matter_only_to_a_verdict():
    for name, space in (("a.png", "srgb"), ("b.png", "adobergb")):
        save(name, noise(), icc_profile=imagecodecs.cms_profile(space))
    save("plain.png", noise())
    assert "colour spaces" in imgops.verdict("a.png", "b.png").message
    assert imgops.verdict("a.png", "b.png", mixed="raw").equal and imgops.verdict("plain.png", "b.png").equal
    assert not imgops.absdiff("a.png", "b.png").any()


def test_a_mask_marks_samples_missing_and_spares_every_value():
    gdal_write("a.tif", u8([[[9, 250, 0, 5]]]), valid=[[0, 1, 1, 1]])
    gdal_write("b.tif", u8([[[5, 5, 5, 7]]]), nodata=7)
    assert written("add", "a.tif", "b.tif").clipped == 0 and by_gdal() == [[None, 255, 5, None]]
    assert written("normalize", "a.tif").measured == {"low": 0, "high": 250}
    assert imgops.verdict("a.tif", u8([[9, 250, 0, 5]]), verify=True).differing == 1
    assert imgops.verdict("a.tif", u8([[9, 250, 0, 5]]), no_geo=True).equal


def test_a_nodata_value_that_is_asked_for_takes_the_place_of_a_mask():
    gdal_write("a.tif", u8([[[9, 20]]]), valid=[[0, 1]])
    written("add", "a.tif", 1, nodata=200)
    with rasterio.open("out.tif") as file:
        assert (file.nodata, file.read().tolist()) == (200, [[[200, 21]]])
        assert file.mask_flag_enums == ([rasterio.enums.MaskFlags.nodata],)


def test_bands_that_are_missing_alone_stay_so_beside_a_mask():
    gdal_write("a.tif", u8([[[1, 1]], [[1, 1]]]), valid=[[0, 1]])
    gdal_write("b.tif", u8([[[2, 2]], [[2, 0]]]), nodata=0)
    written("add", "a.tif", "b.tif")
    same(imgops.compare("out.tif", -1, op="gt"), u8([[[0, 0], [255, 0]]]))


@pytest.mark.parametrize(
    ("verb", "b", "options", "expected", "nodata", "clipped"),
    [
        ("add", 0, {}, [None, 255, 7], 0, 0),
        ("add", 1, {}, [None, 254, 8], 255, 1),
        ("add", 1, {"nodata": 8}, [None, 255, 9], 8, 2),
        ("add", 1, {"nodata": 8, "dtype": "float32"}, [None, 256, 8 - 2**-16], 8, 1),
        ("multiply", "mask.png", {"mask": True}, [None, 255, None], 0, 0),
    ],
)
def test_the_nodata_value_of_a_result(verb, b, options, expected, nodata, clipped):
    gdal_write("a.tif", u8([[[0, 255, 7]]]), nodata=0)
    save("mask.png", u8([[1, 1, 0]]))
    result = written(verb, "a.tif", b, **options)
    with rasterio.open("out.tif") as out:
        assert (by_gdal(), out.nodata, result.clipped) == ([expected], nodata, clipped)


def exr_pixels(name):
    return OpenEXR.File(name).channels()["RGBA"].pixels


def test_straight_and_premultiplied_alpha_are_converted_both_ways():
    straight = save("straight.tif", f32([[[1, 0.5, 3, 0.25]]]), extrasamples=["unassalpha"])
    written("add", "straight.tif", 0, output="out.exr")
    same(exr_pixels("out.exr"), f32([[[0.25, 0.125, 0.75, 0.25]]]))
    assert imgops.verdict("straight.tif", "out.exr", verify=True).equal
    written("multiply", "out.exr", 80, dtype="uint8", output="out.png")
    same(load("out.png"), u8(straight * [80, 80, 80, 256]))


def test_an_exr_survives_tiff_with_its_glow_and_counts_it_lost_in_png():
    save_exr("a.exr", f32([[[0.1, 0.2, 0.3, 0.7], [0.5, 0, 0.25, 0]]]))
    written("add", "a.exr", 0)
    assert imgops.verdict("a.exr", "out.tif").equal
    assert written("multiply", "a.exr", 255, dtype="uint8", output="out.png").clipped == 2


def test_an_exrs_array_is_written_back_as_it_is():
    pixels = save_exr("a.exr", f32([[[0.25, 0, 1, 0.5]]]))
    imgops.write("out.exr", imgops.read("a.exr"))
    same(exr_pixels("out.exr"), pixels)


def test_alpha_of_an_exr_adds_up_and_is_weighed():
    save_exr("a.exr", f32([[[0.5, 0, 0, 0.25], [1, 0, 0, 0.75]]]))
    save("weight.png", u8([[255, 0]]))
    same(imgops.add("a.exr", "a.exr", verify=True), f32([[[1, 0, 0, 0.5], [2, 0, 0, 1]]]))
    for options in ({}, {"mask": True}, {"to_alpha": True}):
        same(imgops.multiply("a.exr", "weight.png", verify=True, **options), f32([[[0.5, 0, 0, 0.25], [0, 0, 0, 0]]]))


def test_to_alpha():
    rgb, weight = save("a.png", noise((1, 2, 3))), save("weight.png", u8([[255, 51]]))
    save("as-rgb.png", np.dstack([weight] * 3))
    save("coloured.png", noise((1, 2, 3)) | 128)
    for b in ("weight.png", "as-rgb.png"):
        same(imgops.multiply("a.png", b, to_alpha=True, verify=True), np.dstack([rgb, weight]))
    same(imgops.multiply(u16([[[7, 1000]]]), "1/4", to_alpha=True, verify=True), u16([[[7, 250]]]))
    same(imgops.multiply(u8([[7, 8]]), u8([[3, 0]]), to_alpha=True, mask=True), u8([[[7, 255], [8, 0]]]))
    with pytest.raises(imgops.OperandError, match=r"coloured\.png has colours"):
        imgops.multiply("a.png", "coloured.png", to_alpha=True)


def test_likely_mistakes_are_refused_until_their_flag():

    labels = Image.fromarray(u8([[0, 1]]))
    labels.putpalette([0, 0, 0, 200, 0, 0])
    labels.save("labels.png")
    with pytest.raises(imgops.OperandError, match="--palette-index"):
        imgops.compare("labels.png", 1, op="eq")
    same(imgops.compare("labels.png", 1, op="eq", palette_index=True), u8([[0, 255]]))
    with pytest.raises(imgops.OperandError, match="--dtype float32"):
        imgops.divide(u8([200]), 100)
    same(imgops.divide(u8([200]), 100, rounding="even"), u8([2]))
    with pytest.raises(imgops.OperandError, match="--page 1"):
        imgops.read("labels.png", page=1)


@pytest.mark.parametrize(
    ("a", "flat", "dark", "scaled"),
    [
        (u16([[771, 1285]]), u16([[900, 900]]), u8([[1, 1]]), u16([[514, 1028]])),
        (u8([[60, 70]]), f32([[0.8, 0.8]]), f32([[0.2, 0.2]]), u8([[9, 19]])),
        (f32([[0.5, 1]]), u8([[200, 200]]), u8([[51, 51]]), f32([[0.3, 0.8]])),
    ],
)
def test_a_dark_of_another_depth(a, flat, dark, scaled):
    with pytest.raises(imgops.OperandError, match="--mixed"):
        imgops.normalize(a, method="flatfield", flat=flat, dark=dark)
    same(imgops.normalize(a, method="flatfield", flat=flat, dark=dark, mixed="scale", verify=True), scaled)


def test_a_flat_needs_a_dark_of_its_own_exposure():
    frames = {"a": ([600, 1100], 60), "dark": ([100, 100], 60), "flat": ([1010, 2010], 2), "bias": ([10, 10], 2)}
    for name, (row, seconds) in frames.items():
        fits.writeto(f"{name}.fits", f32([row]), fits.Header({"EXPTIME": seconds}))
    options = {"method": "flatfield", "flat": "flat.fits", "dark": "dark.fits", "verify": True}
    with pytest.raises(imgops.OperandError, match="--flat-dark"):
        imgops.normalize("a.fits", **options)
    for flat_dark in ("bias.fits", 10):
        same(imgops.normalize("a.fits", flat_dark=flat_dark, **options), f32([[750, 750]]))


def test_a_lossy_mask_is_on_from_half():
    square = np.zeros((24, 24), u8)
    square[5:17, 3:13] = 1
    save("mask.jpg", square * 255, quality=60)
    save("dim.jpg", square * 60)
    assert imgops.read("mask.jpg")[square == 0].any()
    same(imgops.multiply(np.ones_like(square), "mask.jpg", mask=True, verify=True), square)
    with pytest.raises(imgops.OperandError, match=r"dim\.jpg .* half"):
        imgops.verdict(square, square, ignore="dim.jpg")


def test_files_in_other_units_share_no_statistics():
    Path("in").mkdir()
    gdal_write("in/a.tif", u16([[[1, 2]]]), attributes={"scales": [0.5]})
    gdal_write("in/b.tif", u16([[[1, 2]]]))
    with pytest.raises(imgops.OperandError, match="real values"):
        imgops.run("normalize", "in", shared=True, output="out", jobs=1)


def scaled(name, bands, scale, offset=0.0):
    gdal_write(name, bands, attributes={"scales": [scale], "offsets": [offset]})


def test_a_raster_with_a_scale_is_no_weight():
    for name in ("a.tif", "b.tif"):
        scaled(name, u16([[[2000, 6000]]]), 1e-4, -0.1)
    with pytest.raises(imgops.OperandError, match="--mixed scale"):
        imgops.multiply("a.tif", "b.tif")
    np.testing.assert_allclose(imgops.multiply("a.tif", "b.tif", mixed="scale", verify=True), [[0.01, 0.25]], 1e-6)
    weighted = imgops.multiply("a.tif", u8([[255, 51]]), mixed="scale", verify=True)
    np.testing.assert_allclose(weighted, f32([[0.1, 0.1]]), 1e-6, strict=True)


def test_real_values_are_told_apart_where_float32_cannot():
    scaled("a.tif", np.int16([[[1]]]), 1e-5, 1000)
    scaled("b.tif", np.int16([[[3]]]), 1e-5, 1000)
    assert not imgops.verdict("a.tif", "b.tif", mixed="scale", verify=True)
    same(imgops.compare("a.tif", "b.tif", op="lt", mixed="scale", verify=True), u8([[255]]))
    np.testing.assert_allclose(imgops.subtract("b.tif", "a.tif", mixed="scale", verify=True), f32([[2e-5]]), 1e-6)


def test_a_netpbm_weight_is_white_at_its_maximum_value():
    Path("weight.pgm").write_text("P2 2 1 100 100 50\n")
    same(imgops.multiply(u8([[200, 200]]), "weight.pgm", verify=True), u8([[200, 100]]))


def test_a_masks_nodata_of_0_is_off_and_any_other_is_unknown():
    gdal_write("a.tif", u8([[[7, 255, 7]]]))
    gdal_write("zero.tif", u8([[[0, 1, 1]]]), nodata=0)
    gdal_write("other.tif", u8([[[0, 1, 9]]]), nodata=9)
    written("multiply", "a.tif", "zero.tif", mask=True)
    assert by_gdal() == [[0, 255, 7]]
    written("multiply", "a.tif", "other.tif", mask=True)
    assert by_gdal()[0][::2] == [0, None]
    assert imgops.verdict("a.tif", u8([[7, 0, 0]]), ignore=["other.tif"], verify=True).differing == 1


def test_a_mask_to_ignore_must_lie_where_a_does():
    for name, order in (("a.fits", "TOP-DOWN"), ("mask.fits", "BOTTOM-UP")):
        fits.writeto(name, u8([[1], [0]]), fits.Header({"ROWORDER": order}))
    with pytest.raises(imgops.OperandError, match=r"--ignore.*row orders"):
        imgops.verdict("a.fits", "a.fits", ignore=["mask.fits"])
    assert imgops.verdict("a.fits", "a.fits", ignore=["mask.fits"], no_geo=True)


def test_samples_that_both_lack_are_in_no_mean():
    gdal_write("a.tif", u8([[[0, 0, 10, 20]]]), nodata=0)
    gdal_write("b.tif", u8([[[0, 0, 14, 24]]]), nodata=0)
    verdict = imgops.verdict("a.tif", "b.tif", require=["mae<=3"], verify=True)
    assert (verdict.equal, verdict.mae, verdict.rmse) == (False, 4, 4)


def test_nan_equals_nan_though_only_one_file_calls_it_nodata():
    gdal_write("a.tif", f32([[[nan, nan, 1]]]), nodata=nan)
    assert imgops.verdict("a.tif", f32([[nan, 0, 1]]), verify=True).differing == 1


def test_an_allowance_is_for_all_the_parts_together():
    for name, value in (("a.fits", 0), ("b.fits", 1)):
        parts = [fits.ImageHDU(u8([[value, 5]]), name=part) for part in ("SCI", "ERR")]
        fits.HDUList([fits.PrimaryHDU(), *parts]).writeto(name)
    passes = [imgops.verdict("a.fits", "b.fits", allow=allow).equal for allow in (1, 2, "49%", "50%")]
    assert passes == [False, True, False, True]


def test_an_opaque_exr_plus_an_element_has_no_holes():
    save_exr("plate.exr", np.full((1, 2, 3), 0.25, f32))
    save_exr("element.exr", f32([[[0.5, 0.5, 0.5, 0.5], [0, 0, 0, 0]]]))
    same(imgops.add("plate.exr", "element.exr", verify=True), f32([[[0.75, 0.75, 0.75, 1], [0.25, 0.25, 0.25, 1]]]))


@pytest.mark.parametrize("matte", [[51], [51, 51, 51], [255, 51], [255, 255, 255, 51]], ids=str)
@pytest.mark.parametrize("to_alpha", [False, True])
def test_a_matte_scales_an_exrs_colour_and_alpha_however_it_is_saved(matte, to_alpha):
    save_exr("a.exr", f32([[[0.5, 0.25, 0, 0.5]]]))
    save("matte.png", u8([[matte]]))
    result = imgops.multiply("a.exr", "matte.png", to_alpha=to_alpha, verify=True)
    np.testing.assert_allclose(result, [[[0.1, 0.05, 0, 0.1]]], 1e-6)


def test_a_flats_dark_must_have_the_flats_depth():
    frames = {"flat": u16([[60000, 30000]]), "flat_dark": u8([[10, 10]])}
    with pytest.raises(imgops.OperandError, match=r"uint16 but .* uint8"):
        imgops.normalize(u8([[100, 50]]), method="flatfield", **frames)


def test_a_dark_must_have_as_units():
    scaled("a.tif", u16([[[2000, 6000]]]), 1e-4, -0.1)
    scaled("dark.tif", u16([[[10, 10]]]), 1e-4)
    with pytest.raises(imgops.OperandError, match=r"its dark dark\.tif has"):
        imgops.normalize("a.tif", method="flatfield", flat="a.tif", dark="dark.tif")


def test_bands_called_b_g_r_are_not_a_plain_pictures():
    rgb = save("rgb.png", noise())
    gdal_write("bgr.tif", np.moveaxis(rgb[..., ::-1], -1, 0), attributes={"descriptions": list("BGR")})
    assert "--select c=B,G,R" in imgops.verdict("bgr.tif", "rgb.png").message
    assert imgops.verdict("bgr.tif", "rgb.png", select=["c=R,G,B"])


def test_gdal_sees_every_missing_sample_where_a_mask_meets_nodata():
    gdal_write("a.tif", u8([[[1, 2, 3]], [[4, 5, 6]]]), valid=[[True, True, False]])
    gdal_write("b.tif", u8([[[0, 1, 1]], [[1, 1, 1]]]), nodata=0)
    written("add", "a.tif", "b.tif")
    assert by_gdal() == [[None, 3, None], [5, 6, None]]
