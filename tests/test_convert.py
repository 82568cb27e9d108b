"""`convert`; a number as A; and the type of a result in a format that has no floats."""

from fractions import Fraction

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from support import FLOATS, INTEGERS, VERBS, load, noise, same, save, save_exr
from support_batch import command, refused
from support_tiff import gdal_write

import imgops

u8, u16, f32 = np.uint8, np.uint16, np.float32


# convert


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_convert_keeps_every_bit(dtype):
    samples = noise((4, 5), dtype)
    if dtype in FLOATS:
        samples[0, :4] = -0.0, np.nan, np.inf, np.finfo(dtype).smallest_subnormal
    save("a.tif", samples)
    command("convert a.tif --verify -o out.npy")
    assert load("out.npy").tobytes() == samples.tobytes()


def test_convert_a_folder_with_a_selection():
    a = save("in/sub/x.png", noise((4, 5, 4)))
    command("convert in --select c=G --format tif -o out/")
    same(load("out/sub/x.tif"), a[..., 1])
    [result] = imgops.run("convert", "in/sub/x.png", output="rgba.tif", verify=True)
    same(load(result.output), a)


def test_convert_keeps_a_rasters_place_scale_and_nodata():
    gdal_write("a.tif", u16([[[0, 5000]]]), nodata=0, attributes={"scales": [1e-4]})
    command("convert a.tif --compression zstd --verify -o out.tif")
    with rasterio.open("a.tif") as a, rasterio.open("out.tif") as out:
        assert (out.transform, out.scales, out.nodata, out.read().tolist()) == (a.transform, (1e-4,), 0, [[[0, 5000]]])
    command("convert a.tif --mixed scale --verify -o real.tif")
    with rasterio.open("real.tif") as real:
        assert (real.read(1, masked=True).tolist(), real.scales) == ([[None, 0.5]], (1,))


def test_a_type_that_would_clip_is_refused_until_an_option_says_what_is_meant():
    save("a.png", u16([[0, 200, 514, 65535]]))
    refused("convert a.png --dtype uint8 -o out.png", "a.png", "0 to 65535", "--mixed scale", "--overflow saturate")
    for flag, expected in {"--mixed scale": [0, 1, 2, 255], "--overflow saturate": [0, 200, 255, 255]}.items():
        assert command(f"convert a.png --dtype uint8 {flag} --verify -f -o out.png").stderr == ""
        same(load("out.png"), u8([expected]))


def test_values_that_fit_a_narrower_type_are_kept():
    save("labels.png", u16([[0, 3, 255]]))
    command("convert labels.png --dtype uint8 --verify -o out.png")
    same(load("out.png"), u8([[0, 3, 255]]))


@pytest.mark.parametrize(
    ("samples", "dtype"), [(np.int16([[-1, 5]]), "uint8"), (f32([[7, 255.6]]), "uint8"), (f32([[1e5, 2]]), "float16")]
)
def test_values_without_a_full_scale_are_sent_to_normalize(samples, dtype):
    save("a.tif", samples)
    refused(f"convert a.tif --dtype {dtype} -o out.tif", "would clip", f"imgops normalize with --dtype {dtype}")


def test_floats_come_out_neither_black_nor_white():
    save("render.tif", f32([[0, 0.2, 1]]))
    refused("convert render.tif --dtype uint8 -o out.png", "black", "--mixed scale", "--mixed raw")
    command("convert render.tif --dtype uint8 --mixed raw -o raw.png")
    same(load("raw.png"), u8([[0, 0, 1]]))
    command("convert render.tif --mixed scale --verify -o out.png")
    same(load("out.png"), u16([[0, 13107, 65535]]))
    save("heights.tif", f32([[0, 900, 3000]]))
    refused("convert heights.tif --dtype uint8 --mixed scale -o white.png", "heights.tif", "normalize")


def test_widening_says_that_the_brightness_changes():
    save("a.png", u8([[0, 1, 255]]))
    assert "--mixed scale" in command("convert a.png --dtype uint16 -o kept.png").stderr
    same(load("kept.png"), u16([[0, 1, 255]]))
    assert command("convert a.png --dtype uint16 --mixed scale --verify -o bright.png").stderr == ""
    same(load("bright.png"), u16([[0, 257, 65535]]))


def test_convert_rescales_a_declared_depth_once():
    with open("a.pgm", "w") as file:
        file.write("P2 3 1 1023  0 341 1023")
    command("convert a.pgm --dtype uint8 --mixed scale --verify -o out.png")
    same(load("out.png"), u8([[0, 85, 255]]))


def test_convert_unpremultiplies_for_png():
    save_exr("a.exr", f32([[[0.25, 0.125, 0, 0.5]]]))
    command("convert a.exr --dtype uint8 --mixed scale --verify -o out.png")
    same(load("out.png"), u8([[[128, 64, 0, 128]]]))


