"""The commands of the recipes, and of the page on combine and calc, run and give the right numbers."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from astropy.io import fits
from support import ROOT, cli, load, noise, same, save, tree

import imgops
from imgops.commands.registry import COMMANDS

u8, u16 = np.uint8, np.uint16
RECIPES = dict(
    re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/guides/recipes.md").read_text("utf-8"), re.M | re.S)
)


def run_command(line):
    """In this process, which is quicker, unless the command prints its result."""
    _, verb, *words = shlex.split(line)
    if ">" in words:
        Path(words[-1]).write_bytes(cli(verb, *words[:-2]).stdout)
        return
    operands, options, known, words = [], {}, COMMANDS[verb].options, iter(words)
    for word in words:
        if word.startswith("-"):
            name = "output" if word == "-o" else word[2:].replace("-", "_")
            options[name] = next(words) if known[name].metavar else True
        else:
            operands.append(word)
    results = imgops.run(verb, *operands, verify=True, jobs=1, **options)
    assert [result.message for result in results if result.status not in ("ok", "skipped")] == []


def run_commands(text):
    for block in re.findall(r"```sh\n(.*?)```", text, re.S):
        for line in block.replace("\\\n", "").splitlines():
            run_command(line)


def exposures():
    """The second half of the field gets 70% of the light. The bias is 100, and the dark current adds 400."""
    levels = {"lights": (1500, 1200), "darks": (500, 500), "flats": (2100, 1500), "flat-darks": (100, 100)}
    for folder, level in levels.items():
        Path(folder).mkdir()
        for number in range(5):
            frame = np.tile(u16(level), (4, 1))
            frame[0, 0] += 9000 * (number == 2)  # a cosmic ray
            seconds = 1 if "flat" in folder else 300
            fits.writeto(f"{folder}/{number}.fits", frame, fits.Header({"EXPTIME": seconds}))


def astronomical_calibration():
    exposures()
    yield
    assert (fits.getdata("calibrated/0.fits") == 850).all()  # the sky's 1000, at the mean gain of 0.85
    assert (fits.getdata("stacked.fits") == 850).all() and len(tree("preview")) == 5


def change_of_fluorescence():
    series = noise((12, 5, 6), "uint16") // 2 + 100
    tifffile.imwrite("calcium.ome.tif", series, metadata={"axes": "TYX"})
    yield
    np.testing.assert_allclose(load("dff.ome.tif"), series / series[:10].mean(0) - 1, atol=1e-6)


def projection():
    stack = noise((5, 2, 6, 7), "uint16")
    Path("stacks").mkdir()
    tifffile.imwrite("stacks/a.ome.tif", stack, metadata={"axes": "ZCYX", "Channel": {"Name": ["DAPI", "GFP"]}})
    yield
    same(load("projections/a.ome.tif"), stack.max(0))
    low, high = np.percentile(green := stack.max(0)[1], [1, 99.8])
    np.testing.assert_allclose(
        load("projection-previews/a.png"), ((green - low) / (high - low)).clip(0, 1) * 255, atol=0.5
    )


def ndvi():
    place = rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)
    for name, band in {"B08": u16([4000, 4000, 0]), "B04": u16([2000] * 3), "clouds": u8([0, 1, 0])}.items():
        with rasterio.open(f"{name}.tif", "w", "GTiff", 3, 1, 1, "EPSG:32633", place, band.dtype) as file:
            file.write(band[None], 1)
            if name != "clouds":
                file.scales, file.offsets, file.nodata = [0.0001], [-0.1], 0
    yield
    with rasterio.open("ndvi.tif") as file:
        assert (file.read(1, masked=True).tolist(), file.transform) == ([[0.5, None, None]], place)


def background_subtraction():
    frames = np.stack([scene := noise((4, 5, 3)) // 2] * 3)
    for number, frame in enumerate(frames):
        frame[number] = 255
        save(f"frames/{number}.png", frame)
    yield
    same(load("background.png"), scene)
    same(load("foreground/1.png"), np.where(frames[1] == 255, frames[1], 0))
    assert load("foreground-masks/1.png")[:, 0].tolist() == [0, 255, 0, 0]
    same(load("moving/1.png"), frames[1] * u8([1, 1, 0, 0])[:, None, None])


def cut_outs():
    save("photos/boat.jpg", noise((8, 8, 3)))
    mask = save("masks/boat_mask.png", noise((8, 8)) & 0xC0)
    yield
    same(load("cutouts/boat.png"), np.dstack([imgops.read("photos/boat.jpg"), mask]))
    same(load("hard-cutouts/boat.png")[..., 3], (mask > 0) * u8(255))


def data_set():
    photos = np.stack([save(f"photos/{number}.png", noise(seed=number)) for number in range(2)])
    yield
    figures, mean, std = json.loads(Path("statistics.json").read_text()), photos.mean((0, 1, 2)), photos.std((0, 1, 2))
    np.testing.assert_allclose([figures["mean"], figures["std"]], [mean, std])
    np.testing.assert_allclose(load("train/1.npy"), ((photos[1] - mean) / std).transpose(2, 0, 1), atol=1e-6)
    np.testing.assert_allclose(load("imagenet/1.npy")[0], (photos[1, ..., 0] / 255 - 0.485) / 0.229, atol=1e-6)


# Each makes its inputs, waits for the commands of its section, and looks at their results.
CASES = [astronomical_calibration, change_of_fluorescence, projection, ndvi, background_subtraction, cut_outs, data_set]


@pytest.mark.parametrize(("case", "section"), list(zip(CASES, RECIPES, strict=True)))
def test_recipe(case, section):
    next(steps := case())
    run_commands(RECIPES[section])
    next(steps, None)


def test_the_page_on_combine_and_calc():
    exposures()
    for case in (projection, ndvi, background_subtraction):
        next(case())
    background = save("background.png", load("frames/0.png")).astype("int16")
    text, names = (ROOT / "docs/reference/combine-and-calc.md").read_text("utf-8"), {"imgops": imgops}
    run_commands(text)
    exec(re.search(r"```python\n(.*?)```", text, re.S)[1], names)
    same(names["master"], fits.getdata("master.fits"))
    same(names["green"], background @ np.int16([-1, 2, -1]))
    assert len(tree("brighter")) == len(tree("moving")) == 3
