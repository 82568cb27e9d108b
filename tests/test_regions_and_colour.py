"""The regions of a verdict, CIEDE2000 colour differences, and the CSV report."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import load, noise, same, save, save_exr, save_stack
from support_batch import command, records, refused

import imgops
from imgops.comparison import regions
from imgops.ops import colour_difference

u8 = np.uint8


def specks():
    """A diagonal of 3 pixels, a block of 6, and a single pixel that differs most."""
    image = np.zeros((8, 10), u8)
    image[[0, 1, 2], [0, 1, 2]], image[5:7, 6:9], image[1, 8] = 10, 20, 99
    return image


def test_regions_are_listed_largest_first():
    save("a.png", np.zeros((8, 10), u8))
    save("b.png", specks())
    [verdict] = records("compare a.png b.png --regions", code=1)
    assert verdict["region_count"] == 3
    assert verdict["regions"] == [
        {"bbox": [6, 5, 3, 2], "pixels": 6, "max": 20},
        {"bbox": [0, 0, 3, 3], "pixels": 3, "max": 10},
        {"bbox": [8, 1, 1, 1], "pixels": 1, "max": 99},
    ]
    text = command("compare a.png b.png --regions", code=1).text
    assert "region at x=6, y=5, width 3, height 2: 6 pixels, largest difference 20" in text


def test_small_regions_leave_the_counts_and_the_highlight_but_not_the_metrics():
    save("a.png", np.zeros((8, 10), u8))
    save("b.png", specks())
    [verdict] = records("compare a.png b.png --min-area 4 -o highlight.png", code=1)
    assert (verdict["differing"], verdict["below_min_area"], verdict["bbox"]) == (6, 4, [6, 5, 3, 2])
    assert (verdict["max"], verdict["mae"]) == (99, (30 + 120 + 99) / 80)
    same((imgops.read("highlight.png")[..., :3] == (255, 0, 0)).all(-1), specks() == 20)
    assert command("compare a.png b.png --min-area 7").text.startswith("passed")


@given(st.integers(0, 9999), st.floats(0.05, 0.7), st.integers(1, 9), st.sampled_from([40, 200, 1 << 20]))
def test_regions_are_those_of_opencv_however_the_image_is_cut(tiny_bands, seed, density, min_area, band_bytes):
    tiny_bands(band_bytes)
    mask = u8(np.random.default_rng(seed).random((23, 19)) < density)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask, connectivity=8)
    expected = sorted((tuple(box[:4]), box[4]) for box in boxes[1:].tolist() if box[4] >= min_area)
    verdict = imgops.verdict(mask * 0, mask, min_area=min_area)
    assert sorted((region.bbox, region.pixels) for region in verdict.regions) == expected
    kept = (labels > 0) & (boxes[labels, 4] >= min_area)
    same(imgops.compare(mask, 0, op="gt", min_area=min_area, verify=True), kept * u8(255))


def test_only_a_thousand_regions_are_listed_and_all_are_counted(tiny_bands):
    tiny_bands(500)
    dots = np.zeros((100, 100), u8)
    dots[::2, ::2] = dots[98, 97] = 1
    verdict = imgops.verdict(dots * 0, dots, regions=True, verify=True)
    assert (verdict.region_count, len(verdict.regions), verdict.regions[0].bbox) == (2499, 1000, (96, 98, 3, 1))


def test_regions_do_not_join_across_pages():
    save_stack("a.tif", np.zeros((2, 8, 10), u8), "T")
    save_stack("b.tif", np.stack([specks()] * 2), "T")
    [verdict] = records("compare a.tif b.tif --min-area 4 --verify", code=1)
    assert [(region["page"], region["pixels"]) for region in verdict["regions"]] == [(0, 6), (1, 6)]


@pytest.mark.parametrize(("extension", "axis"), [("tif", "t"), ("npy", "page")])
def test_a_regions_page_is_that_of_the_file(extension, axis):
    pages = np.zeros((5, 8, 10), u8)
    save("a.npy", save_stack("a.tif", pages, "T")[..., None])
    pages[3, 4, 4] = 1
    save("b.npy", save_stack("b.tif", pages, "T")[..., None])
    [verdict] = records(f"compare a.{extension} b.{extension} --regions --select {axis}=2:5 --verify", code=1)
    assert verdict["regions"][0]["page"] == 3


def test_nan_is_never_too_small():
    a = np.zeros((8, 10), "float32")
    b = a.copy()
    b[3, 3], b[6, 6] = np.nan, 1
    verdict = imgops.verdict(a, b, min_area=5, verify=True)
    assert not verdict and verdict.bbox == (3, 3, 1, 1)
    assert np.argwhere(imgops.compare(a, b, op="ne", min_area=5, verify=True)).tolist() == [[3, 3]]


def test_the_verifier_notices_wrong_regions(monkeypatch):
    monkeypatch.setattr(regions, "label_runs", lambda runs, labels: labels)
    with pytest.raises(imgops.MismatchError):
        imgops.verdict(np.zeros((8, 10), u8), specks(), regions=True, verify=True)


# CIEDE2000

# From the table of Sharma, Wu and Dalal (2005): blues, greys, hues on either side of 0°, and large differences.
PUBLISHED = [
    ((50, 2.6772, -79.7751), (50, 0, -82.7485), 2.0425),
    ((50, 0, 0), (50, -1, 2), 2.3669),
    ((50, 2.5, 0), (50, 0, -2.5), 4.3065),
    ((50, 2.5, 0), (73, 25, -18), 27.1492),
    ((50, 2.5, 0), (56, -27, -3), 31.9030),
    ((60.2574, -34.0099, 36.2677), (60.4626, -34.1751, 39.4387), 1.2644),
    ((2.0776, 0.0795, -1.1350), (0.9033, -0.0636, -0.5514), 0.9082),
]


@pytest.mark.parametrize(("first", "second", "expected"), PUBLISHED)
def test_the_published_differences(first, second, expected):
    labs = (tuple(np.float32(lab)[:, None]) for lab in (first, second))
    assert colour_difference._ciede2000(*labs)[0] == pytest.approx(expected, abs=2e-4)


def test_the_metric_is_the_mean_over_the_pixels():
    """Black and white are 100 apart, and sRGB's red and green 86.61."""
    a, b = u8([[[0, 0, 0], [255, 0, 0], [7, 8, 9]]]), u8([[[255, 255, 255], [0, 255, 0], [7, 8, 9]]])
    for full_scale, dtype in ((255, "uint8"), (65535, "uint16"), (1, "float32")):
        pair = ((each / 255 * full_scale).astype(dtype) for each in (a, b))
        assert imgops.verdict(*pair, metrics=["deltae"]).deltae == pytest.approx(186.61 / 3, abs=0.01)


