"""Commands of any number of operands, from the command line to their files: `calc` and `combine`."""

import os

import numpy as np
import pytest
from support import load, noise, same, save, tree
from support_batch import command, fill, records, refused, statuses


def test_calc_pairs_any_number_of_folders_and_names_each_file_left_over_once():
    a, b = fill("a", "x.png sub/y.png only_a.png no_c.png"), fill("b", "sub/y.tif x.tif no_c.tif")
    c = fill("c", "only_c.png x.png sub/y.png")
    floor = save("floor.png", noise(seed=9))
    assert statuses("calc min(k,max(min(a,b),min(c,f))) k=99 a=a b=b f=floor.png c=c -o out", code=2) == [
        ("a/no_c.png", "unpaired"),
        ("a/only_a.png", "unpaired"),
        ("c/only_c.png", "unpaired"),
        ("a/sub/y.png", "ok"),
        ("a/x.png", "ok"),
    ]
    expected = np.maximum(np.minimum(a["x.png"], b["x.tif"]), np.minimum(c["x.png"], floor)).clip(max=99)
    same(load("out/x.png"), expected)
    assert "a/x.png and b/x.tif and c/x.png" in command("calc a+b+c a=a b=b c=c --dry-run -o other", code=2).text
    refused("calc a+b+c a=a/x.png b=b/x.tif c=c/x.png -f -o b/x.tif", "is an input")


def test_suffixes_tell_the_bands_in_one_folder_apart():
    bands = fill("in", "s_r.tif s_g.tif s_b.tif")
    command("calc r+2*g-b r=in g=in b=in --suffix _r --suffix _g --suffix _b --dtype int16 -o out")
    same(load("out/s_r.tif"), bands["s_r.tif"] + 2 * np.int16(bands["s_g.tif"]) - bands["s_b.tif"])
    refused("calc r+g+b r=in g=in b=in --suffix _b -o other", "--suffix for each")


def test_calc_takes_one_pattern_and_resumes():
    frames = fill("in", "1.png 2.png")
    words = "calc max(k-x,0) k=200 x=in/*.png -o out"
    assert command(f"{words} --dry-run").lines[0].startswith("would write out/1.png from in/1.png")
    command(words)
    os.remove("out/1.png")
    assert statuses(f"{words} --skip-existing") == [("in/1.png", "ok"), ("in/2.png", "skipped")]
    same(load("out/1.png"), 200 - frames["1.png"])


@pytest.mark.parametrize(
    "words",
    ["-f+1 f=a.npy -o out.npy", "-o out.npy -q -(f-1) f=a.npy", "-fj1 --dtype=int16 -old+1 old=a.npy -o out.npy"],
)
def test_a_formula_may_start_with_a_minus(words):
    save("a.npy", np.uint8([0, 7]))
    command(f"calc {words}")
    same(load("out.npy"), np.int16([1, -6]))


@pytest.mark.parametrize(
    ("words", "fragment"),
    [
        ("a + 1 a=a.png", "quotes"),
        ("a+1", "operands"),
        ("a+1 a=a.png a=b.png", "twice"),
        ("a+1 a=2", "all numbers"),
        ("a+b a=*.png b=*.png", "one operand"),
        ("a+b a=- b=-", "standard input"),
        ("--dtyp int16 a+1 a=a.png", "--dtype"),
    ],
)
def test_bad_operands_of_calc(words, fragment):
    fill(".", "a.png b.png")
    refused(f"calc {words} -o out", fragment)


def test_combine_gives_one_result_for_all_that_is_included():
    frames = fill("darks", "1.tif 2.tif more/3.tif bad.tif")
    extra = save("extra.tif", noise(seed=9))
    [result] = records("combine darks extra.tif --exclude bad* --method max -o out/")
    assert (result["a"], result["b"], result["output"]) == ("darks extra.tif", None, "out/darks.tif")
    del frames["bad.tif"]
    same(load("out/darks.tif"), np.max([*frames.values(), extra], axis=0))
    assert statuses("combine darks -o out/darks.tif --skip-existing") == [("darks", "skipped")]
    refused("combine darks -f -o darks/more/3.tif", "is an input")


def test_combine_along_an_axis_gives_a_result_for_each_file():
    stacks = [save(f"in/{number}.tif", noise((3, 6, 5, 1), seed=number)) for number in range(3)]
    os.truncate("in/1.tif", 50)
    assert [status for _, status in statuses("combine in --along page --method min -o out", code=2)] == [
        "ok",
        "error",
        "ok",
    ]
    assert list(tree("out")) == ["0.tif", "2.tif"]
    same(load("out/2.tif"), stacks[2].min(axis=0)[..., 0])


def test_only_a_stack_that_is_named_alone_is_combined_along_its_own_axis():
    stack = save("in/stack.tif", noise((3, 6, 5, 1)))[..., 0]
    command("combine in/stack.tif --method max -o one.tif")
    same(load("one.tif"), stack.max(axis=0))
    command("combine in --method max -o all.tif")
    same(load("all.tif"), stack)
