"""Commands that would give an exact but useless result are refused, and their advice works."""

import shlex

import numpy as np
import pytest
from astropy.io import fits
from PIL import Image
from support import load, same, save, save_exr
from support_batch import command, refused
from support_tiff import gdal_write

import imgops

u8, f32 = np.uint8, np.float32


def advised_command(words):
    """The arguments of the imgops command that ends the message of a refusal."""
    return shlex.split(command(words, code=2).stderr.rpartition(" imgops ")[2])


def test_a_threshold_on_a_scaled_raster_needs_its_units():
    gdal_write("a.tif", np.uint16([[[1000, 5000]]]), attributes={"scales": [1e-4]})
    refused("compare a.tif 0.3 --op gt -o out.tif", "a.tif", "--mixed raw", "--mixed scale")
    same(imgops.compare("a.tif", 0.3, op="gt", mixed="scale", verify=True), u8([[0, 255]]))
    same(imgops.compare("a.tif", 0.3, op="gt", mixed="raw", verify=True), u8([[255, 255]]))


@pytest.mark.parametrize("formula", ["x == 2", "x != 2", "where(x + 0 == 2, 1, 0)"])
def test_equality_of_a_palettes_colours_is_refused(formula):
    labels = Image.fromarray(u8([[0, 1, 2]]), "P")
    labels.putpalette([0, 0, 0, 2, 200, 0, 0, 0, 200])
    labels.save("labels.png")
    with pytest.raises(imgops.OperandError, match=r"labels\.png.*--palette-index.*--mixed raw"):
        imgops.calc(formula, {"x": "labels.png"})
    same(imgops.calc("x == 2", {"x": "labels.png"}, palette_index=True), u8([[0, 0, 255]]))
    assert imgops.calc("x == 2", {"x": "labels.png"}, mixed="raw")[0, 1].tolist() == [255, 0, 0]
    assert imgops.calc("x > 100", {"x": "labels.png"})[0, 2].tolist() == [0, 0, 255]


def test_adding_a_transparent_logo_shows_how_to_lay_it_over():
    save("photo.png", np.full((1, 3, 3), 100, u8))
    save("it's.png", u8([[[200, 0, 100, 255], [200, 0, 100, 51], [200, 0, 100, 0]]]))
    refused("add photo.png it's.png -o out.png", "it's.png", "--alpha-channel")
    command("", *advised_command("add photo.png it's.png -o out.png"), "--verify", "-o", "over.png")
    same(load("over.png"), u8([[[200, 0, 100], [120, 80, 100], [100, 100, 100]]]))
    same(imgops.add("photo.png", "it's.png", alpha_channel="drop"), u8([[[255, 100, 200]] * 3]))
    assert imgops.add("photo.png", "it's.png", alpha_channel="keep")[0, :, 3].tolist() == [255, 51, 0]


@pytest.mark.parametrize(("photo", "logo"), [(257, 1), (1, 257)])
def test_the_formula_for_compositing_serves_mixed_depths(photo, logo):
    def deepened(samples, factor):
        return np.array(samples, "uint8" if factor == 1 else "uint16") * factor

    save("photo.png", deepened([[[100, 100, 100]]], photo))
    save("logo.png", deepened([[[200, 0, 100, 51]]], logo))
    command("", *advised_command("add photo.png logo.png --mixed scale -o out.png"), "-o", "over.png")
    same(load("over.png"), deepened([[[120, 80, 100]]], 257))


def test_adding_premultiplied_light_is_ordinary():
    save_exr("plate.exr", f32([[[0.25, 0.25, 0.25]]]))
    save_exr("glow.exr", f32([[[0.5, 0, 0, 0]]]))
    assert imgops.add("plate.exr", "glow.exr")[0, 0, :3].tolist() == [0.75, 0.25, 0.25]


def test_adding_an_opaque_image_with_alpha_is_ordinary():
    save("photo.png", u8([[[100, 100, 100]]]))
    save("opaque.png", u8([[[1, 2, 3, 255]]]))
    same(imgops.add("photo.png", "opaque.png"), u8([[[101, 102, 103, 255]]]))


