"""`combine`: each method against Python's own statistics, by every way of reading the frames."""

import math
import statistics
import subprocess
import sys
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageSequence
from support import FLOATS, IMGOPS, INTEGERS, ROUND, geotags, load, noise, same, save, tree
from support_batch import command, records

import imgops
from imgops.commands.compute import ComputeRun
from imgops.commands.registry import COMMANDS
from imgops.io.formats.shared import file_arrays
from imgops.pipeline.frames import reading as frame_reading
from imgops.pipeline.frames import reducers, scan, source

u8, u16, i16, f32, nan = np.uint8, np.uint16, np.int16, np.float32, math.nan
METHODS = {
    "mean": statistics.mean,
    "median": statistics.median,
    "min": min,
    "max": max,
    "sum": sum,
    "std": statistics.pstdev,
}


def saved(stack, extension="tif", **options):
    for number, frame in enumerate(stack):
        save(f"frames/{number}.{extension}", frame, **options)
    return stack


def run(*operands, **options):
    [result] = imgops.run("combine", *operands, **{"output": "out.tif", "overwrite": True, "verify": True} | options)
    assert result.status == "ok", result.message
    return load(result.output)


def by_python(column, method, clip, whole):
    values = [Fraction(value) for value in column if value == value]
    if values and clip:
        centre = statistics.median(values)
        typical = max(statistics.median(abs(value - centre) for value in values), whole)
        values = [value for value in values if abs(value - centre) <= clip * Fraction("1.4826") * typical]
    return METHODS[method](values) if values else nan


@st.composite
def stacks(draw):
    dtype = draw(st.sampled_from(INTEGERS + FLOATS))
    elements = (st.integers(-400, 400).map(lambda x: x / 4) | st.just(nan)) if dtype in FLOATS else None
    return draw(arrays(dtype, (draw(st.integers(1, 9)), 3), elements=elements))


@given(stacks(), st.sampled_from(list(METHODS)), st.sampled_from([None, 1, 3]), st.sampled_from(list(ROUND)))
def test_each_method_equals_pythons(stack, method, clip, rounding):
    clip = None if method == "sum" else clip
    result = imgops.combine(stack, method=method, sigma_clip=clip, rounding=rounding, verify=True)
    expected = [by_python(column, method, clip, stack.dtype.kind != "f") for column in stack.T.tolist()]
    if method == "std":
        np.testing.assert_allclose(result, expected, rtol=1e-7)
    else:
        same(
            result, np.array(list(map(float if result.dtype.kind == "f" else ROUND[rounding], expected)), result.dtype)
        )
    assert result.dtype == stack.dtype or method in ("sum", "std")


def test_the_types_of_sum_and_std():
    totals = {
        "u1": "u4",
        "i1": "i4",
        "u2": "u4",
        "i2": "i4",
        "u4": "f8",
        "i4": "f8",
        "f2": "f4",
        "f4": "f4",
        "f8": "f8",
    }
    for dtype, total in totals.items():
        assert imgops.combine(np.ones((2, 2), dtype), method="sum").dtype == total
        assert imgops.combine(np.ones((2, 2), dtype), method="std").dtype == ("f8" if dtype == "f8" else "f4")


def test_the_median_of_every_count_that_whole_frames_are_compared_for():
    for count in [*range(1, 67), 127, 128, 129]:
        pile = noise((count, 1024), seed=count)
        same(reducers.median(pile).astype(float), np.median(pile, axis=0))


def test_extreme_floats():
    largest = sys.float_info.max
    stack = np.array([[largest, math.inf, -math.inf, 1e9 + 1, 5e-324], [largest, 1, -math.inf, 1e9 + 3, 5e-324]])
    combine = partial(imgops.combine, stack, verify=True)
    assert combine(method="median", sigma_clip=3).tolist()[::2] == [largest, -math.inf, 5e-324]
    assert combine(method="std", dtype="float32").tolist()[3:] == [1, 0]


