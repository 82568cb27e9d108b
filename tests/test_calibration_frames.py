"""Flats and darks must fit the image, and only what are surely frames is averaged."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from support import load, noise, same, save, save_stack
from support_batch import command, refused
from support_science import fits_result, save_extensions, save_fits, sky

FLATFIELD = "normalize a.fits --method flatfield --flat flat.fits"
OF_TIFFS = "normalize a.tif --method flatfield --flat flat.tif --dtype float32 --verify -f -o out.tif"
SUBTRACTING = ["subtract a.fits", f"{FLATFIELD} --flat-dark 0 --dark"]
MOVIE = noise((3, 2, 5, 6), "uint16")  # along time and channels


@pytest.fixture
def light():
    save_fits("a.fits", 1000, EXPTIME=300.0, BUNIT="adu", **sky())
    save_fits("flat.fits", 20000, **sky(80))


# Exposure, unit and place


@pytest.mark.parametrize("words", SUBTRACTING)
@pytest.mark.parametrize("stated", [{"EXPTIME": 269.0}, {"EXPOSURE": 269}, {"EXPTIME": "269"}], ids=str)
def test_a_dark_of_another_exposure(light, words, stated):
    save_fits("dark.fits", IMAGETYP="Master Dark", **stated)
    refused(f"{words} dark.fits -o out.fits", "300 s", "dark.fits for 269 s", "--ignore-metadata exposure")
    assert (fits_result(f"{words} dark.fits --ignore-metadata exposure")[0] == 900).all()


@pytest.mark.parametrize("words", SUBTRACTING)
@pytest.mark.parametrize(
    "cards",
    [
        {"IMAGETYP": "Dark Frame", "EXPTIME": 330.0},
        {"IMAGETYP": "DARK"},
        {"IMAGETYP": "dark", "EXPTIME": 0.009},
        {"IMAGETYP": "Bias Frame", "EXPTIME": 1.0},
        {"IMAGETYP": "zero", "EXPTIME": 1.0},
    ],
    ids=str,
)
def test_darks_and_biases_that_fit_wherever_the_telescope_pointed(light, words, cards):
    save_fits("dark.fits", **cards, **sky(50))
    samples, header = fits_result(f"{words} dark.fits")
    assert (samples == 900).all() and header["CRPIX1"] == 3


def test_a_tenth_is_a_tenth_in_floats_too():
    save_fits("a.fits", EXPTIME=1.0)
    save_fits("dark.fits", EXPTIME=1.1, IMAGETYP="dark")
    command("subtract a.fits dark.fits -o out.fits")


def test_a_frame_is_a_dark_only_by_its_option_or_as_b_of_subtract(light):
    save_fits("plain.fits", EXPTIME=60.0)
    save_fits("dark.fits", 1000, EXPTIME=60.0, IMAGETYP="dark")
    refused(f"{FLATFIELD} --dark plain.fits -o out.fits", "60 s")
    fits_result("subtract a.fits plain.fits")
    fits_result("absdiff a.fits dark.fits")
    command("compare a.fits dark.fits")


def test_darks_must_have_one_exposure(light):
    for index, seconds in enumerate([300.0, 280.0, 320.0]):
        save_fits(f"darks/{index}.fits", EXPTIME=seconds, **sky(10 * index))
    refused(f"{FLATFIELD} --dark darks -o out.fits", "280 s", "320 s", "--ignore-metadata exposure")
    assert (fits_result(f"{FLATFIELD} --dark darks --ignore-metadata exposure")[0] == 900).all()


def test_a_dark_has_the_unit_of_what_it_is_taken_off(light):
    save_fits("dark.fits", BUNIT="electron")
    refused(f"{FLATFIELD} --dark dark.fits -o out.fits", "a.fits is in adu", "electron", "--ignore-metadata units")
    save_fits("dark.fits", BUNIT="adu")
    save_fits("flat.fits", 20000, BUNIT="electron")
    for option in ("--dark", "--flat-dark"):
        refused(f"{FLATFIELD} {option} dark.fits -o out.fits", "flat.fits is in electron", "dark.fits is in adu")
    assert (fits_result(f"{FLATFIELD} --dark dark.fits --flat-dark 0")[0] == 900).all()


# Extensions

CHIPS = np.float32([[[0.25, 0.75]], [[2, 1]]])  # the gains of two chips. Their mean is 1.


def save_chips(name, level):
    save_extensions(name, *((level * chip, {}) for chip in CHIPS))


def test_extensions_pair_one_to_one_and_share_the_flats_mean():
    save_chips("a.fits", 1000)
    save_chips("flat.fits", 20000)
    save_chips("flats/1.fits", 10000)
    save_chips("flats/2.fits", 30000)
    assert fits_result(FLATFIELD)[0].tolist() == [[[1000, 1000]]] * 2
    assert fits_result(FLATFIELD.replace("flat.fits", "flats"))[0].tolist() == [[[1000, 1000]]] * 2


def test_a_master_flat_remembers_its_extensions():
    save_chips("a.fits", 1000)
    save_chips("flats/1.fits", 10000)
    save_chips("flats/2.fits", 30000)
    command("combine flats -o flat.fits")
    assert fits_result(FLATFIELD)[0].tolist() == [[[1000, 1000]]] * 2


@pytest.mark.parametrize("a", [CHIPS[1], CHIPS], ids=["one image", "a cube"])
def test_extensions_that_do_not_pair(a):
    save_fits("a.fits", 1000 * a)
    save_chips("flat.fits", 20000)
    refused(f"{FLATFIELD} -o out.fits", "flat.fits has 2 extensions", "imgops convert flat.fits --page N")
    command("convert flat.fits --page 1 -o chip.fits")
    samples, _ = fits_result(FLATFIELD.replace("flat.fits", "chip.fits"))
    assert samples.ravel()[-2:].tolist() == [1500, 1500]


def test_chips_whose_exposures_differ_a_little_still_have_one():
    save_extensions("a.fits", (1, {"EXPTIME": 300.1}), (1, {"EXPTIME": 299.9}))
    save_extensions("dark.fits", (1, {"EXPTIME": 30.1}), (1, {"EXPTIME": 29.9}), IMAGETYP="dark")
    refused("subtract a.fits dark.fits -o out.fits", "300 s", "30 s")


def test_a_cube_may_be_frames_or_the_extensions_of_a():
    save_chips("a.fits", 1000)
    save_fits("flat.fits", CHIPS)
    refused(f"{FLATFIELD} -o out.fits", "a.fits has 2 extensions", "imgops combine")
    save("flat.npy", CHIPS[..., None])
    refused(f"{FLATFIELD.replace('flat.fits', 'flat.npy')} -o out.fits", "a.fits has 2 extensions")
    save_fits("flat.fits", np.ones((5, 1, 2)))
    same(np.float32(fits_result(FLATFIELD)[0]), 1000 * CHIPS)


# Channels

FLATS = np.uint16([[[100, 300]], [[300, 100]]])


@pytest.mark.parametrize(
    ("options", "channel"),
    [
        ({"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": ["Cy5", "gfp"]}}}, "gfp"),
        ({"ome": True, "metadata": {"axes": "CYX", "Channel": {"Color": [255, 65535]}}}, "N"),
        ({"imagej": True, "metadata": {"mode": "composite"}}, "N"),
        ({"imagej": True, "metadata": {"Labels": ["Cy5", "GFP"]}}, "N"),
        ({"metadata": {"axes": "CYX"}}, "N"),
    ],
    ids=["names", "colours", "composite", "labels", "tifffile"],
)
def test_marked_channels_are_not_averaged(options, channel):
    save_stack("a.tif", FLATS[1:] * 2, "C", Channel={"Name": ["GFP"]})
    tifffile.imwrite("flat.tif", FLATS, **options)
    refused(OF_TIFFS, "flat.tif has 2 channels", f"--select c={channel}")
    command(f"{OF_TIFFS} --select c={channel.replace('N', '1')}")
    assert load("out.tif").tolist() == [[400, 400]]


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_what_tifffile_calls_channels_unasked_is_averaged(kind):
    save("a.tif", FLATS[0])
    metadata = {"mode": "grayscale"} if kind == "imagej" else {}  # newer tifffile would write composite mode
    tifffile.imwrite("flat.tif", FLATS, metadata=metadata, **{kind: True})
    command(OF_TIFFS)
    assert load("out.tif").tolist() == [[100, 300]]


def test_a_flat_of_another_channel():
    save_stack("a.tif", FLATS[:1], "C", Channel={"Name": ["GFP"]})
    save_stack("flat.tif", FLATS[:1], "C", Channel={"Name": ["mCherry"]})
    refused(OF_TIFFS, "GFP", "mCherry", "--ignore-metadata channels")
    command(f"{OF_TIFFS} --ignore-metadata channels")
    assert load("out.tif").tolist() == [[200, 200]]


def test_flats_of_several_channels_in_one_folder():
    save("a.tif", FLATS[0])
    Path("flats").mkdir()
    for name in ("GFP", "mCherry"):
        save_stack(f"flats/{name}.tif", FLATS[:1], "C", Channel={"Name": [name]})
    refused(OF_TIFFS.replace("flat.tif", "flats"), "GFP.tif", "mCherry.tif")


# Pages that interleave several axes


def save_pages(description):
    tifffile.imwrite("a.tif", MOVIE.reshape(6, 5, 6), description=description, metadata=None)


def save_ome(*images):
    """Write MOVIE's planes. Each image is its sizes along C, Z and T, and how many of its planes this file has."""
    xml, first = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:a">', 0
    for channels, slices, frames, planes in images:
        sizes = f'SizeX="6" SizeY="5" SizeC="{channels}" SizeZ="{slices}" SizeT="{frames}"'
        own = f'<TiffData IFD="{first}" PlaneCount="{planes}"><UUID FileName="a.tif">urn:uuid:a</UUID></TiffData>'
        other = f'<TiffData FirstT="{frames - 1}" PlaneCount="1"><UUID FileName="b.tif">urn:uuid:b</UUID></TiffData>'
        xml += (
            f'<Image><Pixels DimensionOrder="XYCZT" Type="uint16" {sizes}>{own * bool(planes)}{other}</Pixels></Image>'
        )
        first += planes
    save_pages(f"{xml}</OME>")


