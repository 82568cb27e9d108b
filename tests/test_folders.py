"""Which files of a folder take part, and which highlights a rerun may remove."""

import os
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli, load, noise, png_chunk, same, save, tree
from support_batch import command, fill, records, refused, statuses

import imgops
from imgops.batch.jobs import Job
from imgops.commands.compare.jobs import verdict_if_identical
from imgops.commands.registry import COMMANDS
from imgops.core.inputs import InputFile


def test_system_folders_and_sidecars_are_hidden_and_other_files_are_counted():
    fill("in", "x.png @eaDir/x.png __MACOSX/x.png $RECYCLE.BIN/x.png y.tif")
    for name in ("y.tif.ovr", "lone.ovr"):
        Path("in", name).write_bytes(Path("in/y.tif").read_bytes())
    for name in ("notes.txt", "table.csv", ".hidden"):
        Path("in", name).write_text("words")
    assert command("add in 1 -o out").text == "3 written to out/ as TIFF and PNG; ignored 2 files that are not images\n"
    assert list(tree("out")) == ["lone.ovr.tif", "x.png", "y.tif"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--include b.png", "b.png day/b.png"),
        ("--include day/* --include a.*", "a.png day/b.png day/late/c.png"),
        ("--include *.png --exclude day/*", "a.png b.png"),
    ],
)
def test_include_and_exclude_apply_to_both_folders(flags, expected):
    fill("a", "a.png b.png day/b.png day/late/c.png")
    fill("b", "a.png b.png day/b.png day/late/c.png other.tif")
    assert statuses(f"compare a b {flags}") == [(f"a/{name}", "equal") for name in expected.split()]
    refused("compare a b --include nothing", "--include")


def test_a_verdict_passes_over_no_samples():
    for folder in "ab":
        fill(folder, "x.png")
        Path(folder, "layer.bin").write_bytes(folder.encode() * 8)
    assert statuses("compare a b", code=2) == [("a/layer.bin", "error"), ("b/layer.bin", "error"), ("a/x.png", "equal")]
    assert statuses("compare a b --raw uint8", code=1) == [("a/layer.bin", "different"), ("a/x.png", "equal")]
    command("compare a b --exclude *.bin")
    command("add a b -o out")
    refused("compare a b --include *.bin", "layer.bin", "--raw")


def test_a_container_is_a_folder_of_tensors():
    x = noise((2, 3), "float32")
    np.savez("ref.npz", **{"conv.10": x, "conv.2": x + 1, "head": x})
    save("device/conv.2.npy", x)
    save("device/conv.10.npy", x)
    expected = [("ref.npz/conv.2", "different"), ("ref.npz/conv.10", "equal"), ("ref.npz/head", "unpaired")]
    assert statuses("compare ref.npz device", code=1) == expected
    command("compare ref.npz/head device/conv.2.npy")
    command("add ref.npz 1 --include conv* -o out")
    assert list(tree("out")) == ["conv.10.npy", "conv.2.npy"]
    same(load("out/conv.10.npy"), x + 1)


def test_containers_in_a_folder():
    x = noise((2, 3), "float32")
    os.mkdir("in")
    np.savez("in/one.npz", only=x)
    np.savez("in/two.npz", **{"a.raw": x, "b": x})
    Path("in/cut.npz").write_bytes(Path("in/two.npz").read_bytes()[:100])
    assert [status for _, status in statuses("add in 0 -o out", code=2)] == ["error", "ok", "ok", "ok"]
    assert list(tree("out")) == ["one.npy", "two/a.raw.npy", "two/b.npy"]
    assert statuses("compare in out --include b --include b.npy --exclude cut*") == [("in/two.npz/b", "equal")]


def test_allow_added_passes_a_sound_new_file_and_nothing_else():
    fill("a", "home.png")
    fill("b", "home.png new.png")
    assert statuses("compare a b --unpaired allow-added") == [("a/home.png", "equal"), ("b/new.png", "added")]
    command("compare a b --unpaired allow-added --include new*")
    command("compare b a --unpaired allow-added", code=1)
    os.mkdir("empty")
    refused("compare empty b --unpaired allow-added --include new*", "empty", "no image")
    refused("compare a/home.png b --unpaired allow-added --include nothing", "matches no file")
    os.truncate("b/new.png", 100)
    new = records("compare a b --unpaired allow-added", code=2)[1]
    assert (new["a"], new["b"], new["status"]) == (None, "b/new.png", "error")


