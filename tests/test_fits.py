"""FITS, held against astropy's reading and writing."""

import gzip
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, read_options, same
from support_science import header_of, samples_of, samples_of_source, write_result

import imgops
from imgops.core.header import Header, ImageSpec, Metadata
from imgops.core.inputs import InputFile
from imgops.core.option_types import AxisSelection
from imgops.core.options import ReadOptions
from imgops.io import formats
from imgops.io.formats.fits import cards

fits = pytest.importorskip("astropy.io.fits")
TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"]
GREY = noise((5, 6), "int16")


def save(name, samples, stated=(), **options):
    """The cards are set last, so that astropy does not scale the samples by them."""
    hdu = fits.PrimaryHDU(samples.copy())
    hdu.header.update(dict(stated))
    hdu.writeto(name, overwrite=True, **options)
    return samples


def save_extensions(*hdus, primary=()):
    fits.HDUList([fits.PrimaryHDU(header=fits.Header(dict(primary))), *hdus]).writeto("a.fits", overwrite=True)


def load(name, **options):
    """The samples and the header of a file that astropy finds flawless."""
    with fits.open(name, memmap=False, **options) as hdus:
        hdus.verify("exception")
        header = hdus[-1].header.copy()
        return hdus[-1].data.astype(hdus[-1].data.dtype.newbyteorder("=")), header


def with_card(data, keyword, value):
    at = data.index(f"{keyword:8}=".encode())
    return data[:at] + cards.build_card(keyword, value).text.encode() + data[at + 80 :]


def read_bytes(data, **options):
    return samples_of_source(formats.open_bytes(data, "x.fits", read_options(**options)))


def part(*which):
    return {"select": (AxisSelection("part", which),)}


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_is_read_and_written_band_by_band(dtype, tiny_bands):
    cube = save("a.fits", noise((2, 9, 7), dtype))
    tiny_bands(32)
    same(imgops.read("a.fits"), cube[..., None])
    imgops.write("out.fits", cube[..., None])
    same(load("out.fits")[0], cube)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("stated", [{"BSCALE": 0.1}, {"BZERO": 1000}, {"BSCALE": 1.7e-3, "BZERO": -32768.25}])
def test_scaling_is_astropys(dtype, stated):
    save("a.fits", noise((5, 6)).astype(dtype), stated)
    same(imgops.read("a.fits"), load("a.fits")[0])


def test_64_bit_integers_are_read_only_if_they_fit():
    save("a.fits", np.int64([[-5, 2**31 - 1]]))
    same(imgops.read("a.fits"), np.int32([[-5, 2**31 - 1]]))
    for samples in (np.int64([[2**31]]), np.uint64([[1]])):
        save("a.fits", samples)
        with pytest.raises(imgops.OperandError, match="int64"):
            imgops.read("a.fits")


@pytest.mark.parametrize(
    ("stated", "expected", "nodata"),
    [
        ({}, np.int16([[-32768, 4]]), -32768),
        ({"BZERO": 32768}, np.uint16([[0, 32772]]), 0),
        ({"BSCALE": 0.5}, np.float32([[np.nan, 2]]), np.nan),
    ],
)
def test_blank_is_missing_and_stays_so(stated, expected, nodata):
    save("a.fits", np.int16([[-32768, 4]]), stated | {"BLANK": -32768})
    same(imgops.read("a.fits"), expected)
    np.testing.assert_equal(header_of("a.fits").spec.nodata, nodata)
    imgops.run("add", "a.fits", 1, output="out.fits")
    as_floats, _ = load("out.fits", uint=False)  # older astropy ignores BLANK in what it reads as unsigned
    same(as_floats, np.float32([[np.nan, expected[0, 1] + 1]]))


def test_a_float_nodata_value_is_written_as_nan():
    samples = np.float32([-9999, 1]).reshape(1, 1, 2, 1)
    write_result("out.fits", Header("a", ImageSpec(samples.shape, "float32", nodata=-9999.0)), samples)
    same(load("out.fits")[0], np.float32([[np.nan, 1]]))


