"""No file of a compared folder passes unseen, and no filter or rule is idle unnoticed."""

from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest
from support import noise, save, tree
from support_batch import command, fill, refused, statuses


@pytest.fixture(autouse=True)
def two_folders(in_empty_folder):
    fill("a", "home.png")
    fill("b", "home.png")


@pytest.mark.parametrize("name", ["frame.raw", "frame.spe", "sub/frame.xyz", "frame"])
@pytest.mark.parametrize("in_b", [b"\0\x02", b"\0\x01\0", None])
def test_a_binary_file_that_changed_or_is_gone_is_an_error(name, in_b):
    for folder, content in ("a", b"\0\x01"), ("b", in_b):
        Path(folder, "sub").mkdir()
        if content:
            Path(folder, name).write_bytes(content)
    message = command("compare a b", code=2).stderr
    assert str(Path("a", name)) in message and "--exclude" in message
    command("compare a b --exclude frame*")


def test_other_files_that_imgops_cannot_read_pass():
    for folder in "ab":
        Path(folder, "same.xyz").write_bytes(b"\0same")
        Path(folder, "log.txt").write_text(f"a run of {folder}")
        Path(folder, "late-zero.xyz").write_bytes(folder.encode() * 8000 + b"\0")
        Path(folder, "Thumbs.db").write_bytes(b"\0" + folder.encode())
        Path(folder, "desktop.ini").write_text(folder, "utf-16")
    Path("b/new.xyz").write_bytes(b"\0")
    assert statuses("compare a b") == [("a/home.png", "equal")]


def test_the_8000th_byte_still_makes_a_file_binary():
    Path("a/x.xyz").write_bytes(b"a" * 7999 + b"\0")
    command("compare a b", code=2)


def test_a_binary_files_copy_is_found_as_an_images_would_be():
    Path("a", normalize("NFC", "café_ref.xyz")).write_bytes(b"\0")
    Path("b", normalize("NFD", "café_new.XYZ")).write_bytes(b"\0")
    command("compare a b --suffix _ref --suffix _new")


def test_arithmetic_passes_over_binary_files():
    Path("a/frame.xyz").write_bytes(b"\0")
    command("absdiff a b -o out")
    assert list(tree("out")) == ["home.png"]


@pytest.mark.parametrize("words", ["compare a b", "accept a b", "add a 1 -o out", "combine a -o out.png", "info a"])
def test_an_include_that_matches_nothing_is_refused(words):
    refused(f"{words} --include home* --include hoem*", "--include hoem*", "matches no file")


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("card[chromium].png", "card[chromium].png"),
        ("sub/card[1].png", "sub/card[1].png"),
        (normalize("NFD", "café.png"), normalize("NFC", "café*")),
        (normalize("NFC", "café.png"), normalize("NFD", "café*")),
    ],
)
def test_a_pattern_matches_the_name_that_is_spelled_like_it(name, pattern):
    save(f"a/{name}", np.uint8([[1]]))
    save(f"b/{name}", np.uint8([[2]]))
    assert statuses(f"compare a b --include {pattern}", code=1) == [(f"a/{name}", "different")]
    command(f"compare a b --exclude {pattern}")
    Path("rules.toml").write_text(f'[[rule]]\nmatch = "{pattern}"\ntolerance = 1\n', "utf-8")
    command("compare a b --rules rules.toml")


def test_a_pattern_as_an_operand_matches_either_unicode_form():
    save(normalize("NFD", "a/café.png"), noise() // 2)
    command(f"add {normalize('NFC', 'a/café*')} 1 -o out/")
    assert len(tree("out")) == 1


def test_a_rule_must_match_a_file_unless_it_is_optional():
    fill("b", "new.png")
    rules = Path("rules.toml")
    rules.write_text('[[rule]]\nmatch = "hoem*"\ntolerance = 2\n')
    refused("compare a b --rules rules.toml", "rules.toml", "hoem*", "optional = true")
    command("compare a/home.png b/home.png --rules rules.toml")
    rules.write_text('[[rule]]\nmatch = "hoem*"\noptional = true\n[[rule]]\nmatch = "new*"\ntolerance = 2\n')
    command("compare a b --rules rules.toml --include home*")
    rules.write_text('[[rule]]\nmatch = "hoem*"\noptional = "yes"\n')
    refused("compare a b --rules rules.toml", "true or false")


@pytest.mark.parametrize("name", ["report.pdf", "report.json", "report.xml"])
def test_a_report_is_not_written_under_another_formats_extension(name):
    refused(f"compare a b --report {name}", name, ".html, .md or .csv")
    command("compare a b --report report.HTM")


@pytest.mark.parametrize("name", ["md", "csv"])
def test_a_report_without_an_extension_is_html_whatever_its_name(name):
    command(f"compare a b --report {name}")
    assert "<html" in Path(name).read_text("utf-8")


def test_a_bright_dump_has_no_zero_byte_and_still_counts():
    Path("a/frame.raw").write_bytes(b"\x80" * 64)
    Path("b/frame.raw").write_bytes(b"\x81" * 64)
    assert "--raw" in command("compare a b", code=2).stderr


def test_binary_files_pair_by_suffix_within_one_folder():
    fill("both", "x_ref.png")
    Path("both/x_new.png").write_bytes(Path("both/x_ref.png").read_bytes())
    Path("both/x_ref.xyz").write_bytes(b"\0a")
    Path("both/x_new.xyz").write_bytes(b"\0b")
    assert "x_new.xyz has other bytes" in command("compare both both --suffix _ref --suffix _new", code=2).stderr
