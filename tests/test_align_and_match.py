"""--align and --match, on scenes that are drawn anew at each position, so that the true move is known."""

import gc
import tracemalloc

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from support import geotags, load, noise, same, save, save_stack
from support_batch import command, records, refused

import imgops

u8, u16 = np.uint8, np.uint16
SHAPE = (120, 160)


def stars(dx=0, dy=0, angle=0, seed=0, count=150):
    """A star field whose content is turned counter-clockwise about the centre, and then moved right and down."""
    random = np.random.default_rng(seed)
    places = random.uniform(-130, 130, count) + 1j * random.uniform(-100, 100, count)
    places = places * np.exp(-1j * np.radians(angle)) + dx + 1j * dy
    y, x = (np.arange(side)[:, None] - (side - 1) / 2 for side in SHAPE)
    rows, columns = np.exp(-((y - places.imag) ** 2) / 6), np.exp(-((x - places.real) ** 2) / 6)
    return 1000 + rows * random.uniform(200, 3000, count) @ columns.T


def exposed(scene, seed=0):
    return u16(np.random.default_rng(seed).normal(scene, 10).round())


@settings(max_examples=25)
@given(st.floats(-40, 40), st.floats(-30, 30), st.floats(-5, 5), st.integers(0, 99))
def test_a_move_is_found_under_noise_and_another_gain(dx, dy, angle, seed):
    a, b = exposed(stars(seed=seed)), exposed(0.7 * stars(dx, dy, angle, seed), 1)
    verdict = imgops.verdict(a, b, align="rigid")
    assert verdict.shift == pytest.approx([dx, dy], abs=0.1) and verdict.angle == pytest.approx(angle, abs=0.06)


@pytest.mark.parametrize(("how", "angle"), [("shift", 0), ("rigid", 3)])
def test_b_is_moved_onto_a(how, angle):
    a, b = np.float32(stars()), np.float32(stars(6.4, -3.3, angle))
    difference = imgops.subtract(a, b, align=how)
    assert (
        np.isnan(difference[0, 0]) and np.isnan(difference[60, -1]) and not np.isnan(difference[15:-15, 15:-15]).any()
    )
    assert np.nanmax(abs(difference)) < 0.05 * np.ptp(a)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_whole_pixels_move_exactly_and_what_is_not_covered_is_left_out():
    scene = noise((140, 180, 3))
    a, b = save("a.png", scene[10:130, 10:170]), save("b.png", scene[13:133, 5:165])
    [verdict] = records("compare a.png b.png --align rigid --verify")
    assert (verdict["shift"], verdict["angle"], verdict["max"]) == ([5, -3], 0, 0)
    assert (verdict["pixels"], verdict["left_out"]) == (117 * 155, 120 * 160 - 117 * 155)

    covered = np.zeros(SHAPE, bool)
    covered[3:, :155] = True
    command("add a.png b.png --scale 1/2 --align shift --verify -o mean.png")
    same(load("mean.png"), a * covered[..., None])
    command("add a.png b.png --scale 1/2 --align shift -o mean.tif")
    with rasterio.open("mean.tif") as file:
        same(file.dataset_mask() > 0, covered)
    assert imgops.verdict(b, b, align="rigid").shift == [0, 0]


def test_hot_pixels_do_not_hold_the_frames_in_place():
    a, b = exposed(stars(count=60)), exposed(stars(2.5, 1.25, count=60), 1)
    a[5::17, 3::19] = b[5::17, 3::19] = 60000
    assert imgops.verdict(a, b, align="shift").shift == pytest.approx([2.5, 1.25], abs=0.1)


def test_a_satellites_trail_may_cross_either_frame():
    y, x = np.indices(SHAPE)
    trail = 9000 * np.exp(-((y - 0.4 * x - 20) ** 2) / 2)
    plain, crossed = exposed(stars(count=60)), exposed(stars(9, 4, 3, count=60) + trail, 1)
    assert imgops.verdict(plain, crossed, align="rigid").shift == pytest.approx([9, 4], abs=0.1)
    back = -(9 + 4j) * np.exp(1j * np.radians(3))
    verdict = imgops.verdict(crossed, plain, align="rigid")
    assert [*verdict.shift, verdict.angle] == pytest.approx([back.real, back.imag, -3], abs=0.1)


