"""GeoTIFF and GDAL's sidecars, held against GDAL."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from support import geotags, noise, same, save
from support_tiff import GRID, gdal_write, header_of, rewrite, view

import imgops
from imgops.core.header import Grid, Placement
from imgops.io.formats.tiff.metadata import add_geojp2_metadata
from imgops.io.geo.crs import crs_name
from imgops.io.geo.find_sidecars import find_sidecars, has_sidecar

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
    first, second = (dict(header_of(name).spec.placement.grid.keys) for name in (a, b))
    return all(first[key] == second[key] for key in first.keys() & second.keys())


def name_of_system(name, **options):
    return crs_name(header_of(name).spec.placement.grid.keys, **options)


def png_in(name, system, attributes=""):
    """Write a PNG whose .aux.xml has GRID and this text as its coordinate system."""
    save(name, GREY[0])
    grid = "<GeoTransform>5e5, 10, 0, 4e6, 0, -10</GeoTransform>"
    Path(f"{name}.aux.xml").write_text(f"<PAMDataset><SRS {attributes}>{system}</SRS>{grid}</PAMDataset>")
    return name


def as_wkt(system, version="WKT1_GDAL"):
    return rasterio.CRS.from_user_input(system).to_wkt(version=version)


def with_keys(name, keys):
    """Write a TIFF on GRID with these GeoTIFF keys, each of which is a code."""
    directory = (1, 1, 0, len(keys), *(term for key, value in keys.items() for term in (key, 0, 1, value)))
    save(name, GREY[0], extratags=[*geotags()[:2], (34735, "H", len(directory), directory, True)])
    return name


def doubles(stated):
    return [(code, "d", len(values), values, True) for code, values in stated.items()]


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


CLAUSES = ["", "+pm=lisbon", "+towgs84=0,0,0", "+towgs84=-87,-98,-121", "+units=ft", "+units=us-ft", "+x_0=9"]
CLAUSES += ["+axis=wsu", "+nadgrids=a.gsb", "+nadgrids=b.gsb"]


@pytest.mark.parametrize(("method", "kind"), [("tmerc", "tif"), ("tmerc", "WKT1_GDAL"), ("eqearth", "WKT2_2019")])
def test_one_clause_makes_another_system_with_another_name(method, kind):
    def write(name, clause):
        system = f"+proj={method} +lon_0=-8 +ellps=intl {clause}"
        gdal_write(name, GREY, crs=system) if kind == "tif" else png_in(name, as_wkt(system, kind))
        return name

    extension = "tif" if kind == "tif" else "png"
    names = [write(f"{number}.{extension}", clause) for number, clause in enumerate(CLAUSES)]
    for name, clause in zip(names, CLAUSES, strict=True):
        rewrite(name, "out.tif", bands_last(GREY))
        assert in_one_system(name, write(f"twin.{extension}", clause)) and in_one_system(name, "out.tif"), clause
    assert [pair for pair in combinations(names, 2) if in_one_system(*pair)] == []
    assert len(set(map(name_of_system, names))) == len(names)


@pytest.mark.parametrize(
    ("system", "version", "old", "new"),
    [
        ("EPSG:32633", "WKT1_ESRI", '"Greenwich",0.0', '"Rome",12.4523'),
        ("EPSG:32633", "WKT1_ESRI", '"Degree",0.0174532925199433', '"Grad",0.015707963267949'),
        ("EPSG:32633", "WKT1_ESRI", '"Meter",1.0', '"Foot",0.3048'),
        ("EPSG:32633", "WKT1_ESRI", "298.257223563", "0.0"),
        ("EPSG:32633", "WKT1_ESRI", 'UNIT["Meter"', 'PARAMETER["XY_Plane_Rotation",9],UNIT["Meter"'),
        ("EPSG:32633", "WKT1_ESRI", '1.0]]', '1.0],AXIS["Y",NORTH],AXIS["X",EAST]]'),
        ("EPSG:31467", "WKT1_ESRI", "D_Deutsches_Hauptdreiecksnetz", "D_MGI"),
        ("EPSG:32633+5773", "WKT1_ESRI", '"Direction",1.0', '"Direction",-1.0'),
        ("EPSG:32633+5773", "WKT1_GDAL", '"5773"', '"3855"'),
        ("EPSG:32633", "WKT1_GDAL", '"Greenwich",0', '"Rome",12.4523'),  # these keep their code
        ("EPSG:32633", "WKT2_2019", "0.9996", "0.9999"),
    ],
)  # fmt: skip
def test_an_edited_text_is_another_system(system, version, old, new):
    text = as_wkt(system, version)
    assert old in text
    a, b = png_in("a.png", text), png_in("b.png", text.replace(old, new))
    assert not in_one_system(a, b) and name_of_system(a, in_full=True) != name_of_system(b, in_full=True)
    assert in_one_system(a, png_in("twin.png", text.replace(",", ",\n  ")))
    if version == "WKT1_ESRI":
        gdal_write("code.tif", GREY, crs=system)
        assert not in_one_system("code.tif", b)


@pytest.mark.parametrize("code", [4326, 4807, 2263, 3413, 3857, 27572, 31467])
def test_a_code_agrees_however_it_is_given(code):
    gdal_write("a.tif", GREY, crs=f"EPSG:{code}")
    texts = [as_wkt(code, version) for version in ("WKT1_GDAL", "WKT2_2015", "WKT2_2019")]
    texts += as_wkt(code, "WKT1_ESRI")[:-1] + f',AUTHORITY["EPSG",{code}]]', f"EPSG:{code}"
    names = ["a.tif", *(png_in(f"{number}.png", text) for number, text in enumerate(texts))]
    assert all(in_one_system(*pair) for pair in combinations(names, 2))
    assert {name_of_system(name) for name in names} == {f"EPSG:{code}"}


@pytest.mark.parametrize(
    "system",
    [
        "+proj=tmerc +lon_0=9 +ellps=bessel +towgs84=598,73,418 +units=us-ft",
        "+proj=utm +zone=33 +ellps=WGS84 +units=ft",
        "+proj=sinu +R=6371007.181",
        "+proj=laea +lat_0=90 +datum=WGS84",
        "+proj=longlat +ellps=bessel +pm=paris",
        "ESRI:54009",
        "OGC:CRS84",
    ],
)
def test_a_system_without_a_code_agrees_in_keys_and_in_text(system):
    gdal_write("a.tif", GREY, crs=system)
    gdal_write("a.png", GREY, crs=system, driver="PNG")
    assert imgops.verdict("a.tif", "a.png").equal


def test_keys_that_have_nothing_in_common_do_not_agree():
    zone = with_keys("zone.tif", {1024: 1, 2048: 4267, 3072: 32767, 3074: 16033})
    gdal_write("spelled.tif", GREY, crs="+proj=tmerc +lon_0=7 +datum=NAD27")
    assert not in_one_system(zone, "spelled.tif")
    assert not in_one_system(with_keys("a.tif", {3072: 32633}), with_keys("b.tif", {2048: 4326}))
    assert name_of_system(with_keys("none.tif", {1024: 1})) is None and in_one_system("none.tif", zone)


def test_heights_differ_only_where_both_state_them():
    for name, system in {"a.tif": "EPSG:32633+5773", "b.tif": "EPSG:32633+3855", "flat.tif": "EPSG:32633"}.items():
        gdal_write(name, GREY, crs=system)
    assert in_one_system("a.tif", "flat.tif") and not in_one_system("a.tif", "b.tif")
    assert name_of_system("a.tif") == "EPSG:32633+5773"
    for name in "cd":
        heights = f'VERT_CS["pier {name}",VERT_DATUM["pier {name}",2005],UNIT["metre",1]]'
        gdal_write(f"{name}.tif", GREY, crs=f'COMPD_CS["site",{as_wkt(32633)},{heights}]')
    assert not in_one_system("c.tif", "d.tif")


def test_the_order_of_a_grids_axes_and_its_epoch():
    usual = png_in("usual.png", as_wkt(4326), 'dataAxisToSRSAxisMapping="2,1" coordinateEpoch="2020.5"')
    assert in_one_system(usual, png_in("crs84.png", as_wkt("OGC:CRS84"), 'dataAxisToSRSAxisMapping="1,2"'))
    assert not in_one_system(usual, png_in("later.png", as_wkt(4326), 'coordinateEpoch="2025"'))
    for text in as_wkt(4326), "EPSG:4326":
        assert not in_one_system(usual, png_in("swapped.png", text, 'dataAxisToSRSAxisMapping="1,2"'))
        assert name_of_system("swapped.png") == "EPSG:4326 (axes_swapped)"


def test_the_name_of_a_user_defined_system():
    gdal_write("a.tif", GREY, crs="+proj=moll +lon_0=10 +datum=WGS84")
    assert name_of_system("a.tif") == "user-defined (geographic=EPSG:4326, method=mollweide, central_meridian=10)"


@pytest.mark.parametrize(
    "text",
    [
        *("epsg:3035", "EPSG:4326", "EPSG:7844", "EPSG:4647", "EPSG:25832+7837", "NAD27", "+init=epsg:2154"),
        *("urn:ogc:def:crs:EPSG::3857", "urn:ogc:def:crs:EPSG:6.6:4258", "urn:x-ogc:def:crs:EPSG:27700"),
        "http://www.opengis.net/def/crs/EPSG/0/32633",
        pytest.param(as_wkt("EPSG:25832+7837"), id="compound"),
        pytest.param(as_wkt("EPSG:32633+5773", "WKT1_ESRI"), id="compound without codes"),
    ],
)
def test_a_system_in_an_aux_xml_reaches_the_result(text):
    imgops.run("add", png_in("a.png", text), 0, output="out.tif")
    assert gdal_reads("a.png", "crs") and gdal_reads("out.tif", "crs") == gdal_reads("a.png", "crs")
    assert in_one_system("a.png", "out.tif")


@pytest.mark.parametrize(
    "text", ["+proj=utm +zone=33 +datum=WGS84", "ESRI:54009", pytest.param("A[" * 5000 + "]" * 5000, id="deep")]
)
def test_a_system_that_no_tiff_can_hold_is_compared_as_text_and_never_lost_in_silence(text):
    a, other = png_in("a.png", text), png_in("b.png", text[:-1] + "2")
    assert in_one_system(a, png_in("twin.png", text)) and not in_one_system(a, other)
    [refused] = imgops.run("add", a, 0, output="out.tif")
    assert re.match(r"out\.tif: cannot hold the coordinate system.*--ignore-metadata place", refused.message)
    imgops.run("add", a, 0, output="out.tif", ignore_metadata="place")
    assert (gdal_reads("out.tif", "crs"), gdal_reads("out.tif", "transform")) == (None, GRID)


@pytest.mark.parametrize(
    "around", ["{}", '<PAMDataset><Metadata domain="xml:ESRI" format="xml">{}</Metadata></PAMDataset>']
)
@pytest.mark.parametrize(("code", "more"), [(26915, ""), (2263, "<WKID>102718</WKID><LatestWKID>2263</LatestWKID>")])
def test_arcgis_gives_a_system_that_outranks_the_tags(around, code, more):
    gdal_write("a.tif", GREY)
    gdal_write("code.tif", GREY, crs=f"EPSG:{code}")
    system = f"<SpatialReference><WKT>{as_wkt(code, 'WKT1_ESRI')}</WKT>{more}</SpatialReference>"
    Path("a.tif.aux.xml").write_text(around.format(f"<GeodataXform>{system}</GeodataXform>"))
    imgops.run("subtract", "a.tif", "code.tif", output="out.tif")
    assert gdal_reads("out.tif", "crs").to_epsg() == gdal_reads("a.tif", "crs").to_epsg() == code


@pytest.mark.parametrize("system", ["EPSG:4326", "EPSG:32633+5773", "+proj=tmerc +lon_0=9 +ellps=intl +towgs84=1,2,3"])
def test_a_system_from_a_later_frame_reaches_the_result(system):
    save("a.tif", GREY[0])
    gdal_write("b.tif", GREY, crs=system)
    imgops.run("combine", "a.tif", "b.tif", method="max", output="out.tif")
    assert gdal_reads("out.tif", "crs").to_dict() == gdal_reads("b.tif", "crs").to_dict()
    assert in_one_system("out.tif", "b.tif")


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({33550: (2, -3, 0), 33922: (1, 2, 0, 100, 900, 0)}, (2, 0, 98, 0, -3, 906)),
        ({33550: (-2, 3, 0), 33922: (1, 2, 0, 100, 900, 0)}, (-2, 0, 102, 0, -3, 906)),
        ({33550: (2, 3, 0), 33922: (0, 0, 0, 100, 900, 0), 34264: tuple(range(16))}, (2, 0, 100, 0, -3, 900)),
        ({33550: (0, 0, 0), 33922: (0, 0, 0, 100, 900, 0), 34264: tuple(range(16))}, (0, 1, 3, 4, 5, 7)),
    ],
)
def test_tags_that_are_odd_or_at_odds_give_gdals_grid(stated, expected):
    save("a.tif", GREY[0], extratags=doubles(stated))
    assert header_of("a.tif").spec.placement.grid.transform == tuple(gdal_reads("a.tif", "transform"))[:6] == expected


def test_one_control_point_is_a_place():
    for name, east in {"a.tif": 100, "b.tif": 200}.items():
        save(name, GREY[0], extratags=doubles({33922: (0, 0, 0, east, 900, 0)}))
    assert not imgops.verdict("a.tif", "b.tif").equal


def test_control_points_that_count_from_a_pixels_centre():
    keys = (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 2), True)
    save("a.tif", GREY[0], extratags=[*doubles({33922: (0, 0, 0, 7, 9, 0, 5, 3, 0, 8, 6, 0)}), keys])
    first = gdal_reads("a.tif", "gcps")[0][0]
    assert header_of("a.tif").spec.placement.grid.transform[:2] == (first.col, first.row) == (0.5, 0.5)


def test_a_grid_of_pixel_centres():
    gdal_write("a.tif", GREY)
    with rasterio.open("a.tif", "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
        file.transform = GRID
    assert header_of("a.tif").spec.placement.grid.transform == TRANSFORM


@pytest.mark.parametrize("inside", [True, False])
def test_control_points_are_a_place(inside):
    name, driver = ("a.tif", "GTiff") if inside else ("a.png", "PNG")
    points = [GroundControlPoint(row, column, 100.0 + column, 50.0 - row) for row, column in [(0, 0), (0, 6), (4, 0)]]
    gdal_write(name, GREY, driver=driver, transform=None, gcps=points)
    assert header_of(name).spec.placement.grid.transform[6:12] == (6, 0, 0, 106, 50, 0)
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
    rewrite("a.tif", "none.tif", bands_last(GREY), spec={"placement": Placement()})
    assert gdal_reads("none.tif", "crs") is None
    turned = (8.0, 6.0, 100.0, 6.0, -8.0, 200.0)
    rewrite(
        "a.tif", "other.tif", bands_last(GREY), spec={"placement": Placement(Grid(turned, ((1024, 1), (3072, 3857))))}
    )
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
    assert header_of("a.tif", page=1).spec.placement.grid.transform[2] == 50


# Bands


def test_names_scales_and_items_follow_the_bands():
    stated = {"descriptions": ["red", "a<b & µ"], "scales": [0.5, 2.0], "offsets": [1.0, -3.0], "units": ["K", "m"]}
    gdal_write("a.tif", noise((2, 4, 6), "int16"), attributes=stated)
    with rasterio.open("a.tif", "r+") as file:
        file.update_tags(SENSOR="x")
        file.update_tags(2, WAVELENGTH="842", STATISTICS_MEAN="5")
    spec = header_of("a.tif").spec
    assert (spec.channel_names, spec.scaling) == (("red", "a<b & µ"), ("gdal", (0.5, 2), (1, -3)))
    imgops.run("add", "a.tif", 0, select="c=1", output="out.tif")
    with rasterio.open("out.tif") as out:
        assert (out.descriptions, out.scales, out.offsets, out.units) == (("a<b & µ",), (2,), (-3,), ("m",))
        assert (out.tags()["SENSOR"], out.tags(1)) == ("x", {"WAVELENGTH": "842"})
    imgops.run("add", "a.tif", 1, output="plain.tif")
    assert [gdal_reads("plain.tif", each) for each in ("scales", "offsets", "units")] == [(1, 1), (0, 0), (None, None)]


def test_an_elevation_model_has_its_scale_in_the_grids_tags():
    with rasterio.open("a.tif", "w", "GTiff", 6, 4, 1, "EPSG:32633+5773", GRID, "uint8") as file:
        file.scales, file.offsets = [0.25], [-100.0]
    assert header_of("a.tif").spec.scaling == ("gdal", (0.25,), (-100,))
    rewrite("a.tif", "same.tif", bands_last(GREY))
    rewrite("a.tif", "real.tif", bands_last(GREY), spec={"scaling": None})
    for name, expected in {"same.tif": [(0.25,), (-100,)], "real.tif": [(1,), (0,)]}.items():
        assert [gdal_reads(name, "scales"), gdal_reads(name, "offsets")] == expected
        assert gdal_reads(name, "transform") == GRID


def test_the_bands_units_in_an_aux_xml():
    gdal_write("a.png", noise((3, 4, 6)), driver="PNG", attributes={"units": ["K", "", "µm"]})
    assert header_of("a.png").spec.unit_names == ("K", "", "µm")


def test_every_geotiff_has_units_and_no_other_tiff():
    gdal_write("map.tif", noise((4, 4, 6)), photometric="rgb", alpha="yes")
    save("plain.tif", GREY[0])
    assert header_of("map.tif").spec.scaling == ("gdal", (1, 1, 1), (0, 0, 0))
    assert header_of("plain.tif").spec.scaling is None


# Missing samples


@pytest.mark.parametrize("options", [{}, {"inside": False}, {"tiled": True, "sparse_ok": True, "compress": "deflate"}])
def test_a_mask_is_read(options):
    valid = noise((300, 270)) > 99
    valid[:256, :256] = False
    gdal_write("a.tif", noise((3, 300, 270)), valid=valid, **options)
    with rasterio.open("a.tif", "r+") as file:
        file.build_overviews([2])
    assert header_of("a.tif").spec.has_mask
    same(view("a.tif", "mask")[0, ..., 0] != 0, valid)


@pytest.mark.parametrize("compression", ["none", "lzw"])
@pytest.mark.parametrize("pages", [1, 3])
def test_a_mask_is_written(monkeypatch, compression, pages):
    monkeypatch.setattr("imgops.io.formats.tiff.writer._STRIP_BYTES", 100)
    gdal_write("a.tif", GREY)
    samples, missing = noise((pages, 13, 11, 1), "uint16"), noise((pages, 13, 11, 1)) > 99
    rewrite("a.tif", "out.tif", samples, spec={"has_mask": True}, missing=missing, compression=compression)
    same(gdal_reads("out.tif", "read_masks")[0] == 0, missing[0, ..., 0])
    same(view("out.tif", "mask") == 0, missing)
    same(imgops.read("out.tif").reshape(samples.shape), samples)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_nodata_is_stretched_with_low_depths(bits):
    gdal_write("a.tif", u8([[[0, 1]]]), nbits=bits, nodata=1)
    assert header_of("a.tif").spec.nodata == imgops.read("a.tif")[0, 1] == {1: 255, 2: 85, 4: 17}[bits]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((text, np.nan) for text in ("-1.#IND00", "1.#IND", "1.#QNAN", "-1.#QNAN0e+000", "1.#SNAN", "-nan(ind)")),
        *(("-1.#INF00", -np.inf), ("1.#inf", np.inf), ("-Infinity", -np.inf), ("-99,5", -99.5), ("7 7 7", 7)),
    ],
)
def test_nodata_however_it_is_printed(text, value):
    save("tag.tif", np.float32([[1, 2]]), extratags=geotags(text))
    save("aux.tif", np.float32([[1, 2]]))
    Path("aux.tif.aux.xml").write_text(ONE_BAND.replace(">1<", f">{text}<"))
    np.testing.assert_equal([header_of(name).spec.nodata for name in ("tag.tif", "aux.tif")], [value, value])


def test_nodata_that_is_a_word_is_refused_but_no_damage():
    save("a.tif", GREY[0], extratags=geotags("None"))
    with pytest.raises(imgops.ReadError, match=r"^a\.tif: the nodata value 'None' is not supported.*--no-geo"):
        imgops.read("a.tif")
    assert header_of("a.tif", no_geo=True).spec.nodata is None


def test_nodata_that_an_aux_xml_gives_as_bytes():
    save("a.tif", np.float64([[1, 2]]))
    stated = 'Value le_hex_equiv="FFFFFFFFFFFFEFFF">-1.79769313486232E+308<'
    Path("a.tif.aux.xml").write_text(ONE_BAND.replace("Value>1<", stated))
    assert header_of("a.tif").spec.nodata == gdal_reads("a.tif", "nodata") == np.finfo("float64").min


def test_nodata_behind_a_palette_is_a_mask():
    with rasterio.open("a.tif", "w", "GTiff", 3, 1, 1, dtype="uint8", nodata=2, photometric="palette") as file:
        file.write_colormap(1, {0: (9, 0, 0), 1: (0, 9, 0), 2: (9, 0, 0)})
        file.write(u8([[[0, 1, 2]]]))
    assert header_of("a.tif").spec.nodata is None and view("a.tif", "mask").ravel().tolist() == [255, 255, 0]
    assert header_of("a.tif", palette_index=True).spec.nodata == 2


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
    assert not header_of("a.tif", no_geo=True).spec.has_mask


# Sidecars


@pytest.mark.parametrize("name", ["a.pgw", "a.PGW", "a.pngw", "a.PNGW", "a.wld", "a.WLD", "a.Pgw", "A.wld"])
def test_a_world_file_reaches_the_result(name):
    save("a.png", GREY[0])
    Path(name).write_text("10\r\n1\r\n2\r\n-10\r\n500006\r\n3999995.5\r\n")
    imgops.run("add", "a.png", 0, output="out.tif")
    assert gdal_reads("out.tif", "transform") == gdal_reads("a.png", "transform") != rasterio.Affine.identity()


@pytest.mark.parametrize("name", ["a.tif.MSK", "a.tif.Msk", "A.TIF.MSK"])
def test_a_mask_file_in_any_case(name):
    gdal_write("a.tif", GREY, valid=GREY[0] > 99, inside=False)
    Path("a.tif.msk").rename(name)
    same(view("a.tif", "mask")[..., 0], gdal_reads("a.tif", "read_masks"))


def test_upper_case_is_found_at_once_and_in_a_folder_too_large_to_list(monkeypatch):
    monkeypatch.setattr("imgops.io.geo.find_sidecars._MOST_LISTED", 1)
    for name in "ab":
        save(f"{name}.png", GREY[0])
    assert not has_sidecar("a.png")
    for name in ("a.WLD", "a.png.MSK"):
        Path(name).write_text("x")
    found = find_sidecars("a.png")
    assert (found.world.lower(), found.mask.lower()) == ("a.wld", "a.png.msk")


def test_files_that_only_have_a_sidecars_ending_are_none():
    save("a.tif", GREY[0])
    for name, text in {"a.aux": "\\relax", "a.tab": "x\ty", "a.xml": "<annotation/>", "a.rpc": "call"}.items():
        Path(name).write_text(text)
    assert not has_sidecar("a.tif")


def mapinfo_table(corner="500060,3999960", meridian=15):
    return f"""!table
