"""The documentation's commands and examples run, and it names every option."""

import doctest
import os
import re
import shutil
import subprocess
import sys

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
    assert [name for name, _ in OPTIONS if not re.search(rf"{flag(name)}(?![\w-])", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_docstrings():
    failed, attempted = doctest.testmod(arrays)
    assert attempted and not failed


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
