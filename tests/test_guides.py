"""The imgops commands in the tables of docs/coming-from.md run, and its OpenCV calls give what OpenCV gives.

ImageMagick and gdal_calc are not needed for the tests, so their side of the tables does not run.
"""

import re

import cv2
import numpy as np
import pytest
from support import ROOT, noise, same, save
from test_recipes import run_commands, save_raster

import imgops

PAGE = (ROOT / "docs/coming-from.md").read_text("utf-8")
ROWS = re.findall(r"(?m)^\| `(.*?)` \| `(imgops.*?)` \|", PAGE)


def test_the_commands_run():
    for seed, name in enumerate(("a", "b", "c", "photos/d")):
        save(f"{name}.png", noise((16, 16, 3), seed=seed))
    save("grey.png", noise((16, 16)))
    save("deep.png", noise((16, 16), "uint16"))
    save_raster("nir.tif", np.uint16([4000, 1500, 0]), 0)
    save_raster("red.tif", np.uint16([2000, 2500, 2000]), 0)
    save_raster("scene.tif", noise((4, 3), "uint16"))

    commands = [ours for _, ours in ROWS if ours.startswith("imgops ")] + re.findall(r"(?m)^imgops \w+ .* -o .*", PAGE)
    assert len(commands) > 30
    for command in commands:
        if " -o " in command:
            command += " -f"
        elif not re.match(r"imgops (info|compare(?!.* --op ))", command):
            command += f" -f -o out.{'tif' if '.tif' in command else 'png'}"
        run_commands(command)


@pytest.mark.parametrize(("theirs", "ours"), [row for row in ROWS if row[0].startswith("cv2.")])
def test_a_call_gives_what_opencv_gives(theirs, ours):
    a, b = np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2)
    if "normalize" in theirs:
        a = a // 3 + 40
    names = {"a": a, "b": b, "cv2": cv2, "imgops": imgops}
    expected, actual = eval(theirs, names), eval(ours, names)
    if "PSNR" in theirs:
        assert actual == pytest.approx(expected)
    elif "addWeighted" in theirs:
        assert actual.dtype == np.uint8 and cv2.absdiff(actual, expected).max() <= 1
    else:
        same(actual, expected)