@pytest.mark.parametrize("compression", ["RICE_1", "GZIP_1", "GZIP_2", "HCOMPRESS_1", "PLIO_1", "NOCOMPRESS"])
def test_every_tile_compression_reads_as_astropy_does(compression):
    for dtype in ["uint8", "int32"] if compression == "PLIO_1" else ["uint8", "uint16", "int32", "float32", "float64"]:
        cube = noise((2, 20, 18), "uint8" if compression == "PLIO_1" else dtype).astype(dtype)
        if cube.dtype.kind == "f":
            cube[0, 0, 0] = np.nan if compression != "HCOMPRESS_1" else 0
        options = {"compression_type": compression, "tile_shape": (1, 10, 12), "quantize_method": 2, "dither_seed": 5}
        save_extensions(fits.CompImageHDU(cube, **options | {"quantize_method": 1 + (compression != "HCOMPRESS_1")}))
        same(imgops.read("a.fits")[..., 0], load("a.fits")[0])
        if cube.dtype.kind != "f":
            same(imgops.read("a.fits")[..., 0], cube)


def test_a_packed_image_keeps_its_blank_and_its_own_cards_only():
    packed = fits.CompImageHDU(np.int16([[7, 4]]), fits.Header({"BLANK": 7, "OBJECT": "M 31", "ZENITH": 3}))
    save_extensions(packed)
    assert header_of("a.fits").spec.parts == ()
    imgops.run("add", "a.fits", 1, output="out.fits")
    samples, header = load("out.fits")
    same(samples, np.float32([[np.nan, 5]]))
    assert list(header) == ["SIMPLE", "BITPIX", "NAXIS", "NAXIS1", "NAXIS2", "BLANK", "OBJECT", "ZENITH"]


@pytest.mark.parametrize("compression", ["BZIP2_1", "PLIO_1"])
def test_tiles_that_might_be_misread_are_refused_by_name(compression):
    save_extensions(fits.CompImageHDU(noise((5, 6), "uint16")))
    with pytest.raises(imgops.ReadError, match=f"{compression[:4]}.*funpack"):
        read_bytes(with_card(Path("a.fits").read_bytes(), "ZCMPTYPE", compression))


def test_only_tile_compression_needs_the_extra(monkeypatch):
    save_extensions(fits.CompImageHDU(GREY))
    save("plain.fits", GREY)
    monkeypatch.setitem(sys.modules, "astropy", None)
    same(imgops.read("plain.fits"), GREY)
    with pytest.raises(imgops.UsageError, match=r"imgops\[fits\]"):
        imgops.read("a.fits")


@settings(max_examples=60)
@given(
    st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("ab /=&.1T", max_size=30).map(str.rstrip)
    | st.text("ab '", max_size=30).map(str.rstrip)  # astropy misreads a quote before a slash
)
def test_cards_mean_what_astropy_takes_them_for(value):
    assert fits.Card.fromstring(cards.build_card("KEY", value).text).value == value
    theirs = fits.Card("KEY", value, "a / comment = 5").image
    assert cards.parse_cards([theirs])[0].value == fits.Card.fromstring(theirs).value


def test_cards_carry_over_as_they_are_but_for_those_no_longer_true():
    stated = {"OBJECT": ("M 31", "it's near"), "HIERARCH ESO DET GAIN": 1.5, "NOTE": "long " * 30, "HISTORY": "dark"}
    save("a.fits", np.uint16([[100, 40000]]), stated | {"DATAMIN": 100, "DATAMAX": 40000}, checksum=True)
    imgops.run("multiply", "a.fits", 0.5, dtype="float32", output="out.fits")
    samples, header = load("out.fits")
    same(samples, np.float32([[50, 20000]]))
    original = fits.getheader("a.fits")
    assert [card.image for card in header.cards[5:]] == [
        original.cards[keyword].image for keyword in ("OBJECT", "ESO DET GAIN", "NOTE", "HISTORY")
    ]