def save_ndtiff():
    """Write MOVIE as Micro-Manager's NDTiff 3, which has a summary between the TIFF header and the first page."""
    summary = json.dumps({"Prefix": "a"}).encode().ljust(16)
    data = b"II*\0" + struct.pack("<6I", 28 + len(summary), 483729, 3, 2, 2355492, len(summary)) + summary
    for index, plane in enumerate(MOVIE.reshape(6, 5, 6)):
        note = json.dumps({"Axes": {"time": index // 2, "channel": index % 2}}).encode().ljust(63) + b"\0"
        samples_at = len(data) + 2 + 9 * 12 + 4  # after a directory of nine tags
        note_at = samples_at + plane.nbytes
        numbers = {256: 6, 257: 5, 258: 16, 262: 1, 273: samples_at, 277: 1, 278: 5, 279: plane.nbytes}
        tags = [*((code, 4, 1, value) for code, value in numbers.items()), (51123, 2, len(note), note_at)]
        data += struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        data += struct.pack("<I", note_at + len(note) if index < 5 else 0) + plane.astype("<u2").tobytes() + note
    Path("a.tif").write_bytes(data)


INTERLEAVED = {
    "OME channels": lambda: save_ome((2, 1, 6, 6)),
    "OME slices": lambda: save_ome((1, 2, 6, 6)),
    "OME positions": lambda: save_ome((1, 1, 6, 3), (1, 1, 6, 3)),
    "a later OME image": lambda: save_ome((1, 1, 6, 0), (2, 1, 6, 6)),
    "OME described elsewhere": lambda: save_pages('<OME><BinaryOnly MetadataFile="a.companion.ome"/></OME>'),
    "ImageJ stopped early": lambda: save_pages("ImageJ=1.53t\nchannels=2\nframes=50\n"),
    "NDTiff": save_ndtiff,
}


@pytest.mark.parametrize("kind", INTERLEAVED)
def test_interleaved_pages_are_one_series_only_when_asked(kind):
    INTERLEAVED[kind]()
    save("light.tif", MOVIE[0, 0])
    refused("combine a.tif -o out.tif", "a.tif", "--along page")
    refused("absdiff a.tif --lag 1 -o out.tif", "a.tif", "--along page")
    refused("normalize light.tif --method flatfield --flat a.tif -o out.tif", "a.tif", "combine --along page")
    command("combine a.tif --method max --along page -o out.tif")
    same(load("out.tif"), MOVIE.max((0, 1)))
    command("absdiff a.tif --lag 1 --along page -o lagged.tif")


def test_a_part_of_a_plain_time_series_is_one_series():
    save_ome((1, 1, 12, 6))
    command("combine a.tif --method max -o out.tif")
    same(load("out.tif"), MOVIE.max((0, 1)))


@pytest.mark.parametrize(("second", "stated"), [(30.5, 30.25), (30, 30), (60, None)])
def test_a_master_dark_keeps_an_exposure_that_varies_a_little(second, stated):
    save_fits("darks/1.fits", EXPTIME=30)
    save_fits("darks/2.fits", EXPTIME=second)
    command("combine darks --method median -o master.fits")
    assert fits.getheader("master.fits").get("EXPTIME") == stated


def test_darks_of_other_exposures_make_no_master():
    save_fits("darks/1.fits", EXPTIME=30, IMAGETYP="Dark")
    save_fits("darks/2.fits", EXPTIME=300, IMAGETYP="Dark")
    refused("combine darks -o master.fits", "30 s", "300 s", "--ignore-metadata exposure")
    command("combine darks --ignore-metadata exposure -o master.fits")
    command("combine darks --method sum -o total.fits")
