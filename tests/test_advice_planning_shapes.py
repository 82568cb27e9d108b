"""Advice about shapes, axes and selections gives the intended result when it is followed to the letter."""

from functools import partial

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from support import noise, save, save_exr, save_stack
from support_advice_planning import Case, follow
from support_batch import records, refused
from support_science import save_extensions
from support_tiff import gdal_write

u8, f32 = np.uint8, np.float32
RGB = noise((4, 6, 3)) // 4 + 20
CHW = RGB.transpose(2, 0, 1)
GREY = RGB[..., 0]
FRAMES = u8([GREY - 3, GREY, GREY + 6])  # their mean is GREY + 1
ONES = np.ones((4, 6), u8)
EQUAL = {"status": "equal"}
FLATFIELD = "normalize --method flatfield -o out.tif"


def stack(planes, axes, **metadata):
    return partial(save_stack, planes=planes, axes=axes, **metadata)


def channels(planes, *names):
    return stack(planes, "C", Channel={"Name": list(names)})


def pages(planes):
    return partial(tifffile.imwrite, data=planes, photometric="minisblack")


def parts(**images):
    extensions = [fits.ImageHDU(f32(samples), name=name) for name, samples in images.items()]
    return fits.HDUList([fits.PrimaryHDU(), *extensions]).writeto


def with_table(extension, rows):
    """An image, in the primary unit unless `extension` names another, and a table."""
    images = [fits.PrimaryHDU(), fits.ImageHDU(GREY, name=extension)] if extension else [fits.PrimaryHDU(GREY)]
    return fits.HDUList([*images, fits.BinTableHDU(np.zeros(rows, [("flux", "f4")]))]).writeto


def extensions(*images):
    return lambda name: save_extensions(name, *((samples, {}) for samples in images))


TZ = u8([FRAMES, FRAMES + 10])
PNG_AND_CHW = {"a.png": RGB, "b.npy": CHW}
ONE_AND_STACK = {"a.tif": GREY + 10, "b.tif": stack(FRAMES, "T")}
CELLS = channels(FRAMES[:2], "DAPI", "GFP")

