"""A JPEG 2000 that lacks tiles is damaged, and one that was cut to a rate is a lossy mask."""

import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli, noise, same, save
from support_photo import decode, encode, read_bytes, source_of

import imgops

GREY = noise((64, 96))
DISC = np.hypot(*np.ogrid[-30:34, -40:56]) < 21
END = b"\xff\xd9"


def codestream(samples, **options):
    return encode(samples, "JPEG2000", no_jp2=True, **options)


def split(data):
    """The main header and each tile part, found by the marker that starts a part."""
    return re.split(rb"(?=\xff\x90\0\x0a)", data.removesuffix(END))


def test_every_missing_tile_is_damage():
    header, *tiles = split(codestream(GREY, tile_size=(32, 32)))
    assert len(tiles) == 6
    same(read_bytes(b"".join([header, *reversed(tiles), END])), GREY)
    for missing in range(6):
        with pytest.raises(imgops.ReadError, match=r"damaged.*5 of its 6 tiles"):
            read_bytes(b"".join([header, *tiles[:missing], *tiles[missing + 1 :], END]))


def in_parts(samples, counted):
    """A main header and one tile part for each resolution. The PLT segment says how long each packet is."""
    header, tile = split(codestream(samples, num_resolutions=3, plt=True))
    start = tile.index(b"\xff\x93") + 2
    parts = []
    for number, digits in enumerate(re.findall(rb"[\x80-\xff]*[\0-\x7f]", tile[17 : start - 2])):
        length = sum((digit & 127) << 7 * place for place, digit in enumerate(reversed(digits)))
        marker = struct.pack(">HHHIBBH", 0xFF90, 10, 0, 14 + length, number, 3 * counted, 0xFF93)
        parts.append(marker + tile[start : start + length])
        start += length
    return header, parts


@pytest.mark.parametrize("counted", [True, False])
def test_every_missing_tile_part_is_damage(counted):
    header, parts = in_parts(GREY, counted)
    assert len(parts) == 3
    same(read_bytes(b"".join([header, *parts, END])), GREY)
    for missing in range(3):
        with pytest.raises(imgops.ReadError, match="damaged"):
            read_bytes(b"".join([header, *parts[:missing], *parts[missing + 1 :], END]))


def test_a_last_part_need_not_state_its_length_but_must_be_whole():
    header, parts = in_parts(GREY, counted=False)
    start = parts[0][:6] + bytes(4) + b"\0\1\xff\x93"
    packets = [part[14:] for part in parts]
    same(read_bytes(b"".join([header, start, *packets, END])), GREY)
    with pytest.raises(imgops.ReadError, match="packets are missing"):
        read_bytes(b"".join([header, start, *packets[:2], END]))


def test_a_header_that_claims_more_tiles_than_were_written():
    data = bytearray(codestream(GREY))
    struct.pack_into(">I", data, 12, 3 * 64)  # the height; a tile's stays 64
    with pytest.raises(imgops.ReadError, match="1 of its 3 tiles"):
        read_bytes(data)


LAYOUTS = st.fixed_dictionaries(
    {"progression": st.sampled_from(["LRCP", "RLCP", "RPCL", "PCRL", "CPRL"]), "num_resolutions": st.integers(1, 4)},
    optional={
        "tile_size": st.sampled_from([(32, 32), (50, 41)]),
        "codeblock_size": st.sampled_from([(16, 16), (8, 32)]),
        "precinct_size": st.sampled_from([(32, 32), (64, 32)]),
    },
)


@settings(max_examples=60)
@given(LAYOUTS, st.booleans(), st.sampled_from([[0], [30, 8, 0], [2], [6, 3]]))
def test_a_reversible_file_is_lossy_just_if_it_lost_something(layout, coloured, rates):
    samples = noise((64, 96, 3)) if coloured else GREY
    data = codestream(samples, quality_mode="rates", quality_layers=rates, **layout)
    assert source_of(data, mask=True).header.spec.lossy == (not np.array_equal(decode(data), samples))


@pytest.mark.parametrize("writer", [codestream, lambda samples: imagecodecs.htj2k_encode(samples, reversible=True)])
def test_lossless_labels_are_on_from_1(writer):
    labels = np.uint8(DISC)
    labels[0, 0] = 200
    Path("labels.j2k").write_bytes(writer(labels))
    same(imgops.multiply(GREY, "labels.j2k", mask=True), GREY * (labels > 0))
    save("a.png", GREY)
    save("b.png", np.where(labels, ~GREY, GREY))
    cli("compare a.png b.png --ignore labels.j2k")


@pytest.mark.parametrize("options", [{"quality_mode": "rates", "quality_layers": [25]}, {"irreversible": True}])
def test_the_noise_of_a_lossy_mask_is_off(options):
    Path("mask.j2k").write_bytes(data := codestream(DISC * np.uint8(255), **options))
    assert "irreversible" in options or decode(data)[~DISC].any()
    assert source_of(data, mask=True).header.spec.lossy
    same(imgops.multiply(GREY, "mask.j2k", mask=True), GREY * (decode(data) >= 128))
