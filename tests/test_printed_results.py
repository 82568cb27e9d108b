"""The words in which the command line reports results and warns of clipping."""

import numpy as np
import pytest
from support import load, noise, same, save, save_exr, save_stack
from support_batch import command, records

u8, f32 = np.uint8, np.float32
A = noise()


@pytest.fixture
def folders():
    """Three pairs: an equal one, one that differs by 1 everywhere, and one that differs by 4."""
    for name, bits in {"same": 0, "near": 1, "far": 4}.items():
        save(f"a/{name}.png", A)
        save(f"b/{name}.png", A ^ bits)


def test_a_pair_that_differs_within_the_limits_has_passed(folders):
    assert command("compare a b --tolerance 1 -o diffs", code=1).lines[-1] == (
        "1 equal, 1 passed, 1 different; highlights written to diffs/ as PNG"
    )
    assert [record["status"] for record in records("compare a b --tolerance 4")] == ["equal"] * 3
    for flags in ("--tolerance 1", "--allow 100%", "--require psnr>=40"):
        assert command(f"compare a/near.png b/near.png {flags}").text.startswith("passed: ")
    assert command("compare a/same.png b/same.png --tolerance 1").text.startswith("equal: ")


def test_files_without_a_partner_were_added_or_removed():
    for name in ("a/both", "b/both", "a/old", "b/new"):
        save(f"{name}.png", A)
    assert command("compare a b", code=1).lines == [
        "added: b/new.png has no partner in a",
        "removed: a/old.png has no partner in b",
        "1 equal, 1 added, 1 removed",
    ]


def test_the_table_of_metrics_replaces_the_pairs_lines(folders):
    assert command("compare a b --metrics mae --require max<=1", code=1).lines == [
        "pair        MAE      max",
        "far.png       4        4  <- different: does not meet max<=1; worst MAE, max",
        "near.png      1        1",
        "same.png      0        0",
        "mean      1.667  1.66667",
        "1 equal, 1 passed, 1 different",
    ]


def test_a_failure_that_a_long_table_leaves_out_keeps_its_line(folders, monkeypatch):
    monkeypatch.setattr("imgops.report.metric_table._MOST_ROWS", 1)
    lines = command("compare a b --metrics mae", code=1).lines
    assert lines[0].startswith("different: a/near.png and b/near.png: ")
    assert sum("far.png" in line for line in lines) == 1


def test_one_cause_is_printed_once(folders):
    for name in ("same", "near", "far"):
        save(f"deep/{name}.png", noise(dtype="uint16"))
    first, count = command("add a deep -o out/", code=2).stderr.splitlines()
    assert first.startswith("imgops: a/far.png is uint8 but deep/far.png is uint16")
    assert count == "imgops: what is said of a/far.png also holds for 2 more files: a/near.png, a/same.png"
    assert all("--mixed" in record["message"] for record in records("add a deep -o out/", code=2))


def test_different_causes_are_each_printed(folders):
    save("odd/far.png", noise(dtype="uint16"))
    save("odd/near.png", noise((3, 3)))
    save("odd/same.png", noise((4, 4)))
    assert [line.split()[1] for line in command("add a odd -o out/", code=2).stderr.splitlines()] == [
        "a/far.png",
        "a/near.png",
        "a/same.png",
    ]


def test_a_verdict_spells_out_a_repeated_reason_once(folders):
    for name in ("same", "near", "far"):
        save(f"small/{name}.png", noise((3, 3, 3)))
    assert command("compare a small", code=1).lines[1:3] == [
        "different: a/near.png and small/near.png: for the same reason as a/far.png",
        "different: a/same.png and small/same.png: for the same reason as a/far.png",
    ]


def test_the_summary_says_where_results_went_and_in_which_formats():
    save("in/x.jpg", A)
    save("in/y.tif", A)
    assert command("multiply in 0.5 -o darker").lines == ["2 written to darker/ as PNG and TIFF"]


def test_a_stacks_shape_has_the_names_of_its_axes():
    save_stack("cells.ome.tif", noise((4, 3, 2, 6, 7)), "TZC")
    assert "of shape (t=4, z=3, y=6, x=7, c=2)" in command("add cells.ome.tif 0 -o out.ome.tif").text
    assert "of shape (t=4, y=6, x=7, c=2)" in command("combine cells.ome.tif --along z -o mean.tif").text


def test_each_cause_of_clipping_has_its_own_warning_and_advice():
    save("a.png", u8([[200, 5, 5, 0]]))
    save("b.png", u8([[1, 0, 10, 0]]))
    undefined, too_large = command("divide a.png b.png --dtype uint8 --scale 2 -o out.png").stderr.splitlines()
    assert "2 samples had no value, as after a division by zero" in undefined and "1 sample did not fit" in too_large
    assert all("write a .tif with --dtype float32" in line for line in (undefined, too_large))
    assert command("divide a.png b.png --dtype float32 --scale 2 -o out.tif").stderr == ""
    same(load("out.tif"), f32([[400, np.inf, 1, np.nan]]))
    assert command("divide a.png b.png --dtype uint8 --overflow saturate -o accepted.png").stderr == ""


def test_a_formulas_division_by_zero_points_to_where():
    save("a.png", u8([[6, 0]]))
    assert "where()" in command("calc 12//a a=a.png -o out.tif").stderr
    assert command("calc where(a==0,9,12//a) a=a.png -f -o out.tif").stderr == ""
    assert load("out.tif").tolist() == [[2, 9]]


def test_colour_under_an_alpha_of_zero_is_not_called_out_of_range():
    glow = save_exr("a.exr", f32([[[0.5, 0, 0, 0], [0.5, 0.5, 0.5, 1]]]))
    [warning] = command("multiply a.exr 255 --dtype uint8 -o out.png").stderr.splitlines()
    assert "1 sample had colour under an alpha of 0" in warning and "write a .tif or .exr" in warning
    assert command("multiply a.exr 1 -o out.tif").stderr == ""
    same(load("out.tif"), glow)
