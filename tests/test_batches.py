"""Pairing, planning and running batches."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, load, noise, records, refused, same, save, tree

import imgops
from imgops.batch import pool
from imgops.files import pairing
from imgops.files.listing import natural_key

u8 = np.uint8


def fill(folder, names):
    for seed, name in enumerate(names.split()):
        save(f"{folder}/{name}", noise(seed=seed) // 2)


def statuses(words, code=0):
    return [(record["a"] or record["b"], record["status"]) for record in records(words, code=code)]


def test_natural_order():
    names = ["a/z", "a b", "f2", "F3", "f010", "f10x", "f99999999999999999999"]
    assert sorted(names[3:] + names[:3], key=natural_key) == names


@given(st.lists(st.integers(0, 10**30), unique=True))
def test_numbers_sort_by_value(numbers):
    assert sorted((f"f{n}.png" for n in numbers), key=natural_key) == [f"f{n}.png" for n in sorted(numbers)]


@pytest.mark.parametrize(
    ("a", "b", "suffixes", "expected"),
    [
        ("x.png x.jpg", "x.png", (), ([("x.png", "x.png")], ["x.jpg"], [])),
        ("x.JPG d/x.tif", "x.png x.jpg d/x.npy", (), ([("x.JPG", "x.jpg"), ("d/x.tif", "d/x.npy")], [], ["x.png"])),
        ("e\u0301.png", "\u00e9.tif", (), ([("e\u0301.png", "\u00e9.tif")], [], [])),
        ("scan.001 scan.002", "scan.002", (), ([("scan.002", "scan.002")], ["scan.001"], [])),
        ("x_img.png", "x_gt.png", ("_img", "_gt"), ([("x_img.png", "x_gt.png")], [], [])),
    ],
)
def test_pairing(a, b, suffixes, expected):
    assert pairing.by_name(a.split(), b.split(), suffixes) == expected


def test_pairing_is_refused_when_it_is_not_unique_or_finds_nothing():
    fill("a", "x.png")
    fill("b", "x_mask.png")
    refused("add a b -o out", "--suffix=_mask")
    fill("b", "x.png")
    refused("add a b --suffix _mask -o out", "x.png", "x_mask.png")


def test_masks_beside_their_pictures_do_not_pair_with_themselves():
    fill("in", "x.png x_new.png")
    assert statuses("compare in in --suffix _new", code=1) == [("in/x.png", "different")]


def test_results_keep_the_order_of_the_tree_and_a_bad_file_stops_nothing():
    fill("a", "f2.png f10.png only.png sub/x.jpg")
    fill("b", "f1.png f2.png f10.png sub/x.png")
    os.truncate("a/f2.png", 100)
    expected = [
        ("b/f1.png", "unpaired"),
        ("a/f2.png", "error"),
        ("a/f10.png", "ok"),
        ("a/only.png", "unpaired"),
        ("a/sub/x.jpg", "ok"),
    ]
    assert statuses("absdiff a b -o out", code=2) == expected
    assert list(tree("out")) == ["f10.png", "sub/x.png"]
    assert cli("compare a b", code=2).text.splitlines()[-1] == "2 different, 2 unpaired, 1 failed"


def test_each_output_gets_a_format_that_holds_it():
    fill("in", "a.jpg b.bmp c.tif d.npy e.webp")
    save("in/f.webp", noise(), lossless=True)
    os.rename("in/c.tif", "in/c.TIFF")
    save("in/g.png", noise())
    os.rename("in/g.png", "in/g.001")
    cli("add in 1 -o same")
    assert list(tree("same")) == ["a.png", "b.bmp", "c.TIFF", "d.npy", "e.png", "f.webp", "g.001.png"]
    cli("add in 1 --dtype int16 -o wide")
    assert list(tree("wide")) == ["a.tif", "b.tif", "c.TIFF", "d.npy", "e.tif", "f.tif", "g.001.tif"]


def test_the_plan_refuses_before_anything_is_written():
    fill("in", "a.png z.png z.jpg")
    refused("add in 1 -o out", "z.png", "z.jpg")
    os.remove("in/z.jpg")
    save("out/z.png", noise())
    refused("add in 1 -o out", "z.png", "--skip-existing")
    os.remove("out/z.png")
    os.link("in/a.png", "out/z.png")
    refused("add in 1 -f -o out", "input", "in/a.png")
    refused("add in 1 -o all.png", "folder")
    refused("add in/a.png in/z.png in/*.png -o other", "two folders")
    refused("add in missing.png -o other", "missing.png")


def test_dry_run_prints_the_plan():
    fill("in", "a.jpg")
    assert cli("add in 1 -o out --dry-run").text.startswith(
        "would write out/a.png from in/a.jpg: uint8 of shape (10, 14, 3)\n"
    )
    assert statuses("compare in in --dry-run --report r.html") == [("in/a.jpg", "skipped")]
    assert os.listdir() == ["in"]


def test_patterns_take_brackets_literally():
    fill(".", "[1]a.png [1]b.png 1a.png")
    assert statuses("add [1]*.png 1 -o out") == [("[1]a.png", "ok"), ("[1]b.png", "ok")]


def test_lag():
    for number, value in [(1, 1), (2, 4), (10, 9)]:
        save(f"in/f{number}.png", u8([[value]]))
    cli("subtract in --lag 1 -o out")
    assert {name: load(f"out/{name}").item() for name in tree("out")} == {"f2.png": 3, "f10.png": 5}
    refused("subtract in --lag 3 -o other", "--lag")


@pytest.mark.parametrize(
    "options", ["--percentile 3,97", "--percentile 3,97 --per-channel", "--method zscore", "--method lcn"]
)
def test_shared_statistics_are_those_of_one_stack_and_resume_alike(options):
    stack = save("stack.npy", noise((4, 9, 8, 3), "float32") * np.float32([1, 2, 3, 4]).reshape(4, 1, 1, 1))
    for number, frame in enumerate(stack):
        save(f"in/{number}.npy", frame)
    cli(f"normalize stack.npy {options} -o whole.npy")
    cli(f"normalize in {options} --shared --verify -o out")
    np.testing.assert_allclose([load(f"out/{n}.npy") for n in range(4)], load("whole.npy"), rtol=1e-6)
    unbroken = tree("out")
    os.remove("out/1.npy")
    cli(f"normalize in {options} --shared --skip-existing -j 1 -o out")
    assert tree("out") == unbroken


def test_shared_goes_on_past_a_bad_file_but_not_past_mixed_depths():
    fill("in", "a.png b.png")
    os.truncate("in/b.png", 200)
    assert statuses("normalize in --shared -o out", code=2) == [("in/a.png", "ok"), ("in/b.png", "error")]
    save("in/b.png", noise(dtype="uint16"))
    refused("normalize in --shared -o other", "uint8", "uint16")


def test_any_number_of_workers_gives_the_same_bytes():
    for number in range(3):
        save(f"in/{number}.png", noise((1300, 1300, 3), seed=number) // 64)
    for jobs in (1, 2, 6):
        cli(f"multiply in 0.7 -j {jobs} -o out{jobs}")
    assert tree("out1") == tree("out2") == tree("out6")


def test_files_too_large_to_share_memory_run_one_at_a_time(monkeypatch):
    fill("in", "a.jpg b.jpg c.jpg")
    calls = []

    def here(function, items, workers, fork, meanwhile):
        calls.append((len(items), workers))
        yield from map(function, items)

    monkeypatch.setattr(pool, "ordered_map", here)
    monkeypatch.setattr("imgops.batch.jobs._MODEST_BYTES", 0)
    monkeypatch.setattr("imgops.batch.jobs.free_memory", lambda: 4000)
    assert [result.status for result in imgops.run("add", "in", 1, output="out", jobs=2)] == ["ok"] * 3
    assert calls == [(3, 2), (1, 1), (1, 1), (1, 1)]


def test_run_needs_no_main_guard():
    fill("in", "a.png b.png c.png")
    with open("script.py", "w") as script:
        script.write("import imgops\nprint('start')\n")
        script.write("print(*(r.status for r in imgops.run('add', 'in', 1, output='out', jobs=2)))")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("start\nok ok ok\n", "")
    same(load("out/a.png"), load("in/a.png") + 1)
