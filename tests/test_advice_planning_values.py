"""Advice about units, tolerances, masks and metadata gives the intended result when it is followed to the letter."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import save, save_stack
from support_advice_planning import Case, follow
from support_batch import command, records
from support_science import save_fits, sky
from support_tiff import gdal_write

u8, i8, u16, f32 = np.uint8, np.int8, np.uint16, np.float32
ROW = u8([[10, 20, 40]])
EQUAL = {"status": "equal"}
FLATFIELD = "normalize --method flatfield -o out.tif"


def raster(samples, scale=1.0, offset=0.0, **attributes):
    bands = u16(samples).reshape(-1, 1, 3)
    scaling = {"scales": np.resize(scale, len(bands)).tolist(), "offsets": [offset] * len(bands)}
    return partial(gdal_write, bands=bands, attributes=scaling | attributes, photometric="MINISBLACK")


def pgm(samples, maximum):
    return lambda name: Path(name).write_bytes(b"P5 3 1 %d\n" % maximum + np.array(samples, ">u2").tobytes())


def sky_image(value, **cards):
    return partial(save_fits, samples=np.full((1, 3), value), **cards)


def palette(name):
    image = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    image.putpalette([255, 0, 0, 0, 255, 0, 0, 0, 255])
    image.save(name)


def dim_jpeg(name):
    """A square at level 60. Compression leaves noise around it."""
    save(name, SQUARE * u8(60), quality=80)


def named(*names):
    planes = u8([np.full((2, 3), ord(name)) for name in names])
    return partial(save_stack, planes=planes, axes="C", Channel={"Name": list(names)})


SQUARE = np.pad(np.ones((7, 7), u8), ((3, 6), (5, 4)))
DEPTHS = {"a.png": ROW, "b.png": u16(ROW) * 257}
QUANTIZED = {"a.npy": f32([0, 1, 2]), "b.npy": u8([128, 130, 132])}
SIGNED = {"a.npy": f32([0, 1, 2]), "b.npy": i8([0, 2, 4])}
STEPS = {"a.npy": i8([0, 2, 4]), "b.npy": i8([0, 1, 3])}
TWO_SCALES = {"a.tif": raster(ROW, 0.5), "b.tif": raster(ROW, 0.25)}
LABELS = {"a.png": ROW, "m.png": u8([[0, 1, 2]])}
PER_AXIS = {"a.npy": i8([[1, 1, 1], [2, 2, 2]]), "b.npy": f32([[1, 2, 3], [2, 4, 6]]), "s.npy": f32([1, 2, 3])}
ZERO_POINT = "SCALE,ZERO_POINT"

# fmt: off
CASES = {
    # Depths and scales
    "depths scaled": Case(DEPTHS, "add a.png b.png -o out.png", "--mixed scale", u16(ROW) * 514),
    "depths raw": Case(DEPTHS, "add a.png b.png -o out.png", "--mixed raw", u16(ROW) * 258),
    "depths in a verdict": Case(DEPTHS, "compare a.png b.png", "--mixed scale", EQUAL),
    "depths in calc": Case(DEPTHS, "calc b-a a=a.png b=b.png -o out.tif", "--mixed scale", ROW * 0),
    "depths in combine": Case(DEPTHS, "combine a.png b.png -o out.png", "--mixed scale", u16(ROW) * 257),
    "two scales": Case(TWO_SCALES, "add a.tif b.tif -o out.tif", "--mixed scale", ROW * 0.75),
    "two scales raw": Case(TWO_SCALES, "add a.tif b.tif -o out.tif", "--mixed raw", ROW * 2),
    "two scales in combine": Case(TWO_SCALES, "combine a.tif b.tif -o out.tif", "--mixed scale", ROW * 0.375),
    "two maximums": Case(
        {"a.pgm": pgm(ROW, 1000), "b.pgm": pgm(ROW, 500)}, "add a.pgm b.pgm -o out.tif", "--mixed scale", ROW * 0.003),
    "offset": Case({"a.tif": raster(ROW, 1, 5)}, "add a.tif a.tif -o out.tif", "--mixed scale", ROW * 2 + 10),
    "scale in calc": Case(TWO_SCALES, "calc a+1 a=a.tif -o out.tif", "--mixed scale", ROW / 2 + 1),
    "scales of channels": Case(
        {"a.tif": raster([ROW, ROW], (1, 2))}, "combine a.tif --along c -o out.tif", "--mixed scale", ROW * 1.5),
    "units of channels": Case(
        {"a.tif": raster([ROW, ROW * 2, ROW * 3], units=("m", "ft", "m"))}, "combine a.tif --along c -o out.tif",
        "--select c=0,2", ROW * 2),
    "mean as a fraction": Case(
        {"a.png": ROW}, "normalize a.png --method zscore --mean 0.5 --std 0.25 -o out.tif", "--mixed scale",
        (ROW / 255 - 0.5) / 0.25),
    "mean as a value": Case(
        {"a.png": ROW}, "normalize a.png --method zscore --mean 0.5 --std 0.25 -o out.tif", "--mixed raw",
        ROW * 4.0 - 2),
    "huge norm": Case(
        {"a.npy": np.full(4, 1e308)}, "normalize a.npy --method l1 -o out.npy", "imgops multiply FILE 1e-100",
        [0.25] * 4, fill=("FILE", "a.npy"), then="normalize new/a.npy --method l1 -o out.npy"),
    "tiny norm": Case(
        {"a.npy": np.full(4, 5e-324)}, "normalize a.npy --method l2 -o out.npy", "imgops multiply FILE 1e100",
        [0.5] * 4, fill=("FILE", "a.npy"), then="normalize new/a.npy --method l2 -o out.npy"),

    # Flats and darks
    "dark of another scale": Case(
        {"a.tif": raster(ROW + 10, 0.5), "f.tif": raster(ROW + 10, 0.5), "d.tif": raster([20] * 3, 0.25)},
        f"{FLATFIELD} a.tif --flat f.tif --dark d.tif", "imgops calc x x=FILE --mixed scale", [[35 / 3] * 3],
        fill=("FILE", "a.tif", "f.tif", "d.tif"), then=f"{FLATFIELD} new/a.tif --flat new/f.tif --dark new/d.tif"),
    "dark of another maximum": Case(
        {"a.pgm": pgm(ROW + 10, 1000), "f.pgm": pgm([90] * 3, 1000), "d.pgm": pgm([5] * 3, 500)},
        f"{FLATFIELD} a.pgm --flat f.pgm --dark d.pgm --verify", "--mixed scale", ROW),
    "dark of another depth": Case(
        {"a.png": ROW + 5, "f.png": ROW * 0 + 90, "d.png": u16([[5 * 257] * 3])},
        f"{FLATFIELD} a.png --flat f.png --dark d.png", "--mixed scale", ROW),
    "flats of two scales": Case(
        {"a.png": ROW, "f/1.tif": raster([2, 4, 6], 1), "f/2.tif": raster([3, 2, 1], 2)},
        f"{FLATFIELD} a.png --flat f", "imgops combine f --mixed scale", ROW,
        then=f"{FLATFIELD} a.png --flat new/made.tif"),
    "flats of two depths": Case(
        {"a.png": ROW, "f/1.png": ROW, "f/2.png": u16(50 - ROW) * 257}, f"{FLATFIELD} a.png --flat f",
        "imgops combine f --mixed scale", ROW, then=f"{FLATFIELD} a.png --flat new/made.tif"),
    "calibrated flat": Case(
        {"a.png": ROW + 100, "f.tif": f32([[2, 2, 2]])}, f"{FLATFIELD} a.png --flat f.tif --dark 100", "--flat-dark 0",
        ROW),
    "flat of another exposure": Case(
        {"a.fits": sky_image(9, EXPTIME=60), "f.fits": sky_image(1, EXPTIME=1), "d.fits": sky_image(4, EXPTIME=60)},
        f"{FLATFIELD} a.fits --flat f.fits --dark d.fits", "--flat-dark 0", [[5] * 3]),

    # Quantization
    "floats and uint8": Case(
        QUANTIZED, "add a.npy b.npy -o out.npy", f"--quant-b {ZERO_POINT}", [0, 2, 4], fill=(ZERO_POINT, "0.5,128")),
    "uint8 and floats": Case(
        QUANTIZED, "compare b.npy a.npy", f"--quant-a {ZERO_POINT}", EQUAL, fill=(ZERO_POINT, "0.5,128")),
    "floats against raw uint8": Case(
        QUANTIZED, "compare a.npy b.npy --mixed raw", f"--quant-b {ZERO_POINT}", EQUAL, fill=(ZERO_POINT, "0.5,128"),
        drop="--mixed raw", says="in place of --mixed", code=1),
    "floats against int8": Case(
        SIGNED, "compare a.npy b.npy", f"--quant-b {ZERO_POINT}", EQUAL, fill=(ZERO_POINT, "0.5,0"), code=1),
    "quant of the floats": Case(
        SIGNED, "compare a.npy b.npy --quant-a 0.5,0", "give --quant-b in its place", EQUAL,
        then="compare a.npy b.npy --quant-b 0.5,0"),
    "quant of the floats second": Case(
        SIGNED, "compare b.npy a.npy --quant-b 0.5,0", "give --quant-a in its place", EQUAL,
        then="compare b.npy a.npy --quant-a 0.5,0"),
    "quant without integers": Case(
        SIGNED, "compare a.npy a.npy --quant-a 0.5,0", "leave it out", EQUAL, drop="--quant-a 0.5,0"),
    "plain integers": Case(
        STEPS, "add a.npy b.npy --quant-a 0.5,0 --dtype float32 -o out.npy", "--quant-b 1,0", [0, 2, 5]),
    "wrong quant axis": Case(
        PER_AXIS, "compare a.npy b.npy --quant-a s.npy,0 --quant-axis 0", "--quant-axis 1", EQUAL,
        drop="--quant-axis 0"),
    "missing quant axis": Case(
        PER_AXIS, "compare a.npy b.npy --quant-a s.npy,0 --quant-axis 5", "--quant-axis 1", EQUAL,
        drop="--quant-axis 5"),
    "quant axis of an image": Case(
        {"a.png": u8([[[1, 1, 1]]]), "s.npy": f32([1, 2, 3])},
        "add a.png 0 --quant-a s.npy,0 --quant-axis 2 --select c=1:3 --dtype float32 -o out.npy",
        "imgops convert a.png -o image.npy", [[[2, 3]]],
        then="add image.npy 0 --quant-a s.npy,0 --quant-axis 2 --select c=1:3 --dtype float32 -o out.npy"),

    # Tolerances and percentages
    "steps of plain integers": Case(
        STEPS, "compare a.npy b.npy --tolerance 1step", f"--quant-a {ZERO_POINT} --quant-b {ZERO_POINT}", EQUAL,
        fill=(ZERO_POINT, "0.5,0")),
    "steps without quantization": Case(
        STEPS, "compare a.npy b.npy --tolerance 1step", "--tolerance 1", EQUAL, drop="--tolerance 1step"),
    "tolerance in steps": Case(
        STEPS, "compare a.npy b.npy --quant-a 1,0 --quant-b 2,0 --tolerance 1", "--tolerance 1step", EQUAL,
        drop="--tolerance 1"),
    "tolerance in real values": Case(
        STEPS, "compare a.npy b.npy --quant-a 1,0 --quant-b 2,0 --tolerance 1", "--tolerance 1real",
        {"status": "different", "differing": 1}, drop="--tolerance 1"),
    "percentage of steps": Case(
        STEPS, "compare a.npy b.npy --quant-a 1,0 --quant-b 2,0 --tolerance 5%", "--tolerance 1step", EQUAL,
        drop="--tolerance 5%"),
    "real tolerance": Case(
        {"a.tif": raster(ROW, 0.25), "b.tif": raster(ROW + 2, 0.25)}, "compare a.tif b.tif --tolerance 0.5real",
        "--mixed scale", EQUAL),
    "fraction as tolerance": Case(
        {"a.png": ROW, "b.png": ROW + 25}, "compare a.png b.png --tolerance 0.1", "--tolerance 10%", EQUAL,
        drop="--tolerance 0.1"),
    "ulp as tolerance": Case(
        {"a.png": ROW, "b.png": ROW + 1}, "compare a.png b.png --tolerance 1ulp", "give --tolerance without a unit",
        EQUAL, then="compare a.png b.png --tolerance 1"),
    "ulp as metric": Case(
        {"a.png": ROW}, "compare a.png a.png --metrics ulp", "leave ulp out of --metrics", EQUAL, drop="--metrics ulp"),
    "percentage of bright floats": Case(
        {"a.tif": f32(ROW)}, "add a.tif 5% -o out.tif", "give a number", ROW + 5, then="add a.tif 5 -o out.tif"),
    "percentage of real values": Case(
        TWO_SCALES, "compare a.tif 7% --op gt --mixed scale -o out.png", "give a number in place of 7%",
        [[0, 255, 255]], then="compare a.tif 7 --op gt --mixed scale -o out.png"),
    "percentage in a formula": Case(
        {"a.png": ROW}, "calc a*p+p a=a.png p=50% -o out.tif", "give a plain number", ROW / 2 + 0.5,
        then="calc a*p+p a=a.png p=0.5 -o out.tif"),
    "scale of a number": Case(
        {"a.png": ROW * 5}, "compare a.png 0.5 --op gt --mixed scale -o out.png", "a percentage such as 50%",
        [[0, 0, 255]], then="compare a.png 50% --op gt -o out.png"),
    "unknown peak": Case(
        {"a.tif": f32(ROW), "b.tif": f32(ROW + 1)}, "compare a.tif b.tif --require psnr>=39", "with --peak",
        {"status": "equal", "psnr": 40}, then="compare a.tif b.tif --require psnr>=39 --peak 100"),
    "antialiasing of a number": Case(
        {"a.png": ROW * 0}, "compare a.png 0 --antialiasing", "leave it out", EQUAL, drop="--antialiasing"),

    # Palettes, masks and weights
    "palette": Case({"a.png": palette}, "compare a.png 1 --op eq -o out.png", "--palette-index", [[0, 255, 0]]),
    "palette's colours": Case(
        {"a.png": palette}, "compare a.png 1 --op gt -o out.png", "--mixed raw", [np.eye(3) * 255]),
    "palette in a verdict": Case(
        {"a.png": palette, "b.png": u8([[0, 1, 2]])}, "compare a.png b.png", "--palette-index", EQUAL, code=1),
    "labels": Case(LABELS, "multiply a.png m.png -o out.png", "--mask", [[0, 20, 40]]),
    "weight of few bits": Case(LABELS, "multiply a.png m.png -o out.png", "--scale 1/N", [[0, 10, 40]], fill=("N",
        "2")),
    "dim weight": Case(
        {"a.png": ROW * 0 + 255, "m.png": u8([[0, 1, 2]])}, "multiply a.png m.png -o out.png", "--scale 1/255",
        [[0, 1, 2]]),
    "labels as alpha": Case(
        LABELS, "multiply a.png m.png --to-alpha -o out.png", "--mask", [[[10, 0], [20, 255], [40, 255]]]),
    "few bits as alpha": Case(
        LABELS, "multiply a.png m.png --to-alpha -o out.png", "--scale 1/N", [[[10, 0], [20, 85], [40, 170]]],
        fill=("N", "3")),

    # --shared
    "shared scales": Case(
        TWO_SCALES, "info a.tif b.tif --shared", "imgops calc x x=FILE --mixed scale", {"min": 2.5, "max": 20},
        fill=("FILE", "a.tif", "b.tif"), then="info new --shared"),
    "shared types": Case(
        DEPTHS, "info a.png b.png --shared", "use --shared on one type at a time", {"max": 40}, drop="b.png"),
    "shared channel counts": Case(
        {"a.png": ROW, "b.png": u8([[[1, 2, 3]]])}, "info a.png b.png --shared --per-channel",
        "leave --per-channel out",
        {"min": 1, "max": 40}, drop="--per-channel"),
    "shared channel order": Case(
        {"a.tif": named("P", "Q"), "b.tif": named("Q", "P")}, "info a.tif b.tif --shared --per-channel",
        "--select c=P,Q", {"mean": [80, 81]}),

    # Metadata
    "units": Case(
        {"a.fits": sky_image(3, BUNIT="adu"), "b.fits": sky_image(2, BUNIT="Jy")}, "add a.fits b.fits -o out.tif",
        "--ignore-metadata units", [[5] * 3]),
    "a second kind": Case(
        {"a.fits": sky_image(3, BUNIT="adu", **sky()), "b.fits": sky_image(1, BUNIT="Jy", **sky(5))},
        "combine a.fits b.fits --ignore-metadata units -o out.tif", "--ignore-metadata place", [[2] * 3]),
    "Bayer patterns of flats": Case(
        {"a.png": ROW, "f/1.fits": sky_image(3, BAYERPAT="RGGB"), "f/2.fits": sky_image(1, BAYERPAT="GRBG")},
        f"{FLATFIELD} a.png --flat f", "--ignore-metadata channels", ROW),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_advice_gives_the_intended_result(name):
    follow(CASES[name])


def test_a_dim_jpeg_becomes_a_mask_without_its_noise():
    files = {"a.png": SQUARE * 0 + 200, "m.jpg": dim_jpeg}
    dim_jpeg("m.jpg")
    half = np.asarray(Image.open("m.jpg")).max() / 2
    advice = f"imgops compare m.jpg {half:g} --op gt --reduce any -o mask.png"
    line = "multiply a.png m.jpg --mask -o out.png"
    follow(Case(files, line, advice, SQUARE * 200, then=line.replace("m.jpg", "mask.png")))


@pytest.mark.parametrize("words", ["calc a+b a=a.npy b=b.npy -o out.npy", "combine a.npy b.npy -o out.npy"])
def test_quantization_is_not_advised_to_a_verb_without_it(words):
    for name, samples in QUANTIZED.items():
        save(name, samples)
    assert "--quant" not in command(words, code=2).stderr


def test_quantization_is_not_advised_for_an_image():
    save("a.npy", f32(ROW + 1))
    save("b.png", ROW)
    assert "--quant" not in command("compare a.npy b.png", code=2).stderr
    assert not records("compare a.npy b.png --mixed raw", code=1)[0].get("message")
