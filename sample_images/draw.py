"""Draws the sample images, and with imgops the results that the docs show: python sample_images/draw.py"""

import contextlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import imgops

HERE = Path(__file__).resolve().parent
IMAGES = HERE.parent / "docs" / "images"
WIDTH, HEIGHT, OVERSAMPLING = 320, 200, 3
RESULTS = {
    "absdiff.png": "absdiff before.png after.png",
    "compare.png": "compare before.png after.png",
    "multiply.png": "multiply before.png mask.png",
    "normalize.png": "normalize frame.png --percentile 1,99.9 --dtype uint8",
    "subtract.png": "subtract frame.png dark.png --scale 40",
    "brighter.png": "add before.png 20%",
    "negative.png": "subtract 100% before.png",
    "blend.png": "calc '0.7*a + 0.3*b' a=before.png b=after.png",
    "cutout.png": "multiply before.png mask.png --to-alpha",
    "threshold.png": "compare before.png 90% --op gt --reduce all",
}


def scaled(*values: float) -> list[float]:
    return [value * OVERSAMPLING for value in values]


def harbour(boat: int, lamp: str, name: str) -> Image.Image:
    image = Image.new("RGB", tuple(scaled(WIDTH, HEIGHT)))
    pen = ImageDraw.Draw(image)
    for y in range(HEIGHT):
        pen.rectangle(scaled(0, y, WIDTH, y + 1), (90 + y, 160 + y // 2, 235) if y < 130 else (20, 190 - y // 2, 170))
    pen.ellipse(scaled(30, 22, 70, 62), "#ffe27a")
    pen.pieslice(scaled(200, 112, 340, 170), 180, 360, "#3f8f55")
    pen.polygon(scaled(252, 120, 258, 52, 276, 52, 282, 120), "#fbfbf7")
    pen.polygon(scaled(254, 98, 256, 80, 278, 80, 280, 98), "#d6453d")
    pen.rectangle(scaled(259, 38, 275, 52), lamp)
    pen.polygon(scaled(254, 38, 267, 26, 280, 38), "#d6453d")
    pen.polygon(scaled(boat, 156, boat + 76, 156, boat + 62, 174, boat + 12, 174), "#7a3b24")
    pen.polygon(scaled(boat + 38, 84, boat + 38, 152, boat + 72, 152), "#ffffff")
    pen.polygon(scaled(boat + 34, 102, boat + 34, 152, boat + 8, 152), "#ffb547")
    pen.text(scaled(236, 178), name, "white", ImageFont.load_default(14 * OVERSAMPLING))
    return image.reduce(OVERSAMPLING)


def spotlight() -> Image.Image:
    image = Image.new("L", (WIDTH, HEIGHT))
    pen = ImageDraw.Draw(image)
    pen.ellipse((42, 70, 166, 194), 255)
    pen.ellipse((226, 14, 308, 136), 255)
    return image.filter(ImageFilter.GaussianBlur(4))


def microscope() -> tuple[np.ndarray, np.ndarray]:
    """A dim 12-bit frame of cells, and its dark: a glow in one corner, and striped columns."""
    random = np.random.default_rng(7)
    y, x = np.indices((HEIGHT, WIDTH))
    dark = 300 + 1400 * np.exp(-((x - WIDTH) ** 2 + y**2) / 16000) + random.integers(0, 260, WIDTH)
    cells = sum(
        brightness * np.exp(-((((x - cx) ** 2 + (y - cy) ** 2) / radius**2) ** 2))
        for cx, cy, radius, brightness in random.uniform((15, 15, 7, 500), (305, 185, 15, 1200), (22, 4))
    )
    return (np.rint(dark) + np.rint(cells)).astype(np.uint16), np.rint(dark).astype(np.uint16)


def chart() -> np.ndarray:
    image = Image.new("RGB", (WIDTH, HEIGHT), "#f4f6f8")
    pen = ImageDraw.Draw(image)
    pen.text((24, 14), "Boats per day", "#263238", ImageFont.load_default(14))
    for day, boats in enumerate((52, 80, 68, 104, 92, 128, 116)):
        pen.rectangle((28 + 39 * day, 176 - boats, 56 + 39 * day, 176), "#2f7fd1")
    return np.array(image)


def one_level_bluer(image: np.ndarray) -> np.ndarray:
    """The chart with its bars one level bluer, which no eye can see."""
    return image + np.uint8([0, 0, 1]) * (image == (0x2F, 0x7F, 0xD1)).all(axis=-1, keepdims=True)


def photograph_report() -> None:
    """Needs Chromium on the PATH."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), sync_playwright() as playwright:
        for name in ("expected", "actual"):
            shutil.copytree(HERE / name, name)
        imgops.run("compare", "expected/", "actual/", tolerance=1, report="report.html", jobs=1)
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1340, "height": 520})
        page.goto(Path("report.html").resolve().as_uri(), wait_until="networkidle")
        page.locator("#viewer .b .window").hover(position={"x": 266, "y": 88})
        page.wait_for_selector("#pointer:not(:empty)")
        page.screenshot(path=IMAGES / "report.png")


def main() -> None:
    frame, dark = microscope()
    before, after = harbour(66, "#37474f", "Pier 3"), harbour(74, "#fff176", "Pier 8")
    samples = {
        "before": before,
        "after": after,
        "taller": np.pad(before, ((0, 30), (0, 0), (0, 0)), "edge"),
        "mask": spotlight(),
        "frame": frame,
        "dark": dark,
        "expected/chart": chart(),
        "expected/harbour": before,
        "expected/spotlight": spotlight(),
        "actual/chart": one_level_bluer(chart()),
        "actual/harbour": after,
        "actual/spotlight": spotlight(),
        "actual/welcome": harbour(120, "#fff176", "Welcome"),
    }
    for name, image in samples.items():
        imgops.write(HERE / f"{name}.png", image, compression="small", overwrite=True)
    for name, command in RESULTS.items():
        subprocess.run([sys.executable, "-m", "imgops", *shlex.split(command), "-qf", "-o", IMAGES / name], cwd=HERE)
    photograph_report()


if __name__ == "__main__":
    main()
