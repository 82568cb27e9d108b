"""The examples of the README, the tour and the guides run, print what they show, and give the right numbers.

A page's `sh`, `console` and `python` blocks run in order, among the sample images. `bash` blocks, which install imgops
or call other programs, do not run. An image whose link has a title must equal the output of that name.
"""

import csv
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import rasterio
import tifffile
from astropy.io import fits
from support import ROOT, load, noise, same, save, tree

import imgops
from imgops.cli import main, signals, terminal
from imgops.commands.registry import COMMANDS

u8, u16 = np.uint8, np.uint16
GRID = rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)
FAILING_VERDICT = re.compile(
    r"imgops compare (before.png after.png|a.png b.png|golden.png|expected/ actual/|ref/ device/)"
)


def copy_samples():
    """By name, because a reader who tried the examples has left their outputs beside the samples."""
    for name in ("before", "after", "taller", "mask", "frame", "dark"):
        shutil.copy(ROOT / f"sample_images/{name}.png", ".")
    for name in ("expected", "actual"):
        shutil.copytree(ROOT / "sample_images" / name, name)


def run_in_bash(line):
    if os.name != "posix":
        pytest.skip("the command is for a POSIX shell")
    script = 'set -o pipefail; exec 2>&1; imgops() { "$0" -m imgops "$@"; }\n' + line
    done = subprocess.run(["bash", "-c", script, sys.executable], stdout=subprocess.PIPE, encoding="utf-8")
    return done.returncode, done.stdout


def run_command(line, verify=False):
    """Give the exit code and all that is printed. A lone imgops command runs in this process, which is much quicker."""
    program, *words = shlex.split(line, comments=True)
    if program != "imgops" or "|" in words:
        return run_in_bash(line)
    words, redirection = (words[:-2], words[-1]) if ">" in words else (words, None)
    options = COMMANDS[words[0]].options
    words += ["--jobs", "1"] * ("jobs" in options) + ["--verify"] * (verify and "verify" in options)
    printed = io.StringIO()
    with (
        patch.object(signals.Interruption, "install"),
        patch.object(terminal, "messages", printed),
        redirect_stdout(io.StringIO() if redirection else printed) as stdout,
    ):
        code = main.run(words)
    if redirection:
        Path(redirection).write_text(stdout.getvalue(), "utf-8")
    return code, printed.getvalue()


def run_commands(block):
    for line in block.replace("\\\n", "").splitlines():
        code, printed = run_command(line, verify=True)
        assert code == (1 if FAILING_VERDICT.match(line) else 0), f"{line}\n{printed}"


def replay(session):
    """Run the commands of a console block, and give the block as it should read."""
    transcript, code = "", None
    for line in re.findall(r"(?m)^\$ (.*)", session):
        code, printed = (0, f"{code}\n") if line == "echo $?" else run_command(line)
        transcript += f"$ {line}\n{printed}"
    return transcript


def run_page(page):
    """Run a page's examples, and give the names that its Python code defines."""
    text, names = page.read_text("utf-8"), {"imgops": imgops}
    for language, block in re.findall(r"```(sh|console|python)\n(.*?)```", text, re.S):
        if language == "sh":
            run_commands(block)
        elif language == "console":
            assert replay(block) == block
        else:
            exec(block, names)
    for shown, output in re.findall(r'!\[.*?\]\((\S+) "(.*?)"\)', text):
        same(imgops.read(page.parent / shown), imgops.read(output))
    return names


def save_raster(name, bands, nodata=None, scale=None):
    bands = bands.reshape(-1, 1, bands.shape[-1])
    Path(name).parent.mkdir(exist_ok=True)
    with rasterio.open(name, "w", "GTiff", bands.shape[-1], 1, len(bands), "EPSG:32633", GRID, bands.dtype) as file:
        file.write(bands)
        file.nodata = nodata
        if scale:
            file.scales, file.offsets = [scale[0]], [scale[1]]


def raster_row(name):
    """A raster's only row, with None for nodata."""
    with rasterio.open(name) as file:
        assert file.transform == GRID
        return file.read(1, masked=True)[0].tolist()


