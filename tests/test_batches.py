"""Pairing, planning and running batches."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, geotags, load, noise, same, save, tree
from support_batch import command, fill, records, refused, statuses

import imgops
from imgops.batch import pairing, pool
from imgops.io.listing import natural_key

u8 = np.uint8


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
    assert pairing.pair_by_name(a.split(), b.split(), suffixes) == expected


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
    assert command("compare a b", code=2).text.splitlines()[-1] == "2 different, 1 added, 1 removed, 1 failed"


def test_each_output_gets_a_format_that_holds_it():
    fill("in", "a.jpg b.bmp c.tif d.npy e.webp")
    save("in/f.webp", noise(), lossless=True)
    os.rename("in/c.tif", "in/c.TIFF")
    save("in/g.png", noise())
    os.rename("in/g.png", "in/g.001")
    command("add in 1 -o same")
    assert list(tree("same")) == ["a.png", "b.bmp", "c.TIFF", "d.npy", "e.png", "f.webp", "g.001.png"]
    command("add in 1 --dtype int16 -o wide")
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
    assert command("add in 1 -o out --dry-run").text.startswith(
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
    command("subtract in --lag 1 -o out")
    assert {name: load(f"out/{name}").item() for name in tree("out")} == {"f2.png": 3, "f10.png": 5}
    refused("subtract in --lag 3 -o other", "--lag")


@pytest.mark.parametrize(
    "options", ["--percentile 3,97", "--percentile 3,97 --per-channel", "--method zscore", "--method lcn"]
)
def test_shared_statistics_are_those_of_one_stack_and_resume_alike(options):
    stack = save("stack.npy", noise((4, 9, 8, 3), "float32") * np.float32([1, 2, 3, 4]).reshape(4, 1, 1, 1))
    for number, frame in enumerate(stack):
        save(f"in/{number}.npy", frame)
    command(f"normalize stack.npy {options} -o whole.npy")
    command(f"normalize in {options} --shared --verify -o out")
    np.testing.assert_allclose([load(f"out/{n}.npy") for n in range(4)], load("whole.npy"), rtol=1e-6)
    unbroken = tree("out")
    os.remove("out/1.npy")
    command(f"normalize in {options} --shared --skip-existing -j 1 -o out")
    assert tree("out") == unbroken


def test_shared_goes_on_past_a_bad_file_but_not_past_mixed_depths():
    fill("in", "a.png b.png")
    os.truncate("in/b.png", 200)
    assert statuses("normalize in --shared -o out", code=2) == [("in/a.png", "ok"), ("in/b.png", "error")]
    save("in/b.png", noise(dtype="uint16"))
    refused("normalize in --shared -o other", "uint8", "uint16")


def test_any_number_of_workers_gives_the_same_bytes():
    for number in range(3):
        save(f"in/{number}.png", noise((900, 800, 3), seed=number) // 128)
    for jobs in (1, 6):
        cli(f"multiply in 0.7 -j {jobs} -o out{jobs}")
    assert tree("out1") == tree("out6")


def test_files_too_large_to_share_memory_run_one_at_a_time(monkeypatch):
    fill("in", "a.jpg b.jpg c.jpg")
    calls = []

    def here(function, items, workers, fork, meanwhile):
        calls.append((len(items), workers))
        yield from map(function, items)

    monkeypatch.setattr(pool, "ordered_map", here)
    monkeypatch.setattr("imgops.batch.jobs._MEMORY_CHECK_FROM_BYTES", 0)
    monkeypatch.setattr("imgops.batch.jobs.free_memory", lambda: 4000)
    assert [result.status for result in imgops.run("add", "in", 1, output="out", jobs=2)] == ["ok"] * 3
    assert calls == [(3, 2), (1, 1), (1, 1), (1, 1)]


@pytest.mark.skipif(os.name != "posix", reason="needs signal masks")
def test_run_needs_no_main_guard_and_leaves_signals_alone():
    fill("in", "a.png b.png c.png")
    Path("script.py").write_text("""
