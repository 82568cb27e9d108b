"""What goes when an output is replaced, and when --skip-existing redoes one."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
from support import load, same, save, tree
from support_batch import command, refused, statuses
from support_tiff import gdal_write

import imgops

u8 = np.uint8


def test_gdal_shows_the_new_result_when_zoomed_out():
    gdal_write("a.tif", np.full((1, 8, 8), 10, u8))
    command("add a.tif 1 -o out.tif")
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open("out.tif", "r+") as raster:
        raster.build_overviews([2])
    assert Path("out.tif.ovr").exists()
    command("add a.tif 5 -f -o out.tif")
    with rasterio.open("out.tif") as raster:
        same(raster.read(1, out_shape=(4, 4)), np.full((4, 4), 15, u8))


@pytest.mark.parametrize("ending", [".ovr", ".msk", ".aux.xml", ".OVR"])
def test_only_the_sidecars_of_a_file_that_is_replaced_go(ending):
    save("in/x.tif", u8([[1]]))
    command("add in 1 -o out")
    for name in ("x.tif", "y.tif"):
        Path(f"out/{name}{ending}").write_text("old")
    before = tree()
    refused("add in 2 -o out", "-f")
    command("add in 2 -f --dry-run -o out")
    assert tree() == before
    command("add in 2 -f -o out")
    assert list(tree("out")) == ["x.tif", f"y.tif{ending}"]


def test_sidecars_stay_if_the_result_fails():
    save("a.tif", u8([[1]]))
    command("add a.tif 1 -o out.tif")
    Path("out.tif.aux.xml").write_text("old")
    save("cut.png", np.ones((50, 50), u8))
    os.truncate("cut.png", 50)
    refused("add cut.png 1 -f -o out.tif", "cut.png")


def test_python_removes_old_sidecars_too():
    imgops.write("out.tif", u8([[1]]))
    Path("out.tif.aux.xml").write_text("old")
    imgops.write("out.tif", u8([[2]]), overwrite=True)
    assert list(tree()) == ["out.tif"]


def test_a_sidecar_that_is_an_input_is_not_removed():
    save("out.tif", u8([[1]]))
    Path("out.tif.ovr").write_bytes(Path("out.tif").read_bytes())
    refused("add out.tif.ovr 1 -f -o out.tif", "out.tif.ovr", "is an input")


def make_older(*paths):
    for path in paths:
        os.utime(path, (1e9, 1e9))


@pytest.mark.parametrize(
    ("changed", "redone"),
    [(None, []), ("in/y.png", ["y"]), ("in/y.pgw", ["y"]), ("dark.png", ["x", "y"]), ("flat.png", ["x", "y"])],
)
def test_an_output_that_is_older_than_an_input_is_redone(changed, redone):
    for name, value in ("in/x.png", 50), ("in/y.png", 60), ("dark.png", 10), ("flat.png", 99):
        save(name, u8([[value]]))
    Path("in/y.pgw").write_text("1\n0\n0\n-1\n0\n0\n")
    words = "normalize in --method flatfield --flat flat.png --dark dark.png --format tif --skip-existing -o out"
    command(words)
    make_older(*tree())
    if changed:
        os.utime(changed, (1e9 + 1, 1e9 + 1))
    assert [name for name, status in statuses(words) if status == "ok"] == [f"in/{name}.png" for name in redone]


def test_a_single_output_is_redone_from_a_newer_b():
    save("a.png", u8([[50]]))
    save("b.png", u8([[10]]))
    command("subtract a.png b.png -o out.png")
    make_older(*tree())
    save("b.png", u8([[20]]))
    command("subtract a.png b.png --skip-existing -o out.png")
    same(load("out.png"), u8([[30]]))


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_the_sidecars_of_a_link_and_of_its_file_both_go():
    save("store/x.tif", u8([[1]]))
    os.symlink("store/x.tif", "latest.tif")
    for name in ("store/x.tif.ovr", "latest.tif.ovr"):
        Path(name).write_text("old")
    imgops.write("latest.tif", u8([[2]]), overwrite=True)
    assert list(tree()) == ["latest.tif", "store/x.tif"]