# fmt: off
CASES = {
    # --layout
    "png plus chw": Case(PNG_AND_CHW, "add a.png b.npy -o out.png", "--layout nchw", RGB * 2, says="H×W×C = 4×6×3"),
    "chw plus png": Case(PNG_AND_CHW, "add b.npy a.png -o out.npy", "--layout nchw", CHW * 2),
    "png plus 1chw": Case({"a.png": RGB, "b.npy": CHW[None]}, "add a.png b.npy -o out.png", "--layout nchw", RGB * 2),
    "png against chw": Case(PNG_AND_CHW, "compare a.png b.npy", "--layout nchw", EQUAL, code=1),
    "1chw against png": Case({"a.png": RGB, "b.npy": CHW[None]}, "compare b.npy a.png", "--layout nchw", EQUAL, code=1),
    "grey against 1hw": Case({"a.png": GREY, "b.npy": CHW[:1]}, "compare a.png b.npy", "--layout nchw", EQUAL, code=1),
    "png against floats": Case(
        {"a.png": RGB, "b.npy": f32(CHW / 255)}, "compare a.png b.npy --tolerance 1e-6", "--layout nchw --mixed scale",
        EQUAL, code=1),
    "chw in calc": Case(PNG_AND_CHW, "calc a+b a=a.png b=b.npy -o out.tif", "--layout nchw", RGB * 2),
    "chw in combine": Case(PNG_AND_CHW, "combine a.png b.npy -o out.png", "--layout nchw", RGB),
    "chw as flat": Case(
        {"a.png": RGB, "f.npy": CHW * 0 + 9}, f"{FLATFIELD} a.png --flat f.npy", "--layout nchw", RGB),
    "chw as mask": Case(
        {"a.png": RGB, "b.png": RGB, "m.npy": CHW[:1] * 0}, "compare a.png b.png --ignore m.npy", "--layout nchw",
        EQUAL),
    "hwc under nchw": Case(
        {"a.png": RGB, "b.npy": RGB}, "add a.png b.npy --layout nchw -o out.png", "--layout nhwc", RGB * 2,
        drop="--layout nchw"),
    "two layouts": Case({"a.npy": CHW, "b.npy": RGB}, "compare a.npy b.npy", "--layout nchw,nhwc", EQUAL, code=1),
    "dumps without shapes": Case(
        {"a.bin": RGB.tofile, "b.bin": CHW.tofile}, "compare a.bin b.bin --layout nhwc,nchw --raw uint8",
        "--raw TYPE:SHAPE,TYPE", EQUAL, fill=("TYPE:SHAPE,TYPE", "uint8:4x6x3,uint8"), drop="--raw uint8"),

    # A is smaller than B
    "stack second": Case(
        ONE_AND_STACK, "add a.tif b.tif -o out.tif", "give b.tif first", GREY + 10 + FRAMES,
        then="add b.tif a.tif -o out.tif"),
    "stack second, in order": Case(
        ONE_AND_STACK, "subtract a.tif b.tif -o out.tif", "imgops calc a-b b=b.tif a=a.tif", GREY + 10 - FRAMES),
    "stack second, in part": Case(ONE_AND_STACK, "subtract a.tif b.tif -o out.tif", "--select t=0", ONES * 13),
    "stack second in calc": Case(
        ONE_AND_STACK, "calc a-b a=a.tif b=b.tif -o out.tif", "give b.tif first", GREY + 10 - FRAMES,
        then="calc a-b b=b.tif a=a.tif -o out.tif"),
    "batch second": Case(
        {"a.png": RGB, "b.npy": u8([RGB, RGB - 1])}, "subtract a.png b.npy -o out.npy", "give b.npy first",
        [RGB * 0, RGB * 0 + 1], then="absdiff b.npy a.png -o out.npy"),

    # Axes that differ
    "stack in a verdict": Case(
        {"a.tif": GREY - 3, "b.tif": stack(FRAMES, "T")}, "compare a.tif b.tif", "--select t=0", EQUAL, code=1),
    "stack first in a verdict": Case(
        {"a.tif": stack(TZ, "TZ"), "b.tif": GREY - 3}, "compare a.tif b.tif", "--select t=0 --select z=0", EQUAL,
        code=1, says="t of 2, z of 3"),
    "other axis": Case(
        {"a.tif": stack(FRAMES, "T"), "b.tif": stack(FRAMES, "Z")}, "subtract a.tif b.tif -o out.tif", "--select z=0",
        FRAMES - FRAMES[0]),
    "shorter stack": Case(
        {"a.tif": stack(FRAMES, "T"), "b.tif": stack(FRAMES[:2], "T")}, "add a.tif b.tif -o out.tif", "--select t=0:2",
        FRAMES[:2] * 2),
    "fewer pages": Case(
        {"a.tif": pages(FRAMES[:2]), "b.tif": stack(FRAMES, "T")}, "compare a.tif b.tif", "--select t=0:2", EQUAL,
        code=1),
    "fewer channels": Case(
        {"a.tif": stack(FRAMES, "C"), "b.tif": stack(FRAMES[:2], "C")}, "compare a.tif b.tif", "--select c=0:2", EQUAL,
        code=1),
    "grey and paged channels": Case(
        {"a.tif": channels(FRAMES[1:2], "GFP"), "b.tif": CELLS}, "add a.tif b.tif -o out.tif", "--select c=GFP",
        GREY * 2),
    "channels in another order": Case(
        {"a.tif": CELLS, "b.tif": channels(FRAMES[1::-1], "GFP", "DAPI")}, "compare a.tif b.tif", "--select c=DAPI,GFP",
        EQUAL, code=1),

    # Flats and darks
    "colour dark": Case(
        {"a.png": GREY + 5, "f.png": GREY + 9, "d.png": RGB}, f"{FLATFIELD} a.png --flat f.png --dark d.png",
        "--select c=N", ONES * 5, fill=("N", "0"), says="d.png is 6×4, 3 channels"),
    "flat of paged channels": Case(
        {"a.tif": channels(FRAMES[1:2], "GFP"), "f.tif": channels(u8([GREY, ONES]), "DAPI", "GFP")},
        f"{FLATFIELD} a.tif --flat f.tif", "--select c=GFP", GREY),
    "array of darks": Case(
        {"a.npy": GREY + 6, "f.npy": GREY + 9, "d.npy": FRAMES}, f"{FLATFIELD} a.npy --flat f.npy --dark d.npy",
        "imgops combine d.npy", ONES * 5, then=f"{FLATFIELD} a.npy --flat f.npy --dark new/made.tif"),
    "extensions that are frames": Case(
        {"a.tif": GREY, "f.fits": extensions(GREY, 100 - GREY)}, f"{FLATFIELD} a.tif --flat f.fits",
        "imgops combine f.fits --along page", GREY, then=f"{FLATFIELD} a.tif --flat new/made.tif"),
    "extensions that are chips": Case(
        {"a.tif": GREY, "f.fits": extensions(GREY, 7)}, f"{FLATFIELD} a.tif --flat f.fits",
        "imgops convert f.fits --page N", GREY, fill=("N", "1"), then=f"{FLATFIELD} a.tif --flat new/made.tif"),
    "pages for extensions": Case(
        {"a.fits": extensions(GREY, 7), "f.tif": pages(u8([GREY, 100 - GREY]))}, f"{FLATFIELD} a.fits --flat f.tif",
        "imgops combine f.tif --along page", [GREY, ONES * 7], then=f"{FLATFIELD} a.fits --flat new/made.tif"),

    # combine
    "several axes": Case({"a.tif": stack(TZ, "TZ")}, "combine a.tif -o out.tif", "--along z", [GREY + 1, GREY + 11]),
    "no such axis": Case(
        {"a.tif": stack(FRAMES, "T")}, "combine a.tif --along z -o out.tif", "--along t", GREY + 1, drop="--along z"),
    "no axis at all": Case(
        {"a.png": GREY}, "combine a.png --along t -o out.png", "leave --along out", GREY, drop="--along t"),
    "unnamed axes": Case({"a.tif": pages(TZ)}, "combine a.tif -o out.tif", "--along page", GREY + 6),
    "stacks of two lengths": Case(
        {"a.tif": stack(FRAMES, "T"), "b.tif": stack(FRAMES[:2], "T")}, "combine a.tif b.tif -o out.tif",
        "--select t=0:2", FRAMES[:2]),
    "one frame with alpha": Case(
        {"a.png": RGB, "b.png": np.dstack([RGB + 2, ONES])}, "combine a.png b.png -o out.png", "--select c=0:3",
        RGB + 1),
    "alpha along c": Case(
        {"a.npy": np.dstack([*FRAMES, ONES])}, "combine a.npy --along c --alpha-channel keep -o out.npy",
        "--select c=0:3", GREY + 1, drop="--alpha-channel keep"),

    # --lag
    "lag of an array": Case(
        {"a.npy": FRAMES}, "subtract a.npy --lag 1 -o out.npy", "--layout nchw --along c", [ONES * 3, ONES * 6]),
    "lag of several axes": Case(
        {"a.tif": stack(TZ, "ZC")}, "subtract a.tif --lag 1 --along t -o out.tif", "--along z", FRAMES * 0 + 10,
        drop="--along t"),
    "lag of channels": Case({"a.tif": CELLS}, "subtract a.tif --lag 1 -o out.tif", "--along c", ONES * 3),
    "lag too long": Case(
        {"a.tif": stack(FRAMES, "T")}, "subtract a.tif --lag 3 -o out.tif", "give a smaller --lag", ONES * 9,
        then="subtract a.tif --lag 2 -o out.tif"),
    "lag in a folder": Case(
        {"in/0.png": GREY, "in/1.png": GREY + 2}, "subtract in --lag 1 --along t -o out/", "leave --along out",
        ONES * 2, drop="--along t"),

    # --select, --page and parts
    "select a missing axis": Case(
        {"a.png": GREY}, "add a.png 1 --select t=0 -o out.png", "leave it out", GREY + 1, drop="--select t=0"),
    "select a missing name": Case(
        {"a.tif": CELLS}, "add a.tif 1 --select c=RFP -o out.tif", "choose from 0 to 1, DAPI, GFP", GREY + 1,
        then="add a.tif 1 --select c=GFP -o out.tif"),
    "page of one page": Case(
        {"a.png": GREY}, "add a.png 1 --page 1 -o out.png", "leave --page out", GREY + 1, drop="--page 1"),
    "several parts": Case(
        {"a.fits": parts(**{"MY SCI": GREY, "ERR": ONES})}, "add a.fits 1 -o out.tif", "--select 'part=MY SCI'",
        GREY + 1),
    "parts of a flat": Case(
        {"a.tif": GREY, "f.fits": parts(SCI=ONES, ERR=GREY)}, f"{FLATFIELD} a.tif --flat f.fits", "--select part=SCI",
        GREY),
    "other parts": Case(
        {"a.fits": parts(DQ=ONES, SCI=GREY), "b.fits": parts(SCI=GREY, ERR=ONES)}, "compare a.fits b.fits",
        "--select part=SCI", EQUAL, code=1),
    "no common part": Case(
        {"a.fits": parts(IMAGE=GREY, DQ=ONES), "b.fits": parts(SCI=GREY, ERR=ONES)}, "compare a.fits b.fits",
        "--page 0", EQUAL, code=1),
    "parts against one image": Case(
        {"a.tif": f32(GREY), "b.fits": parts(SCI=GREY, ERR=ONES)}, "compare a.tif b.fits", "--select part=SCI", EQUAL,
        code=1),
    "tables": Case(
        {"a.fits": with_table("", 1), "b.fits": with_table("", 2)}, "compare a.fits b.fits", "--select part=0", EQUAL,
        code=1),
    "tables after one name": Case(
        {"a.fits": with_table("SCI", 1), "b.fits": with_table("SCI", 2)}, "compare a.fits b.fits", "--select part=SCI",
        EQUAL, code=1),
    "tables after two names": Case(
        {"a.fits": with_table("SCI", 1), "b.fits": with_table("", 2)}, "compare a.fits b.fits",
        "--select part=0", EQUAL, code=1),
    "mask of paged channels": Case(
        {"a.png": GREY, "m.tif": CELLS, "m.png": ONES * 0}, "compare a.png a.png --ignore m.tif",
        "give a mask of one channel", EQUAL, then="compare a.png a.png --ignore m.png"),
    "too many pixels": Case({"a.tif": GREY}, "add a.tif 1 --max-pixels 9 --verify -o out.png", "--max-pixels 24",
        GREY + 1, drop="--max-pixels 9"),
    "too many pixels to hold": Case(
        {"a.tif": GREY}, "add a.tif 1 --max-pixels 9 --verify -o out.png", "write a TIFF or NPY file", GREY + 1,
        then="add a.tif 1 --max-pixels 9 --verify -o out.tif"),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_advice_gives_the_intended_result(name):
    follow(CASES[name])


@pytest.mark.parametrize("words", ["add a.exr b.exr -o out.exr", "combine a.exr b.exr -o out.exr"])
@pytest.mark.parametrize("columns", [4, 6])
def test_other_data_windows_are_named_as_such(words, columns):
    save_exr("a.exr", f32(RGB))
    save_exr("b.exr", f32(RGB[:, :columns]), left=2)
    refused(words, f"different data windows, 6×4 at x=0, y=0 and {columns}×4 at x=2, y=0")
    [verdict] = records("compare a.exr b.exr", code=1)
    assert "different data windows" in verdict["message"]


def test_two_resolutions_are_not_data_windows():
    save_exr("a.exr", f32(RGB))
    save_exr("b.exr", f32(RGB[:2, :3]))
    refused("add a.exr b.exr -o out.exr", "b.exr is 3×2", "--fit")


def test_a_stack_of_another_size_is_not_to_be_given_first():
    save("a.tif", GREY[:3])
    save_stack("b.tif", FRAMES, "T")
    refused("add a.tif b.tif -o out.tif", "--fit")


def test_a_formula_blames_the_two_operands_that_conflict():
    save("a.tif", GREY)
    save("b.npy", RGB)
    save("c.npy", RGB[..., :2])
    refused("calc a+b+c a=a.tif b=b.npy c=c.npy -o out.npy", "b.npy is", "c.npy is")


@pytest.mark.parametrize("option", ["--flat", "--dark", "--flat-dark"])
def test_the_calibration_frame_of_another_size_is_named(option):
    save("a.png", GREY)
    save("odd.png", GREY[:3])
    others = " ".join(f"{other} a.png" for other in ("--flat", "--dark", "--flat-dark") if other != option)
    refused(f"{FLATFIELD} a.png {others} {option} odd.png", "odd.png is 6×3", f"give {option} an image")


def test_channels_are_put_in_order_without_losing_alpha():
    def with_alpha(name, samples, names):
        bands = np.dstack([samples, ONES * 9]).transpose(2, 0, 1)
        gdal_write(name, bands, photometric="RGB", alpha="YES", attributes={"descriptions": (*names, "A")})

    files = {
        "a.tif": partial(with_alpha, samples=RGB, names=("red", "green", "nir")),
        "b.tif": partial(with_alpha, samples=RGB[..., ::-1], names=("nir", "green", "red")),
    }
    expected = np.dstack([RGB * 2, ONES * 9])
    follow(Case(files, "add a.tif b.tif --alpha-channel keep -o out.tif", "--select c=red,green,nir,A", expected))


def test_names_that_read_as_indices_are_not_to_be_selected():
    channels(FRAMES[:2], "0", "1")("a.tif")
    channels(FRAMES[:2], "1", "0")("b.tif")
    refused("add a.tif b.tif -o out.tif", "save them with their channels in one order")
