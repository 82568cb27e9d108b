"""What people type from ImageMagick, OpenCV and gdal_calc is refused with a command that does what they meant."""

import re
import shlex

import numpy as np
import pytest
from support import ROOT, load, noise, save, save_stack, tree
from support_batch import command, refused

import imgops
from imgops.commands.registry import COMMANDS

A, B, C = (noise(seed=seed) for seed in range(3))
a, b, c = np.float64([A, B, C])
MASK = np.uint8(255) * (noise(A.shape[:2]) > 127)
VERBS = [name for name, each in COMMANDS.items() if each.help]


@pytest.fixture(autouse=True)
def images(in_empty_folder):
    for name, samples in {"a": A, "b": B, "c": C, "mask": MASK, "deep": A * np.uint16(257), "dim": A // 2}.items():
        save(f"{name}.png", samples)


def suggestion(typed):
    """The arguments of the command that the refusal shows."""
    before = tree()
    [message] = command("", *shlex.split(typed), code=2).stderr.splitlines()
    assert tree() == before
    return shlex.split(message.partition("; try: imgops ")[2])


STRETCHED = (a // 2 - (a // 2).min()) / np.ptp(a // 2) * 255
WRITES = {
    "difference a.png b.png -o out.png": abs(a - b),
    "absdiff a.png b.png out.png": abs(a - b),
    "absdif a.png b.png --out out.png": abs(a - b),
    "absdiff a.png b.png --outfile=out.png --force": abs(a - b),
    "sub a.png b.png out.png": a - b,
    "mul a.png 1.5 -o out.png": a * 1.5,
    "divide a.png 2 out.png": a / 2,
    "add a.png b.png --gain 0.5 -o out.png": (a + b) / 2,
    "invert a.png -o out.png": 255 - a,
    "cv2.bitwise_not a.png out.png": 255 - a,
    "convert a.png -negate out.png": 255 - a,
    "magick a.png -threshold 25% out.png": 255 * (a > 63.75),
    "threshold a.png 100 255 -o out.png": 255 * (a > 100),
    "threshold a.png -o out.png": 255 * (a > 127.5),
    "convert a.png -evaluate subtract 20 out.png": a - 20,
    "convert a.png b.png -compose difference -composite out.png": abs(a - b),
    "convert a.png b.png -compose minus_dst -composite out.png": b - a,
    "convert a.png b.png c.png -evaluate-sequence median out.png": np.median([a, b, c], 0),
    "convert deep.png -depth 8 out.png": a,
    "convert dim.png -auto-level out.png": STRETCHED,
    "normalize dim.png --min 10 --max 112 -o out.png": 10 + STRETCHED * 0.4,
    "convert deep.png -gamma 2 out.png": (a / 255) ** 0.5 * 65535,
    "average a.png b.png c.png -o out.png": (a + b + c) / 3,
    "max a.png b.png out.png": np.maximum(a, b),
    "blend a.png b.png -o out.png": (a + b) / 2,
    "blend a.png b.png 30% -o out.png": 0.3 * a + 0.7 * b,
    "addWeighted a.png 0.6 b.png 0.3 10 -o out.png": 0.6 * a + 0.3 * b + 10,
    "bitwise_and a.png mask.png -o out.png": a * (MASK > 0)[..., None],
    "calc '(b + 3*a) / 4' a.png b.png -o out.png": (b + 3 * a) / 4,
    "gdal_calc.py -A a.png -B b.png --calc='abs(A-B)' --outfile=out.png --type=Byte": abs(a - b),
    "calc -A a.png -B b.png --calc='(A+B)/2' --outfile=out.png": (a + b) / 2,
    "combine a.png b.png c.png --median -o out.png": np.median([a, b, c], 0),
    "calc '-a + 255' a=a.png out.png": 255 - a,
}


@pytest.mark.parametrize("typed", WRITES)
def test_the_suggested_command_writes_what_was_meant(typed):
    command("", *suggestion(typed))
    written = load("out.png")
    np.testing.assert_allclose(written, WRITES[typed].clip(0, np.iinfo(written.dtype).max), atol=0.501)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("compare a.png b.png diff.png", "compare a.png b.png -o diff.png"),
        ("compare -metric AE -fuzz 5% a.png b.png diff.png", "compare a.png b.png --tolerance 5% -o diff.png"),
        ("compare -metric PSNR a.png b.png null:", "compare a.png b.png --metrics psnr"),
        ("diff a.png b.png --atol 2", "compare a.png b.png --tolerance 2"),
        ("ssim a.png b.png", "compare a.png b.png --metrics ssim"),
        ("identify a.png", "info a.png"),
        ("gdalinfo -stats a.png", "info a.png"),
        ("absdiff a.png b.png", "absdiff a.png b.png -o out/"),
        ("multiply -2 a.png -r -fq -j1 -o x.png", "multiply -2 a.png -fq -j1 -o x.png"),
        ("mogrify -format jpg a.png b.png", "convert a.png b.png --format jpg -o out/"),
    ],
)
def test_other_suggestions(typed, meant):
    assert suggestion(typed) == meant.split()


