"""A number as --dark is taken off A, and off the flat too unless that has its own dark."""

import numpy as np
import pytest
from support import load, same, save
from support_batch import command, refused
from support_science import save_fits

import imgops

u8, u16, f32 = np.uint8, np.uint16, np.float32
A, FLAT = u8([[122, 142, 182]]), u8([[142, 182, 222]])  # 20, 40 and 80, and 40, 80 and 120, above 102
WORDS = "normalize a.tif --method flatfield --flat flat.tif --verify -o out.tif"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--dark 102", [40, 40, 53]),
        ("--dark 40%", [40, 40, 53]),
        ("--dark 102 --flat-dark 0", [26, 40, 66]),  # 20 × 182 / 142 and so on
        ("--dark 102 --flat-dark own.tif", [20, 40, 80]),
        ("--dark 0", [156, 142, 149]),
    ],
)
def test_a_number_is_taken_off(flags, expected):
    save("a.tif", A)
    save("flat.tif", FLAT)
    save("own.tif", FLAT - 7)
    command(f"{WORDS} {flags}")
    same(load("out.tif"), u8([expected]))


@pytest.mark.parametrize("flat", [FLAT[..., None], np.dstack([FLAT] * 3)], ids=["grey flat", "colour flat"])
def test_one_number_for_each_channel(flat):
    save("a.tif", a := np.dstack([A] * 3))
    save("flat.tif", flat)
    expected = np.dstack([u8([[40, 40, 53]]), u8([[156, 142, 149]]), u8([[0, 20, 36]])])
    command(f"{WORDS} --dark 102,0,122")
    same(load("out.tif"), expected)
    same(imgops.normalize(a, method="flatfield", flat=flat, dark=[102, 0, 122], verify=True), expected)
    refused(f"{WORDS} -f --dark 1,2", "--dark has 2 numbers")


def test_in_python_and_preloaded():
    options = {"method": "flatfield", "flat": f32([[0.5, 0.75, 1]])}
    a, expected = f32([[0.5, 0.5, 1]]), f32([[0.5, 0.25, 0.5]])
    same(imgops.normalize(a, dark=0.25, **options), expected)
    same(imgops.normalize(a, dark="25%", **options), expected)
    same(imgops.preload("normalize", a, dark=0.25, **options)(a), expected)


def test_a_flat_of_another_depth_needs_mixed_because_the_number_is_in_the_units_of_a():
    save("a.tif", A)
    save("flat.tif", u16(FLAT) * 257)
    refused(f"{WORDS} --dark 102", "flat.tif", "--mixed scale")
    command(f"{WORDS} --dark 102 --mixed scale")
    same(load("out.tif"), u8([[40, 40, 53]]))


def test_a_number_has_no_exposure_time():
    save_fits("a.fits", 30, EXPTIME=300)
    save_fits("flat.fits", 50, EXPTIME=1)
    command("normalize a.fits --method flatfield --flat flat.fits --dark 10 --verify -o out.tif")
    same(load("out.tif"), np.full((4, 6), 20, f32))


def test_verify_notices_a_number_that_is_not_taken_off(monkeypatch):
    monkeypatch.setattr("imgops.ops.normalize.flatfield._dark_of_a", lambda recipe: None)
    with pytest.raises(imgops.MismatchError):
        imgops.normalize(A, method="flatfield", flat=FLAT, dark=101, flat_dark=0, verify=True)