def test_sigma_clip_takes_the_deviation_of_integers_for_at_least_1():
    frames = [[10, 10], [10, 10], [10, 10], [10, 10], [14, 15]]  # 3 × 1.4826 lies between 4 and 5
    assert imgops.combine(u8(frames), sigma_clip=3, dtype="float64").tolist() == [10.8, 10]
    assert imgops.combine(np.float64(frames), sigma_clip=3).tolist() == [10, 10]


def test_sums_of_very_many_frames_do_not_wrap():
    assert imgops.combine(np.full((70_000, 2), 65535, u16)).tolist() == [65535] * 2
    assert imgops.combine(np.full(70_000, -32768, i16)).tolist() == -32768


WAYS = {
    "open files": ("tif", {}, {}),
    "too many files": ("tif", {}, {(scan, "_MOST_OPEN_FILES"): 2}),
    "slabs": ("tif", {"compression": "zlib", "rowsperstrip": 2}, {(source, "SLAB_BYTES"): 1 << 10}),
    "a temporary file": ("npy", {}, {(scan, "_MOST_OPEN_FILES"): 0, (file_arrays, "IN_MEMORY_BYTES"): 0}),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("options", [{"method": "mean"}, {"method": "median"}, {"method": "std"}, {"sigma_clip": 2}])
def test_the_bytes_are_the_same_however_the_frames_are_read(way, options, monkeypatch, tiny_bands):
    extension, storage, limits = WAYS[way]
    stack = noise((6, 9, 7, 3), "float64")
    stack[stack > 4] = nan
    expected = imgops.combine(saved(stack, extension, **storage), verify=True, **options)
    tiny_bands(256)
    small = {
        (source.ReducedSource, "band_bytes"): 700,
        (source, "CHUNK_SAMPLES"): 30,
        (frame_reading, "CHUNK_SAMPLES"): 50,
    }
    for (owner, name), value in (small | limits).items():
        monkeypatch.setattr(owner, name, value)
    for jobs in (1, 3):
        same(run("frames", jobs=jobs, verify=False, **options), expected)


def test_files_stay_few_however_many_frames_there_are():
    resource = pytest.importorskip("resource")
    stack = saved(noise((61, 4, 4), "uint16"))
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (24, 24))
    subprocess.run([*IMGOPS, "combine", "frames", "--method", "median", "-o", "out.tif"], preexec_fn=limit, check=True)
    same(load("out.tif"), np.median(stack, axis=0).astype(u16))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(("along", "axes"), [("t", "ZCYX"), ("z", "TCYX"), ("c", "TZYX")])
def test_along_an_axis_of_a_stack(along, axes, compression):
    stack = noise((3, 5, 3, 4, 6), "uint16")
    tifffile.imwrite("s.tif", stack, imagej=True, metadata={"axes": "TZCYX"}, compression=compression)
    for method in ("max", "median"):
        same(run("s.tif", method=method, along=along), getattr(np, method)(stack, "tzc".index(along)).astype(u16))
    with tifffile.TiffFile("out.tif") as file:
        assert file.series[0].axes == axes
    same(run("s.tif", method="min", along="z", select=["z=1:3", "t=2"]), stack[2, 1:3].min(0))


def test_one_stack_is_reduced_along_its_axis_but_a_list_of_one_is_not():
    stack = save("stacks/s.tif", noise((4, 5, 6, 3)))
    same(imgops.combine("stacks/s.tif", method="max"), stack.max(0))
    same(imgops.combine(["stacks/s.tif"], method="max"), stack)
    same(imgops.combine("stacks", method="max"), stack)
    same(run("stacks", method="max"), stack)
    same(imgops.combine(stack, method="max", along="c", verify=True), stack.max(-1))


def test_arrays_and_pictures_meet():
    stack = noise((3, 4, 5, 3))
    save("a.png", stack[1])
    same(imgops.combine([stack[0], "a.png", stack[2]], method="min", verify=True), stack.min(0))
    same(imgops.combine((each for each in [Path("a.png").read_bytes(), stack[0]]), method="min"), stack[:2].min(0))
    planes = stack.transpose(0, 3, 1, 2)
    same(imgops.combine([planes[0], "a.png"], method="min", layout="nchw"), planes[:2].min(0))


