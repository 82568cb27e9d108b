"""What the benchmarks share: pictures to work on, and timing side by side."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

HERE = Path(__file__).resolve().parent
PYTHON = [sys.executable]
IMGOPS = [*PYTHON, "-m", "imgops"]


def scene(seed: int, width: int = 768, height: int = 512) -> np.ndarray:
    """A stand-in for a photograph: detail at every scale, sharp edges, and sensor noise."""
    random = np.random.default_rng(seed)
    picture = np.full((height, width, 3), 120, np.float32)
    for cell, strength in ((256, 45), (64, 22), (16, 14), (4, 8)):
        coarse = random.normal(0, strength, (height // cell + 2, width // cell + 2, 1))
        coarse = coarse + random.normal(0, strength * cell / 400, (*coarse.shape[:2], 3))
        picture += cv2.resize(coarse.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
    picture += 40 * (picture[..., 1:2] > 135) + 2.5 * random.standard_normal((height, width, 1), np.float32)
    return picture.clip(0, 255).astype(np.uint8)


def words(random: np.random.Generator, count: int) -> str:
    return " ".join("".join(random.choice(list("etaoinshrdlu"), random.integers(2, 9))) for _ in range(count))


def web_page(changed: bool) -> np.ndarray:
    """A stand-in for a full-page screenshot."""
    random, page = np.random.default_rng(0), np.full((10000, 3400, 3), 250, np.uint8)
    for top in range(200, 9800, 110):
        line = words(random, 12).upper() if changed and top % 7 == 0 else words(random, 12)
        cv2.putText(page, line, (600, top), 0, 1.6, (70, 50, 40), 3, cv2.LINE_AA)
    for seed in range(3):
        page[1500 + 3000 * seed :][:512, 1300:2068] = scene(seed)
    return page


def screenshot(total: int = 1234, shift: float = 0) -> np.ndarray:
    """A stand-in for a browser's window, of six cards. `total` is a figure in each, and `shift` moves their text."""
    random, larger = np.random.default_rng(0), 4  # drawn larger and then shrunk, which smooths the edges
    page, font = Image.new("RGB", (1280 * larger, 900 * larger), "#f4f5f7"), ImageFont.load_default(15 * larger)
    draw = ImageDraw.Draw(page)
    for card in range(6):
        left, top = (20 + card % 2 * 640) * larger, (15 + card // 2 * 300) * larger
        draw.rounded_rectangle((left, top, left + 600 * larger, top + 270 * larger), 8 * larger, "white")
        lines = [f"Total: {total}", *(words(random, 8) for _ in range(6))]
        for number, line in enumerate(lines, start=1):
            draw.text((left + (20 + shift) * larger, top + 30 * number * larger), line, "#223344", font)
    return np.asarray(page.reduce(larger))


def recompressed(picture: np.ndarray) -> np.ndarray:
    return cv2.imdecode(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], cv2.IMREAD_UNCHANGED)


def save(name: str, picture: np.ndarray) -> None:
    """Save as most programs do: PNG with adaptive filters, TIFF uncompressed."""
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, picture)
        return
    settings = {
        ".png": [cv2.IMWRITE_PNG_COMPRESSION, 3, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_ALL_FILTERS],
        ".tif": [cv2.IMWRITE_TIFF_COMPRESSION, 1],
        ".jpg": [cv2.IMWRITE_JPEG_QUALITY, 92],
    }.get(path.suffix, [])
    if picture.ndim == 4:
        cv2.imwritemulti(name, list(picture), settings)
    else:
        cv2.imwrite(name, picture, settings)


def clear_outputs() -> None:
    for path in Path().glob("out*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if hasattr(os, "sync"):
        os.sync()


class Run(NamedTuple):
    code: int
    wall: float
    cpu: float  # user and system time, of its workers too


def run_command(command: list[str] | str) -> Run:
    clear_outputs()
    start, before = time.perf_counter(), os.times()
    done = subprocess.run(command, shell=isinstance(command, str), capture_output=True, text=True)
    wall, after = time.perf_counter() - start, os.times()
    if "Traceback" in done.stderr or (command[:3] == IMGOPS and done.returncode > 1):
        sys.exit(f"{command} failed: {done.stderr}")
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Run(done.returncode, wall, cpu)


def command_seconds(command: list[str] | str, cpu: bool = False) -> float:
    run = run_command(command)
    return run.cpu if cpu else run.wall


def add_timing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="time commands by CPU time, for a machine that is busy")


def call_seconds(call: Callable[[], object]) -> float:
    """The median of enough calls to fill about 50 ms, after one that warms up."""
    start = time.perf_counter()
    call()
    times = []
    for _ in range(min(200, int(0.05 / (time.perf_counter() - start)) + 1)):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def side_by_side(timers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each contestant's median. They take turns, so that a noisy moment hits them alike."""
    taken = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in taken) for name in timers}
