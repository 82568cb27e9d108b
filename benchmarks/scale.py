"""Time and memory on very large files and very many: python benchmarks/scale.py [large] [frames] [many] [pair]

`large` and `frames` each need about 17 GB of disk in the temporary folder. Linux and macOS only.
"""

import contextlib
import importlib.util
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import tifffile
from common import HERE, IMGOPS, PYTHON, clear_outputs, command_seconds, recompressed, save, scene, side_by_side

TILE = 256


def measured(words, open_files=None):
    """Seconds, and the most megabytes that the first process held."""
    clear_outputs()
    start, peak = time.perf_counter(), 0
    limit = open_files and partial(resource.setrlimit, resource.RLIMIT_NOFILE, (open_files, open_files))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([*IMGOPS, *words.split()], preexec_fn=limit, **quiet)
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.003)
    assert process.wait() in (0, 1), words
    return f"{time.perf_counter() - start:.2f} s, {peak / 1e6:.0f} MB"


def large_tiff(name, side, seed, tiled):
    texture = scene(seed, 1024, 1024)[..., 1] * np.uint16(15)
    if tiled:
        places = ((y % 1024, x % 1024) for y in range(0, side, TILE) for x in range(0, side, TILE))
        pieces = (texture[y : y + TILE, x : x + TILE] for y, x in places)
        layout = {"tile": (TILE, TILE), "compression": "zlib", "compressionargs": {"level": 1}, "predictor": True}
    else:
        pieces = (np.resize(texture[y % 1024], side).tobytes() for y in range(side))
        layout = {"rowsperstrip": 16}
    tifffile.imwrite(name, pieces, shape=(side, side), dtype="uint16", bigtiff=True, metadata=None, **layout)


def large():
    subtract = "subtract a.tif b.tif -o out.tif"
    for side in (14336, 45056):
        for tiled in (False, True):
            for seed, name in enumerate(("a.tif", "b.tif")):
                large_tiff(name, side, seed, tiled)
            print(f"{side * side * 2 / 1e9:.1f} GB each, {'deflate tiles' if tiled else 'uncompressed'}")
            for words in (
                subtract,
                "compare a.tif b.tif",
                "calc (a-b)/(a+b) a=a.tif b=b.tif -o out.tif",
                "normalize a.tif --percentile 1,99 --dtype uint8 -o out.tif",
            ):
                print(f"  {words}: {measured(words)}", flush=True)
            if importlib.util.find_spec("pyvips") and side < 20000:
                commands = {
                    "imgops": [*IMGOPS, *subtract.split()],
                    "pyvips": [*PYTHON, str(HERE / "peer.py"), "pyvips", "dark", "a.tif", "b.tif", "out.tif"],
                }
                seconds = side_by_side({name: partial(command_seconds, each) for name, each in commands.items()}, 7)
                print(
                    f"  {seconds['pyvips'] / seconds['imgops']:.2f}x pyvips, which takes {seconds['pyvips']:.2f} s",
                    flush=True,
                )


def frames():
    level, random = scene(0, 2048, 2048)[..., 1] * np.uint16(15), np.random.default_rng(0)
    noise = random.integers(0, 500, (4096, 2048), np.uint16)
    os.mkdir("a")
    for number in range(1000):
        tifffile.imwrite(f"a/{number}.tif", level + noise[2 * number : 2 * number + 2048])
    print("1,000 frames of 2048×2048 uint16, under a limit of 64 open files")
    for words in ("combine a --method median -o out.tif", "combine a -o out.tif"):
        print(f"  {words}: {measured(words, open_files=64)}", flush=True)


def many():
    picture = scene(0, 32, 32)
    for count in (10_000, 100_000):
        for side, samples in (("a", picture), ("b", recompressed(picture))):
            save(f"{side}/0.png", samples)
            data = Path(side, "0.png").read_bytes()
            for number in range(count):
                Path(side, f"{number}.png").write_bytes(data)
        clear_outputs()
        start = time.perf_counter()
        with subprocess.Popen([*IMGOPS, "absdiff", "a", "b", "-o", "out", "--json"], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            planning = time.perf_counter() - start
            process.stdout.read()
        print(f"{count} pairs: first result after {planning:.1f} s; {measured('absdiff a b -o out')}", flush=True)


def pair():
    picture = scene(0, 7680, 4320)
    for extension in ("png", "jpg", "tif", "bmp", "ppm", "webp"):
        save(f"a.{extension}", picture)
        save(f"b.{extension}", recompressed(picture))
        figures = measured(f"absdiff a.{extension} b.{extension} -o out.{extension}")
        print(f"8K {extension}: {figures}; the operands and the result are {3 * picture.nbytes / 1e6:.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("large", "frames", "many", "pair"):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            print(f"{name}, on {os.cpu_count()} cores")
            {"large": large, "frames": frames, "many": many, "pair": pair}[name]()
