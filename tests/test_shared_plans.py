"""The files of a folder share parsed headers and plans. One that is unlike the others must still be noticed."""

import os
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import cli, geotags, load, noise, records, refused, same, save, tree

import imgops
from imgops.core.inputs import InputFile
from imgops.core.options import ReadOptions
from imgops.io import formats
from imgops.io.formats.tiff import reader as tiff_reader
from imgops.io.geo import find_sidecars
from imgops.pipeline import encoding

COUNT, ODD = 7, 4  # how many files a folder has, and which of them is unlike the others
WORLD_FILE = "10\n0\n0\n-10\n500\n400\n"


def frame(number, dtype="uint16"):
    return noise((6, 8), "uint8", seed=number).astype(dtype)


def fill(folder, extension, **options):
    os.makedirs(folder, exist_ok=True)
    for number in range(COUNT):
        name = f"{folder}/{number}.{extension}"
        if extension == "tif":
            tifffile.imwrite(name, frame(number), metadata=None, **options)
        else:
            Image.fromarray(frame(number, "uint8")).save(name, **options)


def run_folder(*operands, verb="add"):
    """Run in this process, so that one job after another finds what the earlier ones left."""
    return list(imgops.run(verb, *operands, output="out/", jobs=1))


def calls_of(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given, **named: calls.append(given) or real(*given, **named))
    return calls


@pytest.fixture(autouse=True)
def nothing_remembered():
    tiff_reader._similar_files.cache_clear()
    find_sidecars._list_folder.cache_clear()


@pytest.fixture
def folders_are_old(monkeypatch):
    """Trust a folder's time stamp at once, as if it had not changed for a while."""
    monkeypatch.setattr(find_sidecars, "_CLOCK_TICK_NANOSECONDS", -(10**9))


@pytest.mark.parametrize("extension", ["tif", "png", "jpg"])
def test_files_with_one_header_are_each_opened_once_and_share_one_plan(extension, monkeypatch):
    fill("in", extension)
    opened = calls_of(monkeypatch, formats, "identify_format")
    plans = calls_of(monkeypatch, encoding, "_build_write_request")
    parsed = calls_of(monkeypatch, tiff_reader, "_parse")
    results = run_folder("in", 1)
    assert len(opened) == COUNT and len(plans) <= 2 and len(parsed) <= 2
    for number, result in enumerate(results):
        stored = imgops.read(f"in/{number}.{extension}")
        same(load(result.output), np.minimum(stored.astype(int) + 1, np.iinfo(stored.dtype).max).astype(stored.dtype))