def test_a_long_option_with_one_dash_is_not_read_as_short_ones():
    assert suggestion("convert a.png -format jpg") == "convert a.png --format jpg -o out/".split()  # noqa: SIM905
    command("convert a.png -fqoout.png")
    assert (load("out.png") == A).all()


def test_names_in_a_suggestion_are_quoted_for_the_shell():
    save("it's $(x) {0}.png", A)
    assert suggestion('gamma "it\'s $(x) {0}.png" 2 -o out.png')[2] == "a=it's $(x) {0}.png"


@pytest.mark.parametrize(
    ("typed", "fragment"),
    [
        ("blur a.png -o out.png", "does not filter or draw"),
        ("convert a.png -rotate 90 out.png", "does not filter or draw"),
        ("convert a.png -negate -threshold 50% out.png", "second operation"),
        ("divide deep.png 256 -depth 8 -o out.png", "--dtype uint8"),
        ("compare a.png b.png --mask mask.png", "invert it first"),
        ("combine a.png b.png --weights 0.7,0.3 -o out.png", "imgops calc"),
        ("convert a.png -evaluate sine 2 out.png", "imgops calc"),
        ("frobnicate a.png", "choose from absdiff, accept"),
        ("add a.png 1 --percentile 1,99 -o out.png", "but normalize has"),
        ("calc a - b a=a.png b=b.png -o out.png", "in quotes"),
    ],
)
def test_no_command_is_made_up_for_what_has_no_equivalent(typed, fragment):
    assert "try:" not in refused(typed, fragment)


@pytest.mark.parametrize(
    ("keyword", "ours"),
    [("atol", "tolerance="), ("data_range", "peak="), ("metric", "metrics="), ("tolerence", "tolerance=")],
)
def test_another_librarys_keyword_names_ours(keyword, ours):
    with pytest.raises(imgops.UsageError, match=f"use {ours}"):
        imgops.verdict(A, B, **{keyword: 2})


def test_diff_and_help_are_other_spellings():
    assert command("diff a.png b.png", code=1).text == command("compare a.png b.png", code=1).text
    assert imgops.run("diff", "a.png", "a.png")[0].status == "equal"
    assert command("help add").text == command("add --help").text
    assert command("help").text == command("--help").text


@pytest.mark.parametrize("verb", VERBS)
def test_the_short_help_fits_a_screen(verb):
    lines = command(f"{verb} -h").lines
    assert len(lines) <= 30 and max(map(len, lines)) <= 80
    assert sum(line.startswith(f"  imgops {verb} ") for line in lines) == 3
    assert command(verb, code=2).stderr.splitlines() == lines
    assert "--max-pixels" in command(f"{verb} --help").text


@pytest.mark.parametrize("verb", VERBS)
def test_the_helps_examples_run(verb):
    for _, arguments in COMMANDS[verb].help.examples:
        words = shlex.split(arguments)
        for before, word in zip(["", *words], words, strict=False):
            name = word.rpartition("=")[2]
            if before not in ("-o", "--report") and re.fullmatch(r"[\w-]+(/|\.png|\.tif)", name):
                make_example_input(name)
        command(verb, *words, *["-f"] * ("-o" in words))


def make_example_input(name):
    if name == "stacks/":
        save(f"{name}x.tif", A)
        save_stack(f"{name}x.tif", noise((3, 8, 9)), "Z")
    elif name == "masks/":
        save("masks/billing_mask.png", MASK)
    elif name == "mask.png":
        save(name, MASK)
    else:
        save(f"{name}billing.png" if name.endswith("/") else name, A)


def test_help_lists_allow_added_only_where_it_applies():
    assert "allow-added" in command("compare --help").text
    assert "allow-added" not in command("add --help").text


def test_the_version_is_that_of_the_changelogs_first_entry():
    first = re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[1]
    version = re.fullmatch(r"(\S+) \(\d{4}-\d\d-\d\d\)", first)[1]
    assert command("--version").text == f"imgops {version}\n"
