"""Whole commands beside the fastest other ways: python benchmarks/commands.py [WORKLOAD...] [--photos FOLDER]

OpenCV always takes part; pyvips, odiff and ImageMagick do if they are installed.
"""

import argparse
import contextlib
import importlib.util
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from common import HERE, IMGOPS, PYTHON, command_seconds, recompressed, save, scene, side_by_side, web_page

FILES = 192


def frames(photos):
    for number in range(FILES):
        yield f"{number:03}", np.roll(photos[number % len(photos)], 8 * (number // len(photos)), axis=1)


def png_pairs(photos, differing=1):
    for name, photo in frames(photos):
        save(f"a/{name}.png", photo)
        save(f"b/{name}.png", photo if int(name) % differing else recompressed(photo))


def jpegs_and_masks(photos):
    for name, photo in frames(photos):
        soft = cv2.blur(photo[..., 1], (41, 41))
        save(f"a/{name}.jpg", photo // 4 * 3 + 20)
        save(f"b/{name}.png", cv2.blur(np.uint8(255) * (soft > np.median(soft)), (5, 5)))


def lights_and_dark(photos):
    for name, photo in frames(photos):
        save(f"a/{name}.tif", cv2.resize(photo[..., 1], (1392, 1040)) * np.uint16(15))
    save("b.tif", np.random.default_rng(0).poisson(200, (1040, 1392)).astype(np.uint16))


def one_pair(a, b):
    save("a.png", a)
    save("b.png", b)


PAIR, ODIFF = "a.png b.png out.png", f"ls a | xargs -P {os.cpu_count()} -I F odiff a/F b/F -t 0"
MAGICK = "magick a.png b.png -compose difference -composite out.png"
# Each has its inputs, imgops' words, peer.py's words, and the other peers.
WORKLOADS = {
    "png-absdiff": (png_pairs, "absdiff a b -o out", "absdiff a b out", ["pyvips"]),
    "png-verdict": (png_pairs, "compare a b", "verdict a b out", [ODIFF]),
    "png-verdict-mostly-equal": (partial(png_pairs, differing=10), "compare a b", "verdict a b out", [ODIFF]),
    "jpeg-mask": (jpegs_and_masks, "multiply a b -o out", "mask a b out", []),
    "jpeg-normalize": (jpegs_and_masks, "normalize a --format jpg -o out", "normalize a b out", []),
    "tiff-dark": (lights_and_dark, "subtract a b.tif -o out", "dark a b.tif out", ["pyvips"]),
    "large-pair": (
        lambda _: one_pair(web_page(False), web_page(True)),
        "absdiff a.png b.png -o out.png",
        f"absdiff {PAIR}",
        ["pyvips"],
    ),
    "small-pair": (
        lambda photos: one_pair(photos[0], recompressed(photos[0])),
        "absdiff a.png b.png -o out.png",
        f"absdiff {PAIR}",
        [MAGICK],
    ),
}


def outputs_of(command):
    command_seconds(command)
    paths = sorted(path for path in [*Path().glob("out.*"), *Path().glob("out/*")])
    return sum(path.stat().st_size for path in paths), [
        cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in paths[::16]
    ]


def race(title, photos, rounds):
    make_inputs, words, peer_words, others = WORKLOADS[title]
    make_inputs(photos)
    commands = {"imgops": [*IMGOPS, *words.split()]}
    for library in ("opencv", *(each for each in others if each == "pyvips" and importlib.util.find_spec(each))):
        commands[library] = [*PYTHON, str(HERE / "peer.py"), library, *peer_words.split()]
    commands |= {
        name: line for name, line in (("odiff", ODIFF), ("magick", MAGICK)) if line in others and shutil.which(name)
    }
    (size, ours), (their_size, theirs) = outputs_of(commands["imgops"]), outputs_of(commands["opencv"])
    for a, b in zip(ours, theirs, strict=True):
        assert cv2.absdiff(a, b).mean() <= (3 if "jpg" in words else 0), f"{title}: the pictures differ"
    if title == "png-absdiff":
        commands["--verify"] = [*commands["imgops"], "--verify"]
    seconds = side_by_side({name: partial(command_seconds, command) for name, command in commands.items()}, rounds)
    lead = min(seconds[name] for name in seconds.keys() - {"imgops", "--verify"}) / seconds["imgops"]
    times = ", ".join(f"{name} {each:.2f} s" for name, each in seconds.items())
    print(
        f"{title}: {lead:.2f}x; {times}" + (f"; {size / their_size:.2f} of OpenCV's bytes" if size else ""), flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--photos", type=Path, help="a folder of photographs to use in place of drawn scenes")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    photos = (
        [cv2.imread(str(path)) for path in sorted(options.photos.iterdir())]
        if options.photos
        else list(map(scene, range(12)))
    )
    for title in options.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            race(title, photos, options.rounds)


if __name__ == "__main__":
    main()
