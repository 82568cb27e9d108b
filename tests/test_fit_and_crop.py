"""--fit, --crop, --gray and --luma: which pixels are used, where the result lies, and what is refused."""

import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import geotags, load, noise, png_file, same, save, save_exr
from support_batch import command, records, refused

import imgops

u8 = np.uint8


def save_raster(name, band, east=0, south=0, pixel_size=10, nodata=None):
    grid = rasterio.Affine(pixel_size, 0, 5e5 + east, 0, -pixel_size, 4e6 - south)
    with rasterio.open(name, "w", "GTiff", *band.shape[::-1], 1, "EPSG:32633", grid, band.dtype, nodata) as file:
        file.write(band, 1)
    return band


# --crop


@pytest.mark.parametrize("extension", ["png", "tif", "npy"])
def test_a_crop_is_a_slice_of_every_operand(extension, tiny_bands):
    tiny_bands(64)
    a, b = save(f"a.{extension}", noise()), save(f"b.{extension}", noise(seed=1))
    command(f"absdiff a.{extension} b.{extension} --crop 2,3,8,6 --verify -o rectangle.{extension}")
    command(f"absdiff a.{extension} b.{extension} --crop 2 -o border.{extension}")
    difference = u8(abs(a.astype(int) - b))
    same(load(f"rectangle.{extension}"), difference[3:9, 2:10])
    same(load(f"border.{extension}"), difference[2:-2, 2:-2])


def test_a_crop_follows_the_layout_and_leaves_a_broadcast_operand_whole():
    batch = noise((2, 3, 10, 14), "int16") // 2
    offsets = np.int16([1, 2, 3]).reshape(1, 3, 1, 1)
    same(imgops.add(batch, offsets, crop=(2, 3, 8, 6), layout="nchw"), (batch + offsets)[..., 3:9, 2:10])


@pytest.mark.parametrize("shape", [(1, 3, 12, 13), (3, 12, 13), (1, 8, 12, 12)])
def test_channels_that_seem_to_come_first_are_not_cropped_away(shape):
    tensor = save("a.npy", noise(shape))
    refused("compare a.npy a.npy --crop 1", "--layout nchw")
    command("convert a.npy --crop 1 --layout nchw -o out.npy")
    same(load("out.npy"), tensor[..., 1:-1, 1:-1])


def test_positions_are_those_of_the_whole_image():
    a = save("a.png", np.zeros((20, 30), u8))
    b = a.copy()
    b[12, 17], b[8, 9], b[0, 0] = 9, 50, 70
    save("b.png", b)
    [verdict] = records("compare a.png b.png --crop 5,6,20,10 --ignore 9,8,1,1 --regions --verify", code=1)
    assert (verdict["pixels"], verdict["bbox"]) == (199, [17, 12, 1, 1])
    assert (verdict["worst"]["x"], verdict["worst"]["y"], verdict["regions"][0]["bbox"]) == (17, 12, [17, 12, 1, 1])
    assert imgops.verdict(a, b, crop=(10, 10, 10, 5)).worst.tensor_index == (12, 17)


