"""The reference's commands and examples run, the documentation names every option, and its links lead somewhere."""

import doctest
import inspect
import os
import re
import subprocess
import sys
import typing
from functools import partial

import numpy as np
import pytest
from support import ROOT, load, save, tree
from test_recipes import copy_samples, microscope_layers_and_rasters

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
    copy_samples()
    for number in range(3):
        save(f"lights/{number}.tif", load("frame.png") + 50 * number)
        save(f"darks/{number}.tif", load("dark.png"))
        save(f"flats/{number}.tif", load("dark.png") + 2000)


def test_every_option_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in ALL_OPTIONS if not re.search(rf"{flag(name)}(?![\w-])", text)] == []


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    for target, anchor in re.findall(r'\]\(([^)#: ]*)(?:#([^) ]*))?(?: "[^"]*")?\)', prose(page)):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    assert [target for target, _ in links(page) if not target.exists()] == []
    assert [f"{target}#{anchor}" for target, anchor in links(page) if anchor and anchor not in anchors(target)] == []


def test_the_index_lists_every_page_and_every_image_is_shown():
    index = ROOT / "docs/README.md"
    assert set(PAGES) - {target for target, _ in links(index)} == {ROOT / "README.md", index}
    assert set((ROOT / "docs/images").iterdir()) <= {target for page in PAGES for target, _ in links(page)}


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
    microscope_layers_and_rasters()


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
