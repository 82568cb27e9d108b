"""Whole commands beside the fastest other ways: python benchmarks/commands.py [WORKLOAD...] [--photos FOLDER]

Prints the fastest peer's time over imgops'. OpenCV always takes part; pyvips, odiff and ImageMagick do if they are
installed. imgops' exit code and pixels are checked against OpenCV's. floor.py is timed too, but is no peer.
"""

import argparse
import contextlib
import importlib.util
import os
import shutil
import sys
import tempfile
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
from common import HERE, IMGOPS, PYTHON, add_timing_options, run_command, scene, side_by_side
from workloads import WORKLOADS


class Outcome(NamedTuple):
    code: int
    size: int  # of all the outputs
    pictures: list  # some of them


def outcome_of(run):
    """Of the command that ran last."""
    paths = sorted([*Path().glob("out.*"), *Path().glob("out/*")])
    pictures = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in paths[::16]]
    return Outcome(run.code, sum(path.stat().st_size for path in paths), pictures)


def check(title, outcomes):
    """Stop unless imgops agrees with OpenCV, or passes where that has no script. Gives the ratio of their bytes."""
    ours, theirs = outcomes["imgops"], outcomes.get("opencv", Outcome(0, 0, []))
    if ours.code != theirs.code:
        sys.exit(f"{title}: imgops exits {ours.code} in place of {theirs.code}")
    if "opencv" not in outcomes:
        return None
    for a, b in zip(ours.pictures, theirs.pictures, strict=True):
        allowed = 3 if "jpg" in WORKLOADS[title].imgops else 1e-7 if a.dtype.kind == "f" else 0
        if cv2.absdiff(a, b).mean() > allowed:
            sys.exit(f"{title}: the pictures differ")
    return ours.size / theirs.size if ours.size else None


def peers_of(workload):
    installed = [each for each in workload.libraries if each == "opencv" or importlib.util.find_spec(each)]
    peers = {each: [*PYTHON, str(HERE / "peer.py"), each, *workload.script.split()] for each in installed}
    if workload.program and shutil.which(workload.program):
        peers[workload.program] = workload.line
    return peers


def race(title, options):
    if not (peers := peers_of(WORKLOADS[title])):
        return f"needs {WORKLOADS[title].program}"
    commands = {"imgops": [*IMGOPS, *WORKLOADS[title].imgops.split()], **peers}
    if (script := WORKLOADS[title].script) and hasattr(os, "fork"):
        commands["floor"] = [*PYTHON, str(HERE / "floor.py"), *script.split()]
    if title == "png-absdiff":
        commands["--verify"] = [*commands["imgops"], "--verify"]
    outcomes = {}

    def timed(name):
        run = run_command(commands[name])
        if name in ("imgops", "opencv") and name not in outcomes:
            outcomes[name] = outcome_of(run)
        return run.cpu if options.cpu else run.wall

    seconds = side_by_side({name: partial(timed, name) for name in commands}, options.rounds)
    bytes_ratio = check(title, outcomes)
    lead = min(seconds[name] for name in peers) / seconds["imgops"]
    times = ", ".join(f"{name} {each:.2f} s" for name, each in seconds.items())
    return f"{lead:.2f}x; {times}" + (f"; {bytes_ratio:.2f} of OpenCV's bytes" if bytes_ratio else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--photos", type=Path, help="a folder of photographs to use in place of drawn scenes")
    add_timing_options(parser)
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {min(unknown)}")
    if options.photos:
        photos = [cv2.imread(str(path)) for path in sorted(options.photos.iterdir())]
    else:
        photos = [scene(seed) for seed in range(12)]
    for draw, titles in groupby(options.workloads or WORKLOADS, lambda title: WORKLOADS[title].draw):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            draw(photos)
            for title in titles:
                print(f"{title}: {race(title, options)}", flush=True)


if __name__ == "__main__":
    main()
