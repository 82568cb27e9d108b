"""Named axes in OME, ImageJ and tifffile's description: read in one order, and written back."""

import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, same
from support_tiff import header_of, rewrite

import imgops

TZC = noise((4, 3, 2, 5, 6), "uint16")
NAMES = {"Channel": {"Name": ["DAPI", 'λ<b & "c"']}}


def stack(name, array, axes, kind="ome", options=(), **metadata):
    flavour = {"ome": kind == "ome", "imagej": kind == "imagej", "photometric": "minisblack"} | dict(options)
    tifffile.imwrite(name, array, metadata={"axes": f"{axes}YX", **metadata}, **flavour)


def described(name, planes, pixels, uuid="urn:uuid:a"):
    """Write planes under OME-XML with an image for each pair of sizes and TiffData."""
    images = "".join(
        f'<Image><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="6" SizeY="5" {sizes}>{entries}</Pixels></Image>'
        for sizes, entries in pixels
    )
    xml = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuid}">{images}</OME>'
    tifffile.imwrite(name, planes, photometric="minisblack", metadata=None, ome=False, description=xml)


def series(name, number=0):
    with tifffile.TiffFile(name) as tiff:
        found = tiff.series[number]
        return found.kind, found.axes, found.asarray()


def elements(name, tag):
    with tifffile.TiffFile(name) as tiff:
        return [each.attrib for each in ElementTree.fromstring(tiff.ome_metadata).iterfind(f".//{{*}}{tag}")]


def as_bands(planes):
    """Planes along any outer axes and then channels, as pages × rows × columns × channels."""
    return np.moveaxis(planes.reshape(-1, *planes.shape[-3:]), 1, -1)