def test_alpha_is_the_smallest():
    stack = saved(noise((3, 4, 5, 4)), "png")
    colours, alpha = stack[..., :3], stack[..., 3].min(0)
    same(run("frames", method="median"), np.dstack([np.median(colours, 0).astype(u8), alpha]))
    same(run("frames", method="max", dtype="uint16"), np.dstack([colours.max(0), alpha * u16(257)]))
    same(run("frames", method="max", alpha_channel="data"), stack.max(0))
    same(run("frames", method="max", alpha_channel="drop"), colours.max(0))
    same(run("frames/0.png", method="max", along="c"), np.dstack([colours[0].max(-1), stack[0, ..., 3]]))
    same(imgops.combine(stack, method="max", alpha_channel="keep", verify=True), np.dstack([colours.max(0), alpha]))


def test_premultiplied_alpha_is_reduced_as_its_colours_are():
    for number, pixel in enumerate([[0.5, 0.25, 0, 1], [0, 0, 0, 0], [0.25, 0.5, 0, 0.5]]):
        imgops.write(f"frames/{number}.exr", f32([[pixel]]))
    assert imgops.combine("frames", verify=True).tolist() == [[[0.25, 0.25, 0, 0.5]]]
    assert imgops.combine("frames", method="sum", verify=True).tolist() == [[[0.75, 0.75, 0, 1]]]


def nodata_of(name):
    with tifffile.TiffFile(name) as file:
        return float(file.pages[0].tags[42113].value)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "max"}, [90, 80, -9999]),
        ({"method": "mean"}, [40, 60, -32768]),
        ({"method": "sum"}, [120, 120, -(2**31)]),
        ({"method": "median", "nodata": -1}, [20, 60, -1]),
    ],
)
def test_missing_samples_are_left_out(options, expected):
    saved(i16([[[10, -9999, -9999]], [[20, 40, -9999]], [[90, 80, -9999]]]), extratags=geotags(-9999))
    assert (run("frames", **options).tolist(), nodata_of("out.tif")) == ([expected], expected[-1])
    assert run("frames", method="min", no_geo=True).tolist() == [[10, -9999, -9999]]


def geotiff(name, samples, valid=None, **attributes):
    rasterio = pytest.importorskip("rasterio")
    count, height, width = samples.shape
    place = rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)
    with rasterio.open(name, "w", "GTiff", width, height, count, "EPSG:32633", place, samples.dtype) as file:
        file.write(samples)
        if valid is not None:
            file.write_mask(np.array(valid, bool))
        for attribute, value in attributes.items():
            setattr(file, attribute, value)
    return rasterio


def test_a_gdal_mask_leaves_samples_out_and_carries_over():
    geotiff("a.tif", u8([[[255, 7, 9]]]), valid=[[1, 0, 0]])
    rasterio = geotiff("b.tif", u8([[[255, 20, 30]]]), valid=[[1, 1, 0]])
    run("a.tif", "b.tif")
    with rasterio.open("out.tif") as file:
        assert file.read(1, masked=True).tolist() == [[255, 20, None]]


def test_frames_in_other_units_are_refused_or_converted():
    geotiff("a.tif", u16([[[30, 40]]]), scales=[0.5], offsets=[-5])
    geotiff("b.tif", u16([[[10, 20]]]), scales=[2])
    geotiff("bands.tif", u16([[[30]], [[10]]]), scales=[0.5, 2])
    for operands, options in ((["a.tif", "b.tif"], {}), ("bands.tif", {"along": "c"})):
        with pytest.raises(imgops.OperandError, match="--mixed"):
            imgops.combine(operands, **options)
    same(run("a.tif", "b.tif", mixed="scale"), f32([[15, 27.5]]))
    same(run("a.tif", "b.tif", mixed="raw"), u16([[20, 30]]))
    same(run("bands.tif", along="c", mixed="scale"), f32([[17.5]]))


