"""Draws the samples for the guide on images that do not line up: python sample_images/draw_lining_up.py

It also runs the guide's commands on them, and copies the images that the guide shows to docs/images/.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from draw import HEIGHT, HERE, OVERSAMPLING, WIDTH, chart, harbour, scaled
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import imgops

SAMPLES = HERE / "lining-up"
GUIDE = HERE.parent / "docs" / "guides" / "lining-up.md"
random = np.random.default_rng(11)


def circuit_board(dx: float, dy: float, angle: float, gain: float, is_faulty: bool = False) -> np.ndarray:
    """A board as a camera sees it. A faulty one has a broken track and a blob of solder."""
    image = Image.new("L", tuple(scaled(WIDTH, HEIGHT)), 50)
    pen = ImageDraw.Draw(image)
    for index in range(6):
        y, bend = 45 + 22 * index, 70 + 9 * index
        pen.line(scaled(36, y, bend, y, bend + 16, 70 + 12 * index, 150, 70 + 12 * index), 130, 4 * OVERSAMPLING)
        pen.line(scaled(200, 70 + 12 * index, 250 - 6 * index, 70 + 12 * index, 284, y), 130, 4 * OVERSAMPLING)
        for x in (36, 284):
            pen.ellipse(scaled(x - 7, y - 7, x + 7, y + 7), 50, 190, 4 * OVERSAMPLING)
    pen.rectangle(scaled(145, 58, 205, 142), 20)
    pen.text(scaled(160, 90), "U1", 170, ImageFont.load_default(20 * OVERSAMPLING))
    if is_faulty:
        pen.rectangle(scaled(54, 84, 62, 94), 50)
        pen.ellipse(scaled(214, 104, 226, 120), 200)
    moved = image.rotate(angle, Image.Resampling.BICUBIC, translate=scaled(dx, dy), fillcolor=50)
    seen = moved.filter(ImageFilter.GaussianBlur(2)).reduce(OVERSAMPLING)
    return random.normal(np.array(seen) * gain, 1).round().clip(0, 255).astype(np.uint8)


def upscaled(image: Image.Image) -> Image.Image:
    """What the simplest model makes of an image at a quarter of its size."""
    return image.reduce(4).resize(image.size, Image.Resampling.BICUBIC)


def star_fields() -> list[np.ndarray]:
    """Exposures that drift and turn under a rising sky. A satellite crosses one of them."""
    y, x = np.indices((160, 240)) - np.array([79.5, 119.5])[:, None, None]
    places = random.uniform(-150, 150, 110) + 1j * random.uniform(-110, 110, 110)
    peaks = 60 * 30 ** random.random(110) ** 2
    frames = []
    for number in range(12):
        moved = places * np.exp(-1j * np.radians(0.15 * number)) + (1.3 + 0.6j) * number
        stars = sum(
            peak * np.exp(-(abs(x + 1j * y - place) ** 2) / 4) for place, peak in zip(moved, peaks, strict=True)
        )
        satellite = 500 * np.exp(-((y - 0.4 * x - 20) ** 2) / 2) * (number == 5)
        frames.append(random.normal(500 + 30 * number + stars + satellite, 8).round().astype(np.uint16))
    return frames


def write_raster(name: str, band: np.ndarray, east: int = 0, south: int = 0, pixel_size: int = 10) -> None:
    """Write a GeoTIFF whose corner is this many metres from that of the others."""
    grid = rasterio.Affine(pixel_size, 0, 500_000 + east, 0, -pixel_size, 4_000_000 - south)
    layout = {"width": band.shape[1], "height": band.shape[0], "count": 1, "dtype": band.dtype}
    with rasterio.open(
        SAMPLES / name, "w", "GTiff", crs="EPSG:32633", transform=grid, compress="deflate", predictor=2, **layout
    ) as file:
        file.write(band, 1)


def write_rasters() -> None:
    """Two surveys of some hills, between which a pit was dug and its spoil heaped up; and a clouded scene."""
    y, x = np.indices((190, 290))

    def mound(centre_x: int, centre_y: int, radius: int) -> np.ndarray:
        return np.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / radius**2)

    hills = 300 + 180 * mound(70, 60, 60) + 120 * mound(220, 130, 70) + 25 * np.sin(x / 17) * np.cos(y / 23)
    write_raster("survey-2020.tif", np.int16(hills[:160, :240].round()))
    dug = hills.round() - (30 * mound(120, 90, 18)).round() + (20 * mound(180, 70, 22)).round()
    write_raster("survey-2025.tif", np.int16(dug[30:, 50:]), east=500, south=300)

    is_cloud = (mound(60, 110, 30) + mound(170, 50, 25) + mound(200, 65, 20))[:160:2, :240:2] > 0.45
    under_cloud = is_cloud.repeat(2, 0).repeat(2, 1)
    write_raster("nir-10m.tif", np.uint16(np.where(under_cloud, 6000, hills[:160, :240].round() * 8)))
    write_raster("quality-20m.tif", np.uint8(np.where(is_cloud, 9, 4)), pixel_size=20)


def write_guide_images() -> None:
    """Run the guide's commands in a copy of the samples, and keep each output that an image's title names."""
    text = GUIDE.read_text("utf-8")
    code = "".join(re.findall(r"(?s)```(?:sh|console)\n(.*?)```", text))
    commands = re.findall(r"(?m)^(?:\$ )?(imgops .*)", code)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(SAMPLES, folder, dirs_exist_ok=True)
        for command in commands:
            subprocess.run(f"{sys.executable} -m {command}", shell=True, cwd=folder)
        for shown, output in re.findall(r'!\[.*?\]\((\S+) "(.*?)"\)', text):
            image = imgops.read(Path(folder, output))
            imgops.write(GUIDE.parent / shown, image, compression="small", overwrite=True)


def main() -> None:
    truths = {"harbour": harbour(66, "#37474f", "Pier 3"), "chart": Image.fromarray(chart())}
    samples = {
        "golden": circuit_board(0, 0, 0, 1),
        "parts/good": circuit_board(1.6, -0.7, 0.4, 0.9),
        "parts/faulty": circuit_board(-4.3, 2.8, -1.2, 1.1, is_faulty=True),
        **{f"truth/{name}": image for name, image in truths.items()},
        **{f"model/{name}": upscaled(image) for name, image in truths.items()},
        **{f"lights/{number:02}": frame for number, frame in enumerate(star_fields())},
    }
    for name, image in samples.items():
        imgops.write(SAMPLES / f"{name}.png", image, compression="small", overwrite=True)
    write_rasters()
    write_guide_images()


if __name__ == "__main__":
    main()
