"""The jobs that commands.py times, and their inputs. Each input is drawn into the current folder as `a` and `b`."""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import tifffile
from common import recompressed, save, screenshot, web_page

FILES = 192


def nth_photo(photos, number):
    """Each has other bytes, so that nothing is gained by noticing repeats."""
    return np.roll(photos[number % len(photos)], 8 * (number // len(photos)), axis=1)


def for_each_file(make, count=FILES):
    with ThreadPoolExecutor() as pool:
        list(pool.map(make, range(count)))


def mosaic(photos, width, height):
    """A large picture with a photograph's detail throughout."""
    picture, tile_width, tile_height = np.empty((height, width, 3), np.uint8), 512, 384
    corners = [(top, left) for top in range(0, height, tile_height) for left in range(0, width, tile_width)]
    for number, (top, left) in enumerate(corners):
        tile = cv2.resize(nth_photo(photos, number), (tile_width, tile_height), interpolation=cv2.INTER_AREA)
        picture[top : top + tile_height, left : left + tile_width] = tile[: height - top, : width - left]
    return picture


def save_pair(number, a, b):
    """Without a B, A's file is copied."""
    a_name, b_name = (f"{side}/{number:03}.png" for side in "ab")
    save(a_name, a)
    if b is None:
        os.makedirs("b", exist_ok=True)
        shutil.copy(a_name, b_name)
    else:
        save(b_name, b)


def png_pairs(photos, differing=1):
    """One pair in `differing` differs. The others have the same bytes."""

    def make(number):
        photo = nth_photo(photos, number)
        save_pair(number, photo, None if number % differing else recompressed(photo))

    for_each_file(make)


def mostly_equal_pairs(photos):
    png_pairs(photos, differing=10)


def screenshot_pairs(changed, differing):
    page = screenshot()

    def make(number):
        scrolled = partial(np.roll, shift=4 * number, axis=0)
        save_pair(number, scrolled(page), None if number % differing else scrolled(changed))

    for_each_file(make)


def changed_screenshots(_):
    screenshot_pairs(screenshot(total=1284), differing=1)


def shifted_screenshots(_):
    screenshot_pairs(screenshot(shift=0.25), differing=4)


def jpegs_and_masks(photos):
    def make(number):
        photo = nth_photo(photos, number)
        soft = cv2.blur(photo[..., 1], (41, 41))
        save(f"a/{number:03}.jpg", photo // 4 * 3 + 20)
        save(f"b/{number:03}.png", cv2.blur(np.uint8(255) * (soft > np.median(soft)), (5, 5)))

    for_each_file(make)


def lights_and_dark(photos, count=FILES):
    def make(number):
        save(f"a/{number:03}.tif", cv2.resize(nth_photo(photos, number)[..., 1], (1392, 1040)) * np.uint16(15))

    for_each_file(make, count)
    save("b.tif", np.random.default_rng(0).poisson(200, (1040, 1392)).astype(np.uint16))


def few_lights(photos):
    lights_and_dark(photos, 49)


def satellite_bands(photos):
    ground, random = mosaic(photos, 8192, 8192), np.random.default_rng(0)
    for name, channel in (("a.tif", 1), ("b.tif", 2)):
        band = ground[..., channel] * np.uint16(32) + random.integers(1, 32, ground.shape[:2], np.uint16)
        tifffile.imwrite(name, band, tile=(512, 512), compression="deflate", predictor=True)


def long_pages(_):
    save("a.png", web_page(False))
    save("b.png", web_page(True))


def small_photos(photos):
    save("a.png", photos[0])
    save("b.png", recompressed(photos[0]))


def large_photos(photos):
    small_photos([mosaic(photos, 6000, 4000)])


class Workload(NamedTuple):
    draw: Callable[[list[np.ndarray]], None]
    imgops: str  # its arguments
    script: str | None  # those of peer.py
    libraries: tuple[str, ...] = ("opencv",)
    program: str | None = None  # the name of another peer, and its line for the shell
    line: str | None = None


def odiff(options):
    return {"program": "odiff", "line": f"ls a | xargs -P {os.cpu_count()} -I F odiff a/F b/F {options}"}


BOTH = ("opencv", "pyvips")
VERDICT = {"imgops": "compare a b", "script": "verdict a b out", **odiff("-t 0")}
ONE_PAIR = {"imgops": "absdiff a.png b.png -o out.png", "script": "absdiff a.png b.png out.png"}
MAGICK = {"program": "magick", "line": "magick a.png b.png -compose difference -composite out.png"}
MAGICK_LOOP = 'mkdir out; for f in a/*; do magick "$f" "b/${f#a/}" -compose difference -composite "out/${f#a/}"; done'
WORKLOADS = {
    "png-absdiff": Workload(png_pairs, "absdiff a b -o out", "absdiff a b out", BOTH),
    "png-absdiff-loop": Workload(png_pairs, "absdiff a b -o out", None, (), "magick", MAGICK_LOOP),
    "png-verdict": Workload(png_pairs, **VERDICT),
    "png-ssim": Workload(png_pairs, "compare a b --require ssim>=0.5", "ssim a b out"),
    "png-verdict-mostly-equal": Workload(mostly_equal_pairs, **VERDICT),
    "shots-verdict": Workload(changed_screenshots, **VERDICT),
    "shots-antialiasing": Workload(
        shifted_screenshots, "compare a b --antialiasing", None, (), **odiff("--antialiasing")
    ),
    "jpeg-mask": Workload(jpegs_and_masks, "multiply a b -o out", "mask a b out"),
    "jpeg-normalize": Workload(jpegs_and_masks, "normalize a --format jpg -o out", "normalize a b out"),
    "tiff-dark": Workload(lights_and_dark, "subtract a b.tif -o out", "dark a b.tif out", BOTH),
    "tiff-median": Workload(few_lights, "combine a --method median -o out.tif", "median a b out.tif"),
    "tiff-ndvi": Workload(
        satellite_bands, "calc (n-r)/(n+r) n=a.tif r=b.tif -o out.tif", "ndvi a.tif b.tif out.tif", BOTH
    ),
    "large-pair": Workload(long_pages, **ONE_PAIR, libraries=BOTH),
    "large-photo": Workload(large_photos, **ONE_PAIR, libraries=BOTH),
    "small-pair": Workload(small_photos, **ONE_PAIR, **MAGICK),
}