def test_frames_of_other_depths():
    frames = [u8([255, 1]), u16([65535, 1])]
    same(imgops.combine(frames, mixed="scale", verify=True), u16([65535, 129]))
    same(imgops.combine(frames, mixed="raw", verify=True), u16([32895, 1]))


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        ([u8([1]), u16([1])], {}, "--mixed"),
        ([u8([1]), u8([1, 2])], {}, "one shape"),
        (["a.tif", u8([[1, 2]])], {}, "one shape"),
        (["a.tif", "elsewhere.tif"], {}, "--ignore-metadata place"),
        ("tz.tif", {}, "--along t or --along z"),
        ("a.tif", {"along": "z"}, "without that axis"),
        (["tz.tif", "tz.tif"], {"along": "z"}, "one stack"),
        (["a.tif"], {"select": "t=0"}, "no operand has that axis"),
        ([], {}, "empty"),
        (np.zeros((0, 3), u8), {}, "no frames"),
        ([u8([1])], {"method": "sum", "sigma_clip": 3}, "--sigma-clip"),
        ([u8([1])], {"method": "minmax"}, "expected one of mean"),
    ],
)
def test_refusals(frames, options, message):
    save("a.tif", u8([[1]]), extratags=geotags()), save("elsewhere.tif", u8([[1]]), extratags=geotags(east=1.0))
    tifffile.imwrite("tz.tif", noise((2, 2, 5, 5)), imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(imgops.ImgopsError, match=message):
        imgops.combine(frames, **options)


def test_one_bad_frame_fails_the_result_but_a_dry_run_reads_no_pixel():
    saved(noise((3, 64, 64)), compression="zlib")
    whole = Path("frames/1.tif").read_bytes()
    Path("frames/1.tif").write_bytes(whole[:-900] + bytes(900))
    before = tree()
    [planned] = imgops.run("combine", "frames", method="sum", output="out.tif", dry_run=True)
    [failed] = imgops.run("combine", "frames", output="out.tif")
    assert (planned.shape, planned.dtype, failed.status) == ((64, 64), "uint32", "error")
    assert "1.tif" in failed.message and tree() == before


@pytest.mark.parametrize(("method", "extension"), [("mean", "png"), ("median", "png"), ("median", "tif")])
def test_progress_rises_to_the_end(method, extension):
    saved(noise((4, 8, 8)), extension)
    shares, (verb, options) = [], COMMANDS["combine"].parse({"method": method, "output": "out.tif"})
    with ComputeRun(
        verb, ["frames"], options, progress=lambda phase, done, total: shares.append(done / total)
    ) as planned:
        list(planned.results())
    assert shares == sorted(shares) and shares[-1] == 1 and len(set(shares)) >= (4 if extension == "png" else 1)


def test_flats_leave_out_missing_samples():
    saved(f32([[[10, nan]], [[10, 30]]]))
    same(imgops.normalize(f32([[1, 3]]), method="flatfield", flat="frames", verify=True), f32([[2, 2]]))


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ([{}, {"ROWORDER": "BOTTOM-UP"}], "row orders"),
        ([{}, {"ROWORDER": "TOP-DOWN"}, {"ROWORDER": "BOTTOM-UP"}], "row orders"),
        ([{"EXPTIME": 2}, {"EXPTIME": 60}, {"EXPTIME": 61}], "darks/1.fits for 60 s"),
    ],
)
def test_every_dark_has_a_say_in_what_their_mean_states(cards, message):
    Path("darks").mkdir()
    for number, own in enumerate(cards):
        fits.writeto(f"darks/{number}.fits", np.ones((2, 2), i16), fits.Header(own))
    fits.writeto("light.fits", np.full((2, 2), 9, i16), fits.Header({"ROWORDER": "TOP-DOWN", "EXPTIME": 2}))
    with pytest.raises(imgops.OperandError, match=message):
        imgops.normalize("light.fits", method="flatfield", flat="light.fits", dark="darks")