def pages_of(name, **options):
    return imgops.read(name, **options).reshape(header_of(name, **options).spec.shape)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.sampled_from(["ome", "imagej", "shaped"]),
    st.permutations("TZC"),
    st.tuples(*[st.integers(1, 3)] * 3),
    st.sampled_from(["none", "deflate", "lzw"]),
)
def test_any_stored_order_is_read_in_one_and_written_back(kind, order, lengths, compression):
    planes, order = noise((*lengths, 5, 6), "uint16"), "TZC" if kind == "imagej" else "".join(order)
    stack("a.tif", planes.transpose([*map("TZC".index, order), 3, 4]), order, kind, {"rowsperstrip": 2})
    long = "".join(letter for letter, length in zip("TZC", lengths, strict=True) if length > 1)
    spec = header_of("a.tif").spec
    assert spec.named_axes == tuple((axis, length) for axis, length in zip("tz", lengths, strict=False) if length > 1)
    assert (spec.channels_are_pages, spec.has_alpha) == ("C" in long, False)
    same(pages_of("a.tif"), as_bands(planes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("imgops.io.formats.tiff.writer._STRIP_BYTES", 50)
        rewrite("a.tif", "out.tif", as_bands(planes), compression=compression)
    written_kind, axes, written = series("out.tif")
    assert axes == f"{long}YX" and (written_kind == kind or not long)
    same(written, planes.squeeze())


def test_page_picks_a_stored_page_with_its_own_name_and_time():
    times = {"DeltaT": [float(i) for i in range(8)]}
    stack("a.tif", TZC[:, 0].swapaxes(0, 1), "CT", Plane=times, **NAMES)
    imgops.run("add", "a.tif", 0, page=6, output="out.tif")
    same(series("out.tif")[2], TZC[2, 0, 1])
    assert [each["Name"] for each in elements("out.tif", "Channel")] == ['λ<b & "c"']
    assert [float(each["DeltaT"]) for each in elements("out.tif", "Plane")] == [6]


def test_the_plane_map_outranks_the_dimension_order():
    order = [(2, 1), (0, 0), (1, 1), (2, 0), (0, 1), (1, 0)]
    entries = "".join(f'<TiffData IFD="{i}" FirstZ="{z}" FirstC="{c}"/>' for i, (z, c) in enumerate(order))
    described("a.tif", np.stack([TZC[0][at] for at in order]), [('SizeC="2" SizeZ="3" SizeT="1"', entries)])
    same(pages_of("a.tif"), as_bands(TZC[0]))


def in_file(letter, attributes=""):
    return f'<TiffData PlaneCount="2" {attributes}><UUID FileName="{letter}.tif">urn:uuid:{letter}</UUID></TiffData>'


TWO_CHANNELS = 'SizeC="2" SizeZ="1" SizeT="1"'


@pytest.mark.parametrize(
    ("pixels", "whole"),
    [
        ([(TWO_CHANNELS, in_file("a"))], True),
        ([(TWO_CHANNELS, "")], True),
        ([(TWO_CHANNELS, in_file("b")), (TWO_CHANNELS, in_file("a"))], True),
        ([('SizeC="2" SizeZ="1" SizeT="2"', in_file("a") + in_file("b", 'FirstT="1"'))], False),
        ([(TWO_CHANNELS, '<TiffData IFD="0"/><TiffData IFD="0" FirstC="1"/>')], False),
        ([(f'SizeC="2" SizeZ="{10**12}" SizeT="1"', "<TiffData/>")], False),
    ],
    ids=["renamed", "no map", "one position of several files", "a part", "one page twice", "absurd"],
)
def test_only_whole_ome_images_have_axes(pixels, whole):
    described("renamed.tif", TZC[0, 0], pixels)
    spec = header_of("renamed.tif").spec
    assert (spec.shape, spec.named_axes) == ((1, 5, 6, 2) if whole else (2, 5, 6, 1), ())


def test_ome_images_are_positions():
    with tifffile.TiffWriter("a.tif", ome=True) as tiff:
        for p in range(3):
            tiff.write(TZC[:, p], photometric="minisblack", metadata={"axes": "TCYX", "Name": f"well {p}"})
    assert header_of("a.tif").spec.named_axes == (("p", 3), ("t", 4))
    same(pages_of("a.tif"), as_bands(TZC.swapaxes(0, 1)))
    two = as_bands(TZC.swapaxes(0, 1)[[2, 0]])
    rewrite("a.tif", "out.tif", two, spec={"named_axes": (("p", 2), ("t", 4))}, kept={"p": (2, 0)})
    assert [each["Name"] for each in elements("out.tif", "Image")] == ["well 2", "well 0"]
    same(np.stack([series("out.tif", p)[2] for p in (0, 1)], axis=1), TZC[:, [2, 0]])


@pytest.mark.parametrize(("times", "increment"), [((1, 2), "0.5"), ((0, 2), "1.0"), ((3, 1), None)])
def test_times_and_names_follow_what_is_kept(times, increment):
    planes = {"DeltaT": [float(i) for i in range(8)], "ExposureTime": [0.125, 0.25] * 4}
    stack("a.tif", TZC[:, 0], "TC", TimeIncrement=0.5, PhysicalSizeX=0.1, PhysicalSizeXUnit="µm", Plane=planes, **NAMES)
    spec = {"named_axes": (("t", 2),), "channel_names": ("DAPI",)}
    rewrite("a.tif", "out.tif", as_bands(TZC[times, 0, :1]), spec=spec, kept={"t": times, "c": (0,)})
    [pixels] = elements("out.tif", "Pixels")
    assert (pixels.get("TimeIncrement"), pixels["PhysicalSizeX"], pixels["PhysicalSizeXUnit"]) == (
        increment,
        "0.1",
        "µm",
    )
    found = [(int(each["TheT"]), float(each["DeltaT"]), each["ExposureTime"]) for each in elements("out.tif", "Plane")]
    assert found == [(new, 2 * old, "0.125") for new, old in enumerate(times)]


def test_a_reduced_axis_keeps_no_plane_times():
    stack("a.tif", TZC[:, 0], "TC", Plane={"DeltaT": [float(i) for i in range(8)]}, **NAMES)
    rewrite("a.tif", "out.tif", as_bands(TZC[0, 0]), spec={"named_axes": ()}, kept={"t": ()})
    assert not elements("out.tif", "Plane")
    assert header_of("out.tif").spec.channel_names == tuple(NAMES["Channel"]["Name"])


def test_plain_pages_do_not_become_time_in_an_ome_file():
    tifffile.imwrite("a.tif", TZC[:, 0, 0], photometric="minisblack")
    imgops.run("add", "a.tif", 0, output="out.ome.tif")
    kind, axes, written = series("out.ome.tif")
    assert (kind, axes, header_of("out.ome.tif").spec.named_axes) == ("ome", "QYX", ())
    same(written, TZC[:, 0, 0])


def test_rgb_as_ome():
    imgops.write("out.ome.tif", rgb := noise((5, 6, 3)))
    assert series("out.ome.tif")[:2] == ("ome", "YXS") and not header_of("out.ome.tif").spec.channels_are_pages
    same(imgops.read("out.ome.tif"), rgb)


def test_float16_keeps_its_axes_but_cannot_be_ome():
    stack("a.tif", TZC, "TZC")
    rewrite("a.tif", "out.tif", as_bands(np.float16(TZC // 64)))
    assert series("out.tif")[:2] == ("shaped", "TZCYX")
    with pytest.raises(imgops.WriteError, match="float16"):
        rewrite("a.tif", "out.ome.tif", as_bands(np.float16(TZC // 64)))


def test_imagej_keeps_calibration_labels_and_tables_but_not_its_display_range():
    tables, labels = [noise((3, 256), seed=seed) for seed in (0, 1)], list("abcdefgh")
    stated = {"unit": "\\u00B5m", "finterval": 0.5, "min": 1, "max": 9, "LUTs": tables, "Labels": labels}
    stack("a.tif", TZC[:, 0], "TC", "imagej", {"resolution": (2.5, 2.5)}, **stated)
    kept = {"t": (1, 2), "c": (1, 0)}
    rewrite("a.tif", "out.tif", as_bands(TZC[1:3, 0, ::-1]), spec={"named_axes": (("t", 2),)}, kept=kept)
    with tifffile.TiffFile("out.tif") as out:
        found = out.imagej_metadata
        assert (found["finterval"], found["Labels"]) == (0.5, list("dcfe"))
        assert "unit=\\u00B5m\n" in out.pages[0].description
        assert "max" not in found and out.pages[0].resolution == (2.5, 2.5)
        same(found["LUTs"], tables[::-1])


def test_a_type_that_imagej_cannot_hold_gets_ome_with_the_calibration():
    description = b"ImageJ=1.53t\nimages=3\nslices=3\nunit=\xb5m\nspacing=2.5\n"
    plain = {"photometric": "minisblack", "metadata": None}
    tifffile.imwrite("a.tif", TZC[0, :, 0], description=description, resolution=(4, 5), **plain)
    rewrite("a.tif", "out.tif", as_bands(np.int32(TZC[0, :, :1])))
    [pixels] = elements("out.tif", "Pixels")
    assert [pixels[f"PhysicalSize{key}"] for key in ("X", "Y", "Z", "ZUnit")] == ["0.25", "0.2", "2.5", "µm"]


def test_imagej_in_another_order():
    description = "ImageJ=1.53t\nimages=6\nslices=3\nchannels=2\norder=zct\n"
    tifffile.imwrite("a.tif", TZC[0].swapaxes(0, 1), description=description, photometric="minisblack", metadata=None)
    same(pages_of("a.tif"), as_bands(TZC[0]))


def test_imagej_signed_samples_and_other_calibrations():
    stored = np.uint16([[32760, 32768, 65535]])
    stack("signed.tif", stored, "", "imagej", cf=0, c0=-32768.0, c1=1.0, vunit="Gray Value")
    same(imgops.read("signed.tif"), np.int16([[-8, 0, 32767]]))
    stack("line.tif", stored, "", "imagej", cf=0, c0=-3.0, c1=0.5, vunit="HU")
    rewrite("line.tif", "out.tif", stored[None, ..., None])
    assert header_of("out.tif").spec.scaling[1:] == ((0.5,), (-3,)) and b"c1=0.5" in Path("out.tif").read_bytes()
    stack("curve.tif", stored, "", "imagej", cf=10, c0=1.0, c1=2.0, vunit="OD")
    with pytest.raises(imgops.ReadError, match="calibration by a curve"):
        imgops.read("curve.tif")
    assert header_of("curve.tif", mixed="raw").spec.scaling is None


@pytest.mark.parametrize(("dtype", "kind"), [("uint16", "shaped"), ("uint8", "imagej"), ("uint8", "ome")])
def test_a_table_for_display_is_carried_and_not_applied(dtype, kind):
    a, table = noise((5, 6), dtype), noise((3, np.iinfo(dtype).max + 1), "uint16")
    stack("a.tif", a, "", kind, {"photometric": "palette", "colormap": table})
    imgops.run("add", "a.tif", 0, output="out.tif")
    same(imgops.read("out.tif"), a)
    with tifffile.TiffFile("out.tif") as out:
        same(out.pages[0].colormap, table)
    imgops.run("add", "a.tif", 0, dtype="float32", output="float.tif")
    same(imgops.read("float.tif"), np.float32(a))


def test_imagejs_inverted_display_changes_no_value():
    mask = np.uint8([[0, 255]])
    tifffile.imwrite("a.tif", mask, photometric="miniswhite", description="ImageJ=1.53t\n", metadata=None)
    same(imgops.read("a.tif"), mask)
    imgops.run("add", "a.tif", 0, output="out.tif")
    with tifffile.TiffFile("out.tif") as out:
        assert (out.pages[0].photometric, out.asarray().tolist()) == (0, [[0, 255]])


def test_scanimage_channels_are_not_frames():
    software = "SI.LINE_FORMAT_VERSION = 1\nSI.hChannels.channelSave = [1;2]\nSI.hChannels.channelType = 'x'"
    tifffile.imwrite("a.tif", TZC[:, 0], photometric="minisblack", metadata=None, software=software)
    same(pages_of("a.tif"), as_bands(TZC[:, 0]))


def test_zeiss_lsm():
    info = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    lengths = {"X": 6, "Y": 5, "Z": 2, "Channels": 3, "Time": 4}
    for key, value in {"MagicNumber": 67127628, "StructureSize": info.nbytes, "ScanType": 6}.items():
        info[key] = value
    for axis, length in lengths.items():
        info[f"Dimension{axis}"] = length
    planar = {"photometric": "minisblack", "planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter("a.lsm") as tiff:
        for number, page in enumerate(TZC.reshape(8, 3, 5, 6)):
            tiff.write(page, extratags=[] if number else [(34412, "B", info.nbytes, info.tobytes(), True)], **planar)
            tiff.write(noise((3, 2, 2)), subfiletype=1, **planar)
    assert header_of("a.lsm").spec.named_axes == (("t", 4), ("z", 2))
    same(pages_of("a.lsm"), as_bands(TZC.reshape(8, 3, 5, 6)))


def test_olympus_fluoview():
    header = np.zeros(1, tifffile.TIFF.MM_HEADER)
    for number, (name, size) in enumerate([("X", 6), ("Y", 5), ("Z", 3), ("Ch", 2)]):
        header["Dimensions"]["Name"][0, number], header["Dimensions"]["Size"][0, number] = name, size
    header["Dimensions"]["Size"][0, 4:] = 1
    own = [(34361, "B", header.nbytes, header.tobytes(), True), (34362, "d", 8, (0.0,) * 8, False)]
    tifffile.imwrite("a.tif", TZC[0].swapaxes(0, 1), photometric="minisblack", metadata=None, extratags=own)
    assert header_of("a.tif").spec.named_axes == (("z", 3),)
    same(pages_of("a.tif"), as_bands(TZC[0]))


@pytest.mark.parametrize(("shape", "doubtful"), [((4, 5, 6), True), ((2, 4, 5, 6), True), ((5, 6, 4), False)])
def test_four_slices_saved_as_rgba_are_doubtful(shape, doubtful):
    tifffile.imwrite("a.tif", noise(shape), photometric="rgb", planarconfig="separate" if doubtful else "contig")
    assert header_of("a.tif").spec.alpha_is_doubtful == doubtful


@pytest.mark.parametrize("options", [{"rowsperstrip": 2}, {"compression": "zlib", "tile": (16, 16)}])
@pytest.mark.parametrize("slices", [3, 4])
def test_slices_that_are_named_so_are_no_colours(slices, options):
    planes = noise((2, slices, 21, 18), "uint16")
    stack("a.tif", planes, "TZ", "shaped", {"photometric": "rgb", "planarconfig": "separate", **options})
    assert header_of("a.tif").spec.named_axes == (("t", 2), ("z", slices))
    same(pages_of("a.tif"), planes.reshape(-1, 21, 18, 1))


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_hyperstack_streams(monkeypatch, compression):
    monkeypatch.setattr("imgops.io.formats.tiff.writer._SPOOL_MEMORY_BYTES", 1 << 20)
    planes = noise((3, 2, 3000, 2000))
    stack("a.tif", planes, "CT")
    tracemalloc.start()
    imgops.run("add", "a.tif", 0, output="out.tif", compression=compression, jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < planes.nbytes / 2
    assert np.array_equal(series("out.tif")[2], planes.swapaxes(0, 1))
