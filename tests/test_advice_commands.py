"""The advice about operands, options and the result's type, followed to the letter."""

import numpy as np
import pytest
from PIL import Image
from support import save
from support_advice_planning import Case, follow
from support_batch import command, refused
from support_tiff import gdal_write

u8, u16, f32 = np.uint8, np.uint16, np.float32
PAIR = {"a.png": u8([[100, 50]]), "b.png": u8([[100, 100]])}
DEEP = {"a.png": u16([[25700, 51400]])}
FOLDERS = {"a/x.png": u8([[5]]), "b/x.png": u8([[2]])}
RGBA = u8([[[10, 20, 30, 255], [40, 50, 60, 128]]])


def labels(name):
    image = Image.fromarray(u8([[0, 1]]), "P")
    image.putpalette([0, 0, 0, 255, 0, 51])
    image.save(name)


def unlike_pages(name):
    save(name, u8([[9, 9]]))
    save(name, u8([[1, 2, 3]]), append=True)


def scaled_weight(name):
    gdal_write(name, u8([[[50, 100]]]), attributes={"scales": [0.01]})


CASES = {
    "a ratio in PNG": Case(PAIR, "divide a.png b.png -o out.png", "--dtype uint8 --scale 128", [[128, 64]]),
    "a scaled ratio in PNG": Case(PAIR, "divide a.png b.png --scale 200 -o out.png", "--dtype uint8", [[200, 100]]),
    "a sum in PNG": Case(PAIR, "combine a.png b.png b.png --method sum -o out.png", "--dtype uint8", [[255, 250]]),
    "a ratio in TIFF": Case(
        PAIR, "divide a.png b.png -o out.png", "write .tif or .npy", [[1, 0.5]], then="divide a.png b.png -o out.tif"
    ),
    "16 bits in BMP": Case(
        DEEP,
        "add a.png 257 -o out.bmp",
        "--dtype uint8 --scale 1/257",
        [[101, 201]],
        then="add a.png 257 --dtype uint8 --scale 1/257 -o out.png",
    ),
    "a 16-bit product in BMP": Case(
        DEEP | {"w.png": u8([[255, 51]])},
        "multiply a.png w.png -o out.bmp",
        "--dtype uint8 --scale 1/65535",
        [[100, 40]],
        then="multiply a.png w.png --dtype uint8 --scale 1/65535 -o out.png",
    ),
    "converting 16 bits": Case(
        DEEP,
        "convert a.png -o out.jpg",
        "--dtype uint8 --mixed scale",
        [[100, 200]],
        then="convert a.png --dtype uint8 --mixed scale -o out.png",
    ),
    "converting floats": Case(
        {"a.tif": f32([[0.2, 1]])}, "convert a.tif -o out.png", "--dtype uint8 --mixed scale", [[51, 255]]
    ),
    "stretching 16 bits": Case(
        DEEP,
        "normalize a.png -o out.jpg",
        "or give --dtype uint8",
        [[0, 255]],
        then="normalize a.png --dtype uint8 -o out.png",
    ),
    "a large divisor": Case(
        PAIR,
        "divide a.png 200 -o out.png",
        "use --dtype float32 with a .tif output",
        [[0.5, 0.25]],
        then="divide a.png 200 --dtype float32 -o out.tif",
    ),
    "a large divisor that is meant": Case(PAIR, "divide a.png 100 -o out.png", "--rounding even", [[1, 0]]),
    "a small addend": Case(PAIR, "add a.png 0.25 -o out.tif", "--dtype float32", [[100.25, 50.25]]),
    "a weight with --mixed raw": Case(
        PAIR, "multiply a.png b.png --mixed raw --dtype uint16 -o out.png", "--scale 1", [[10000, 5000]]
    ),
    "labels as a mask": Case(PAIR | {"m.png": labels}, "multiply a.png m.png -o out.png", "--mask", [[0, 50]]),
    "labels as colours": Case(
        PAIR | {"m.png": labels}, "multiply a.png m.png -o out.png", "--scale 1/255", [[[0, 0, 0], [50, 0, 10]]]
    ),
    "a scaled weight": Case(
        PAIR | {"w.tif": scaled_weight}, "multiply a.png w.tif -o out.tif", "--mixed scale", [[50, 50]]
    ),
    "a coloured alpha": Case(
        PAIR | {"m.png": u8([[[0, 0, 0], [255, 0, 0]]])},
        "multiply a.png m.png --to-alpha -o out.png",
        "--mask",
        [[[100, 0], [50, 255]]],
    ),
    "quantized alpha": Case(
        {"a.png": RGBA},
        "absdiff a.png a.png --quant-a 1,0 --quant-b 1,0 -o out.png",
        "--alpha-channel data",
        np.zeros((1, 2, 4)),
    ),
    "wrapping wide integers": Case(
        {"a.npy": np.uint32([2**31])},
        "multiply a.npy a.npy --scale 12345678901/7 --overflow wrap -o out.npy",
        "--overflow saturate",
        [2**32 - 1],
        drop="--overflow wrap",
    ),
    "a formula past 53 bits": Case(
        {"a.npy": np.uint32([2**30])}, "calc a*a a=a.npy -o out.npy", "--dtype float64", [2.0**60]
    ),
    "a nodata value out of range": Case(PAIR, "add a.png 1 --nodata -9999 -o out.tif", "--dtype float32", [[101, 51]]),
    "quantizing floats": Case({"a.npy": f32([1.5])}, "add a.npy 0 --quant-out 0.5,0 -o out.npy", "--dtype int8", [3]),
    "clipping a sum": Case(
        PAIR,
        "combine a.png b.png --method sum --sigma-clip 3 -o out.png",
        "--method mean",
        [[100, 75]],
        drop="--method sum",
    ),
    "--mixed with a number": Case(
        PAIR,
        "add a.png 0.2 --mixed scale -o out.png",
        "a percentage such as 20%",
        [[151, 101]],
        then="add a.png 20% -o out.png",
    ),
    "a highlight in TIFF": Case(PAIR, "compare a.png b.png -o out.tif", "--op ne", [[0, 255]]),
    "allow-added for masks": Case(
        FOLDERS | {"b/y.png": u8([[1]])},
        "compare a b --op gt --unpaired allow-added -o out/",
        "--unpaired skip",
        [[255]],
        drop="--unpaired allow-added",
    ),
    "a file without a partner": Case(
        {"a/x.png": u8([[5]]), "b/x_new.png": u8([[2]])}, "subtract a b -o out/", "--suffix=_new", [[3]]
    ),
    "two patterns": Case(
        FOLDERS | {"a/y.png": u8([[5]]), "b/y.png": u8([[2]])},
        "subtract a/*.png b/*.png -o out/",
        "give two folders",
        [[3]],
        then="subtract a b -o out/",
    ),
    "a format that contradicts the name": Case(
        PAIR, "add a.png 1 --format tif -o out.png", "leave it out", [[101, 51]], drop="--format tif"
    ),
    "a number as the reference": Case(
        PAIR, "compare 100 b.png", "put the number last", {"status": "equal"}, then="compare b.png 100"
    ),
    "an even window": Case(
        {"a.npy": f32([[[3, 4]]])},
        "normalize a.npy --method lrn --size 4 -o out.npy",
        "use 3 or 5",
        [[[0.6, 0.8]]],
        then="normalize a.npy --method lrn --size 3 --alpha 1 --beta 0.5 --k 0 -o out.npy",
    ),
    "a percentage of which full scale": Case(
        PAIR | {"flat.png": u16([[1100, 600]])},
        "normalize a.png --method flatfield --flat flat.png --flat-dark 1% -o out.png",
        "give --flat-dark a number",
        [[75, 75]],
        then="normalize a.png --method flatfield --flat flat.png --flat-dark 100 -o out.png",
    ),
    "a flat whose pages differ": Case(
        PAIR | {"flat.tif": unlike_pages},
        "normalize a.png --method flatfield --flat flat.tif -o out.png",
        "imgops convert FILE --page N -o page.tif",
        [[100, 50]],
        fill=("FILE --page N", "flat.tif --page 0"),
        then="normalize a.png --method flatfield --flat page.tif -o out.png",
    ),
    "a power": Case(
        PAIR, "calc a^2 a=a.png -o out.tif", "use ** for a power", [[10000, 2500]], then="calc a**2 a=a.png -o out.tif"
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_advice(name):
    follow(CASES[name])


@pytest.mark.parametrize(
    ("words", "second_step", "expected"),
    [
        ("calc a/b a=a.png b=b.png", "normalize --dtype uint8", [[255, 0]]),
        ("combine deep.png deep.png", "convert --mixed scale --dtype uint8", [[100, 200]]),
    ],
)
def test_advice_in_two_steps_gives_an_image_to_look_at(words, second_step, expected):
    for name, samples in (PAIR | {"deep.png": DEEP["a.png"]}).items():
        save(name, samples)
    refused(f"{words} -o out.bmp", ".tif", f"imgops {second_step} on that")
    command(f"{words} -o out.tif")
    command(f"{second_step} out.tif -o out.bmp")
    assert np.array(Image.open("out.bmp")).tolist() == expected