@pytest.fixture
def highlighted():
    """x fails and has its highlight; y passes."""
    fill("a", "x.png y.png")
    fill("b", "y.png x.png")
    save("b/y.png", load("a/y.png"))
    command("compare a b -o marks", code=1)


def test_a_highlight_goes_when_its_pair_passes_or_is_gone_but_not_when_it_is_left_out(highlighted):
    command("compare a b -o marks --include y.png")
    assert os.listdir("marks") == ["x.png"]
    command("compare a a -o marks")
    assert os.listdir("marks") == []
    command("compare a b -o marks", code=1)
    os.remove("a/x.png")
    command("compare a b -o marks --unpaired skip")
    assert os.listdir("marks") == []


def test_a_highlight_that_was_renamed_or_is_of_another_tree_stays(highlighted):
    command("compare b b -o marks")
    os.rename("marks/x.png", "marks/y.png")
    command("compare a a -o marks")
    assert os.listdir("marks") == ["y.png"]
    command("compare a/x.png b/x.png -o first.png", code=1)
    os.rename("first.png", "kept.png")
    command("compare a/x.png a/x.png -o kept.png")
    assert os.path.exists("kept.png")


def test_the_highlight_of_one_pair_as_version_0_1_marked_it_is_removed():
    save("a.png", noise())
    plain = Path("a.png").read_bytes()
    mark = b"Comment\0Written by imgops compare; a rerun may replace this file %08x" % zlib.crc32(b"\0")
    Path("old.png").write_bytes(plain[:33] + png_chunk(b"tEXt", mark) + plain[33:])
    command("compare a.png a.png -o old.png")
    assert os.listdir() == ["a.png"]


@settings(max_examples=40)
@given(
    st.sampled_from([(5, 7), (5, 7, 2), (5, 7, 3), (1, 1, 4)]),
    st.sampled_from(["uint8", "uint16"]),
    st.fixed_dictionaries({}, optional={"tolerance": st.just(2.5), "rtol": st.just(1), "allow": st.just("1%")}),
    st.booleans(),
)
def test_identical_pngs_get_the_verdict_that_decoding_gives(shape, dtype, options, antialiasing):
    options["antialiasing"] = antialiasing
    samples = save("a.png", noise(shape, dtype))
    job = Job("a.png", (InputFile("a.png", "a.png"),) * 2)
    quick = verdict_if_identical(job, COMMANDS["compare"].parse(options)[1])
    save("b.png", samples)
    assert repr(quick) == repr(imgops.verdict("a.png", "b.png", **options))


def test_identical_pngs_are_still_decoded_where_that_could_matter():
    save("a.png", noise())
    assert records("compare a.png a.png --ignore 0,0,4,10")[0]["pixels"] == 100
    refused("compare a.png a.png --max-pixels 100", "--max-pixels")
    refused("compare a.png a.png --tolerance 1step", "--tolerance")
    damaged = bytearray(Path("a.png").read_bytes())
    damaged[100] ^= 1
    Path("a.png").write_bytes(damaged)
    refused("compare a.png a.png", "damaged")


@pytest.mark.parametrize("side", "ab")
def test_identical_pngs_differ_if_a_sidecar_marks_a_sample_of_one_as_missing(side):
    for name in ("a.png", "b.png"):
        save(name, np.uint8([[7, 8, 9]]))
    Path(f"{side}.png.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand></PAMDataset>'
    )
    [record] = records("compare a.png b.png", code=1)
    assert (record["status"], record["differing"]) == ("different", 1)


def test_identical_and_other_pairs_keep_their_order_on_workers():
    for number in range(6):
        save(f"a/{number}.png", noise() // 64)
        save(f"b/{number}.png", noise(seed=number % 3) // 64)
    lines = cli("compare a b -j 3", code=1).text.splitlines()
    assert [line.split()[1] for line in lines[:-1]] == ["a/1.png", "a/2.png", "a/4.png", "a/5.png"]
    assert lines[-1] == "2 equal, 4 different"
