"""A JPEG whose pixels are whole is read like the clean file, and any other is an error."""

import re
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import noise, same
from support_photo import decode, encode, read_bytes, source_of

import imgops

SCAN, TABLES, END = b"\xff\xda", b"\xff\xc4", b"\xff\xd9"
RGB = noise((40, 64, 3))
GREYS = RGB[..., [0, 0, 0]]  # blocks without colour end in zeros that are codes
KINDS = {
    "baseline": {},
    "full chroma": {"subsampling": 0, "quality": 95},
    "restarts": {"restart_marker_blocks": 2},
    "progressive": {"progressive": True},
    "progressive restarts": {"progressive": True, "restart_marker_rows": 1},
}


def before_restarts(data, padding):
    scan = data.index(SCAN)
    return data[:scan] + re.sub(rb"(?=\xff[\xd0-\xd7])", padding, data[scan:])


ODDITIES = {
    "stray bytes": lambda data: data.replace(SCAN, b"\1\xff\0\xff\xff" + SCAN, 1),
    "zeros before restarts": lambda data: before_restarts(data, bytes(16)),
    "fill before restarts": lambda data: before_restarts(data, b"\xff" * 3),
    "padding before the end": lambda data: data[:-2] + bytes(300) + b"\xff" * 9 + END,
    "a comment before the end": lambda data: data[:-2] + bytes(30) + b"\xff\xfe\0\3!\xff" + END,
    "JFIF 2": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "no end": lambda data: data[:-2],
    "a trailer for the end": lambda data: data[:-2] + b"\0\0\1\x0aImage_UTC_Data1500000000000SEFT",
    "a video for the end": lambda data: data[:-2] + noise(3000).tobytes(),
    "a second picture for the end": lambda data: data[:-2] + b"\0\0\1\2\4\0\0\0name" + data,  # in Samsung's trailer
}


@pytest.mark.parametrize("oddity", ODDITIES)
@pytest.mark.parametrize("kind", KINDS)
def test_oddities_leave_the_pixels_whole(kind, oddity):
    for picture in (RGB, GREYS):
        clean = encode(picture, "JPEG", **KINDS[kind])
        same(read_bytes(ODDITIES[oddity](clean)), decode(clean))


def test_each_restart_interval_may_have_its_own_padding():
    clean, sizes = encode(GREYS, "JPEG", restart_marker_blocks=1, subsampling=1, quality=90), iter(noise(99) % 20)
    assert re.search(rb"[^\xff]\0\xff[\xd0-\xd7]", clean)
    same(read_bytes(before_restarts(clean, lambda _: bytes(int(next(sizes))))), decode(clean))


@pytest.mark.parametrize("padding", [2, 40])
def test_a_progressive_file_with_padding_before_only_some_restarts(padding):
    clean = encode(RGB, "JPEG", progressive=True, restart_marker_blocks=3, subsampling=0)
    same(read_bytes(clean.replace(b"\xff\xd1", bytes(padding) + b"\xff\xd1")), decode(clean))


def test_a_webcams_frame_without_huffman_tables_and_with_odd_scan_parameters():
    clean = encode(RGB, "JPEG")
    scan = clean.index(SCAN)
    frame = clean[: clean.index(TABLES)] + clean[scan : scan + 11] + bytes(3) + clean[scan + 14 :]
    same(read_bytes(frame.replace(b"JFIF", b"AVI1")), decode(clean))


def test_misnumbered_profile_segments_stay_in_order():
    profile = noise(70000).tobytes()
    data = re.sub(rb"(ICC_PROFILE\0)..", rb"\1\0\0", encode(RGB, "JPEG", icc_profile=profile))
    assert source_of(data).header.metadata.icc == profile
    same(read_bytes(data), decode(encode(RGB, "JPEG")))


@settings(max_examples=80)
@given(st.sampled_from(list(KINDS)), st.floats(0, 1), st.sampled_from([b"", END, bytes(9999), b"\xff" * 999]))
def test_a_cut_is_an_error_whatever_fills_it(kind, share, filling):
    data = encode(RGB, "JPEG", **KINDS[kind]).replace(b"JFIF\0\1", b"JFIF\0\2")
    start = data.index(SCAN)
    with pytest.raises(imgops.ReadError, match="damaged"):
        read_bytes(data[: start + int(share * (len(data) - 4 - start))] + filling)


def test_every_missing_progressive_scan_is_an_error():
    data = encode(RGB, "JPEG", progressive=True)
    scans = list(re.finditer(rb"\xff\xda.*?(?=\xff[\xc4\xda\xd9])", data, re.DOTALL))
    assert len(scans) == 10
    for scan in scans:
        with pytest.raises(imgops.ReadError, match="damaged"):
            read_bytes(data[: scan.start()] + data[scan.end() :])