def test_the_odd_cards_of_cameras_are_read_in_silence(capfd):
    save("a.fits", GREY, {"EXPTIME": 1, "OBSERVER": "Muller", "GAIN": 1})
    data = Path("a.fits").read_bytes().replace(b"Muller", b"M\xfcller")
    data = data.replace(cards.build_card("EXPTIME", 1).text.encode(), b"EXPTIME = 1.5d1/s".ljust(80))
    Path("a.fits").write_bytes(data.replace(cards.build_card("GAIN", 1).text.encode(), b"GAIN    = high".ljust(80)))
    assert header_of("a.fits").metadata.exposure == 15
    same(imgops.read("a.fits"), GREY)
    assert capfd.readouterr() == ("", "")


SPECTRAL = {"WCSAXES": 4, "CTYPE1": "RA---SIN", "PC1_1": 1.0, "PC3_3": 1.0, "PC1_3": 0.0, "PC4_4": 1.0, "PV3_1": 2.0}
SPECTRAL |= {"CTYPE3": "FREQ", "CRVAL3": 100.0, "CDELT3": 5.0, "CRPIX3": 2.0, "CRVAL3A": 7.0, "CTYPE4": "STOKES"}


def own_cards(name):
    header = load(name)[1]
    return {keyword: header[keyword] for keyword in list(header)[3 + header["NAXIS"] :]}


def test_a_result_keeps_every_axis_and_its_cards():
    cube = save("a.fits", noise((1, 5, 2, 2), "int16"), SPECTRAL)
    imgops.run("add", "a.fits", 0, output="out.fits")
    same(load("out.fits")[0], cube)
    assert own_cards("out.fits") == SPECTRAL
    cube = save("a.fits", noise((2, 3, 2, 2), "int16"))
    imgops.run("add", "a.fits", 0, output="out.fits", overwrite=True)
    same(load("out.fits")[0], cube)


def test_a_removed_axis_takes_its_cards_along_and_the_next_moves_up():
    cube = save("a.fits", noise((1, 5, 2, 2), "int16"), SPECTRAL)
    imgops.run("add", "a.fits", 0, page=2, output="out.fits")
    same(load("out.fits")[0], cube[:, 2])
    assert own_cards("out.fits") == {"CTYPE1": "RA---SIN", "PC1_1": 1.0, "PC3_3": 1.0, "CTYPE3": "STOKES"}


def test_a_narrowed_axis_keeps_its_coordinates_only_for_a_run_of_planes():
    save("a.fits", noise((1, 5, 2, 2), "int16"), SPECTRAL)
    a, samples = header_of("a.fits"), samples_of("a.fits")
    write_result("out.fits", a, samples[3:], kept={"page": (3, 4)})
    assert own_cards("out.fits") == SPECTRAL | {"CRPIX3": -1.0, "CRPIX3A": -3.0}
    write_result("out.fits", a, samples[::-1], kept={"page": (4, 3, 2, 1, 0)})
    assert own_cards("out.fits") == {"CTYPE1": "RA---SIN", "PC1_1": 1.0, "PC4_4": 1.0, "CTYPE4": "STOKES"}


def test_combined_frames_keep_the_cards_they_agree_on_and_a_sum_totals_the_exposure():
    save("a.fits", GREY, {"OBJECT": "M 31", "GAIN": 2, "EXPTIME": 30, "EXPOSURE": 30, "CCD-TEMP": -10, "FOCUS": 7})
    save("b.fits", GREY, {"GAIN": (2.0, "the same"), "OBJECT": "M 31", "EXPTIME": 12.5, "CCD-TEMP": -9})
    a, samples, others = header_of("a.fits"), samples_of("a.fits"), [header_of("b.fits").metadata]
    write_result("out.fits", a, samples, other_metadata=others)
    assert own_cards("out.fits") == {"OBJECT": "M 31", "GAIN": 2}
    write_result("out.fits", a, samples, other_metadata=others, is_sum_of_frames=True)
    assert own_cards("out.fits") == {"OBJECT": "M 31", "GAIN": 2, "EXPTIME": 42.5}


