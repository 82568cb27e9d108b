"""EXR, held against OpenEXR's own reading and writing."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, read_options, same
from support_science import header_of, samples_of, samples_of_source, write_result

import imgops
from imgops.core.header import Header, ImageSpec
from imgops.core.option_types import AxisSelection
from imgops.io import formats

OpenEXR = pytest.importorskip("OpenEXR")
COMPRESSIONS = [name for name in OpenEXR.Compression.__members__ if not name.startswith("NUM_")]


def planes(names, dtype="float16", shape=(6, 8)):
    return {name: noise(shape, dtype, seed) for seed, name in enumerate(names)}


def window(left, top, columns, rows):
    return np.int32([left, top]), np.int32([left + columns - 1, top + rows - 1])


def tiled(columns, rows):
    tiles = OpenEXR.TileDescription()
    tiles.xSize, tiles.ySize = columns, rows
    return {"type": OpenEXR.tiledimage, "tiles": tiles}


def save(name, channels, **attributes):
    OpenEXR.File(attributes, dict(channels)).write(name)
    return channels


def load(name):
    return {name: channel.pixels for name, channel in OpenEXR.File(name, separate_channels=True).channels().items()}


def attributes_of(name):
    return dict(OpenEXR.File(name).header())


def same_channels(name, expected):
    actual = load(name)
    assert sorted(actual) == sorted(expected)
    for channel in expected:
        same(actual[channel], expected[channel])


def read_bytes(data, **options):
    return samples_of_source(formats.open_bytes(bytes(data), "x.exr", read_options(**options)))


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("storage", ["rows", "rows upwards", "tiles"])
def test_every_compression_reads_as_openexr_does(compression, storage):
    ramp = np.add.outer(np.arange(270), np.arange(21)) / 64
    channels = {name: np.float16(ramp + index) for index, name in enumerate("RGB")}
    channels |= {"Z": np.float32(ramp) + noise(ramp.shape, "float32"), "id": np.uint32(ramp) + 2**31}
    stored = {"rows": {}, "rows upwards": {"lineOrder": OpenEXR.DECREASING_Y}, "tiles": tiled(16, 100)}[storage]
    place = {"dataWindow": window(-3, -37, 21, 270), "displayWindow": window(0, 0, 9, 9)}
    save("a.exr", channels, compression=getattr(OpenEXR, compression), **stored, **place)
    expected = load("a.exr")
    same(imgops.read("a.exr"), np.dstack([expected[name] for name in channels]).astype(float))


@pytest.mark.parametrize(
    ("names", "alpha"),
    [
        ("R G B A", True),
        ("Y A", True),
        ("A", False),
        ("R G B Z A", True),
        ("N.X N.Y N.Z N.W", False),
        ("fg.R fg.G fg.B fg.A", True),
        ("bg.R bg.A fg.R fg.A", False),
        ("R G B spec.R spec.G spec.B spec.A A", True),
        ("rgba.red rgba.green rgba.blue rgba.alpha", False),
    ],
)
def test_channel_order_and_alpha(names, alpha):
    channels = save("a.exr", planes(names.split()))
    spec = header_of("a.exr").spec
    assert (spec.channel_names, spec.has_alpha, spec.premultiplied) == (tuple(channels), alpha, alpha)
    same(samples_of("a.exr")[0], np.dstack(list(channels.values())))


@settings(max_examples=25)
@given(
    st.dictionaries(
        st.text("ARGBZaé. 1", min_size=1, max_size=40), st.sampled_from(["float16", "float32", "uint32"]), min_size=1
    ),
    st.tuples(st.integers(1, 40), st.integers(1, 9)),
)
def test_any_channels_are_written_back_under_their_names_and_types(types, shape):
    channels = {name: noise(shape, dtype, seed) // 2 for seed, (name, dtype) in enumerate(types.items())}
    save("a.exr", channels)
    write_result("out.exr", header_of("a.exr"), samples_of("a.exr"))
    same_channels("out.exr", channels)


def test_a_uint32_channel_refuses_a_fraction():
    save("a.exr", {"Y": np.float16([[1]]), "id": np.uint32([[3]])})
    with pytest.raises(imgops.WriteError, match=r"id is uint32.*--dtype"):
        write_result("out.exr", header_of("a.exr"), samples_of("a.exr") / 2)
    write_result("out.exr", header_of("a.exr"), np.float32(samples_of("a.exr") / 2), keeps_channel_types=False)
    same_channels("out.exr", {"Y": np.float32([[0.5]]), "id": np.float32([[1.5]])})


def test_a_half_channel_beside_a_float_one_never_overflows_in_silence():
    save("a.exr", {"Y": np.float16([[60000]]), "Z": np.float32([[3]])})
    imgops.run("calc", "2 * x", {"x": "a.exr"}, output="twice.exr")
    imgops.run("combine", ["a.exr", "twice.exr"], method="sum", output="sum.exr")
    same_channels("sum.exr", {"Y": np.float32([[180000]]), "Z": np.float32([[9]])})
    [result] = imgops.run("multiply", "a.exr", 2, output="out.exr")
    assert "Y is float16" in result.message


@pytest.mark.parametrize("count", [2, 5, 12])
@pytest.mark.parametrize("alpha", [False, True])
def test_unnamed_channels_read_back_in_their_order(count, alpha):
    samples = noise((1, 3, 4, count), "float32")
    write_result("out.exr", Header("a", ImageSpec(samples.shape, "float32", has_alpha=alpha)), samples)
    same(samples_of("out.exr"), samples)
    assert header_of("out.exr").spec.has_alpha == alpha


def test_bands_do_not_change_the_bytes(tiny_bands):
    samples = np.float16(noise((70, 9, 3)) // 64)
    imgops.write("whole.exr", samples)
    tiny_bands(64)
    imgops.write("cut.exr", samples)
    assert Path("cut.exr").read_bytes() == Path("whole.exr").read_bytes()
    same_channels("cut.exr", dict(zip("RGB", np.moveaxis(samples, -1, 0), strict=True)))


CARRIED = {
    "dataWindow": window(10, -20, 8, 6),
    "displayWindow": window(0, 0, 64, 48),
    "chromaticities": (0.75, 0.25, 0.125, 0.875, 0.125, 0.0625, 0.3125, 0.34375),
    "pixelAspectRatio": 2.0,
    "owner": "Müller",
    "latitude": 48.5,
    "an attribute whose name is longer than 31 bytes": 7,
}


def test_windows_and_attributes_carry_over_but_not_how_it_was_stored():
    save("a.exr", planes("RGB"), **CARRIED, **tiled(4, 4), preview=OpenEXR.PreviewImage(2, 2))
    assert header_of("a.exr").spec.placement.window == (10, -20)
    imgops.run("multiply", "a.exr", 2, output="out.exr")
    out = attributes_of("out.exr")
    np.testing.assert_equal({name: out[name] for name in CARRIED}, CARRIED)
    assert not {"preview", "tiles"} & set(out)


def test_attributes_that_are_no_longer_true_or_wanted_do_not():
    save("a.exr", planes("RGB"), **CARRIED)
    save("b.exr", planes("RGB"), **CARRIED | {"owner": "Meier"})
    a, samples = header_of("a.exr"), samples_of("a.exr")
    for fields, lost in [
        ({"options": {"strip": True}}, "latitude"),
        ({"kept": {"c": ()}}, "chromaticities"),
        ({"other_metadata": [header_of("b.exr").metadata]}, "owner"),
    ]:
        write_result("out.exr", a, samples, **fields)
        assert set(CARRIED) - set(attributes_of("out.exr")) == {lost}


def save_parts():
    beauty, depth = planes("RGB"), planes("Z", "float32", (20, 3))
    frame = {"displayWindow": window(0, 0, 9, 9)}
    parts = [OpenEXR.Part(frame | tiled(4, 4), dict(beauty), "beauty"), OpenEXR.Part(dict(frame), dict(depth), "depth")]
    OpenEXR.File(parts).write("a.exr")
    return np.dstack(list(beauty.values()))[None], depth["Z"][None, ..., None]


def test_one_part_is_opened():
    beauty, depth = save_parts()
    assert header_of("a.exr").spec.parts == ("beauty", "depth")
    same(samples_of("a.exr"), beauty)
    for options in [{"page": 1}, *({"select": (AxisSelection("part", (which,)),)} for which in ("depth", "1", "1:"))]:
        assert header_of("a.exr", **options).spec.parts == ("depth",)
        same(samples_of("a.exr", **options), depth)
    assert header_of("a.exr", page=1).page == 1
    for which in ("normals", "2", "0:3"):
        with pytest.raises(imgops.OperandError, match="--select part= one of beauty, depth"):
            header_of("a.exr", select=(AxisSelection("part", (which,)),))


@pytest.mark.parametrize(("mode", "levels"), [(0x01, 3), (0x11, 4), (0x02, 6), (0x12, 12)])
def test_only_the_full_size_of_a_texture_is_read(mode, levels):
    channels = save("a.exr", planes("Y", shape=(3, 5)), compression=OpenEXR.NO_COMPRESSION, **tiled(8, 8))
    data = Path("a.exr").read_bytes()
    chunk = data[-(20 + 30) :]
    header = data[: -len(chunk) - 8].replace(struct.pack("<IIB", 8, 8, 0), struct.pack("<IIB", 8, 8, mode))
    offsets = len(header) + 8 * levels + len(chunk) * np.arange(levels, dtype="<u8")
    texture = header + offsets.tobytes() + chunk * levels
    same(read_bytes(texture)[0, ..., 0], channels["Y"])
    with pytest.raises(imgops.ReadError, match="cut off"):
        read_bytes(texture[:-1])


def test_deep_and_subsampled_files_are_refused_by_name():
    deep = np.empty((2, 2), object)
    for index in np.ndindex(2, 2):
        deep[index] = np.float32([1, 2])
    save("deep.exr", {"Z": deep}, type=OpenEXR.deepscanline, compression=OpenEXR.ZIPS_COMPRESSION)
    save("chroma.exr", planes(["BY", "Y"]))
    full, halved = (b"BY\0" + struct.pack("<4i", 1, 0, step, step) for step in (1, 2))
    Path("chroma.exr").write_bytes(Path("chroma.exr").read_bytes().replace(full, halved))
    for name, cause in {"deep.exr": "deep EXR", "chroma.exr": "subsampled"}.items():
        with pytest.raises(imgops.ReadError, match=cause):
            imgops.read(name)


@pytest.mark.parametrize("compression", ["NO_COMPRESSION", "ZIP_COMPRESSION", "PIZ_COMPRESSION", "parts"])
def test_a_cut_file_is_an_error_and_nothing_is_printed(compression, capfd):
    if compression == "parts":
        save_parts()
    else:
        save("a.exr", planes("RGB", shape=(70, 4)), compression=getattr(OpenEXR, compression))
    data = Path("a.exr").read_bytes()
    for size in range(4, len(data), 7):
        with pytest.raises(imgops.ReadError, match="cut off"):
            read_bytes(data[:size])
    with pytest.raises(imgops.ReadError, match="cut off"):
        read_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert capfd.readouterr() == ("", "")


def test_changed_bytes_in_a_zip_chunk_are_noticed_in_silence(capfd):
    save("a.exr", {"Y": np.float16(noise((16, 64)) // 64)}, compression=OpenEXR.ZIP_COMPRESSION)
    data = Path("a.exr").read_bytes()
    for position in range(len(data) - 200, len(data), 9):
        with pytest.raises(imgops.ReadError, match="damaged"):
            read_bytes(data[:position] + bytes([data[position] ^ 16]) + data[position + 1 :])
    assert capfd.readouterr() == ("", "")


def test_a_broken_chunk_of_another_compression_leaves_standard_output_alone(capfd):
    save("a.exr", {"Y": np.float16(noise((16, 64)) // 64)}, compression=OpenEXR.PXR24_COMPRESSION)
    with pytest.raises(imgops.ReadError, match="damaged"):
        read_bytes(Path("a.exr").read_bytes()[:-20] + bytes(20))
    assert capfd.readouterr().out == ""


def test_a_huge_claim_is_refused_from_the_header():
    save("a.exr", planes("Y", shape=(1, 2)))
    data = Path("a.exr").read_bytes()
    for box, cause in [((0, 0, 2**31 - 2, 0), "--max-pixels"), ((0, 0, 1, 2**31 - 2), "cut off")]:
        with pytest.raises(imgops.ReadError, match=cause):
            read_bytes(data.replace(struct.pack("<4i", 0, 0, 1, 0), struct.pack("<4i", *box)))


def test_a_missing_extra_is_named(monkeypatch):
    save("a.exr", planes("Y"))
    monkeypatch.setitem(sys.modules, "OpenEXR", None)
    monkeypatch.delitem(sys.modules, "imgops.io.formats.exr.reader", raising=False)
    formats._import.cache_clear()
    with pytest.raises(imgops.UsageError, match=r"imgops\[exr\]"):
        imgops.read("a.exr")
