"""Named axes: operands meet by them, and --select and --lag run along them."""

import json

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli, load, noise, same, save, save_stack

import imgops

TZC = noise((4, 3, 2, 5, 6), "uint16") // 4


def as_array(tzc):
    """A stack as imgops gives it: channels last, and no outer axis of length 1."""
    x = np.moveaxis(tzc, 2, -1)
    x = x.reshape(*(n for n in x.shape[:2] if n > 1), *x.shape[2:])
    return x[..., 0] if x.shape[2:] == (1,) else x


@settings(max_examples=30)
@given(st.permutations("TZC"), st.lists(st.sampled_from("TZC"), unique=True), st.sampled_from([100, 400, 2**21]))
def test_b_meets_a_by_name_and_spreads_along_the_rest(a_order, b_order, band):
    b = (TZC[::-1] // 2)[tuple(slice(None if axis in b_order else 1) for axis in "TZC")]
    for name, samples, order in (("a.tif", TZC, a_order), ("b.tif", b, b_order)):
        stored = samples.transpose(*map("TZC".index, [*order, *(axis for axis in "TZC" if axis not in order)]), 3, 4)
        save_stack(name, stored.reshape(*stored.shape[: len(order)], 5, 6), "".join(order))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("imgops.engine.bands.BAND_BYTES", band)
        patch.setattr("imgops.engine.bands._MAX_CACHED_BYTES", band)
        [result] = imgops.run(
            "subtract", "a.tif", "b.tif", dtype="int32", output="out.tif", overwrite=True, verify=True
        )
    assert result.status == "ok"
    same(imgops.read("out.tif"), as_array(TZC.astype("int32") - b))


def test_a_stack_meets_its_own_array():
    save_stack("a.tif", TZC, "TZC")
    assert imgops.verdict("a.tif", as_array(TZC), verify=True).equal
    assert not imgops.absdiff("a.tif", as_array(TZC)[0], verify=True)[0].any()


def test_other_axes_of_one_length_do_not_meet():
    save_stack("times.tif", TZC[0, :, 0], "T")
    save_stack("slices.tif", TZC[0, :, 0], "Z")
    assert "t of 3" in imgops.verdict("times.tif", "slices.tif").message
    with pytest.raises(imgops.OperandError, match="--select"):
        imgops.subtract("times.tif", "slices.tif")


@pytest.mark.parametrize("axis", "TC")
def test_unnamed_pages_meet_the_only_axis_on_either_side(axis):
    named, pages = save_stack("named.tif", TZC[0, :, 0], axis), save("pages.tif", TZC[1, :, 0][..., None])[..., 0]
    expected = np.abs(named.astype(int) - pages).astype("uint16")
    same(imgops.absdiff("pages.tif", "named.tif", verify=True), expected[..., None])
    own = np.moveaxis(expected, 0, -1) if axis == "C" else expected[..., None]
    same(imgops.absdiff("named.tif", "pages.tif", verify=True), own)
    assert imgops.verdict("named.tif", "pages.tif", verify=True).max == expected.max()


def test_the_worst_sample_is_placed_by_name():
    changed = TZC.copy()
    changed[2, 1, 1, 3, 4] += 9
    for name, samples in (("a.tif", TZC), ("b.tif", changed)):
        save_stack(name, samples, "TZC", Channel={"Name": ["DAPI", "GFP"]})
    worst = imgops.verdict("a.tif", "b.tif").worst
    assert (worst.axes, worst.page, worst.channel_name, worst.y, worst.x) == (("t", "z"), (2, 1), "GFP", 3, 4)


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("t=1:3", TZC[1:3]),
        (["t=3,0", "c=GFP"], TZC[[3, 0]][:, :, 1:]),
        ({"z": 2, "c": ["GFP", "DAPI"]}, TZC[:, 2:, ::-1]),
        ({"t": range(2), "z": slice(1, None)}, TZC[:2, 1:]),
        (["t=0", "z=1", "c=0"], TZC[:1, 1:2, :1]),
    ],
)
def test_select(select, expected):
    save_stack("a.tif", TZC, "TZC", Channel={"Name": ["DAPI", "GFP"]})
    same(imgops.read("a.tif", select=select), as_array(expected))
    same(imgops.add("a.tif", 1, select=select, verify=True), as_array(expected) + 1)


@pytest.mark.parametrize("select", ["t=4", "t=2:9", "t=2:2", "c=RFP", "p=0", "part=SCI"])
def test_what_is_not_there_cannot_be_selected(select):
    save_stack("a.tif", TZC, "TZC", Channel={"Name": ["DAPI", "GFP"]})
    with pytest.raises(imgops.OperandError, match=r"--select .*a\.tif"):
        imgops.read("a.tif", select=select)


