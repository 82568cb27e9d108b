"""Draws the sample pictures, and with imgops the results that the README shows: python sample_images/draw.py"""

import contextlib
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
    "subtract.png": "subtract frame.png dark.png --scale 40 --overflow saturate",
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


def photograph_report(pictures: dict) -> None:
    """Needs Chromium on the PATH."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), sync_playwright() as playwright:
        for name, a, b in (
            ("harbour", "before", "after"),
            ("microscope", "dark", "frame"),
            ("spotlight", "mask", "mask"),
        ):
            imgops.write(f"expected/{name}.png", pictures[a])
            imgops.write(f"actual/{name}.png", pictures[b])
        imgops.write("actual/new-page.png", pictures["after"])
        imgops.run("compare", "expected/", "actual/", report="report.html", jobs=1)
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
    pictures = {
        "before": harbour(66, "#37474f", "Pier 3"),
        "after": harbour(74, "#fff176", "Pier 8"),
        "mask": spotlight(),
        "frame": frame,
        "dark": dark,
    }
    for name, picture in pictures.items():
        imgops.write(HERE / f"{name}.png", picture, compression="small", overwrite=True)
    for name, command in RESULTS.items():
        subprocess.run([sys.executable, "-m", "imgops", *command.split(), "-qf", "-o", IMAGES / name], cwd=HERE)
    photograph_report(pictures)


if __name__ == "__main__":
    main()