!version 300

Definition Table
  File "a.tif"
  Type "RASTER"
  (500000,4000000) (0,0) Label "1",
  (500060,4000000) (6,0) Label "2",
  ({corner}) (6,4) Label "3",
  (500000,3999960) (0,4) Label "4"
  CoordSys Earth Projection 8, 104, "m", {meridian}, 0, 0.9996, 500000, 0
"""


def test_a_mapinfo_table_gives_a_grid_and_a_system():
    tables = {"a": mapinfo_table(), "twin": mapinfo_table(), "east": mapinfo_table(meridian=21)}
    for name, text in (tables | {"bent": mapinfo_table("500090,3999960")}).items():
        save(f"{name}.tif", GREY[0])
        Path(f"{name}.TAB").write_text(text)
    assert header_of("a.tif").spec.placement.grid.transform == TRANSFORM and gdal_reads("a.tif", "transform") == GRID
    assert [imgops.verdict("a.tif", f"{name}.tif").equal for name in ("twin", "east", "bent")] == [True, False, False]
    assert len(header_of("bent.tif").spec.placement.grid.transform) == 6 * len(gdal_reads("bent.tif", "gcps")[0]) == 24


@pytest.mark.parametrize("name", ["a.tif", "a.jpg"])
def test_a_mapinfo_table_and_a_world_file_rank_as_in_gdal(name):
    save(name, GREY[0])
    Path("a.tab").write_text(mapinfo_table())
    Path("a.wld").write_text("2\n0\n0\n-2\n1\n1\n")
    assert header_of(name).spec.placement.grid.transform == tuple(gdal_reads(name, "transform"))[:6]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {"profile": "BASELINE", "rpb": True}),
        ("a.tif", {"profile": "BASELINE", "rpctxt": True}),
        ("a.png", {"driver": "PNG"}),
    ],
)
def test_a_camera_model_beside_the_image(name, options):
    first, second, third, fourth = np.linspace(-1e-6, 2e-6, 80).reshape(4, 20).tolist()
    camera = RPC(1, 2, -3, 4, first, second, 5, 6, 7, 8, third, fourth, 9, 10)
    gdal_write(name, GREY, crs=None, transform=None, rpcs=camera, **options)
    imgops.run("add", name, 0, output="out.tif")
    expected, written = (gdal_reads(each, "rpcs").to_dict() for each in (name, "out.tif"))
    for term in expected.keys() - {"err_bias", "err_rand"}:
        assert written[term] == pytest.approx(expected[term], rel=1e-13, abs=0)


def test_arcgis_metadata_gives_a_system_that_only_an_aux_xml_outranks():
    code = '<refSysInfo><RefSystem><refSysID><identCode code="3035"/></refSysID></RefSystem></refSysInfo>'
    for name, own, expected in [("a", None, 3035), ("b", "EPSG:32633", 3035), ("c", None, 2154)]:
        gdal_write(f"{name}.tif", GREY, crs=own)
        if name == "c":
            Path("c.tif.aux.xml").write_text("<PAMDataset><SRS>EPSG:2154</SRS></PAMDataset>")
        Path(f"{name}.xml").write_text(f"<metadata>{code}</metadata>")
        assert name_of_system(f"{name}.tif") == f"EPSG:{expected}" == gdal_reads(f"{name}.tif", "crs").to_string()


@pytest.mark.parametrize("stated", [{"transform": GRID}, {"transform": GRID.rotation(9)}, {"nodata": 3}, {}])
def test_an_erdas_aux_is_refused_if_it_says_what_the_samples_mean(stated):
    save("a.png", GREY[0])
    rasterio.open("a.aux", "w", "HFA", 6, 4, 1, dtype="uint8", aux=True, dependent_file="a.png", **stated).close()
    if "nodata" in stated:
        with pytest.raises(imgops.ReadError, match=r"^a\.aux: nodata in an ERDAS.*--no-geo"):
            imgops.read("a.png", ignore_metadata="all")
    elif stated:
        with pytest.raises(imgops.ReadError, match=r"^a\.aux: georeferencing in an ERDAS.*--ignore-metadata place"):
            imgops.read("a.png")
        same(imgops.read("a.png", ignore_metadata="place"), GREY[0])
    assert header_of("a.png", no_geo=bool(stated)).spec.placement.grid is None


def test_arcgis_control_points_are_left_out_with_the_place():
    save("a.png", GREY[0])
    Path("a.png.aux.xml").write_text("<PAMDataset><Metadata><SourceGCPs/></Metadata></PAMDataset>")
    with pytest.raises(imgops.ReadError, match=r"control points.*--ignore-metadata place"):
        imgops.normalize("a.png")
    same(imgops.normalize("a.png", ignore_metadata="place"), imgops.normalize(GREY[0]))


def test_an_unknown_encoding_in_a_tiffs_own_xml_is_passed_over():
    declaration = '<?xml version="1.0" encoding="no-such"?>'
    items = '<GDALMetadata><Item name="SCALE" sample="0" role="scale">2</Item></GDALMetadata>'
    ome = f'{declaration}<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"></OME>'
    save("a.tif", GREY[0], description=ome, metadata=None, extratags=[(42112, "s", 0, declaration + items, True)])
    assert header_of("a.tif").spec.scaling.scales == (2,)


def test_the_files_own_grid_outranks_a_world_file_but_not_an_aux_xml():
    gdal_write("a.tif", GREY)
    Path("a.tfw").write_text("1\n0\n0\n-1\n0\n0\n")
    assert header_of("a.tif").spec.placement.grid.transform == TRANSFORM
    Path("a.tif.aux.xml").write_text("<PAMDataset><GeoTransform>7, 2, 0, 9, 0, -2</GeoTransform></PAMDataset>")
    rewrite("a.tif", "out.tif", bands_last(GREY))
    assert gdal_reads("out.tif", "transform") == gdal_reads("a.tif", "transform") != GRID
    assert gdal_reads("out.tif", "crs").to_epsg() == 32633


def test_what_gdal_writes_beside_a_jpeg():
    stated = {"scales": [0.5], "offsets": [-2.0], "descriptions": ["heat"]}
    gdal_write("a.jpg", GREY, driver="JPEG", nodata=7, attributes=stated)
    spec = header_of("a.jpg").spec
    assert (spec.nodata, spec.scaling[1:], spec.channel_names) == (7, ((0.5,), (-2,)), ("heat",))
    assert (spec.placement.grid.transform, dict(spec.placement.grid.keys)[3072]) == (TRANSFORM, 32633)


def test_a_missing_colour_beside_a_png_is_a_mask():
    gdal_write("a.png", u8([[[0, 0]], [[0, 0]], [[0, 1]]]), driver="PNG", nodata=0)
    assert view("a.png", "mask").ravel().tolist() == gdal_reads("a.png", "read_masks")[0, 0].tolist() == [0, 255]


def test_a_geojp2_box():
    gdal_write("box.tif", GREY[:, :1, :1], nodata=3)
    save("a.png", noise((4, 6, 3)))
    spec = add_geojp2_metadata(header_of("a.png"), Path("box.tif").read_bytes()).spec
    assert (spec.shape, spec.nodata, spec.scaling.scales) == ((1, 4, 6, 3), 3, (1, 1, 1))
    assert spec.placement.grid.transform == TRANSFORM


ONE_BAND = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>1</NoDataValue></PAMRasterBand></PAMDataset>'


@pytest.mark.parametrize(
    ("mode", "name", "content", "cause"),
    [
        ("RGB", "a.png.aux.xml", ONE_BAND, "from band to band"),
        ("P", "a.png.aux.xml", ONE_BAND, "--palette-index"),
        ("1", "a.png.aux.xml", ONE_BAND, "stored values"),
        ("L", "a.png.aux.xml", "<PAMDataset><Metadata><SourceGCPs/></Metadata></PAMDataset>", "control points"),
        ("L", "a.png.aux.xml", "<PAMDataset", "correct or remove"),
        ("L", "a.png.aux.xml", '<?xml version="1.0" encoding="no-such"?><PAMDataset/>', "unknown encoding"),
        ("L", "a.png.aux.xml", ONE_BAND.replace(">1<", ">n/a<"), "nodata value 'n/a'.*--no-geo"),
        ("L", "a.png.aux.xml", '<PAMDataset><Metadata domain="RPC"><MDI/></Metadata></PAMDataset>', "90 numbers"),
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
    assert header_of("a.jpg", no_orient=True).spec.placement.grid
