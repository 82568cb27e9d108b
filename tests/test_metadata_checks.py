"""Metadata that changes what samples mean is compared, --ignore-metadata turns that off, and `info` shows it."""

import shlex
from pathlib import Path

import numpy as np
import OpenEXR
import pytest
import tifffile
from astropy.io import fits
from support import load, noise, same, save, save_stack
from support_batch import command, records, refused, statuses
from support_science import fits_result, save_extensions, save_fits, sky
from support_tiff import gdal_write

import imgops
from imgops.pipeline.plan.units import same_unit
from imgops.testing import assert_equal

PLANES = noise((2, 5, 6), "uint16") // 8
ACES = (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, 0.32168, 0.33767)
REC_709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)
KINDS = ["units", "place", "spacing", "channels", "color", "exposure", "tables"]


def save_channels(name, channels="RGB", **attributes):
    OpenEXR.File(attributes, {each: np.full((4, 6), 0.5, "float32") for each in channels}).write(name)


def save_bands(name, **attributes):
    [count] = {len(each) for each in attributes.values()}
    gdal_write(name, PLANES[:count], attributes=attributes)


def save_imagej(name, per_unit, **entries):
    tifffile.imwrite(name, PLANES, imagej=True, resolution=(per_unit, per_unit), metadata={"axes": "TYX", **entries})


def save_catalogue(name, *tables, images=("",)):
    """Write images with these names, and a table for each list of columns."""
    Path(name).parent.mkdir(exist_ok=True)
    units = [fits.ImageHDU(PLANES[0], name=each or None) for each in images]
    units += [fits.BinTableHDU.from_columns(columns) for columns in tables]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(name, overwrite=True)


def flux(*values, name="FLUX", **details):
    return [fits.Column(name, "E", array=values, **details)]


def window(right):
    return np.int32([0, 0]), np.int32([right, 3])


# For each: the kind, the files' extension, their writer, and whether arithmetic is refused.
WRITERS = {
    "BUNIT": ("units", "fits", lambda name, unit: save_fits(name, BUNIT=unit), True),
    "band unit": ("units", "tif", lambda name, unit: save_bands(name, units=["m", unit]), True),
    "vunit": ("units", "tif", lambda name, unit: save_imagej(name, 1, cf=0, c0=0, c1=2, vunit=unit), True),
    "WCS": ("place", "fits", lambda name, ra: save_fits(name, **sky() | {"CRVAL1": ra, "CRPIX1": 3.5}), True),
    "display": ("place", "exr", lambda name, right: save_channels(name, displayWindow=window(right)), False),
    "aspect": ("place", "exr", lambda name, ratio: save_channels(name, pixelAspectRatio=ratio), False),
    "OME size": ("spacing", "tif", lambda name, size: save_stack(name, PLANES, "Z", PhysicalSizeZ=size), False),
    "OME step": ("spacing", "tif", lambda name, step: save_stack(name, PLANES, "T", TimeIncrement=step), False),
    "ImageJ size": ("spacing", "tif", lambda name, size: save_imagej(name, 1 / size, unit="um"), False),
    "ImageJ step": ("spacing", "tif", lambda name, step: save_imagej(name, 1, finterval=step), False),
    "names": (
        "channels",
        "tif",
        lambda name, own: save_stack(name, PLANES, "C", Channel={"Name": ["DAPI", own]}),
        True,
    ),
    "one name": ("channels", "tif", lambda name, band: save_bands(name, descriptions=[band]), False),
    "layer": ("channels", "exr", lambda name, layer: save_channels(name, [f"{layer}.{c}" for c in "RGB"]), False),
    "BAYERPAT": ("channels", "fits", lambda name, pattern: save_fits(name, BAYERPAT=pattern), True),
    "primaries": ("color", "exr", lambda name, x: save_channels(name, chromaticities=(x, *REC_709[1:])), False),
    "table": ("tables", "fits", lambda name, column: save_catalogue(name, flux(1, name=column)), False),
}
DISAGREEING = {
    "BUNIT": ("electron", "adu"),
    "band unit": ("metre", "foot"),
    "vunit": ("HU", "OD"),
    "WCS": (83.25, 83.75),
    "display": (1919, 2047),
    "aspect": (1.25, 1.5),
    "OME size": (0.65, 6.5),
    "OME step": (2.5, 30),
    "ImageJ size": (0.25, 0.125),
    "ImageJ step": (2.5, 30),
    "names": ("GFP", "Cy5"),
    "one name": ("nir", "swir"),
    "layer": ("diffuse", "gloss"),
    "BAYERPAT": ("RGGB", "GRBG"),
    "primaries": (0.68, 0.708),
    "table": ("FLUX", "MAG"),
}