@pytest.mark.parametrize(("stated", "seconds"), [({}, 120), ({"CTYPE3": "WAVE"}, 30)])
def test_the_sum_of_a_cube_totals_the_exposure_unless_its_planes_are_spectral(stated, seconds):
    save("a.fits", noise((4, 2, 2)), stated | {"EXPTIME": 30})
    write_result("out.fits", header_of("a.fits"), samples_of("a.fits")[:1], kept={"page": ()}, is_sum_of_frames=True)
    assert own_cards("out.fits") == {"EXPTIME": seconds}


def test_row_order_is_stated_and_not_applied():
    save("a.fits", GREY, {"ROWORDER": "BOTTOM-UP"})
    assert header_of("a.fits").spec.placement.row_order == "bottom-up"
    same(imgops.read("a.fits"), GREY)


def test_three_planes_are_rgb_unless_they_are_named_otherwise():
    cube = save("a.fits", noise((3, 5, 6)))
    assert header_of("a.fits").spec.channels_are_pages
    same(imgops.read("a.fits"), np.moveaxis(cube, 0, -1))
    same(imgops.read("a.fits", page=2), cube[2])
    write_result("out.fits", header_of("a.fits"), samples_of("a.fits"))
    same(load("out.fits")[0], cube)
    assert own_cards("out.fits") == {}
    save("a.fits", cube, {"CTYPE3": "WAVE"})
    same(imgops.read("a.fits"), cube[..., None])


@settings(max_examples=40)
@given(st.tuples(*[st.integers(1, 3)] * 4), st.booleans(), st.booleans())
def test_axes_and_channels_read_back(lengths, named, bands):
    *outer, channels = lengths
    samples = noise((np.prod(outer), 2, 2, channels))
    axes = tuple((name, length) for name, length in zip("ptz", outer, strict=True) if length > 1 and named)
    names = ("DAPI", "GFP", "it's red")[:channels] if named else ()
    spec = ImageSpec(samples.shape, "uint8", named_axes=axes, channel_names=names)
    write_result("out.fits", Header("a", spec, metadata=Metadata(has_data_channels=bands)), samples)
    back = header_of("out.fits")
    assert (back.spec.named_axes, back.spec.channel_names) == (axes, names)
    assert channels == 1 or header_of("out.fits", page=1).spec.channel_names == ()
    assert channels != 3 or back.metadata.has_data_channels == bands
    same(samples_of("out.fits"), samples)
    same(load("out.fits")[0].ravel(), np.moveaxis(samples, -1, 1).ravel())


def test_extensions_of_one_name_are_the_pages_of_one_part():
    first, second = (fits.ImageHDU(GREY + n, fits.Header({"CHIP": n, "GAIN": 2}), "SCI") for n in (0, 1))
    table = fits.BinTableHDU.from_columns([fits.Column("a", "J", array=[1])], name="STARS")
    save_extensions(
        first, fits.ImageHDU(np.float32([[5]]), name="ERR"), table, second, primary={"OBJECT": "M 31", "GAIN": 9}
    )
    assert header_of("a.fits").spec.parts == ("SCI", "ERR")
    assert header_of("a.fits", **part("err", "0")).spec.parts == ("ERR", "SCI")
    same(samples_of("a.fits", **part("SCI"))[..., 0], np.stack([GREY, GREY + 1]))
    for options in (part("ERR"), {"page": 1}):
        assert header_of("a.fits", **options).spec.parts == ("ERR",)
        same(samples_of("a.fits", **options).ravel(), np.float32([5]))
    same(samples_of("a.fits", page=1, **part("SCI"))[0, ..., 0], GREY + 1)
    with pytest.raises(imgops.OperandError, match="--select"):
        header_of("a.fits", **part("STARS"))
    write_result("out.fits", header_of("a.fits", **part("SCI")), samples_of("a.fits", **part("SCI")))
    assert own_cards("out.fits") == {"OBJECT": "M 31", "GAIN": 2, "EXTNAME": "SCI", "CTYPE3": "HDU"}