@pytest.mark.parametrize(
    "words", ["compare a.png a.png", "compare a.png b.png", "compare a.png b.png --op ne -o m.png"]
)
def test_a_fraction_is_no_tolerance_for_integer_images(words):
    save("a.png", u8([[100]]))
    save("b.png", u8([[110]]))
    refused(f"{words} --tolerance 0.05", "a.png", "--tolerance 5%")
    command(f"{words} --tolerance 5%")


def test_where_a_fraction_is_a_tolerance():
    save("a.png", u8([[100]]))
    save("a.tif", f32([[0.5]]))
    assert imgops.verdict("a.png", "a.png", tolerance=0.5, rtol=0.01)
    assert imgops.verdict("a.png", 100.25, tolerance=0.5)
    assert imgops.verdict("a.tif", "a.tif", tolerance=0.05)
    assert imgops.verdict(u8([1]), u8([1]), tolerance=1e-5)
    parts = [fits.ImageHDU(f32([[0.5]]), name="SCI"), fits.ImageHDU(np.int16([[4]]), name="DQ")]
    fits.HDUList([fits.PrimaryHDU(), *parts]).writeto("parts.fits")
    assert imgops.verdict("parts.fits", "parts.fits", tolerance=1e-5)


@pytest.mark.parametrize(
    ("words", "percentage"),
    [
        ("add a.png 0.2", "20%"),
        ("subtract a.png 0.4", "40%"),
        ("add a.png 0.9 --rounding floor", "90%"),
        ("add a.png 0.1,0,0.2", "10%,0%,20%"),
    ],
)
def test_a_number_that_is_always_rounded_away_is_refused(words, percentage):
    save("a.png", u8([[[1, 2, 3]]]))
    refused(f"{words} -o out.png", "a.png", percentage, "--dtype float32")


@pytest.mark.parametrize(
    ("number", "options", "expected"),
    [
        (0, {}, [1, 2]),
        (0.5, {}, [2, 2]),
        (0.25, {"dtype": "float32"}, [1.25, 2.25]),
        (0.25, {"scale": 4}, [5, 9]),
        (-0.25, {"rounding": "floor"}, [0, 1]),
    ],
)
def test_a_fraction_that_can_change_a_sample_is_added(number, options, expected):
    save("a.png", u8([[1, 2]]))
    assert imgops.add("a.png", number, **options).tolist() == [expected]


def test_a_tensor_takes_any_number():
    same(imgops.add(u8([1, 2]), 0.25), u8([1, 2]))


@pytest.mark.parametrize(("dtype", "expected"), [("uint8", [44, 255, 200]), ("int8", [44, -1, -56])])
def test_floats_do_not_wrap_but_the_advised_formula_does(dtype, expected):
    save("a.tif", f32([[300.2, -1, 200]]))
    advice = advised_command(f"add a.tif 0 --dtype {dtype} --overflow wrap -o out.tif")
    command("", *(word.replace("FILE", "a.tif") for word in advice), "--verify", "-o", "out.tif")
    same(load("out.tif"), np.array([expected], dtype))


def test_a_formula_in_floats_does_not_wrap():
    with pytest.raises(imgops.OperandError, match="% 256"):
        imgops.calc("a * 1.5", {"a": u8([200])}, dtype="uint8", overflow="wrap")
    same(imgops.calc("a * 2", {"a": u8([200])}, dtype="uint8", overflow="wrap"), u8([144]))


def test_a_boolean_array_is_1_and_0_in_a_formula():
    mask, values = save("mask.npy", np.array([True, False])), np.uint16([1000, 2000])
    np.savez("mask.npz", mask)
    for operand in (mask, "mask.npy", "mask.npz"):
        same(imgops.calc("v * m", {"v": values, "m": operand}, verify=True), np.uint16([1000, 0]))
        assert imgops.calc("m + m", {"m": operand}, verify=True).tolist() == [2, 0]
    assert imgops.calc("v * m", {"v": f32([0.5, 2]), "m": mask}).tolist() == [0.5, 0]


def test_so_is_a_boolean_tensor(torch):
    assert imgops.calc("m + m", {"m": torch.tensor([True, False])}).tolist() == [2, 0]
