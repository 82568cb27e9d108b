"""The documentation's commands and examples run, and it names every option."""

import doctest
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cli, load, noise, same, save, tree

import imgops
from imgops.api import arrays
from imgops.spec.option import flag
from imgops.spec.options import OPTIONS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
needs_bash = pytest.mark.skipif(os.name != "posix", reason="the commands are for a POSIX shell")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def run_commands(page):
    script = 'set -e; imgops() { "$0" -m imgops "$@"; }\n' + "\n".join(blocks(page, "sh"))
    done = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def samples():
    shutil.copytree(ROOT / "sample_images", ".", dirs_exist_ok=True)
    for number in range(3):
        save(f"lights/{number}.tif", load("frame.png") + 50 * number)
        save(f"darks/{number}.tif", load("dark.png"))
        save(f"flats/{number}.tif", load("dark.png") + 2000)


def test_every_option_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name, _ in OPTIONS if not re.search(rf"{flag(name)}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_docstrings():
    failed, attempted = doctest.testmod(arrays)
    assert attempted and not failed


@needs_bash
def test_recipes(samples):
    for number, name in enumerate(["before.png", "after.png"]):
        save(f"frames/{number}.png", load(name))
        save(f"photos/boat{number}.jpg", load(name))
        save(f"masks/boat{number}_mask.png", load("mask.png"))
    run_commands("docs/recipes.md")
    same(load("corrected/1.tif"), load("frame.png") - load("dark.png") + 50)
    assert load("preview/0.png").mean() < load("preview/1.png").mean() < load("preview/2.png").mean()
    moved = (np.abs(load("before.png").astype(int) - load("after.png")) > 25).any(axis=-1)
    same(load("moving/1.png"), load("after.png") * moved[..., None])
    assert list(tree("cutouts")) == ["boat0.png", "boat1.png"] and not load("cutouts/boat0.png")[0, 0].any()
    tensors = np.stack([load(f"train/boat{number}.npy") for number in range(2)])
    np.testing.assert_allclose(
        [tensors.mean((0, 2, 3), float), tensors.std((0, 2, 3), float)], [[0] * 3, [1] * 3], atol=1e-5
    )
    assert len(json.loads(Path("train.jsonl").read_text().splitlines()[0])["mean"]) == 3


@needs_bash
def test_compare_page(samples):
    save("baseline/gone.png", noise())
    save("screenshots/new.png", noise())
    x, y = save("x.npy", noise()), save("y.npy", noise(seed=1))
    save("device.npy", ((x - 128.0) * (y - 120.0) * 0.01 + 128).clip(0, 255).astype("uint8"))
    run_commands("docs/compare.md")
    assert list(tree("baseline")) == ["new.png"]
    command, *printed = blocks("docs/compare.md", "console")[0].splitlines()
    assert cli(command.removeprefix("$ imgops "), code=1).text.splitlines() == printed


def test_python_page(samples):
    exec(blocks("docs/python.md", "python")[0])
    assert len(tree("subtracted")) == 3


def test_the_readmes_pictures_are_what_its_commands_give(samples):
    rows = re.findall(r"\| `imgops (.*?)` \|.*\((docs/images/\w+\.png)\) \|", (ROOT / "README.md").read_text("utf-8"))
    assert len(rows) == 5
    for words, picture in rows:
        cli(f"{words} -f -o out.png", code=int(words.startswith("compare")))
        same(imgops.read("out.png"), imgops.read(ROOT / picture))
