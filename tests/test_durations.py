"""How long each frame of an APNG, GIF or WebP is shown."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import cli, png_chunk
from support_photo import source_of

import imgops

EXTENSIONS = ["png", "gif", "webp"]
COLOURS = [(200, 0, 0), (0, 200, 0), (0, 0, 200)]


def animate(name, milliseconds, **options):
    first, *others = (Image.fromarray(np.full((4, 6, 3), colour, np.uint8)) for colour in COLOURS)
    first.save(name, save_all=True, append_images=others, duration=milliseconds, lossless=True, **options)
    return name


def durations_of(name, **options):
    return source_of(Path(name).read_bytes(), **options).header.metadata.durations


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_equal_frames_with_other_durations_differ(extension):
    a, b = animate(f"a.{extension}", [100, 40, 3000]), animate(f"b.{extension}", [100, 500, 3000])
    assert durations_of(a) == (0.1, 0.04, 3)
    done = cli(f"compare {a} {b}", code=1)
    assert f"{a} shows frame 1 for 40 ms but {b} for 500 ms" in done.text + done.stderr
    assert imgops.verdict(a, b, ignore_metadata="spacing").equal


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_only_the_durations_of_the_picked_frames_count(extension):
    a, b = animate(f"a.{extension}", [100, 40, 70]), animate(f"b.{extension}", [500, 40, 70])
    assert imgops.verdict(a, b, select="page=1:3").equal
    assert not imgops.verdict(a, b, select="page=0:2").equal
    assert imgops.verdict(a, b, page=0).equal  # a still image is shown for no set time
    assert durations_of(a, page=1) == ()


@pytest.mark.parametrize("extension", ["gif", "webp"])
def test_one_animation_in_two_formats_agrees(extension):
    a = animate("a.png", [100, 40, 70])
    assert imgops.verdict(a, animate(f"b.{extension}", [100, 40, 70])).equal
    assert not imgops.verdict(a, animate(f"c.{extension}", [100, 40, 80])).equal


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_an_animation_without_timing_agrees_with_any(extension):
    assert imgops.verdict(animate(f"a.{extension}", 0), animate("b.png", [100, 40, 70])).equal


def test_an_avif_sequence_has_durations():
    a, b = animate("a.avif", [100, 100, 3000]), animate("b.avif", [100, 500, 3000])
    assert durations_of(a) == (0.1, 0.1, 3)
    assert "frame 1 for 100 ms but b.avif for 500 ms" in imgops.verdict(a, b).message


def test_a_gif_frame_without_a_delay_does_not_take_the_last_ones():
    data = Path(animate("a.gif", [100, 40, 70])).read_bytes()
    control = data.index(b"\x21\xf9\x04", data.index(b"\x21\xf9\x04") + 1)  # the second frame's, of 8 bytes
    Path("a.gif").write_bytes(data[:control] + data[control + 8 :])
    assert durations_of("a.gif") == (0.1, 0, 0.07)


def test_an_apngs_still_picture_has_no_duration():
    assert durations_of(animate("a.png", [40, 70], default_image=True)) == (0, 0.04, 0.07)


def test_an_apngs_denominator_of_zero_means_hundredths():
    data = Path(animate("a.png", [100, 40, 70])).read_bytes()
    start = data.index(b"fcTL") + 4
    control = data[start : start + 26]
    changed = control[:20] + struct.pack(">HH", 25, 0) + control[24:]
    Path("a.png").write_bytes(data.replace(png_chunk(b"fcTL", control), png_chunk(b"fcTL", changed)))
    assert durations_of("a.png") == (0.25, 0.04, 0.07)


def test_arithmetic_takes_any_durations_and_its_result_states_none():
    a, b = animate("a.gif", [100, 40, 70]), animate("b.webp", 500)
    imgops.run("absdiff", a, b, output="stack.tif")
    imgops.run("absdiff", a, b, output="page.webp", page=1)
    assert durations_of("stack.tif") == durations_of("page.webp") == ()
    assert "100 ms, 40 ms, 70 ms" in cli("info a.gif").text
