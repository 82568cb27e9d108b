"""A percentage is a share of the image's full scale, or as a factor a share of 1."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import load, same, save
from support_batch import command, refused, statuses
from support_tiff import gdal_write

import imgops

u8, u16, f32 = np.uint8, np.uint16, np.float32


@pytest.mark.parametrize(
    ("samples", "words", "expected"),
    [
        (u8([[0, 100, 250]]), "add a.tif 20%", u8([[51, 151, 255]])),
        (u16([[0, 100]]), "add a.tif 20%", u16([[13107, 13207]])),
        (np.int16([[0, -100]]), "add a.tif 100%", np.int16([[32767, 32667]])),
        (f32([[0, 0.5]]), "add a.tif 25%", f32([[0.25, 0.75]])),
        (u8([[100, 10]]), "add a.tif -20%", u8([[49, 0]])),
        (u8([[100, 10]]), "absdiff a.tif 100%", u8([[155, 245]])),
        (u8([[[0, 0, 0]]]), "add a.tif 20%,7,100%", u8([[[51, 7, 255]]])),
        (u8([[10, 30]]), "subtract a.tif 20 --offset 40%", u8([[92, 112]])),
        (u8([[127, 128]]), "compare a.tif 50% --op gt", u8([[0, 255]])),
        (u8([[12, 13]]), "compare a.tif 0 --op ne --tolerance 5%", u8([[0, 255]])),
        (u8([[10, 200]]), "multiply a.tif 120%", u8([[12, 240]])),
        (u8([[12, 240]]), "divide a.tif 120%", u8([[10, 200]])),
        (u8([[10, 20]]), "add a.tif 10 --scale 50%", u8([[10, 15]])),
        (f32([[500, 900]]), "multiply a.tif 50%", f32([[250, 450]])),  # a factor needs no full scale
        (u8([[127, 128]]), "calc a>t a=a.tif t=50%", u8([[0, 255]])),
        (u8([[10, 20]]), "calc where(a>15,w,0) a=a.tif w=100%", u8([[0, 255]])),
        (u8([[10, 20]]), "calc (a>15)*w a=a.tif w=20%", u8([[0, 51]])),
        (u8([[10, 20]]), "calc a*where(a>15,k,1) a=a.tif k=50%", f32([[10, 10]])),
        (u8([[10, 20]]), "calc 10/a>k a=a.tif k=60%", u8([[255, 0]])),
        (u8([[127, 128]]), "calc (a+a)/2>t a=a.tif t=50%", u8([[0, 255]])),
        (u8([[10, 20]]), "calc a*k a=a.tif k=50%", f32([[5, 10]])),
    ],
)
def test_results(samples, words, expected):
    save("a.tif", samples)
    command(f"{words} --verify -o out.tif")
    same(load("out.tif"), expected)


@given(st.sampled_from(["uint8", "uint16", "int16"]), st.integers(-1000, 1000), st.data())
def test_a_percentage_is_exact(dtype, tenths, data):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    sample = data.draw(st.integers(low, high))
    expected = min(max(round(sample + Fraction(tenths * high, 1000)), low), high)
    assert imgops.add(np.array([sample], dtype), f"{tenths / 10}%").tolist() == [expected]


def test_full_scale_is_the_maximum_value_of_a_pnm():
    Path("a.pgm").write_bytes(b"P5 2 1 1000 " + np.array([0, 300], ">u2").tobytes())
    assert imgops.add("a.pgm", "10%").tolist() == [[100, 400]]


def test_each_pair_of_a_folder_has_its_own_full_scale():
    for name, dtype, b in ("8-near", u8, 12), ("8-far", u8, 13), ("16-near", u16, 3276), ("16-far", u16, 3277):
        save(f"a/{name}.png", dtype([[0]]))
        save(f"b/{name}.png", dtype([[b]]))
    Path("rules.toml").write_text('[[rule]]\nmatch = "*"\ntolerance = "5%"\n')
    for option in ("--tolerance 5%", "--rules rules.toml"):
        passed = {name for name, status in statuses(f"compare a b {option}", code=1) if status == "equal"}
        assert passed == {"a/8-near.png", "a/16-near.png"}


def test_python_takes_percentages_as_text():
    assert imgops.verdict(u8([100]), u8([112]), tolerance="5%")
    assert imgops.verdict(u8([100]), u8([105]), rtol="5%") and not imgops.verdict(u8([100]), u8([106]), rtol="5%")
    same(imgops.add(u8([[[0, 0, 0]]]), ("20%", 7, "100%")), u8([[[51, 7, 255]]]))
    save("a.png", u8([[100]]))
    imgops.run("subtract", "a.png", "20%", output="out.png")
    same(load("out.png"), u8([[49]]))


@pytest.mark.parametrize(
    "words", ["add a.tif 20% -o out.tif", "add a.tif 1 --offset 5% -o out.tif", "compare a.tif a.tif --tolerance 5%"]
)
def test_floats_far_above_1_have_no_full_scale(words):
    save("a.tif", f32([[500, 900]]))
    refused(words, "a.tif", "full scale is not known", "in place of the percentage")


def test_a_repeated_call_checks_its_own_samples():
    for _ in range(3):
        same(imgops.add(f32([0, 0.5]), "25%"), f32([0.25, 0.75]))
    with pytest.raises(imgops.OperandError, match="full scale is not known"):
        imgops.add(f32([500, 900]), "25%")


def test_a_result_that_is_quantized_has_no_full_scale():
    with pytest.raises(imgops.OperandError, match="quantized values, which have no full scale"):
        imgops.add(f32([0.5]), "20%", quant_out=(0.01, 0), dtype="uint8")


def test_quantized_and_real_values_have_no_full_scale():
    with pytest.raises(imgops.OperandError, match="quantized"):
        imgops.add(u8([1]), "20%", quant_a=(0.5, 3))
    gdal_write("a.tif", u16([[[1, 2]]]), attributes={"scales": [0.5]})
    refused("compare a.tif 50% --op gt --mixed scale -o out.tif", "a.tif", "real values", "50%")


@pytest.mark.parametrize("formula", ["a * p + p", "abs(a - 9) / 255 > p", "a * 0.0039 + p"])
def test_a_percentage_in_a_formula_must_have_one_meaning(formula):
    with pytest.raises(imgops.UsageError, match="a fraction of 1 or of full scale"):
        imgops.calc(formula, {"a": u8([1]), "p": "10%"})


def test_a_given_peak_is_the_full_scale_of_a_verdict():
    save("a.tif", f32([[500, 900]]))
    save("b.tif", f32([[550, 900]]))
    command("compare a.tif b.tif --tolerance 5% --peak 1000")
    command("compare a.tif b.tif --tolerance 5% --peak 999", code=1)