def test_a_flats_named_channels_are_no_frames():
    flat = u16([[[10, 30]], [[50, 50]]])
    tifffile.imwrite("flat.ome.tif", flat, metadata={"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}})
    save("grey.tif", u16([[10, 30]]))
    with pytest.raises(imgops.OperandError, match="--select c="):
        imgops.normalize("grey.tif", method="flatfield", flat="flat.ome.tif")


@pytest.mark.parametrize("role", ["flat", "dark", "flat_dark"])
@pytest.mark.parametrize(("a", "count"), [("a.npy", 1), ("a.npy", 3), ("a.tif", 3)])
def test_a_tensor_of_calibration_frames_is_not_broadcast_over_a(role, a, count):
    np.save("a.npy", f32([[1, 3], [1, 3]]))
    save("a.tif", f32([[1, 3], [1, 3]]))
    frames = {"flat": f32([[10, 30], [10, 30]]), "dark": np.zeros((2, 2), f32), "flat_dark": np.zeros((2, 2), f32)}
    stack = np.stack([frames[role]] * count)
    with pytest.raises(imgops.OperandError, match=r"average them first with imgops\.combine"):
        imgops.normalize(a, method="flatfield", **{**frames, role: stack})

    frames[role] = imgops.combine(stack)
    same(imgops.normalize(a, method="flatfield", verify=True, **frames), f32([[2, 2], [2, 2]]))


def test_the_layout_says_whether_a_flat_is_a_frame_or_a_row_with_channels():
    flat = f32([[10, 30], [30, 90]])
    a = np.stack([flat] * 3)
    same(imgops.normalize(a, method="flatfield", flat=flat, layout="nchw"), np.full((3, 2, 2), 40, f32))
    same(imgops.normalize(a, method="flatfield", flat=flat), np.tile(f32([20, 60]), (3, 2, 1)))


def test_a_list_of_flats_is_refused_without_printing_their_samples():
    flat = np.ones((6, 8), f32)
    with pytest.raises(imgops.UsageError) as refusal:
        imgops.normalize(flat, method="flatfield", flat=[flat, flat])
    assert str(refusal.value) == (
        "--flat <an array of shape (6, 8)>,<an array of shape (6, 8)>: "
        "expected one image or a folder; average a list of frames first with imgops.combine"
    )


def one_more_frame(real):
    return lambda self, method, shape, dtype, frames, *rest: real(self, method, shape, dtype, frames + 1, *rest)


def without_the_first_frame(real):
    return lambda self, pile, place=(): real(self, pile[1:], place)


@pytest.mark.parametrize(
    ("options", "owner", "name", "spoil"),
    [
        ({"method": "mean"}, reducers.RunningReduction, "__init__", one_more_frame),
        ({"method": "std"}, reducers.RunningReduction, "__init__", one_more_frame),
        *(
            ({"method": each}, reducers.RunningReduction, "add", without_the_first_frame)
            for each in ("min", "max", "sum")
        ),
        ({"method": "median"}, reducers, "_midpoint", lambda real: lambda low, high: high),
        ({"method": "median"}, reducers, "_network_calls", lambda real: lambda n: (real(n)[0][:-1], real(n)[1])),
        (
            {"sigma_clip": 1},
            reducers,
            "_sigma_clip",
            lambda real: lambda pile, limit, whole: real(pile, limit * 1.1, whole),
        ),
        ({}, frame_reading.FrameReader, "_read_tensor_frames", lambda real: lambda *given: real(*given)[:, ::-1]),
    ],
)
def test_verify_catches_a_fault_in_each_reduction(options, owner, name, spoil, monkeypatch):
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    with pytest.raises(imgops.MismatchError):
        imgops.combine(noise((6, 32, 32)), verify=True, **options)


def test_verify_catches_a_fault_in_the_mean_of_flats(monkeypatch):
    saved(noise((3, 4, 5), "uint16") // 2 + 1000)
    flatfield = partial(imgops.normalize, noise((4, 5), "uint16"), method="flatfield", flat="frames", verify=True)
    flatfield()
    monkeypatch.setattr(reducers.RunningReduction, "__init__", one_more_frame(reducers.RunningReduction.__init__))
    with pytest.raises(imgops.MismatchError):
        flatfield()


def test_a_path_in_python_stands_for_what_it_does_on_the_command_line():
    np.savez("run.npz", first=u16([[1, 8], [3, 2]]), second=u16([[5, 2], [7, 0]]))
    same(imgops.combine("run.npz", method="max"), u16([[5, 8], [7, 2]]))
    same(imgops.combine("run.npz/second", method="max"), u16([7, 2]))
    Path("dumps").mkdir()
    u16([1, 8]).tofile("dumps/a.bin")
    u16([5, 2]).tofile("dumps/b.bin")
    for path in ("dumps", "dumps/*.bin"):
        same(imgops.combine(path, method="max", raw="uint16"), u16([5, 8]))


def test_an_iterator_may_reuse_its_buffer():
    def frames(buffer):
        for value in (10, 20, 60):
            buffer[:] = value
            yield buffer

    same(imgops.combine(frames(u8([0, 0]))), u8([30, 30]))
    tifffile.imwrite("moving.tif", np.multiply.outer(u8([10, 20, 60]), np.ones((2, 2), u8)), photometric="minisblack")
    with Image.open("moving.tif") as image:
        same(imgops.combine(ImageSequence.Iterator(image)), np.full((2, 2), 30, u8))
    same(imgops.combine({"a": u8([1]), "b": u8([3])}.values()), u8([2]))


def test_the_one_frame_that_select_leaves_is_its_own_projection():
    stack = noise((3, 2, 4, 5), "uint16")
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    same(imgops.combine("stack.tif", select="z=1", along="z", method="max", verify=True), stack[:, 1, ..., None])


def test_a_scale_is_kept_only_if_all_frames_have_it():
    for name, scale in {"a.tif": 0.5, "b.tif": 0.25}.items():
        xml = f'<GDALMetadata><Item name="SCALE" sample="0" role="scale">{scale}</Item></GDALMetadata>'
        tifffile.imwrite(name, u16([[8]]), extratags=[*geotags(), (42112, "s", 0, xml)])
    for second, is_kept in {"a.tif": True, "b.tif": False}.items():
        run(["a.tif", second], mixed="raw")
        assert (b'role="scale"' in Path("out.tif").read_bytes()) == is_kept


def test_a_deviation_that_overflows_is_verified():
    same(imgops.combine(np.float64([[1], [-1e300]]), method="std", verify=True), np.float64([math.inf]))


@pytest.mark.parametrize("alpha_channel", ["keep", "drop"])
def test_a_tensors_columns_are_not_taken_for_channels_once_those_are_reduced(alpha_channel):
    with pytest.raises(imgops.OperandError, match="--select c="):
        imgops.combine(noise((3, 5, 4, 4)), along="c", alpha_channel=alpha_channel)


def test_the_frames_that_were_used_are_counted():
    for number in range(3):
        save(f"frames/{number}.png", np.full((2, 2), 9, "uint8"))
    save("stacks/two.tif", np.ones((2, 2, 2, 1), "uint8"))
    save("stacks/five.tif", np.ones((5, 2, 2, 1), "uint8"))
    assert "from 3 frames" in command("combine frames -o mean.png").text
    assert records("combine frames --exclude 0.png -f -o mean.png")[0]["frames"] == 2
    assert "from 2 to 5 frames" in command("combine stacks --along page -o means/").text
    words = "normalize mean.png --method flatfield --flat frames --dark stacks/five.tif -f -o out.png"
    assert "--flat is from 3 frames, --dark is from 5 frames" in command(words).text
    [record] = records(words)
    assert (record["flat_frames"], record["dark_frames"]) == (3, 5)


@pytest.mark.parametrize(("dtype", "where_dead"), [("float32", np.nan), ("uint8", 0)])
def test_samples_where_the_flat_is_not_above_its_dark_are_counted(dtype, where_dead):
    save("light.png", np.uint8([[50, 50, 50, 50, 50]]))
    save("flat.png", np.uint8([[10, 5, 30, 30, 30]]))
    save("dark.png", np.uint8([[10, 10, 10, 10, 10]]))
    words = f"normalize light.png --method flatfield --flat flat.png --dark dark.png --dtype {dtype} --verify"
    assert "not above its dark in 2 samples" in command(f"{words} -o out.tif").stderr
    same(load("out.tif")[:, :2], np.full((1, 2), where_dead, dtype))
    assert records(f"{words} -f -o out.tif")[0]["dead_samples"] == 2