@pytest.mark.parametrize("kind", KINDS)
def test_a_broken_scan_is_an_error_in_a_padded_file_too(kind):
    data = encode(RGB, "JPEG", **KINDS[kind])
    with pytest.raises(imgops.ReadError, match="damaged"):
        read_bytes(data[:-200] + b"\x55\x2a" * 80 + data[-200:-2] + bytes(40) + END)


def test_junk_before_the_end_marker_is_no_trailer():
    data = encode(RGB, "JPEG")
    with pytest.raises(imgops.ReadError, match="damaged"):
        read_bytes(data[:-20] + b"\x55\x2a" * 80 + b"\xff\x42" + END)


def test_a_subsampling_that_has_no_name():
    flat = np.full((8, 24, 3), 128, "uint8")
    data = bytearray(encode(flat, "JPEG"))
    data[data.index(b"\xff\xc0") + 11] = 0x31  # three blocks of luma, then one of each chroma
    # In the standard tables a block of mid grey is 001010 for luma and 0000 for chroma.
    data[data.index(SCAN) + 14 :] = int("001010" * 3 + "0000" * 2 + "111111", 2).to_bytes(4) + END
    same(read_bytes(data), flat)
    with pytest.raises(imgops.ReadError):
        read_bytes(data[:-3])


def test_cmyk():
    Image.new("CMYK", (8, 8), (255, 0, 51, 51)).save("x.jpg", quality=100)
    np.testing.assert_allclose(imgops.read("x.jpg")[0, 0], [0, 204, 163], atol=1)


@pytest.mark.parametrize("lossless", [False, True])
def test_12_bits(lossless):
    samples = noise((24, 24), "uint16") >> 4
    data = imagecodecs.jpeg8_encode(samples, None if lossless else 100, bitspersample=12, lossless=lossless)
    np.testing.assert_allclose(read_bytes(data), samples, atol=0 if lossless else 2)
    assert source_of(data).header.spec.lossy != lossless
    with pytest.raises(imgops.ReadError, match="end early"):
        read_bytes(data[:-100] + END)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (b"\xc5\0\x11\x08\0\x28", "hierarchical"),
        (b"\xf7\0\x11\x08\0\x28", "JPEG-LS"),
        (b"\xc0\0\x11\x08\0\0", "height"),
        (b"\xc0\0\x11\x08\xff\xff", "65500"),
    ],
)
def test_what_libjpeg_cannot_read_is_not_called_damaged(frame, cause):
    with pytest.raises(imgops.ReadError, match=f"{cause}.* not supported"):
        read_bytes(encode(RGB, "JPEG").replace(b"\xc0\0\x11\x08\0\x28", frame))


def claiming(data, side, marker=None):
    """The same file with a header that claims a square of this side, and perhaps another kind of coding."""
    data = bytearray(data)
    start = re.search(rb"\xff[\xc0-\xc3]\0", data).start()
    data[start + 1] = marker or data[start + 1]
    struct.pack_into(">HH", data, start + 5, side, side)
    return bytes(data)


def save_as_strip(name, data, side):
    layout = {"shape": (side, side, 3), "dtype": "uint8", "photometric": "ycbcr", "rowsperstrip": side}
    tifffile.imwrite(name, iter([data]), compression="jpeg", **layout)


CODINGS = {
    "baseline": lambda samples: encode(samples, "JPEG", optimize=True),
    "progressive": lambda samples: encode(samples, "JPEG", progressive=True),
    "12 bits": lambda samples: imagecodecs.jpeg8_encode(samples * np.uint16(16), bitspersample=12),
    "lossless": lambda samples: imagecodecs.jpeg8_encode(samples, lossless=True),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_a_size_that_the_bytes_cannot_hold_is_refused_before_decoding(coding):
    data = claiming(CODINGS[coding](RGB), 6000)
    save_as_strip("x.tif", data, 6000)
    for file in (data, "x.tif"):
        with pytest.raises(imgops.ReadError, match=r"damaged.*too short for the 6000×6000 pixels"):
            imgops.read(file)


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("shape", [(1001, 1203), (1001, 1203, 3)])
def test_a_blank_picture_with_the_shortest_codes_is_long_enough(coding, shape):
    assert not read_bytes(CODINGS[coding](np.zeros(shape, "uint8"))).any()


def test_a_huge_and_nearly_empty_arithmetic_jpeg_must_be_trusted():
    grey = encode(np.full((8, 8), 128, "uint8"), "JPEG")
    # An arithmetic scan without any bytes is read as zeros, which are codes for a picture of any size.
    data = claiming(grey[: grey.index(SCAN) + 10] + END, 4200, marker=0xC9)
    with pytest.raises(imgops.ReadError, match=f"blank or broken; if you trust the file, give --max-pixels {2**30}$"):
        read_bytes(data)
    assert read_bytes(data, max_pixels=2**30).shape == (4200, 4200)
    save_as_strip("x.tif", data, 4200)
    with pytest.raises(imgops.ReadError, match="claims 4200×4200 pixels"):
        imgops.read("x.tif")