@pytest.mark.parametrize("case", WRITERS)
def test_equal_samples_differ_where_their_metadata_does(case):
    (kind, extension, write, refuses_arithmetic), values = WRITERS[case], DISAGREEING[case]
    a, b = f"a.{extension}", f"b.{extension}"
    write(a, values[0])
    write(b, values[1])
    shown = command(f"compare {a} {b}", code=1).text
    assert all(str(fragment) in shown for fragment in (*values, f"--ignore-metadata {kind}")), shown
    assert str(values[0]) in command(f"info {a}").text
    assert imgops.verdict(a, b, ignore_metadata=kind, verify=True).equal
    assert not imgops.verdict(a, b, ignore_metadata=[each for each in KINDS if each != kind]).equal
    if refuses_arithmetic:
        refused(f"absdiff {a} {b} -o out.tif", a, b, *map(str, values), f"--ignore-metadata {kind}")
    command(f"absdiff {a} {b} --verify -o out.tif" + f" --ignore-metadata {kind}" * refuses_arithmetic)
    assert not load("out.tif").any()


@pytest.mark.parametrize("case", WRITERS)
def test_what_a_file_does_not_state_agrees(case):
    _, extension, write, _ = WRITERS[case]
    write(name := f"a.{extension}", DISAGREEING[case][0])
    assert imgops.verdict(name, imgops.read(name)).equal


# Units


@pytest.mark.parametrize(
    "names",
    [
        ["m", "metre", "Meters", "METRES", ""],
        ["ADU", "adu", "ADUs", "unknown"],
        ["electron/s", "ELECTRONS/S", "e-/s", "E-/S", "electron / s", "electron s-1", "electrons per second"],
        ["W/m^2", "W m-2", "W.m**-2", "W/m²", "W m⁻²", "watts/meter2"],
        ["MJy/sr", "MJY/SR", "MJy sr-1", "megajansky/steradian"],
        ["µm", "μm", "um", "microns", "micrometre"],
        ["ft", "foot", "Feet"],
        ["mm", "MM", "millimeters"],
    ],
    ids=lambda names: names[0],
)
def test_spellings_of_one_unit(names):
    assert [name for name in names if not same_unit(names[0], name)] == []


@pytest.mark.parametrize(
    "pair",
    [
        "mJy,MJy",
        "mJy/beam,Jy/beam",
        "Jy/beam,Jy/pixel",
        "mK,MK",
        "mm,Mm",
        "m,ms",
        "m/s,m s",
        "m/s,m/s2",
        "e-,e-/s",
        "1.5 K,15 K",
        "1E-17 W,1E-16 W",
    ],
)
def test_names_of_different_units(pair):
    assert not same_unit(*pair.split(","))


@pytest.mark.parametrize("words", ["add", "subtract", "compare --op gt", "combine"])
def test_other_units_are_not_set_against_each_other(words):
    save_fits("a.fits", BUNIT="electron")
    save_fits("b.fits", BUNIT="adu")
    refused(f"{words} a.fits b.fits -o out.fits", "electron", "adu", "--ignore-metadata units")
    assert "BUNIT" not in fits_result(f"{words} a.fits b.fits --ignore-metadata units")[1]


def test_a_unit_is_compared_across_formats():
    save_fits("a.fits", PLANES[0], BUNIT="km")
    gdal_write("b.tif", np.float32(PLANES[:1]), attributes={"units": ["metre"]})
    assert "a.fits is in km but b.tif is in metre" in imgops.verdict("a.fits", "b.tif").message


def test_bands_in_other_units_are_not_combined():
    save_bands("a.tif", units=["K", "m"])
    refused("combine a.tif --along c -o out.tif", "in K and in m", "--ignore-metadata units")
    command("combine a.tif --along c --method max --ignore-metadata units -o out.tif")
    same(load("out.tif"), PLANES.max(0))


def test_each_extension_has_a_unit_of_its_own():
    save_extensions("a.fits", (1, {"BUNIT": "adu"}), (1, {"BUNIT": "electron"}))
    save_extensions("b.fits", (1, {}), (1, {"BUNIT": "Jy"}), BUNIT="ADU")
    assert "a.fits is in electron but b.fits is in Jy" in imgops.verdict("a.fits", "b.fits").message
    assert imgops.verdict("a.fits", "b.fits", select="page=0").equal
    assert records("info a.fits")[0]["metadata"]["unit"] == "adu, electron"
    refused("combine a.fits -o out.fits", "page 0 of a.fits is in adu but page 1 of a.fits is in electron")
    assert "BUNIT" not in fits_result("add a.fits 0")[1]


# Spacing