def test_an_image_without_a_name_is_a_part_only_beside_named_ones():
    for name, parts, pages in [(None, (), 2), ("MASK", ("PRIMARY", "MASK"), 1)]:
        fits.HDUList([fits.PrimaryHDU(GREY), fits.ImageHDU(GREY, name=name)]).writeto("a.fits", overwrite=True)
        spec = header_of("a.fits").spec
        assert (spec.parts, spec.shape[0]) == (parts, pages)


def test_pages_that_differ_need_picking_and_tables_are_refused():
    save_extensions(fits.ImageHDU(GREY), fits.ImageHDU(GREY[:2]))
    with pytest.raises(imgops.ReadError, match="--page 0 to 1"):
        imgops.read("a.fits")
    same(imgops.read("a.fits", page=1), GREY[:2])
    save_extensions(fits.BinTableHDU.from_columns([fits.Column("a", "J", array=[1])]))
    with pytest.raises(imgops.ReadError, match="table"):
        imgops.read("a.fits")


def test_a_large_frame_streams():
    save("a.fits", np.zeros((2000, 2000), "uint16"), checksum=True)
    header_of("a.fits")
    tracemalloc.start()
    with closing(formats.open_source(InputFile("a.fits", "a.fits"), ReadOptions(max_pixels=1))) as source:
        opening = tracemalloc.get_traced_memory()[1]
        rows = source.reader()((slice(0, 1), slice(1000, 1010), slice(0, 2000), slice(0, 1)))
    reading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.is_streamed and not rows.any()
    assert opening < 500_000 and reading < 5_000_000


@pytest.mark.parametrize("kind", ["plain", "tiles", "gzip"])
def test_a_cut_file_is_an_error(kind):
    save_extensions(fits.ImageHDU(GREY), (fits.CompImageHDU if kind == "tiles" else fits.ImageHDU)(GREY))
    data = Path("a.fits").read_bytes()
    data = gzip.compress(data) if kind == "gzip" else data
    assert read_bytes(data).shape == (2, 5, 6, 1)
    sizes = range(len(data) - 1, 0, -5) if kind == "gzip" else [*range(10, 5800, 97), *range(8641, 11570, 97)]
    for size in sizes:
        with pytest.raises(imgops.ReadError):
            read_bytes(data[:size])


def test_a_changed_sample_is_noticed_by_datasum():
    save("a.fits", np.int16([[1, 2, 3]]), checksum=True)
    data = Path("a.fits").read_bytes()
    same(read_bytes(data[:2886]).ravel(), np.int16([1, 2, 3]))  # many cameras write no padding
    with pytest.raises(imgops.ReadError, match="DATASUM"):
        read_bytes(data[:2885] + b"\4" + data[2886:])


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("NAXIS", 10**12),
        ("NAXIS1", -1),
        ("NAXIS1", 10**18),
        ("BITPIX", 12),
        ("ZNAXIS3", 10**9),
        ("ZTILE1", 0),
        ("ZNAXIS1", 2**40),
    ],
)
def test_an_absurd_header_is_refused_on_opening(keyword, value):
    save_extensions(fits.CompImageHDU(np.zeros((2, 1, 1), "int16")))
    with pytest.raises(imgops.ReadError):
        formats.open_bytes(with_card(Path("a.fits").read_bytes(), keyword, value), "x.fits", ReadOptions())


def test_a_gzipped_file_is_inflated_no_further_than_its_headers_allow():
    save("a.fits.gz", GREY)
    same(imgops.read("a.fits.gz"), GREY)
    data = gzip.decompress(Path("a.fits.gz").read_bytes())
    zeros = gzip.compress(bytes(1 << 20)) * 4000
    for start, cause in [
        (data, "follow its last HDU"),
        (with_card(data, "NAXIS1", 10**9), "--max-pixels"),
        (data[:80], "cards"),
    ]:
        with pytest.raises(imgops.ReadError, match=cause):
            read_bytes(gzip.compress(start) + zeros)