def microscope_layers_and_rasters():
    """The files from which the reference's printed output comes."""
    rng = np.random.default_rng(0)
    names = {"Channel": {"Name": ["DAPI", "GFP"]}}
    cells = rng.integers(100, 4000, (7, 5, 2, 64, 80), "uint16")
    tifffile.imwrite("cells.ome.tif", cells, metadata={"axes": "TZCYX", **names})
    tifffile.imwrite("dark.ome.tif", cells[0, 0] // 40, metadata={"axes": "CYX", **names})
    os.mkdir("device")
    for layer in ("conv1", "conv2", "conv3", "fc"):
        real = save(f"ref/{layer}.npy", rng.normal(0, 0.3, (1, 8, 16, 16)).astype("float32").clip(-1.1, 1.1))
        steps = np.rint(real / 0.009).astype("int8")
        steps[0, 5] *= layer != "conv3"
        steps.tofile(f"device/{layer}.bin")
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}
    for name, offset in (("2020.tif", 0), ("2025.tif", -0.1)):
        with rasterio.open(name, "w", "GTiff", 80, 64, 1, dtype="uint16", **grid) as raster:
            raster.write(cells[0, 0, :1])
            raster.scales, raster.offsets = [0.0001], [offset]


# Each of these generators makes its inputs, waits for the page's examples to run, and looks at their results.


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


def dark_subtraction():
    yield
    same(load("clean.png"), u16(((load("frame.png").astype(int) - load("dark.png")) * 40).clip(0, 65535)))


def ndvi():
    save_raster("B08.tif", u16([4000, 4000, 0]), 0, (0.0001, -0.1))
    save_raster("B04.tif", u16([2000] * 3), 0, (0.0001, -0.1))
    yield
    assert raster_row("ndvi.tif") == [0.5, 0.5, None]


def bands_and_clouds():
    save_raster("scene.tif", u16([[1, 1], [2, 2], [1000, 3000], [3000, 1000]]))
    save_raster("clouds.tif", u8([0, 1, 0]))
    yield
    assert raster_row("scene-ndvi.tif") == [0.5, -0.5]
    assert raster_row("clear.tif") == [0.5, None, None]


def dates():
    save_raster("dates/2020.tif", u16([3000, 1000, 700, 0]), 0)
    save_raster("dates/2025.tif", u16([2000, 1100, 0, 0]), 0)
    yield
    assert raster_row("change.tif") == [-1000, 100, None, None]
    assert raster_row("changed.tif") == [255, 0, None, None]
    assert raster_row("composite.tif") == [2500, 1050, 700, None]
    assert raster_row("filled.tif") == [2000, 1100, 700, None]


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


def photo_edits():
    yield
    before, frame = load("before.png"), load("frame.png")
    same(load("negative.png"), 255 - before)
    same(load("bright-parts.png"), (before > 229.5).all(-1) * u8(255))
    same(load("green.png"), before[..., 1])
    same(load("8-bit.png"), u8(np.rint(frame / 257)))
    for name, exact in {
        "brighter.png": before + 51.0,
        "warmer.png": before * [1.1, 1, 0.9],
        "blend.png": 0.7 * before + 0.3 * load("after.png"),
        "gamma.png": 255 * (before / 255) ** (1 / 2.2),
    }.items():
        np.testing.assert_allclose(load(name), exact.clip(0, 255), atol=0.501)
    assert list(tree("web")) == ["boat.webp"]


def arrays():
    expected = save("expected.npy", noise(dtype="float32"))
    actual = save("actual.npy", np.nextafter(expected, np.inf))
    np.savez("expected.npz", conv=expected, fc=expected[0])
    np.savez("actual.npz", conv=actual, fc=actual[0])
    microscope_layers_and_rasters()
    yield


def master_dark():
    exposures()
    yield
    assert (fits.getdata("master.fits") == 500).all()


def inspection():
    """The drawing has a blob in the box 214,104,12,16, and a gap from x=54 to 62 in the track at y=89."""
    shutil.copytree(ROOT / "sample_images/lining-up", ".", dirs_exist_ok=True)
    yield
    faulty, good = map(json.loads, Path("defects.jsonl").read_text().splitlines())
    assert (faulty["status"], good["status"], good["regions"]) == ("different", "equal", [])
    np.testing.assert_allclose(
        [each["bbox"] for each in faulty["regions"]], [[214, 104, 12, 16], [54, 87, 8, 4]], atol=2
    )
    np.testing.assert_allclose([*good["shift"], good["angle"]], [1.6, -0.7, 0.4], atol=0.02)
    aligned, golden = (load(name)[10:-10, 10:-10] for name in ("aligned/good.png", "golden.png"))
    assert abs(aligned - 0.9 * golden).max() < 10