def test_spacing_agrees_across_units_and_formats():
    save_stack("um.tif", PLANES, "T", PhysicalSizeX=0.65, TimeIncrement=90)
    in_other_units = {"PhysicalSizeXUnit": "nm", "TimeIncrementUnit": "min"}
    save_stack("nm.tif", PLANES, "T", PhysicalSizeX=650, TimeIncrement=1.5, **in_other_units)
    save_imagej("micron.tif", 1.538461, unit="micron", finterval=90000, tunit="msec")
    save_imagej("six decimals.tif", 0.001538, unit="nm")
    save_imagej("no unit.tif", 72)
    save_stack("in pixels.tif", PLANES, "T", PhysicalSizeX=1, PhysicalSizeXUnit="pixel")
    assert [path for path in Path().glob("*.tif") if not imgops.verdict("um.tif", path).equal] == []
    save_imagej("near.tif", 1 / 652, unit="nm")
    assert not imgops.verdict("um.tif", "near.tif").equal


def test_each_stage_position_has_its_own_spacing():
    for name, sizes in {"a.ome.tif": (0.5, 0.5), "b.ome.tif": (0.5, 2)}.items():
        with tifffile.TiffWriter(name) as file:
            for size in sizes:
                file.write(PLANES[0], metadata={"PhysicalSizeX": size})
    assert not imgops.verdict("a.ome.tif", "b.ome.tif").equal
    assert imgops.verdict("a.ome.tif", "b.ome.tif", select="p=0").equal


# Channels and colour


@pytest.mark.parametrize(
    ("first", "second"),
    [("RGB", "RGBA"), ("RGB", ["beauty.R", "beauty.G", "beauty.B"]), ("Y", "Z"), (["C0", "C1"], "uv"), ("uv", "UV")],
)
def test_default_names_and_case_do_not_count(first, second):
    save_channels("a.exr", first)
    save_channels("b.exr", second)
    assert imgops.verdict("a.exr", "b.exr", alpha_channel="drop").equal
    assert not imgops.absdiff("a.exr", "b.exr", alpha_channel="drop").any()


def test_channels_in_another_order_and_case():
    save_stack("a.tif", PLANES, "C", Channel={"Name": ["DAPI", "Alexa 488"]})
    save_stack("b.tif", PLANES[::-1], "C", Channel={"Name": ["alexa 488", "dapi"]})
    advice = "--select 'c=DAPI,Alexa 488'"
    refused("subtract a.tif b.tif -o out.tif", advice)
    command("compare a.tif b.tif", *shlex.split(advice))


def test_calc_takes_channels_of_any_name_and_any_bayer_pattern():
    save_bands("a.tif", descriptions=["red", "nir"])
    save_bands("b.tif", descriptions=["vv", "vh"])
    refused("multiply a.tif b.tif -o out.tif", "red, nir", "vv, vh")
    assert not imgops.calc("a - b", {"a": "a.tif", "b": "b.tif"}).any()
    save_fits("a.fits", BAYERPAT="RGGB")
    save_fits("b.fits", BAYERPAT="GRBG")
    assert not imgops.calc("a - b", {"a": "a.fits", "b": "b.fits"}).any()


def test_every_frame_must_have_the_bayer_pattern():
    for name, cards in enumerate([{}, {"BAYERPAT": "RGGB"}, {"BAYERPAT": "rggb"}, {"BAYERPAT": "GRBG"}]):
        save_fits(f"lights/{name}.fits", **cards)
    refused("combine lights -o out.fits", "1.fits", "3.fits", "--ignore-metadata channels")


def test_an_exr_without_chromaticities_is_rec_709():
    save_channels("plain.exr")
    save_channels("709.exr", chromaticities=REC_709)
    save_channels("aces.exr", chromaticities=ACES)
    save("a.tif", np.full((4, 6, 3), 0.5, "float32"))
    assert imgops.verdict("plain.exr", "709.exr").equal and imgops.verdict("aces.exr", "a.tif").equal
    assert not imgops.verdict("plain.exr", "aces.exr").equal
    assert imgops.verdict("plain.exr", "aces.exr", mixed="raw").equal


# Tables


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ([], "a.fits has 1 table but b.fits has 0"),
        ([flux(1, 3)], "other values in its cells"),
        ([flux(1, 2, 3)], "2 rows against 3"),
        ([flux(1, 2, unit="Jy")], "TUNIT=Jy"),
        ([flux(1, 2) + flux(1, 2, name="MAG")], "MAG"),
    ],
)
@pytest.mark.parametrize(("images", "advice"), [([""], "part=0"), (["SCI", "ERR"], "part=SCI,ERR")])
def test_tables_are_compared_until_the_images_are_selected(tables, cause, images, advice):
    save_catalogue("a.fits", flux(1, 2), images=images)
    save_catalogue("b.fits", *tables, images=images)
    message = imgops.verdict("a.fits", "b.fits").message
    assert cause in message and f"--select {advice}," in message
    assert imgops.verdict("a.fits", "b.fits", select=advice).equal
    assert imgops.verdict("a.fits", "b.fits", ignore_metadata="tables").equal