import signal, imgops
print("start")
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
handlers = [signal.getsignal(number) for number in signal.valid_signals()]
print(*(result.status for result in imgops.run("add", "in", 1, output="out", jobs=2)))
assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == {signal.SIGTERM}
assert handlers == [signal.getsignal(number) for number in signal.valid_signals()]
""")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("start\nok ok ok\n", "")
    same(load("out/a.png"), load("in/a.png") + 1)


def test_a_file_with_a_folder_mirrors_the_folder():
    a, frames = save("a.png", noise(seed=9)), fill("b", "x.png sub/y.tif")
    named = [(each["a"], each["b"], each["output"]) for each in records("subtract a.png b -o out")]
    assert named == [("a.png", "b/sub/y.tif", "out/sub/y.png"), ("a.png", "b/x.png", "out/x.png")]
    same(load("out/sub/y.png"), a - np.minimum(a, frames["sub/y.tif"]))


def test_a_large_plan_is_made_on_the_workers():
    fill("in", "0.png 1.jpg 2.tif")
    for number in range(3, 1100):
        os.link("in/0.png", f"in/{number}.png")
    Path("in/999.png").unlink()
    Path("in/999.png").write_text("no picture")
    lines = cli("add in 1 -o out --dry-run -j 2", code=2).text.splitlines()
    outputs = [f"out/{n}.{'tif' if n == 2 else 'png'}" for n in range(1100) if n != 999]
    assert [line.split()[2] for line in lines[:-1]] == outputs and lines[-1].endswith(", 1 failed")


def test_one_overlong_name_fails_only_its_file():
    fill("in", "a.png b.png")
    os.rename("in/b.png", "in/" + "b" * 254)  # it is a PNG by its content, so the output gets four more characters
    os.mkdir("out")
    assert [status for _, status in statuses("add in 1 -o out", code=2)] == ["ok", "error"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs paths of 2,400 characters")
def test_a_tree_deeper_than_pythons_recursion():
    folders = ["deep" + "/d" * depth for depth in range(1200)]
    try:
        for folder in folders:
            os.mkdir(folder)
        frame = save(f"{folders[-1]}/x.png", noise() // 2)
        command("add deep 1 -o out")
        same(load(f"out{folders[-1][4:]}/x.png"), frame + 1)
    finally:  # pytest could not clear it away
        subprocess.run(["rm", "-rf", "deep", "out"], check=True)


@pytest.mark.parametrize("extension", ["png", "tif", "npy"])
def test_a_resume_redoes_what_a_power_cut_left(extension):
    fill("in", " ".join(f"{number}.{extension}" for number in range(4)))
    command("add in 1 -o out")
    whole = tree("out")
    content = whole[f"0.{extension}"]
    for number, left in enumerate([b"", bytes(len(content)), content[:-60]]):
        Path(f"out/{number}.{extension}").write_bytes(left)
    assert [status for _, status in statuses("add in 1 -o out --skip-existing")] == ["ok", "ok", "ok", "skipped"]
    assert tree("out") == whole


def test_a_resume_does_not_mix_two_sets_of_statistics():
    save("in/a.png", u8([[10, 10]]))  # black under both, so it alone would not tell
    save("in/b.png", u8([[10, 20]]))
    command("normalize in --shared -o out")
    save("in/c.png", u8([[40, 60]]))
    refused("normalize in --shared -o out --skip-existing", "out/b.png", "-f")


def test_the_last_frame_taken_for_b_gets_a_hint():
    fill("in", "dark.png f1.png f2.png f3.png")
    assert "combine" in command("add in/f1.png in/f2.png in/f3.png -o sums").stderr
    assert "combine" not in command("subtract in/f1.png in/f2.png in/dark.png -o clean").stderr
    refused("add in/f1.png in/f2.png in/f3.png -o sum.png", "imgops combine", "--method sum")


def test_a_valid_sample_that_gives_way_to_nodata_is_told_apart_from_clipping():
    save("a.tif", u8([[0, 5, 9]]), extratags=geotags(nodata=0))
    [line] = command("subtract a.tif 5 --nodata 4 -o out.tif").stderr.splitlines()
    assert "1 sample came out as the nodata value" in line and "--nodata" in line


def test_an_old_world_file_beside_a_replaced_output_is_named():
    save("a.tif", noise() // 2)
    command("add a.tif 1 -o out.tif")
    Path("out.tfw").write_text("1\n0\n0\n-1\n0\n0\n")
    assert "out.tfw" in command("add a.tif 2 -f -o out.tif").stderr
    assert Path("out.tfw").exists()


def test_b_may_lie_in_the_folder():
    frames = fill("in", "dark.png light.png")
    command("add in in/dark.png -o out")
    same(load("out/dark.png"), 2 * frames["dark.png"])


def test_a_dump_that_every_job_has_gets_the_type_of_its_side():
    save("in/x.npy", np.float32([1, 2, 3]))
    np.int8([1, 2, 3]).tofile("b.bin")
    command("compare in b.bin --raw float32,int8 --mixed raw")


@pytest.mark.parametrize(("extension", "apart"), [("png", 0), ("webp", 2)])
def test_the_memory_for_encoding_webp_is_weighed(extension, apart, monkeypatch):
    for name in "ab":
        save(f"in/{name}.png", np.zeros((100, 100, 3), np.uint8))
    sizes = []

    def here(function, items, workers, fork, meanwhile):
        sizes.append(len(items))
        yield from map(function, items)

    monkeypatch.setattr(pool, "ordered_map", here)
    monkeypatch.setattr("imgops.batch.jobs._MEMORY_CHECK_FROM_BYTES", 0)
    monkeypatch.setattr("imgops.batch.jobs.free_memory", lambda: 1_000_000)
    imgops.run("add", "in", 1, output="out", format=extension, jobs=2)
    assert sizes == [2] + [1] * apart


def test_a_reports_name_is_no_folder():
    fill("in", "a.png")
    refused("compare in in --report d/", "take a file's name, not d/")


@pytest.mark.skipif(sys.platform != "linux", reason="only forked workers hold a queue of items")
def test_a_death_among_many_quick_items_fails_only_its_own():
    script = (
        "import os; from imgops.batch.pool import ordered_map\n"
        "for outcome in ordered_map(lambda n: os._exit(1) if n == 150 else 2 * n, range(400), 2, fork=True):\n"
        "    print(outcome)"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).splitlines()
    assert "killed or crashed" in lines.pop(150)
    assert lines == [str(2 * number) for number in range(400) if number != 150]