def test_a_flat_is_cropped_too():
    flat = save("flat.png", np.tile(u8([100, 200]), (4, 3)))
    save("a.png", flat // 2)
    assert "gain 150" in command("normalize a.png --method flatfield --flat flat.png --crop 1 -o out.png").text
    same(load("out.png"), np.full((2, 4), 75, u8))


def test_a_crop_outside_the_image_is_refused_with_one_that_fits():
    save("a.png", noise())
    refused("convert a.png --crop 10,4,8,8 -o out.png", "14×10", "--crop 10,4,4,6")
    refused("convert a.png --crop 5 -o out.png", "at most 4")
    refused("convert a.png --crop 8x6+2+3 -o out.png", "--crop 2,3,8,6")
    refused("convert a.png -crop 8x6+2+3 out.png", "imgops convert a.png --crop 2,3,8,6 -o out.png")


def test_a_crop_does_not_hide_that_sizes_differ():
    save("b.png", save("a.png", noise())[:-1])
    assert "--fit overlap" in command("compare a.png b.png --crop 0,0,4,4", code=1).text


def test_a_crop_does_not_hide_damage_below_it():
    """The file is large enough to be decoded a few rows at a time."""
    rows = np.pad(save("a.png", np.zeros((12000, 900), u8)), ((0, 0), (1, 0)))
    rows[-5, 0] = 9  # there is no such filter
    Path("b.png").write_bytes(png_file(900, 12000, 8, 0, rows.tobytes()))
    refused("compare a.png b.png --crop 0,0,4,4", "b.png", "damaged")


def test_a_grid_a_data_window_and_an_imagej_origin_move_with_the_crop():
    import OpenEXR

    save_raster("a.tif", noise((10, 14)))
    save_exr("a.exr", noise(dtype="float32"), left=100)
    tifffile.imwrite("imagej.tif", noise((10, 14)), imagej=True, metadata={"xorigin": 20, "yorigin": 1.5})
    for name in ("a.tif", "a.exr", "imagej.tif"):
        command(f"convert {name} --crop 2,3,8,6 -o cropped-{name}")
    with rasterio.open("cropped-a.tif") as raster:
        assert raster.bounds == (500_020, 3_999_910, 500_100, 3_999_970)
    assert np.array(OpenEXR.File("cropped-a.exr").header()["dataWindow"]).tolist() == [[102, 3], [109, 8]]
    with tifffile.TiffFile("cropped-imagej.tif") as file:
        assert (file.imagej_metadata["xorigin"], file.imagej_metadata["yorigin"]) == (18, -1.5)


def test_a_star_keeps_its_place_on_the_sky():
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix, wcs.wcs.cdelt = (
        ["RA---TAN", "DEC--TAN"],
        [80, 20],
        [7, 5],
        [-0.01, 0.01],
    )
    sky = np.zeros((10, 14), "int16")
    sky[6, 4] = 99
    fits.writeto("a.fits", sky, wcs.to_header())
    command("convert a.fits --crop 2,3,8,6 -o out.fits")
    [[y, x]] = np.argwhere(fits.getdata("out.fits"))
    place = WCS(fits.getheader("out.fits")).pixel_to_world_values(x, y)
    np.testing.assert_allclose(place, wcs.pixel_to_world_values(4, 6), atol=1e-9)


def test_a_bayer_mosaic_is_only_cut_at_even_offsets():
    for name, shape in (("a.fits", (32, 32)), ("half.fits", (16, 16))):
        fits.writeto(name, noise(shape), fits.Header({"BAYERPAT": "RGGB"}))
    command("convert a.fits --crop 2 -o even.fits")
    refused("convert a.fits --crop 1 -o out.fits", "Bayer", "even numbers")
    refused("absdiff a.fits half.fits --fit resize -o out.fits", "Bayer", "debayer")
    refused("absdiff a.fits a.fits --align shift -o out.fits", "Bayer", "debayer")


# --fit overlap


def test_plain_images_overlap_from_the_top_left():
    a, b = save("a.png", noise((10, 14))), save("b.png", noise((12, 9), seed=1))
    refused("absdiff a.png b.png -o out.png", "--fit overlap")
    command("absdiff a.png b.png --fit overlap -o out.png")
    same(load("out.png"), u8(abs(a[:, :9].astype(int) - b[:10])))
    [verdict] = records("compare a.png b.png --fit overlap --verify", code=1)
    assert (verdict["pixels"], verdict["left_out"]) == (90, 50)


@pytest.mark.parametrize("rows", [10, 12])
def test_rasters_overlap_by_their_grids(rows):
    a = save_raster("a.tif", noise((10, 14), "int16") // 2)
    b = save_raster("b.tif", noise((rows, 14), "int16", seed=1) // 2, east=30, south=-20)
    refused("subtract a.tif b.tif -o out.tif", "--fit overlap")
    command("subtract a.tif b.tif --fit overlap -o out.tif")
    same(load("out.tif"), a[: rows - 2, 3:] - b[2:, :11])
    with rasterio.open("out.tif") as raster:
        assert raster.transform == rasterio.Affine(10, 0, 500_030, 0, -10, 4e6)


@pytest.mark.parametrize(
    ("place", "cause"),
    [({"east": 35}, "not a whole number"), ({"pixel_size": 20}, "different grids"), ({"east": 140}, "shares no area")],
)
def test_rasters_that_share_no_pixels_are_refused(place, cause):
    save_raster("b.tif", save_raster("a.tif", noise((10, 14))), **place)
    refused("absdiff a.tif b.tif --fit overlap -o out.tif", cause, "--ignore-metadata place")
    command("compare a.tif b.tif --fit overlap --ignore-metadata place")


def test_rasters_in_different_coordinate_systems_do_not_overlap():
    save("a.tif", noise(), extratags=geotags())
    save("b.tif", noise(), extratags=geotags(system=32634))
    refused("absdiff a.tif b.tif --fit overlap -o out.tif", "different coordinate systems")


def test_exr_files_overlap_by_their_data_windows():
    save_exr("a.exr", noise(dtype="float32"))
    command("convert a.exr --crop 5,0,9,10 -o b.exr")
    [verdict] = records("compare a.exr b.exr --fit overlap")
    assert (verdict["differing"], verdict["left_out"]) == (0, 50)


def test_an_ignore_mask_must_cover_the_overlap():
    save("b.png", save("a.png", noise())[:8])
    save("mask.png", np.zeros((6, 14), u8))
    refused("compare a.png b.png --fit overlap --ignore mask.png", "does not cover", "a mask of A's size")
    assert "--fit" not in refused("compare a.png a.png --crop 1 --ignore mask.png", "the size of a.png")


def test_an_operand_without_a_grid_begins_where_the_first_raster_does():
    plain, a = save("plain.tif", noise((10, 14)) // 4), save_raster("a.tif", noise((10, 14), seed=1) // 4)
    b = save_raster("b.tif", noise((10, 14), seed=2) // 4, east=30)
    command("calc p+a+b p=plain.tif a=a.tif b=b.tif --fit overlap --dtype uint8 -o out.tif")
    same(load("out.tif"), (plain + a)[:, 3:] + b[:, :-3])


def test_frames_of_several_sizes_are_combined_where_all_overlap():
    frames = [save(f"frames/{rows}.png", noise((rows, 20 - rows), seed=rows)) for rows in (8, 10, 12)]
    refused("combine frames --method max -o out.png", "--fit overlap")
    command("combine frames --method max --fit overlap --verify -o out.png")
    same(load("out.png"), np.max([frame[:8, :8] for frame in frames], axis=0))


# --fit resize and --fit nearest


def test_shrinking_takes_the_mean_of_each_area():
    large = noise((12, 18), "float32")
    resized = imgops.add(np.zeros((4, 6), "float32"), large, fit="resize")
    np.testing.assert_allclose(resized, large.reshape(4, 3, 6, 3).mean((1, 3)), atol=1e-6)


def test_shrinking_keeps_an_infinity():
    large = np.ones((4, 4), "float32")
    large[1, 1], large[0, 3], large[3, 3] = np.inf, -np.inf, np.nan
    assert imgops.add(np.zeros((2, 2), "float32"), large, fit="resize").tolist() == [[np.inf, -np.inf], [1, 1]]


def test_palette_indices_are_not_interpolated():
    for name, indices in (("a.png", np.zeros((6, 6), u8)), ("b.png", u8([[0, 30], [30, 0]]))):
        image = Image.fromarray(indices)
        image.putpalette(noise((32, 3)).tobytes())
        image.save(name)
    command("add a.png b.png --palette-index --fit resize -o out.npy")
    assert np.unique(load("out.npy")).tolist() == [0, 30]
    refused("add a.png a.png --palette-index --align shift -o out.png", "--align", "--palette-index")


def test_enlarging_keeps_the_pixel_centres_aligned():
    small = np.tile(
        np.arange(8, dtype="float32") * 30 + 10, (8, 1)
    )  # the means of 0, 10, 20 and of 30, 40, 50 and so on
    resized = imgops.add(np.zeros((24, 24), "float32"), small, fit="resize")
    np.testing.assert_allclose(resized[:, 6:-6], np.tile(np.arange(60, 180, 10), (24, 1)), atol=1.5)


@pytest.mark.parametrize("shape", [(5, 7), (20, 28), (15, 21)])
def test_nearest_picks_what_pillow_picks(shape, tiny_bands):
    tiny_bands(40)
    labels = save("labels.tif", noise(shape))
    save("a.tif", np.zeros((10, 14), u8))
    refused("add a.tif labels.tif -o out.tif", "--fit resize, or --fit nearest")
    command("add a.tif labels.tif --fit nearest -o out.tif")
    same(load("out.tif"), np.asarray(Image.fromarray(labels).resize((14, 10), Image.Resampling.NEAREST)))


@pytest.mark.parametrize("size", [4, 16])
def test_missing_and_transparent_samples_do_not_bleed(size):
    heights = np.full((8, 8), 100, "int16")
    heights[2:6, 3:6] = -9999
    save_raster("b.tif", heights, pixel_size=size, nodata=-9999)
    save_raster("a.tif", np.zeros((size, size), "int16"), pixel_size=8)
    command("add a.tif b.tif --fit resize -o out.tif")
    with rasterio.open("out.tif") as raster:
        result = raster.read(1, masked=True)
    assert result.mask.any() and set(result.compressed()) == {100}

    save("b.png", u8(np.where(heights[..., None] < 0, [255, 0, 0, 0], [0, 0, 200, 255])))
    save("a.png", np.zeros((size, size, 3), u8))
    command("calc 0*a+b a=a.png b=b.png --fit resize --dtype uint8 -o out.png")
    result = load("out.png")
    assert np.unique(result[result[..., 3] > 0][:, :3], axis=0).tolist() == [[0, 0, 200]]


def test_a_mask_is_resized_by_nearest_neighbour():
    mask = u8([[0, 255], [255, 0]])
    same(imgops.multiply(np.full((6, 6), 9, u8), mask, mask=True, fit="resize"), np.kron(mask, np.ones((3, 3), u8)) & 9)


def test_resizing_is_refused_for_other_proportions_or_other_ground():
    save("a.png", noise((100, 150)))
    save("rounded.png", noise((33, 50)))
    save("square.png", noise((50, 50)))
    command("absdiff a.png rounded.png --fit resize -o rounded-out.png")
    refused("absdiff a.png square.png --fit resize -o out.png", "other proportions")
    save_raster("a.tif", noise((10, 14)))
    save_raster("b.tif", noise((5, 7)), east=20, pixel_size=20)
    refused("absdiff a.tif b.tif --fit nearest -o out.tif", "do not cover the same area")


def test_resizing_is_refused_for_another_part_of_the_sky_or_of_a_render():
    for name, side, right_ascension in (("a", 20, 80), ("same", 10, 80), ("other", 10, 80.1)):
        wcs = WCS(naxis=2)
        wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [right_ascension, 20]
        wcs.wcs.crpix, wcs.wcs.cdelt = [(side + 1) / 2] * 2, [-0.2 / side, 0.2 / side]
        fits.writeto(f"{name}.fits", np.ones((side, side), "int16"), wcs.to_header())
    command("compare a.fits same.fits --fit resize")
    refused("absdiff a.fits other.fits --fit resize -o out.fits", "do not cover the same area")

    save_exr("a.exr", noise(dtype="float32"))
    command("convert a.exr --crop 7,5,7,5 -o corner.exr")
    refused("absdiff a.exr corner.exr --fit resize -o out.exr", "do not cover the same area")


def test_a_page_that_must_be_held_whole_is_bound_by_max_pixels():
    save("a.tif", noise((40, 60)))
    save("b.tif", noise((20, 30)))
    refused("absdiff a.tif b.tif --fit resize --max-pixels 2000 -o out.tif", "2400 pixels", "--max-pixels")
    refused("absdiff a.tif a.tif --match offset --max-pixels 2000 -o out.tif", "2400 pixels", "--max-pixels")
    command("absdiff a.tif b.tif --fit nearest --max-pixels 2000 -o out.tif")


# --gray and --luma


@given(st.sampled_from(["uint8", "uint16", "int16", "uint32"]), st.integers(0, 1000))
def test_gray_is_rounded_once(dtype, seed):
    rgba = noise((3, 5, 4), dtype, seed)
    exact = [
        [round(Fraction(299 * r + 587 * g + 114 * b, 1000)), alpha] for r, g, b, alpha in rgba.reshape(-1, 4).tolist()
    ]
    same(imgops.add(rgba, 0, gray=True), np.array(exact, dtype).reshape(3, 5, 2))


def test_gray_rounds_a_tie_to_even_and_leaves_grey_alone():
    same(imgops.add(u8([[[0, 0, 250], [1, 1, 251]]]), 0, gray=True), u8([[28, 30]]))  # 28.5 and 29.5
    grey = save("grey.png", noise((10, 14)))
    same(imgops.read("grey.png", gray=True), grey)


def test_gray_keeps_nodata_and_refuses_other_channels():
    save("a.tif", u8([[[0, 9, 9], [1, 1, 1]]]), extratags=geotags(nodata=0))
    command("convert a.tif --gray -o grey.tif")
    assert load("grey.tif").tolist() == [[0, 1]]
    save("bands.tif", noise((4, 6, 5)), photometric="minisblack", planarconfig="contig")
    refused("convert bands.tif --gray -o out.tif", "red, green and blue", "imgops calc")
    save("bands.npy", noise((6, 7, 5)))
    refused("convert bands.npy --gray -o out.npy", "--select c=0:3")
    command("convert bands.npy --gray --select c=0:3 -o out.npy")


def test_luma_is_that_of_bt601_and_leaves_alpha_out():
    save("a.png", u8([[[255, 0, 0, 255], [0, 255, 0, 255], [0, 0, 255, 255], [0, 0, 0, 255]]]))
    save("b.png", u8([[[0, 0, 0, 10]] * 4]))
    [verdict] = records("compare a.png b.png --luma --verify", code=1)
    assert (verdict["differing"], verdict["peak"], verdict["worst"]["b"]) == (3, 255, 16)
    assert (verdict["max"], verdict["mae"]) == pytest.approx((128.553, (65.481 + 128.553 + 24.966) / 4))


def test_luma_does_not_hide_that_depths_differ():
    save("deep.png", save("a.png", noise()) * np.uint16(257))
    refused("compare a.png deep.png --luma", "--mixed scale")
    command("compare a.png deep.png --luma --mixed scale")
    command("compare deep.png a.png --luma --mixed scale")


# Memory


@pytest.mark.parametrize("option", ["--crop 3", "--gray", "--fit overlap", "--regions", "--fit nearest"])
def test_a_streamed_file_keeps_streaming(option, tiny_bands):
    tiny_bands(1 << 16)
    image = save("a.tif", np.zeros((2000, 1000, 3), u8), rowsperstrip=8)
    image[::50, 7] = 1
    save("b.tif", image[::2, ::2] if option == "--fit nearest" else image, rowsperstrip=8)
    command(f"compare b.tif b.tif {option}")  # so that imports are not counted
    tracemalloc.start()
    try:
        command(f"compare a.tif b.tif {option}", code=option != "--fit nearest")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < image.nbytes / 2