def test_arrays_of_varying_length_in_a_table_are_compared():
    for name, last in {"a.fits": 3, "b.fits": 4, "c.fits": 3}.items():
        save_catalogue(name, [fits.Column("SPECTRUM", "PJ()", array=[[1], [2, last]])])
    assert not imgops.verdict("a.fits", "b.fits").equal and imgops.verdict("a.fits", "c.fits").equal


def test_a_compressed_image_is_no_table():
    fits.writeto("a.fits", PLANES[0])
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(PLANES[0])]).writeto("b.fits")
    assert imgops.verdict("a.fits", "b.fits").equal


def test_selecting_the_unnamed_image_serves_a_whole_folder():
    for folder, value in {"a": 1, "b": 2}.items():
        save_catalogue(f"{folder}/with.fits", flux(value))
        save_catalogue(f"{folder}/without.fits")
    command("compare a b --select part=0")
    refused("compare a/with.fits b/with.fits --select part=CATALOG", "part=CATALOG")


# The option


def test_ignoring_metadata_leaves_nodata_and_scales_alone():
    gdal_write("a.tif", np.int16([[[-1, 9]]]), nodata=-1)
    gdal_write("b.tif", np.int16([[[2, 2]]]), crs="EPSG:32634")
    refused("subtract a.tif b.tif -o out.tif", "EPSG:32633 and EPSG:32634", "--ignore-metadata place")
    assert imgops.subtract("a.tif", "b.tif", ignore_metadata="all").tolist() == [[-32768, 7]]
    gdal_write("scaled.tif", np.int16([[[2, 2]]]), attributes={"scales": [0.5]})
    refused("subtract scaled.tif b.tif --ignore-metadata all -o out.tif", "--mixed")


def test_the_kinds_may_be_listed_or_repeated():
    save_fits("a.fits", BUNIT="adu", BAYERPAT="RGGB")
    save_fits("b.fits", BUNIT="Jy", BAYERPAT="GRBG")
    command("compare a.fits b.fits --ignore-metadata units,channels")
    command("compare a.fits b.fits --ignore-metadata units --ignore-metadata channels")
    assert_equal("a.fits", "b.fits", ignore_metadata=["units", "channels"])
    refused("compare a.fits b.fits --ignore-metadata unit", "'unit'", ", ".join(KINDS))


def test_a_rule_adds_to_the_kinds_that_the_flag_names():
    for name in ("ruled", "other"):
        save_fits(f"a/{name}.fits", BUNIT="adu", BAYERPAT="RGGB")
        save_fits(f"b/{name}.fits", BUNIT="Jy", BAYERPAT="GRBG")
    Path("rules.toml").write_text('[[rule]]\nmatch = "ruled*"\nignore_metadata = ["units"]\n')
    found = statuses("compare a b --rules rules.toml --ignore-metadata channels", code=1)
    assert [(Path(name).name, status) for name, status in found] == [
        ("other.fits", "different"),
        ("ruled.fits", "equal"),
    ]


def test_a_rule_for_one_pair_does_not_hide_the_tables_of_a_common_operand():
    for name in ("a/1.fits", "a/2.fits", "b.fits"):
        save_catalogue(name, flux(1))
    Path("rules.toml").write_text('[[rule]]\nmatch = "1.fits"\nignore_metadata = "tables"\n')
    command("compare a b.fits --rules rules.toml")


# info


def test_info_shows_the_coordinate_system_and_what_a_camera_states():
    gdal_write("a.tif", PLANES)
    save_fits("b.fits", EXPTIME=300.0, IMAGETYP="Dark Frame")
    raster, dark = (record["metadata"] for record in records("info a.tif b.fits"))
    assert raster["coordinate system"] == "EPSG:32633"
    assert (dark["exposure"], dark["calibration frame"]) == ("300 s", "dark")


def test_infos_range_and_mean_are_of_the_same_samples():
    channels = {"Z": np.float32([[2, 4, 1e10]]), "A": np.float32([[1, 1, 0]])}
    OpenEXR.File({}, channels).write("a.exr")
    [found] = records("info a.exr")
    assert [found[name] for name in ("min", "max", "mean", "std")] == [2, 4, 3, 1]
    [found] = records("info a.exr --select c=Z")
    assert (found["max"], found["mean"]) == (1e10, pytest.approx(1e10 / 3))