@given(st.integers(0, 9999), st.sampled_from([(6, 7), (6, 7, 3)]), st.sampled_from(["uint8", "uint16"]))
def test_random_colours_agree_with_the_verifiers_textbook_formula(seed, shape, dtype):
    a, b = noise(shape, dtype, seed), noise(shape, dtype, seed + 1)
    verdict = imgops.verdict(a, b, metrics=["deltae"], tolerance="20de", verify=True)
    assert verdict.deltae == pytest.approx(imgops.verdict(b, a, metrics=["deltae"]).deltae, abs=1e-4)


def test_a_tolerance_in_de_lets_unseen_changes_pass_but_not_alpha():
    save("a.png", u8([[[0, 255, 0, 255], [120, 120, 120, 255], [9, 9, 9, 255]]]))
    save("b.png", u8([[[10, 255, 0, 255], [130, 120, 120, 255], [9, 9, 9, 254]]]))
    [verdict] = records("compare a.png b.png --tolerance 2.3de --verify", code=1)
    assert verdict["bbox"] == [1, 0, 2, 1]
    command("compare a.png b.png --tolerance 2.3de --op ne --verify -o mask.png")
    assert load("mask.png").reshape(3, -1)[:2, 0].tolist() == [0, 255]


def test_a_colour_difference_is_refused_for_what_is_not_srgb():
    save_exr("linear.exr", np.zeros((4, 4, 3), "float32"))
    save("bands.npy", noise((4, 4, 5)))
    save("counts.npy", np.full((4, 4, 3), 200, "float32"))
    save("more.npy", np.full((4, 4, 3), 201, "float32"))
    refused("compare linear.exr linear.exr --metrics deltae", "linear light")
    refused("compare bands.npy bands.npy --tolerance 1de", "other channels")
    refused("compare counts.npy more.npy --metrics deltae", "so that white is 1")


# CSV


def read_csv(name="scores.csv"):
    with open(name, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_csv_has_a_row_for_each_pair_and_a_rerun_replaces_it():
    for name, level in (("a/equal", 0), ("b/equal", 0), ("a/off", 0), ("b/off", 51), ("b/new", 0)):
        save(f"{name}.png", np.full((4, 4), level, u8))
    for _ in range(2):
        command("compare a b --metrics psnr --report scores.csv", code=1)
    rows = {Path(row["b"]).stem: row for row in read_csv()}
    assert list(rows["off"])[:3] == ["a", "b", "status"]
    assert {name: row["status"] for name, row in rows.items()} == {
        "equal": "equal",
        "off": "different",
        "new": "unpaired",
    }
    assert (rows["equal"]["psnr"], float(rows["off"]["psnr"])) == ("inf", pytest.approx(13.9794))


def test_someone_elses_csv_is_not_replaced():
    save("a.png", noise())
    Path("scores.csv").write_text("name,score\n")
    refused("compare a.png a.png --report scores.csv", "scores.csv", "-f")


@pytest.mark.parametrize("name", ["=1+1.png", "@sum.png", "+1.png", "née; 2, 3.png"])
def test_a_name_stays_text_and_still_names_the_file(name):
    save(name, noise())
    command("compare --report scores.csv", name, name)
    [row] = read_csv()
    assert row["a"][0] not in "=+-@" and Path(row["a"]).samefile(name)
