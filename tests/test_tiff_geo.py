"""GeoTIFF and GDAL's sidecars, held against GDAL."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint
from support import geotags, noise, same, save
from support_tiff import GRID, gdal_write, header_of, rewrite, view

import imgops
from imgops.formats.tiff.geo import geotiff_meaning
from imgops.spec.header import Grid, Place

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
u8 = np.uint8
GREY = noise((1, 4, 6))
TRANSFORM = tuple(GRID)[:6]


def gdal_reads(name, attribute):
    with rasterio.open(name) as file:
        found = getattr(file, attribute)
        return found() if callable(found) else found


def bands_last(bands):
    return np.moveaxis(bands, 0, -1)[None]


def in_one_system(a, b):
    first, second = (dict(header_of(name).form.place.grid.keys) for name in (a, b))
    return all(first[key] == second[key] for key in first.keys() & second.keys())


# Place

SYSTEMS = [
    ["ESRI:54009", "+proj=moll +datum=WGS84"],
    ["+proj=moll +datum=WGS84 +lon_0=10"],
    ["ESRI:54012"],
    ["ESRI:102003"],
    ["ESRI:102008"],
    ["EPSG:32633", "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500000 +datum=WGS84"],
    ["EPSG:32733"],
    ["EPSG:4326"],
    ["EPSG:4269"],
    ["+proj=eqearth +datum=WGS84 +lon_0=10"],  # GDAL puts these into an .aux.xml
    ["+proj=eqearth +datum=WGS84 +lon_0=20"],
]


def test_systems_agree_only_with_their_own_spellings():
    groups = {}
    for group, spellings in enumerate(SYSTEMS):
        for number, crs in enumerate(spellings):
            groups[name := f"{group}-{number}.tif"] = group
            gdal_write(name, GREY, crs=crs)
            rewrite(name, "out.tif", bands_last(GREY))
            assert gdal_reads("out.tif", "crs") == gdal_reads(name, "crs") and in_one_system(name, "out.tif")
    for a, b in combinations(groups, 2):
        assert in_one_system(a, b) == (groups[a] == groups[b]), (a, b)


def test_utm_as_arcgis_and_older_writers_spell_it():
    gdal_write("code.tif", GREY)
    gdal_write("esri.tif", GREY, geotiff_keys_flavor="ESRI_PE")
    keys = (1, 1, 0, 4, 1024, 0, 1, 1, 2048, 0, 1, 4326, 3072, 0, 1, 32767, 3074, 0, 1, 16033)
    save("zone.tif", GREY[0], extratags=[*geotags()[:2], (34735, "H", len(keys), keys, True)])
    save("text.png", GREY[0])
    wkt = rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI")
    Path("text.png.aux.xml").write_text(
        f"<PAMDataset><SRS>{wkt}</SRS><GeoTransform>5e5, 10, 0, 4e6, 0, -10</GeoTransform></PAMDataset>"
    )
    gdal_write("other.tif", GREY, crs="EPSG:32634")
    for name in ("esri.tif", "zone.tif", "text.png"):
        assert in_one_system("code.tif", name) and not in_one_system("other.tif", name)


def test_a_grid_of_pixel_centres():
    gdal_write("a.tif", GREY)
    with rasterio.open("a.tif", "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
        file.transform = GRID
    assert header_of("a.tif").form.place.grid.transform == TRANSFORM


@pytest.mark.parametrize("inside", [True, False])
def test_control_points_are_a_place(inside):
    name, driver = ("a.tif", "GTiff") if inside else ("a.png", "PNG")
    points = [GroundControlPoint(row, column, 100.0 + column, 50.0 - row) for row, column in [(0, 0), (0, 6), (4, 0)]]
    gdal_write(name, GREY, driver=driver, transform=None, gcps=points)
    assert header_of(name).form.place.grid.transform[6:12] == (6, 0, 0, 106, 50, 0)
    rewrite(name, "out.tif", bands_last(GREY))
    written, crs = gdal_reads("out.tif", "gcps")
    assert ([(each.col, each.x) for each in written], crs.to_epsg()) == ([(0, 100), (6, 106), (0, 100)], 32633)


def test_a_camera_model_is_a_place():
    for name, line in {"a.tif": 100.0, "b.tif": 900.0}.items():
        save(name, GREY[0], extratags=[(50844, "d", 92, (-1.0, -1.0, line, *[1.0] * 89), True)])
    assert not imgops.verdict("a.tif", "b.tif").equal
    rewrite("a.tif", "out.tif", bands_last(GREY))
    assert gdal_reads("out.tif", "rpcs").line_off == 100


def test_the_grid_that_is_written_is_the_forms():
    gdal_write("a.tif", GREY)
    rewrite("a.tif", "none.tif", bands_last(GREY), form={"place": Place()})
    assert gdal_reads("none.tif", "crs") is None
    turned = (8.0, 6.0, 100.0, 6.0, -8.0, 200.0)
    rewrite("a.tif", "other.tif", bands_last(GREY), form={"place": Place(Grid(turned, ((1024, 1), (3072, 3857))))})
    assert (tuple(gdal_reads("other.tif", "transform"))[:6], gdal_reads("other.tif", "crs").to_epsg()) == (turned, 3857)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_raster_stays_in_its_place(orientation):
    save("a.tif", np.arange(24, dtype=u8).reshape(4, 6), extratags=[*geotags(), (274, "H", 1, orientation, True)])
    imgops.run("add", "a.tif", 0, output="out.tif")
    with rasterio.open("a.tif") as stored, rasterio.open("out.tif") as out:
        places = [stored.xy(row, column) for row, column in [(0, 0), (0, 5), (3, 1)]]
        assert [int(value[0]) for value in out.sample(places)] == [0, 5, 19]


def test_pages_in_different_places_are_no_stack():
    for east in (0.0, 50.0):
        save("a.tif", GREY[0], extratags=geotags(east=east), append=True, metadata=None)
    with pytest.raises(imgops.ReadError, match=r"differ in grid.*--page"):
        imgops.read("a.tif")
    assert header_of("a.tif", page=1).form.place.grid.transform[2] == 50


# Bands


def test_names_scales_and_items_follow_the_bands():
    stated = {"descriptions": ["red", "a<b & µ"], "scales": [0.5, 2.0], "offsets": [1.0, -3.0], "units": ["K", "m"]}
    bands = gdal_write("a.tif", noise((2, 4, 6), "int16"), attributes=stated)
    with rasterio.open("a.tif", "r+") as file:
        file.update_tags(SENSOR="x")
        file.update_tags(2, WAVELENGTH="842", STATISTICS_MEAN="5")
    form = header_of("a.tif").form
    assert (form.channel_names, form.units) == (("red", "a<b & µ"), ("gdal", (0.5, 2), (1, -3)))
    second = {"channel_names": form.channel_names[1:], "units": form.units._replace(scales=(2.0,), offsets=(-3.0,))}
    rewrite("a.tif", "out.tif", bands_last(bands[1:]), form=second, kept={"c": (1,)})
    with rasterio.open("out.tif") as out:
        assert (out.descriptions, out.scales, out.offsets, out.units) == (("a<b & µ",), (2,), (-3,), ("m",))
        assert (out.tags()["SENSOR"], out.tags(1)) == ("x", {"WAVELENGTH": "842"})
    rewrite("a.tif", "plain.tif", bands_last(bands), form={"units": None})
    assert [gdal_reads("plain.tif", each) for each in ("scales", "offsets", "units")] == [(1, 1), (0, 0), (None, None)]


def test_every_geotiff_has_units_and_no_other_tiff():
    gdal_write("map.tif", noise((4, 4, 6)), photometric="rgb", alpha="yes")
    save("plain.tif", GREY[0])
    assert header_of("map.tif").form.units == ("gdal", (1, 1, 1), (0, 0, 0))
    assert header_of("plain.tif").form.units is None


# Missing samples


@pytest.mark.parametrize("options", [{}, {"inside": False}, {"tiled": True, "sparse_ok": True, "compress": "deflate"}])
def test_a_mask_is_read(options):
    valid = noise((300, 270)) > 99
    valid[:256, :256] = False
    gdal_write("a.tif", noise((3, 300, 270)), valid=valid, **options)
    with rasterio.open("a.tif", "r+") as file:
        file.build_overviews([2])
    assert header_of("a.tif").form.masked
    same(view("a.tif", "mask")[0, ..., 0] != 0, valid)


@pytest.mark.parametrize("compression", ["none", "lzw"])
@pytest.mark.parametrize("pages", [1, 3])
def test_a_mask_is_written(monkeypatch, compression, pages):
    monkeypatch.setattr("imgops.formats.tiff.writer._STRIP_BYTES", 100)
    gdal_write("a.tif", GREY)
    samples, missing = noise((pages, 13, 11, 1), "uint16"), noise((pages, 13, 11, 1)) > 99
    rewrite("a.tif", "out.tif", samples, form={"masked": True}, missing=missing, compression=compression)
    same(gdal_reads("out.tif", "read_masks")[0] == 0, missing[0, ..., 0])
    same(view("out.tif", "mask") == 0, missing)
    same(imgops.read("out.tif").reshape(samples.shape), samples)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_nodata_is_stretched_with_low_depths(bits):
    gdal_write("a.tif", u8([[[0, 1]]]), nbits=bits, nodata=1)
    assert header_of("a.tif").form.nodata == imgops.read("a.tif")[0, 1] == {1: 255, 2: 85, 4: 17}[bits]


def test_nodata_behind_a_palette_is_a_mask():
    with rasterio.open("a.tif", "w", "GTiff", 3, 1, 1, dtype="uint8", nodata=2, photometric="palette") as file:
        file.write_colormap(1, {0: (9, 0, 0), 1: (0, 9, 0), 2: (9, 0, 0)})
        file.write(u8([[[0, 1, 2]]]))
    assert header_of("a.tif").form.nodata is None and view("a.tif", "mask").ravel().tolist() == [255, 255, 0]
    assert header_of("a.tif", palette_index=True).form.nodata == 2


def test_a_missing_colour_is_a_mask():
    gdal_write("a.tif", u8([[[0, 0]], [[5, 5]], [[9, 1]]]))
    with rasterio.open("a.tif", "r+") as file:
        file.update_tags(NODATA_VALUES="0 5 9")
    assert view("a.tif", "mask").ravel().tolist() == gdal_reads("a.tif", "read_masks")[0, 0].tolist() == [0, 255]


def test_a_mask_for_each_band_is_refused_by_name():
    with tifffile.TiffWriter("a.tif") as tiff:
        for kind in (0, 2):
            tiff.write(noise((4, 6, 3)), photometric="rgb", subfiletype=kind, metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+b") as tiff:
        tiff.pages[1].tags[254].overwrite(4)
    with pytest.raises(imgops.ReadError, match=r"mask for each band.*--no-geo"):
        imgops.read("a.tif")
    assert not header_of("a.tif", no_geo=True).form.masked


# Sidecars


@pytest.mark.parametrize("extension", ["pgw", "PGW", "pngw", "wld"])
def test_a_world_file_reaches_the_result(extension):
    save("a.png", GREY[0])
    Path(f"a.{extension}").write_text("10\r\n1\r\n2\r\n-10\r\n500006\r\n3999995.5\r\n")
    imgops.run("add", "a.png", 0, output="out.tif")
    assert gdal_reads("out.tif", "transform") == gdal_reads("a.png", "transform") != rasterio.Affine.identity()


def test_the_files_own_grid_outranks_a_world_file_but_not_an_aux_xml():
    gdal_write("a.tif", GREY)
    Path("a.tfw").write_text("1\n0\n0\n-1\n0\n0\n")
    assert header_of("a.tif").form.place.grid.transform == TRANSFORM
    Path("a.tif.aux.xml").write_text("<PAMDataset><GeoTransform>7, 2, 0, 9, 0, -2</GeoTransform></PAMDataset>")
    rewrite("a.tif", "out.tif", bands_last(GREY))
    assert gdal_reads("out.tif", "transform") == gdal_reads("a.tif", "transform") != GRID
    assert gdal_reads("out.tif", "crs").to_epsg() == 32633


def test_what_gdal_writes_beside_a_jpeg():
    stated = {"scales": [0.5], "offsets": [-2.0], "descriptions": ["heat"]}
    gdal_write("a.jpg", GREY, driver="JPEG", nodata=7, attributes=stated)
    form = header_of("a.jpg").form
    assert (form.nodata, form.units[1:], form.channel_names) == (7, ((0.5,), (-2,)), ("heat",))
    assert (form.place.grid.transform, dict(form.place.grid.keys)[3072]) == (TRANSFORM, 32633)


def test_a_missing_colour_beside_a_png_is_a_mask():
    gdal_write("a.png", u8([[[0, 0]], [[0, 0]], [[0, 1]]]), driver="PNG", nodata=0)
    assert view("a.png", "mask").ravel().tolist() == gdal_reads("a.png", "read_masks")[0, 0].tolist() == [0, 255]


def test_a_geojp2_box():
    gdal_write("box.tif", GREY[:, :1, :1], nodata=3)
    save("a.png", noise((4, 6, 3)))
    form = geotiff_meaning(header_of("a.png"), Path("box.tif").read_bytes()).form
    assert (form.shape, form.nodata, form.units.scales) == ((1, 4, 6, 3), 3, (1, 1, 1))
    assert form.place.grid.transform == TRANSFORM


ONE_BAND = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>1</NoDataValue></PAMRasterBand></PAMDataset>'


@pytest.mark.parametrize(
    ("mode", "name", "content", "cause"),
    [
        ("RGB", "a.png.aux.xml", ONE_BAND, "from band to band"),
        ("P", "a.png.aux.xml", ONE_BAND, "--palette-index"),
        ("1", "a.png.aux.xml", ONE_BAND, "stored values"),
        ("L", "a.png.aux.xml", "<PAMDataset><Metadata><SourceGCPs/></Metadata></PAMDataset>", "control points"),
        ("L", "a.png.aux.xml", "<PAMDataset", "mend or remove"),
        ("L", "a.pgw", "10\n0\n", "six numbers"),
        ("L", "a.png.msk", "no TIFF", "damaged"),
    ],
)
def test_a_sidecar_that_cannot_be_honoured_is_refused_by_name(mode, name, content, cause):
    Image.fromarray(GREY[0]).convert(mode).save("a.png")
    Path(name).write_text(content)
    with pytest.raises(imgops.ReadError, match=f"^{name}: .*{cause}"):
        imgops.read("a.png")


def test_a_mask_of_another_size_is_refused():
    save("a.png", GREY[0])
    tifffile.imwrite("a.png.msk", GREY[0].T)
    with pytest.raises(imgops.ReadError, match=r"a\.png\.msk.*4×6"):
        imgops.read("a.png")


def test_a_world_file_does_not_fit_a_turned_picture():
    exif = Image.Exif()
    exif[274] = 3
    save("a.jpg", GREY[0], exif=exif)
    Path("a.jgw").write_text("1\n0\n0\n-1\n0\n0\n")
    with pytest.raises(imgops.ReadError, match=r"a\.jgw.*--no-orient"):
        imgops.read("a.jpg")
    assert header_of("a.jpg", no_orient=True).form.place.grid