def test_of_equally_good_matches_the_smallest_wins():
    y, x = np.indices(SHAPE)
    a, b = (u8(((x - dx) // 10 + (y - dy) // 10) % 2 * 200) for dx, dy in ((0, 0), (22, -19)))
    assert imgops.verdict(a, b, align="shift").shift == [2, 1]


STRIPES = np.tile(noise((1, 160), "uint16") // 64 * 8 + 1000, (120, 1))
UNSURE = {
    "other scenes": (stars(), stars(seed=1)),
    "only noise": (np.full(SHAPE, 1000), np.full(SHAPE, 1000)),
    "detail along one axis": (STRIPES, np.roll(STRIPES, 3, axis=1)),
    "too far": (stars(), stars(70, 0)),
    "turned": (stars(), stars(angle=4)),
}


@pytest.mark.parametrize("case", UNSURE)
def test_an_unsure_alignment_is_an_error(case):
    for seed, (name, scene) in enumerate(zip(("a.png", "b.png"), UNSURE[case], strict=True)):
        save(name, exposed(scene, seed))
    refused("absdiff a.png b.png --align shift -o out.png", "no reliable match", "a.png and b.png")
    refused("compare a.png b.png --align shift", "no reliable match")


def test_a_match_that_is_too_imprecise_is_an_error():
    """Three faint stars match well, but do not fix an angle to a tenth of a pixel at the corners."""
    y, x = np.indices(SHAPE)

    def field(dx):
        return 1000 + sum(
            150 * np.exp(-((x - dx - u) ** 2 + (y - v) ** 2) / 30) for u, v in ((70, 50), (90, 55), (80, 70))
        )

    with pytest.raises(imgops.OperandError, match="no reliable match"):
        imgops.verdict(exposed(field(0)), exposed(field(3.3), 1), align="rigid")


def test_what_cannot_be_aligned_or_matched_is_refused():
    save("small.png", noise((10, 14)))
    save("colour.png", noise((20, 20, 3)))
    save("grey.png", noise((20, 20)))
    save("left.npy", np.float32([[1, np.nan]] * 2))
    save("right.npy", np.float32([[np.nan, 1]] * 2))
    refused("compare small.png small.png --align shift", "14×10", "sides of 16")
    refused("combine colour.png --along c --align shift -o out.png", "channels", "--select c=N")
    refused("absdiff colour.png grey.png --match gain -o out.png", "3 channels", "--gray")
    refused("absdiff left.npy right.npy --match offset -o out.npy", "no valid pixel in common")


def test_each_page_moves_by_itself():
    save_stack("a.tif", np.stack([exposed(stars())] * 2), "T")
    save_stack("b.tif", np.stack([exposed(stars(3, 0)), exposed(stars(0, -7))]), "T")
    [verdict] = records("compare a.tif b.tif --align shift --tolerance 100 --verify")
    assert verdict["shift"] == [[3, 0], [0, -7]]
    assert "shift up to 7 pixels" in command("compare a.tif b.tif --align shift --tolerance 100").text


@pytest.mark.parametrize("operand", ["frames", "stack.tif", "stack.npy"])
def test_combine_uses_the_frames_that_cover_each_pixel(operand):
    frames = np.stack([u16(stars(4 * index, -2 * index).round()) + 50 * index for index in range(3)])
    for index, frame in enumerate(frames):
        save(f"frames/{index}.png", frame)
    save("stack.npy", save_stack("stack.tif", frames, "T"))
    [result] = records(f"combine {operand} --align shift --match offset --verify -o out.tif")
    same(load("out.tif"), frames[0])
    assert result["shift"] == [[4, -2], [8, -4]]
    np.testing.assert_allclose(result["offset"], [[-50], [-100]])


@pytest.mark.parametrize("how", ["shift", "rigid"])
def test_opaque_frames_stay_opaque_where_one_does_not_cover(how):
    for index in range(2):
        grey = u8(stars(4.5 * index, 0, index * (how == "rigid")).clip(0, 5000) / 20)
        save(f"frames/{index}.png", np.dstack([grey] * 3 + [np.full(SHAPE, 255, u8)]))
    command(f"combine frames --align {how} --verify -o out.png")
    assert load("out.png")[..., 3].min() == 255


def test_arrays_of_two_layouts_are_aligned():
    scene = noise((1, 130, 170, 3))
    a, b = scene[:, 5:-5, 5:-5], np.moveaxis(scene[:, 3:-7, 5:-5], -1, 1)
    verdict = imgops.verdict(a, b, align="shift", layout="nhwc,nchw")
    assert verdict and verdict.shift == [0, 2]


@pytest.mark.parametrize("ignore", ["0,0,110,120", "mask.png", "alpha.png", "mask.npy"])
def test_ignored_pixels_have_no_influence(ignore):
    is_ignored = np.indices(SHAPE)[1] < 110
    save("mask.npy", save("mask.png", is_ignored * u8(255)))
    save("alpha.png", np.dstack([np.zeros(SHAPE, u8), is_ignored * u8(255)]))
    a = save("a.png", noise(SHAPE) // 2)
    save("b.png", np.where(is_ignored, np.roll(a, 6, axis=0) + 100, a))
    [verdict] = records(f"compare a.png b.png --align shift --match offset --crop 2 --ignore {ignore}")
    assert (verdict["shift"], verdict["offset"]) == ([0, 0], [0])


def test_the_memory_of_combine_does_not_grow_with_the_frames():
    frame = save("frames/0.tif", np.float32(stars()).repeat(3, 0).repeat(3, 1))
    peaks = []
    for count in (3, 4, 24):  # the first run does the imports
        for index in range(1, count):
            save(f"frames/{index}.tif", np.roll(frame, index, axis=1))
        gc.disable()  # the command line collects garbage only seldom
        tracemalloc.start()
        try:
            command("combine frames --align shift -f -o out.tif")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
            gc.enable()
    assert peaks[2] - peaks[1] < 5 * frame.nbytes


def test_aligning_settles_a_disagreement_in_place_and_the_result_lies_where_a_does():
    save("a.tif", exposed(stars()), extratags=geotags())
    save("b.tif", exposed(stars(3, 0)), extratags=geotags(east=500_100))
    command("absdiff a.tif b.tif --align shift -o out.tif")
    with rasterio.open("out.tif") as raster:
        assert raster.transform.c == 500_000


def test_a_folder_is_aligned_on_several_cores():
    save("golden.png", exposed(stars()))
    for dx in range(1, 5):
        save(f"parts/{dx}.png", exposed(stars(dx, 0)))
    results = imgops.run("compare", "golden.png", "parts", align="shift", tolerance=100, jobs=2)
    assert [result.verdict.shift for result in results] == [[1, 0], [2, 0], [3, 0], [4, 0]]


def test_an_array_on_a_device_is_cropped_there_and_not_aligned(torch):
    a = torch.from_numpy(noise((20, 30, 3)))
    assert torch.equal(imgops.add(a, 0, crop=2), a[2:-2, 2:-2])
    with pytest.raises(imgops.OperandError, match="convert the operands to numpy"):
        imgops.absdiff(a, a, align="shift")


# --match


def test_each_channel_gets_its_own_gain_or_offset():
    a = np.float32(abs(noise((9, 11, 3), "float32")) + 1)
    verdict = imgops.verdict(a, a / np.float32([2, 4, 0.5]), match="gain")
    assert (verdict.gain, verdict.max) == ([2, 4, 0.5], 0)
    dark = noise((9, 11, 3)) // 2
    verdict = imgops.verdict(dark, dark + u8([0, 10, 30]), match="offset")
    assert (verdict.offset, verdict.max) == (pytest.approx([0, -10, -30]), 0)


def test_a_defect_and_missing_samples_do_not_change_the_match():
    a = np.full((10, 10), 100, "int16")
    b = a // 2
    b[:6], b[6] = -9999, 3000
    save("a.tif", a, extratags=geotags())
    save("b.tif", b, extratags=geotags(nodata=-9999))
    [result] = records("subtract a.tif b.tif --match gain -o out.tif")
    assert result["gain"] == [2]
    with rasterio.open("out.tif") as raster:
        assert raster.read(1, masked=True)[5:8, 0].tolist() == [None, -5900, 0]


def test_what_a_match_clips_is_counted():
    save("a.png", u8([[200, 200, 200, 255]]))
    save("b.png", u8([[100, 100, 100, 200]]))
    assert "1 sample of B was clipped by --match" in command("absdiff a.png b.png --match gain -o out.png").stderr
    assert load("out.png").tolist() == [[0, 0, 0, 0]]


def test_a_gain_needs_medians_above_zero():
    save("a.png", u8([[9, 9, 9]]))
    save("b.png", u8([[0, 0, 7]]))
    refused("absdiff a.png b.png --match gain -o out.png", "b.png has a median of 0", "--match offset")
    command("absdiff a.png b.png --match offset -o out.png")