# A number as A

EXACTLY = {
    "absdiff": lambda x, y: abs(x - y),
    "subtract": lambda x, y: x - y,
    "add": lambda x, y: x + y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y if y else None,
}


@given(
    st.sampled_from(VERBS),
    st.sampled_from(INTEGERS),
    st.fractions(-70000, 70000, max_denominator=8).filter(lambda number: abs(number) > 1),
    st.sampled_from([1, Fraction(1, 3), -2]),
    st.integers(-5, 5),
)
def test_a_number_as_a_is_exact(verb, dtype, number, scale, offset):
    image = noise((7,), dtype) // np.array([1, 1, 1, 1, 50, 100, 127], dtype)
    limits = np.iinfo(dtype)
    values = [EXACTLY[verb](number, int(sample)) for sample in image]
    expected = [
        0 if value is None else min(max(round(value * scale + offset), limits.min), limits.max) for value in values
    ]
    result = getattr(imgops, verb)(number, image, scale=scale, offset=offset, dtype=dtype, verify=True)
    assert result.tolist() == expected


def test_dividing_a_number_by_an_image_gives_floats():
    same(imgops.divide(1, u8([2, 4, 0]), verify=True), f32([0.5, 0.25, np.inf]))
    same(imgops.divide("100%", u8([5]), verify=True), f32([51]))
    same(imgops.divide(300, f32([2, 0]), dtype="uint8", verify=True), u8([150, 0]))
    same(imgops.multiply("120%", u8([10])), u8([12]))


def test_inverting_keeps_alpha_and_names_the_outputs_after_the_images():
    a = save("in/x.png", noise((4, 5, 4), "uint16"))
    command("subtract 100% in --verify -o out/")
    same(load("out/x.png"), np.dstack([65535 - a[..., :3], a[..., 3]]))
    [result] = imgops.run("subtract", (65535, 0, 0), "in/x.png", output="red.png")
    assert (result.a, result.b) == ("in/x.png", None)


def test_zero_minus_an_image_does_not_keep_its_nodata_or_scale():
    gdal_write("a.tif", np.int16([[[5, -5]]]), nodata=-5, attributes={"scales": [2.0]})
    command("subtract 0 a.tif --verify -o out.tif")
    with rasterio.open("out.tif") as out:
        assert (out.read(1, masked=True).tolist(), out.scales) == ([[-5, None]], (1,))


def test_a_number_as_a_in_masks_quantized_values_and_preload():
    same(imgops.compare(3, u8([2, 3, 4]), op="lt", verify=True), u8([0, 0, 255]))
    same(imgops.subtract(1, np.int8([1, 4]), quant_b=(0.25, 0), verify=True), np.int8([3, 0]))
    same(imgops.preload("subtract", 9, u8([0, 0]))(u8([2, 10])), u8([7, 0]))


def test_what_a_number_as_a_cannot_do():
    save("a.png", noise())
    refused("add 1 2 -o out.png", "both numbers")
    refused("compare 0 a.png", "put the number last")
    refused("multiply 2 a.png --mask -o out.png", "--mask", "A is a number")
    refused("subtract 0.2 a.png -o out.png", "20%")


def test_a_folder_with_a_number_for_a_name_is_a_folder():
    save("2024/x.png", u8([[5]]))
    command("add 2024 1 -o out/")
    same(load("out/x.png"), u8([[6]]))


# calc into a format without floats


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("0.5*a+0.5*b", [50, 150]), ("255-0.5*a*b/255", [255, 216]), ("sqrt(a*b)", [0, 141]), ("2*a-b", [0, 0])],
)
def test_a_formula_in_the_operands_range_takes_their_type(formula, expected):
    save("a.png", u8([[0, 100]]))
    save("b.png", u8([[100, 200]]))
    command(f"calc {formula} a=a.png b=b.png --verify -o out.png")
    same(load("out.png"), u8([expected]))
    command(f"calc {formula} a=a.png b=b.png -o out.tif")
    assert load("out.tif").dtype != u8


@pytest.mark.parametrize("formula", ["a/b", "(a-b)/(a+b)", "a*b/2", "0.49*a+0*b", "1.01*(a+b)", "a-b"])
def test_a_formula_outside_that_range_is_refused(formula):
    save("a.png", u8([[0, 100]]))
    refused(f"calc {formula} a=a.png b=a.png -o out.png", "out.png", ".tif", "imgops normalize")


def test_widening_into_a_16_bit_png_is_reported():
    save("a.png", u8([[200]]))
    assert "16 bits" in command("calc a+b a=a.png b=a.png -o sum.png").stderr
    assert command("calc a+b a=a.png b=a.png -o sum.tif").stderr == ""
    assert load("sum.png").tolist() == [[400]]
