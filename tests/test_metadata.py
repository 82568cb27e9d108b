"""EXIF, XMP and colour spaces, and that reading them leaves the host program alone."""

import contextlib
import io
import itertools
import logging
import threading
import warnings

import imagecodecs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFile
from support import noise, same, save
from support_photo import decode, encode, exif_of, read_bytes, source_of

import imgops
from imgops.core.header import Metadata
from imgops.io.formats.shared.codec_warnings import suppress_warnings
from imgops.io.metadata import exif
from imgops.io.metadata.colour_space import chunks_from_gamma, describe_colour_mismatch
from imgops.io.metadata.exif_xmp import build_exif_block, build_xmp_packet, merge_exif

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ADOBE = imagecodecs.cms_profile("adobergb")
CAMERA, GPS = 0x8769, 0x8825
XMP = '<rdf:Description{} xmp:Label="Grün"/>'


@pytest.mark.parametrize("source", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("output", ["png", "jpg", "tif", "webp"])
def test_what_is_still_true_carries_over(source, output):
    text = "© Müller".encode()
    tags = {33432: text, 274: 3, 282: 300, 283: 150, CAMERA: {0x9003: "2020:01:02", 0xA002: 14}, GPS: {1: "N"}}
    save("in.png", noise(), exif=exif_of(tags))
    with Image.open("in.png") as image:
        image.getexif()[33432] = text
        image.save(f"a.{source}", dpi=(300, 150), icc_profile=SRGB, exif=image.getexif())
    imgops.run("add", f"a.{source}", 1, output=f"out.{output}")
    with Image.open(f"out.{output}") as out:
        found = out.getexif()
        assert found[33432].encode("latin-1") == text and found.get(274, 1) == 1
        assert (found.get_ifd(CAMERA), found.get_ifd(GPS)) == ({0x9003: "2020:01:02"}, {1: "N"})
        assert out.info["icc_profile"] == SRGB
        dpi = out.info.get("dpi") or (found[282], found[283])
        assert [float(dots) for dots in dpi] == pytest.approx([300, 150], abs=0.1)


@pytest.mark.parametrize("output", ["png", "jpg", "tif", "webp"])
def test_strip_leaves_no_position_in_exif_or_xmp_but_keeps_the_colour_space(output):
    xmp = XMP.format(' exif:GPSLatitude="48,51.5N"').encode()
    save("a.jpg", noise(), exif=exif_of({GPS: {1: "N"}}), xmp=xmp, icc_profile=SRGB)
    imgops.run("add", "a.jpg", 1, output=f"kept.{output}")
    imgops.run("add", "a.jpg", 1, output=f"stripped.{output}", strip=True)
    with Image.open(f"kept.{output}") as kept, Image.open(f"stripped.{output}") as stripped:
        assert (kept.info["xmp"], kept.getexif().get_ifd(GPS)) == (xmp, {1: "N"})
        assert (stripped.info.get("xmp"), stripped.getexif().get_ifd(GPS)) == (None, {})
        assert stripped.info["icc_profile"] == SRGB


def test_xmp_goes_through_every_format_less_its_spent_orientation():
    save("0.jpg", noise(), exif=exif_of({274: 6}), xmp=XMP.format(' tiff:Orientation="6"').encode())
    names = ["0.jpg", "1.png", "2.webp", "3.tif", "4.jpg"]
    for source, output in itertools.pairwise(names):
        imgops.run("add", source, 0, output=output)
        with Image.open(output) as out:
            assert out.info["xmp"] == XMP.format("").encode()


@pytest.mark.parametrize("stated", [b" tiff:Orientation='6'", b"<tiff:Orientation>6</tiff:Orientation>"])
def test_xmp_keeps_an_orientation_that_is_yet_to_be_applied(stated):
    assert [build_xmp_packet(Metadata(xmp=b"a" + stated, orientation=n)) for n in (6, 1)] == [b"a" + stated, b"a"]


def test_exif_keeps_what_describes_the_picture_and_not_its_old_size():
    save("a.jpg", noise(), exif=exif_of({256: 999, 270: "A harbour", 18246: 5}))
    imgops.run("add", "a.jpg", 0, output="out.png")
    with Image.open("out.png") as out:
        assert dict(out.getexif()) == {270: "A harbour", 18246: 5}


numbers = st.lists(st.integers(0, 65535), min_size=2, max_size=2)
directories = st.dictionaries(
    st.integers(1, 999),
    st.builds(lambda kind, n: exif.ExifTag.from_numbers(kind, *n), st.sampled_from([3, 4, 5, 12]), numbers),
    max_size=3,
)


@given(directories, directories, directories, directories, st.sampled_from("<>"))
def test_an_exif_block_reads_back(main, camera, gps, interoperability, order):
    tags = exif.Exif(main, camera, gps, interoperability, order)
    assert exif.parse_block(exif.pack_block(tags)) == tags


@given(st.integers(0, 200), st.binary(max_size=4), st.integers(0, 200))
def test_broken_exif_still_gives_a_block(place, junk, size):
    block = exif_of({274: 6, 282: 72, 283: 72, 271: "Maker", CAMERA: {0x9003: "2020:01:02"}, GPS: {1: "N"}}).tobytes()
    metadata = merge_exif(Metadata(), b"E" + (block[:place] + junk + block[place + len(junk) :])[1:size])
    assert merge_exif(Metadata(), build_exif_block(metadata)).orientation == metadata.orientation


def test_a_grey_profile_does_not_go_onto_a_colour_result():
    save("grey.png", noise((10, 14)), icc_profile=b"\0" * 16 + b"GRAY" + b"\0" * 200)
    save("rgb.png", noise())
    imgops.run("add", "grey.png", "rgb.png", output="out.png")
    assert "icc_profile" not in Image.open("out.png").info


def test_which_colour_spaces_agree():
    def chunks(**bodies):
        return tuple((kind.encode(), body) for kind, body in bodies.items())

    linear = (100000).to_bytes(4)
    by_camera = exif.pack_block(exif.Exif({}, {}, {}, {1: exif.ExifTag(2, 4, b"R03\0")}))
    spaces = {
        "sRGB": [
            Metadata(icc=SRGB),
            Metadata(icc=SRGB, png_colour=chunks(gAMA=linear)),
            Metadata(png_colour=chunks(gAMA=linear, sRGB=b"\0")),
            Metadata(png_colour=chunks(gAMA=(45455).to_bytes(4))),
            Metadata(icc=ADOBE, png_colour=chunks(cICP=b"\1\x0d\0\1")),
        ],
        "Adobe": [
            Metadata(icc=ADOBE),
            Metadata(png_colour=chunks_from_gamma(2.2, (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06))),
            merge_exif(Metadata(), by_camera),
        ],
        "linear": [
            Metadata(png_colour=chunks(gAMA=linear)),
            Metadata(png_colour=chunks(cICP=b"\1\x08\0\1")),
            Metadata(icc=imagecodecs.cms_profile("gray", gamma=1.0)),
        ],
        "P3": [Metadata(png_colour=chunks(cICP=b"\x0c\x0d\0\1"))],
        "PQ": [Metadata(png_colour=chunks(cICP=b"\x09\x10\0\1"))],
    }
    every = [(name, each) for name, spellings in spaces.items() for each in spellings]
    for name, a in every:
        assert [not describe_colour_mismatch(a, b) for _, b in every] == [name == other for other, _ in every]
        assert not describe_colour_mismatch(a, Metadata()) and not describe_colour_mismatch(
            a, Metadata(icc=b"unusable")
        )
    assert describe_colour_mismatch(spaces["sRGB"][2], spaces["linear"][0]) == "sRGB against gamma 1"


def test_only_the_calling_threads_warnings_and_logs_are_held_back(caplog):
    def complain(text):
        warnings.warn(text, stacklevel=1)
        logging.getLogger("tifffile").warning(text)

    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        with suppress_warnings():
            complain("mine")
            other = threading.Thread(target=complain, args=["theirs"])
            other.start()
            other.join()
        assert warnings.filters == filters
    assert [str(each.message) for each in seen] == caplog.messages == ["theirs"]


def test_the_hosts_settings_for_pillow_do_not_apply(monkeypatch):
    bmp, gif = (encode(noise((40, 40)), kind) for kind in ("BMP", "GIF"))
    expected, broken = decode(bmp), gif[:-300] + b"\xff" * 30 + gif[-270:]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with contextlib.closing(Image.open(io.BytesIO(broken))) as image:
        image.load()
    with pytest.raises(imgops.ReadError, match="damaged"):
        read_bytes(broken)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    same(read_bytes(bmp), expected)
    assert source_of(gif).header.spec.shape[1:3] == (40, 40)