def super_resolution():
    yield
    with open("scores.csv", newline="") as file:
        [_, row] = csv.DictReader(file)
    truth, model = (load(row[key])[4:-4, 4:-4] @ [65.481, 128.553, 24.966] / 255 for key in "ab")
    assert float(row["psnr"]) == pytest.approx(10 * np.log10(255**2 / np.mean((truth - model) ** 2)))


def star_stack():
    """The first frame has a sky of 500 with a noise of 8. Along the satellite's trail, a plain mean has 40 more."""
    yield
    first, stacked = (load(name).astype(float) for name in ("lights/00.png", "stacked.png"))
    assert abs(stacked - first).max() < 45
    assert np.median(stacked) == pytest.approx(500, abs=1) and np.percentile(stacked, 16) > 496


def elevation_and_quality():
    yield
    with rasterio.open("change.tif") as file:
        change = file.read(1)
        assert file.bounds == (500_500, 3_998_400, 502_400, 3_999_700)
        assert change[file.index(501_205, 3_999_095)] == -30 and change[file.index(501_805, 3_999_295)] == 20
    nir = load("nir-10m.tif")
    same(load("clear.tif"), np.where(nir == 6000, np.nan, nir).astype("float32"))


def the_tour():
    yield
    assert tree("expected")["harbour.png"] == tree("actual")["harbour.png"]
    assert tree("expected")["chart.png"] != tree("actual")["chart.png"]  # it passed, so it was not replaced


def scripts():
    yield
    statuses = [json.loads(line)["status"] for line in Path("results.jsonl").read_text().splitlines()]
    assert statuses == ["different", "different", "equal", "unpaired"]
    assert load("view.png").max() == 255 and not Path("darker").exists()


def from_python():
    names = yield
    same(names["signed"], np.int16(names["after"]) - names["before"])
    same(names["changes"][1], u8(abs(names["signed"])))
    assert list(tree("darker")) == list(tree("actual"))


def combine_and_calc():
    exposures()
    for case in (projection, ndvi, background_subtraction):
        next(case())
    background = save("background.png", load("frames/0.png")).astype("int16")
    names = yield
    same(names["master"], fits.getdata("master.fits"))
    same(names["green"], background @ np.int16([-1, 2, -1]))
    assert len(tree("brighter")) == len(tree("moving")) == 3


CASES = {
    "README.md": [master_dark, ndvi, arrays],
    "docs/getting-started.md": [the_tour],
    "docs/guides/astronomy-and-microscopy.md": [
        dark_subtraction,
        astronomical_calibration,
        projection,
        change_of_fluorescence,
    ],
    "docs/guides/folders.md": [scripts],
    "docs/guides/lining-up.md": [inspection, super_resolution, star_stack, elevation_and_quality],
    "docs/guides/motion.md": [background_subtraction],
    "docs/guides/photos.md": [photo_edits, cut_outs],
    "docs/guides/python.md": [from_python],
    "docs/guides/rasters.md": [ndvi, bands_and_clouds, dates],
    "docs/guides/tensors.md": [arrays, data_set],
    "docs/reference/combine-and-calc.md": [combine_and_calc],
}


@pytest.mark.parametrize("page", CASES)
def test_a_pages_examples(page, monkeypatch):
    monkeypatch.setattr(imgops, "run", partial(imgops.run, jobs=1))  # starting workers would take longer than the jobs
    copy_samples()
    cases = [case() for case in CASES[page]]
    for case in cases:
        next(case)
    names = run_page(ROOT / page)
    for case in cases:
        with pytest.raises(StopIteration):
            case.send(names)


def test_every_guide_is_run():
    guides = {page.relative_to(ROOT).as_posix() for page in (ROOT / "docs/guides").iterdir()}
    assert guides - set(CASES) == {"docs/guides/screenshots.md"}  # which has test_screenshots_page.py