def test_select_takes_a_tensors_channels_and_a_pictures_letters():
    x, rgba = noise((2, 3, 4, 5)), save("a.png", noise((4, 5, 4)) // 2)
    same(imgops.add(x, 0, select="c=2,0", layout="nchw", verify=True), x[:, [2, 0]])
    same(imgops.add("a.png", 1, select="c=G,A"), rgba[..., [1, 3]] + np.uint8([1, 0]))
    same(imgops.add("a.png", 1, select="c=A"), rgba[..., 3] + 1)  # alone it is data


@pytest.mark.parametrize(("options", "axis"), [({}, 0), ({"along": "z"}, 1), ({"along": "c"}, 2)])
def test_lag_runs_along_one_axis(options, axis):
    save_stack("a.tif", TZC, "TZC")
    [result] = imgops.run("subtract", "a.tif", lag=1, dtype="int32", output="out.npy", verify=True, **options)
    assert result.status == "ok"
    same(load("out.npy"), as_array(np.diff(TZC.astype("int32"), axis=axis)))


def test_lag_after_select_keeps_the_right_plane_times():
    save_stack("a.tif", TZC[:, 0, 0], "T", Plane={"DeltaT": [0.0, 1.0, 4.0, 9.0]})
    imgops.run("subtract", "a.tif", lag=1, select="t=1:4", output="out.ome.tif")
    planes = tifffile.xml2dict(tifffile.tiffcomment("out.ome.tif"))["OME"]["Image"]["Pixels"]["Plane"]
    assert [plane["DeltaT"] for plane in planes] == [4, 9]


def test_a_flat_keeps_its_channels_apart_unless_a_is_grey():
    save_stack("flats.tif", np.float32([[1, 3], [2, 6]]).reshape(2, 1, 2), "C")
    save_stack("a.tif", np.full((2, 1, 2), 6, "float32"), "C")
    same(imgops.normalize("a.tif", method="flatfield", flat="flats.tif", verify=True), np.float32([[[12, 12], [4, 4]]]))
    same(
        imgops.normalize(np.float32([[3, 9]]), method="flatfield", flat="flats.tif", verify=True), np.float32([[6, 6]])
    )


def test_a_verdict_compares_parts_of_any_type_and_nothing_else_takes_them():
    for name, flags in (("a.fits", [[0, 1]]), ("b.fits", [[0, 3]])):
        parts = [fits.ImageHDU(np.float32([[1.5, 2, 3]]), name="SCI"), fits.ImageHDU(np.int16(flags), name="DQ")]
        fits.HDUList([fits.PrimaryHDU(), *parts]).writeto(name)
    verdict = imgops.verdict("a.fits", "b.fits", verify=True)
    assert (verdict.equal, verdict.pixels, verdict.differing, verdict.max, verdict.worst.part) == (False, 5, 1, 2, "DQ")
    assert imgops.verdict("a.fits", "b.fits", select="part=SCI").equal
    assert "SCI, DQ" in imgops.verdict("a.fits", np.float32([[1.5, 2, 3]])).message
    with pytest.raises(imgops.OperandError, match="--select part=SCI"):
        imgops.add("a.fits", 1)


def test_info_gives_axes_and_figures_for_each_channel():
    save_stack("a.tif", np.float32([[[[1, 3]], [[10, np.nan]]], [[[5, 7]], [[30, np.inf]]]]), "TC")
    found = json.loads(cli("info a.tif --per-channel --json").text)
    assert [found[key] for key in ("axes", "min", "mean", "nonfinite")] == [{"t": 2, "c": 2}, [1, 10], [4, 20], [0, 2]]
    assert found["std"] == pytest.approx([5**0.5, 10])


@pytest.mark.parametrize("axes", ["TZC", "C", ""])
def test_each_page_of_a_mask_is_on_or_off_by_itself(axes):
    on = (TZC if len(axes) > 1 else TZC[0, 0]) > 8000
    save_stack("a.tif", TZC if axes else TZC[0, 0], "TZC" if axes else "C")
    save_stack("mask.tif", on.astype("uint8"), axes) if axes else save("mask.tif", on.astype("uint8")[..., None])
    expected = as_array(TZC * on if axes else (TZC[0, 0] * on)[None, None])
    same(imgops.multiply("a.tif", "mask.tif", mask=True, verify=True), expected)
    with pytest.raises(imgops.OperandError, match="a page for each channel"):
        imgops.verdict("a.tif", "a.tif", ignore=["mask.tif"])


@pytest.mark.parametrize("shape", [(6, 6, 3), (5, 6, 3), (2, 5, 6, 3)])
def test_a_plane_masks_an_arrays_rows_and_columns(shape):
    a, on = noise(shape), noise(shape[-3:-1], seed=1) > 128
    same(imgops.multiply(a, on, mask=True, verify=True), a * on[..., None])
    same(imgops.multiply(a, on, to_alpha=True, verify=True)[..., 3], np.broadcast_to(on * np.uint8(255), shape[:-1]))


def test_a_plane_masks_each_plane_of_a_pile():
    a, on = noise((3, 5, 6)), noise((5, 6), seed=1) > 128
    same(imgops.multiply(a, on, mask=True, verify=True), a * on)


@pytest.mark.parametrize("extension, write", [("tif", tifffile.imwrite), ("fits", fits.writeto)])
def test_two_unnamed_axes_are_not_taken_for_one(extension, write):
    x = noise((5, 2, 6, 7))
    a, b = f"a.{extension}", f"b.{extension}"
    write(a, x)
    write(b, x.reshape(2, 5, 6, 7))
    assert "5×2 pages" in imgops.verdict(a, b).message
    with pytest.raises(imgops.OperandError, match="--along"):
        imgops.combine(a)
    assert "--along" in cli(f"subtract {a} --lag 1 -o out.tif", code=2).stderr
    assert imgops.verdict(a, b, page=3)
    imgops.run("add", a, 0, output=f"out.{extension}")
    same((tifffile.imread if extension == "tif" else fits.getdata)(f"out.{extension}"), x)


def test_a_file_of_another_channel_is_not_taken_for_the_selected_one():
    save_stack("a.ome.tif", TZC, "TZC", Channel={"Name": ["DAPI", "GFP"]})
    save_stack("dapi.ome.tif", TZC[0, 0, 0], "", Channel={"Name": ["DAPI"]})
    assert imgops.subtract("a.ome.tif", "dapi.ome.tif", select=["c=DAPI"]).shape == (4, 3, 5, 6, 1)
    with pytest.raises(imgops.OperandError, match="has only DAPI"):
        imgops.subtract("a.ome.tif", "dapi.ome.tif", select=["c=GFP"])


def test_scales_follow_the_channels_that_are_selected():
    quantized = {"quant_a": (np.float32([1, 10, 100]), 0), "quant_axis": -1, "dtype": "float32", "verify": True}
    same(imgops.add(np.int8([[[1, 2, 3]]]), 0, select=["c=2,0"], **quantized), np.float32([[[300, 1]]]))


def test_flat_dumps_have_no_layout():
    for name in ("a.bin", "b.bin"):
        noise().tofile(name)
    assert "--raw TYPE:SHAPE" in cli("compare a.bin b.bin --raw uint8 --layout nchw,nhwc", code=2).stderr


def test_a_channel_is_picked_by_its_whole_name():
    save_stack("dyes.ome.tif", TZC[0, 0], "C", Channel={"Name": ["Cy5.5", "488"]})
    save_stack("numbered.ome.tif", TZC[0, 0], "C", Channel={"Name": ["1", "2"]})
    same(imgops.read("dyes.ome.tif", select=["c=488"]), TZC[0, 0, 1])
    for name, which in (("dyes", "Cy5"), ("dyes", "5"), ("numbered", "2")):
        with pytest.raises(imgops.OperandError, match="does not have that"):
            imgops.read(f"{name}.ome.tif", select=[f"c={which}"])


def test_under_nchw_a_volumes_channels_follow_the_batch():
    volume = noise((2, 3, 4, 5, 6), "float64")
    others = (0, 2, 3, 4)
    standardized = (volume - volume.mean(others, keepdims=True)) / volume.std(others, keepdims=True)
    options = {"layout": "nchw", "verify": True}
    np.testing.assert_allclose(imgops.normalize(volume, method="zscore", per_channel=True, **options), standardized)
    same(imgops.add(volume, (1, 2, 3), **options), volume + np.reshape([1, 2, 3], (3, 1, 1, 1)))
    same(imgops.add(volume, 0, select=["c=2,0"], **options), volume[:, [2, 0]])
    same(imgops.combine(volume, method="max", along="c", **options).reshape(2, 4, 5, 6), volume.max(1))
    assert imgops.verdict(volume, np.moveaxis(volume, 1, -1), layout="nchw,nhwc", verify=True)
