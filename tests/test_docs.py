"""The documentation's commands and examples run, and it names every option."""

import doctest
import inspect
import os
import re
import shutil
import subprocess
import sys
import typing
from functools import partial

import numpy as np
import pytest
import rasterio
import tifffile
from support import ROOT, cli, load, same, save, tree

import imgops
from imgops.core.keywords import ALL_OPTIONS, flag

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
needs_bash = pytest.mark.skipif(os.name != "posix", reason="the commands are for a POSIX shell")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def in_bash(commands):
    script = 'set -e; exec 2>&1; imgops() { "$0" -m imgops "$@"; }\n' + commands
    return subprocess.run(["bash", "-c", script, sys.executable], stdout=subprocess.PIPE, encoding="utf-8")


@pytest.fixture
def samples():
    shutil.copytree(ROOT / "sample_images", ".", dirs_exist_ok=True)
    for number in range(3):
        save(f"lights/{number}.tif", load("frame.png") + 50 * number)
        save(f"darks/{number}.tif", load("dark.png"))
        save(f"flats/{number}.tif", load("dark.png") + 2000)


def test_every_option_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in ALL_OPTIONS if not re.search(rf"{flag(name)}(?![\w-])", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


PUBLIC_FUNCTIONS = [
    imgops.testing.assert_equal,
    *filter(inspect.isfunction, map(partial(getattr, imgops), imgops.__all__)),
]


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS, ids=lambda function: function.__name__)
def test_a_public_function_has_help_whose_examples_run(function):
    text = inspect.getdoc(function)
    assert re.findall(r"(?m)^(\w+)\n-+$", text) == ["Parameters", "Returns", "Examples"]

    hints = typing.get_type_hints(function)
    keywords = [name for group in typing.get_args(hints["options"]) for name in group.__optional_keys__]
    positional = [name for name in hints if name not in ("options", "return")]
    assert [name for name in positional + keywords if not re.search(rf"(?m)^\*?{name} : ", text)] == []

    names = {"np": np} | {each.__name__: each for each in PUBLIC_FUNCTIONS}
    examples = doctest.DocTestParser().get_doctest(text, names, function.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


@pytest.fixture
def examples(samples):
    """The files that the pages speak of."""
    rng = np.random.default_rng(0)
    names = {"Channel": {"Name": ["DAPI", "GFP"]}}
    cells = rng.integers(100, 4000, (7, 5, 2, 64, 80), "uint16")
    tifffile.imwrite("cells.ome.tif", cells, metadata={"axes": "TZCYX", **names})
    tifffile.imwrite("dark.ome.tif", cells[0, 0] // 40, metadata={"axes": "CYX", **names})
    os.mkdir("device")
    for layer in ("conv1", "conv2", "conv3", "fc"):
        real = save(f"ref/{layer}.npy", rng.normal(0, 0.3, (1, 8, 16, 16)).astype("float32").clip(-1.1, 1.1))
        steps = np.rint(real / 0.009).astype("int8")
        steps[0, 5] *= layer != "conv3"
        steps.tofile(f"device/{layer}.bin")
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}
    for name, offset in (("2020.tif", 0), ("2025.tif", -0.1)):
        with rasterio.open(name, "w", "GTiff", 80, 64, 1, dtype="uint16", **grid) as raster:
            raster.write(cells[0, 0, :1])
            raster.scales, raster.offsets = [0.0001], [offset]


@needs_bash
@pytest.mark.parametrize("page", ["axes", "compare", "metadata", "numerics"])
def test_a_pages_commands_run_and_print_what_it_shows(examples, page):
    for session in blocks(f"docs/reference/{page}.md", "console"):
        command, *shown = session.splitlines()
        assert in_bash(command.removeprefix("$ ")).stdout.splitlines() == shown
    done = in_bash("\n".join(blocks(f"docs/reference/{page}.md", "sh")))
    assert done.returncode == 0, done.stdout


def test_python_page(samples):
    exec(blocks("docs/reference/python.md", "python")[0])
    assert len(tree("subtracted")) == 3


def test_the_readmes_pictures_are_what_its_commands_give(samples):
    rows = re.findall(r"\| `imgops (.*?)` \|.*\((docs/images/\w+\.png)\) \|", (ROOT / "README.md").read_text("utf-8"))
    assert len(rows) == 5
    for words, picture in rows:
        cli(f"{words} -f -o out.png", code=int(words.startswith("compare")))
        same(imgops.read("out.png"), imgops.read(ROOT / picture))