@given(st.data())
def test_a_tiff_that_differs_in_any_byte_reads_as_it_does_alone(data):
    fill("in", "tif", extratags=geotags(nodata=3), rowsperstrip=2)
    if data.draw(st.booleans()):  # OpenCV puts the directory after the samples
        for number in range(3):
            cv2.imwrite(f"in/{number}.tif", frame(number), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    changed = bytearray(Path("in/0.tif").read_bytes())
    changed[data.draw(st.integers(0, len(changed) - 1))] ^= data.draw(st.sampled_from([1, 2, 16, 128]))
    Path("odd.tif").write_bytes(changed)

    def outcome():
        try:
            source = formats.open_source(InputFile("odd.tif", "odd.tif"), ReadOptions())
            source.close()
            return repr(source.header), imgops.read("odd.tif").tobytes()
        except imgops.ImgopsError as error:
            return str(error)

    tiff_reader._similar_files.cache_clear()
    alone = outcome()
    tiff_reader._similar_files.cache_clear()
    for number in range(3):
        imgops.read(f"in/{number}.tif")
    assert outcome() == alone


def test_a_known_header_reads_the_new_file_and_names_it():
    os.mkdir("in")
    for number in range(COUNT):
        tifffile.imwrite(f"in/{number}.tif", np.full((2, 3), 2**40 if number == ODD else number, "int64"))
    results = run_folder("in", 0)
    assert results[ODD].status == "error" and results[ODD].message.startswith(f"in/{ODD}.tif")
    assert load("out/6.tif").tolist() == [[6] * 3] * 2


@pytest.mark.parametrize("extension", ["tif", "png", "jpg"])
def test_a_cut_file_in_the_middle_fails_alone(extension):
    fill("in", extension)
    odd = Path(f"in/{ODD}.{extension}")
    odd.write_bytes(odd.read_bytes()[:-20])
    results = run_folder("in", 1)
    assert [result.status for result in results] == ["ok"] * ODD + ["error"] + ["ok"] * (COUNT - ODD - 1)
    assert "damaged" in results[ODD].message and len(tree("out")) == COUNT - 1


def test_another_type_of_the_same_size_in_the_middle_is_read_as_that_type():
    fill("in", "tif")
    tifffile.imwrite(f"in/{ODD}.tif", -frame(ODD, "int16"), metadata=None)
    run_folder("in", 0)
    same(load(f"out/{ODD}.tif"), -frame(ODD, "int16"))
    same(load("out/5.tif"), frame(5))


def test_another_size_in_the_middle_keeps_its_size():
    fill("in", "png")
    Image.fromarray(noise((3, 2))).save(f"in/{ODD}.png")
    run_folder("in", 0)
    same(load(f"out/{ODD}.png"), noise((3, 2)))


def test_another_place_in_the_middle_is_refused():
    fill("a", "tif", extratags=geotags())
    fill("b", "tif", extratags=geotags())
    tifffile.imwrite(f"b/{ODD}.tif", frame(ODD), metadata=None, extratags=geotags(east=600000.0))
    results = run_folder("a", "b")
    assert [number for number, result in enumerate(results) if result.status == "error"] == [ODD]
    assert f"b/{ODD}.tif" in results[ODD].message


@pytest.mark.parametrize("extension", ["png", "jpg"])
def test_each_output_gets_the_metadata_of_its_own_input(extension):
    fill("in", extension, dpi=(100, 100))
    Image.fromarray(frame(ODD, "uint8")).save(f"in/{ODD}.{extension}", dpi=(300, 300))
    run_folder("in", 1)
    dots = [round(Image.open(f"out/{number}.png").info["dpi"][0]) for number in range(COUNT)]
    assert dots == [100, 100, 100, 100, 300, 100, 100]


def test_a_verdict_notices_other_metadata_in_the_middle():
    for folder in "ab":
        fill(folder, "tif", extratags=geotags())
    tifffile.imwrite(f"b/{ODD}.tif", frame(ODD), metadata=None, extratags=geotags(system=32634))
    statuses = [result.status for result in imgops.run("compare", "a", "b", jobs=1)]
    assert statuses == ["equal"] * ODD + ["different"] + ["equal"] * (COUNT - ODD - 1)


def test_only_the_outputs_that_are_named_so_are_ome():
    os.mkdir("in")
    names = ["a.tif", "b.tif", "c.ome.tif", "d.tif", "e.ome.tif"]
    for name in names:
        tifffile.imwrite(f"in/{name}", frame(0), metadata=None, ome=False)
    run_folder("in", 1)
    assert [b"<OME" in Path(f"out/{name}").read_bytes() for name in names] == [False, False, True, False, True]


def test_an_encoders_error_names_its_own_output():
    os.mkdir("in")
    for number in range(3):
        save(f"in/{number}.png", np.full((2, 2, 4), 9 if number == 2 else 255, "uint8"))
    results = list(imgops.run("add", "in", 0, output="out/", format="jpg", jobs=1))
    assert results[2].message.startswith(os.path.join("out", "2.jpg"))


# Sidecars


def test_a_sidecar_in_the_middle_counts(folders_are_old):
    fill("in", "tif")
    Path(f"in/{ODD}.tfw").write_text(WORLD_FILE)
    run_folder("in", 1)
    is_placed = [has_grid(number) for number in range(COUNT)]
    assert is_placed == [number == ODD for number in range(COUNT)]


def has_grid(number):
    with tifffile.TiffFile(f"out/{number}.tif") as tiff:
        return 33550 in tiff.pages.first.tags


def test_a_sidecar_that_appears_after_the_folder_was_listed_is_found(folders_are_old, monkeypatch):
    fill("in", "tif")
    os.utime("in", (1000, 1000))
    monkeypatch.setattr(find_sidecars.time, "monotonic", lambda: 0)  # the listing never expires
    looked_up = calls_of(monkeypatch, find_sidecars.os, "access")
    assert not find_sidecars.has_sidecar("in/0.tif") and not looked_up
    Path("in/0.tfw").write_text(WORLD_FILE)
    assert find_sidecars.has_sidecar("in/0.tif")


def test_sidecars_are_those_of_the_folder_that_a_path_through_a_link_leads_to(folders_are_old):
    fill("real", "tif")
    os.makedirs("real/sub")
    os.symlink("real/sub", "link")
    Path("real/0.tfw").write_text(WORLD_FILE)
    assert find_sidecars.has_sidecar("link/../0.tif")

    Path("1.tif.aux.xml").write_text("of another file")
    imgops.write("link/../1.tif", frame(0), overwrite=True)
    assert os.path.exists("1.tif.aux.xml")


def test_a_folder_that_has_just_changed_is_not_trusted(monkeypatch):
    fill("in", "tif")
    version = find_sidecars._version("in")
    monkeypatch.setattr(find_sidecars, "_version", lambda folder: version)  # a coarse clock shows no further change
    monkeypatch.setattr(find_sidecars.time, "monotonic", lambda: 0)
    assert not find_sidecars.has_sidecar("in/0.tif")
    Path("in/0.tfw").write_text(WORLD_FILE)
    assert find_sidecars.has_sidecar("in/0.tif")


# Outputs that are named when their jobs run


def test_a_file_that_needs_another_format_gets_it():
    fill("in", "png")
    Path(f"in/{ODD}.png").write_bytes(imagecodecs.apng_encode(noise((2, 6, 8, 3))))
    outputs = [record["output"] for record in records("add in 1 -o out")]
    assert outputs == [os.path.join("out", f"{n}.{'tif' if n == ODD else 'png'}") for n in range(COUNT)]


@pytest.mark.parametrize(("names", "dtype"), [(("x.png", "x.jpg"), "uint8"), (("x.ome.tif", "x.png"), "bfloat16")])
def test_two_inputs_with_one_output_are_refused_before_anything_is_written(names, dtype):
    fill("in", "png")
    for name in names:
        save(f"in/{name}", frame(0, "uint8"))
    refused(f"add in 1 -o out --dtype {dtype}", "would be written here")
    assert not os.path.exists("out")


def test_an_output_that_exists_is_refused_before_anything_is_written():
    fill("in", "jpg")
    os.mkdir("out")
    Path(f"out/{ODD}.png").write_text("mine")
    refused("add in 1 -o out", f"{ODD}.png", "exists already")
    assert tree("out") == {f"{ODD}.png": b"mine"}


def test_a_link_from_one_output_to_another_is_refused():
    fill("in", "png")
    os.mkdir("out")
    os.symlink("1.png", "out/0.png")
    refused("add in 1 -o out -f", "would be written here")


def test_an_exr_that_names_its_own_output_is_read_as_for_an_exr():
    pytest.importorskip("OpenEXR")
    os.mkdir("in")
    imgops.write("in/a.exr", np.full((2, 2, 3), 0.5, "float32"))
    glow = np.full((2, 2, 4), [0.5, 0.5, 0.5, 0], "float32")  # only premultiplied colours can show with an alpha of 0
    tifffile.imwrite("b.tif", glow, photometric="rgb", extrasamples=["assocalpha"])
    cli("add in b.tif -o out --alpha-channel keep")
    cli("add in/a.exr b.tif -o named.exr --alpha-channel keep")
    assert Path("out/a.exr").read_bytes() == Path("named.exr").read_bytes()
