"""A file that imgops cannot read is named by its format, with advice that works, and is not called damaged."""

import gzip
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import cli, noise, same, save
from support_photo import box, encode

import imgops
from imgops.io.formats.unreadable import describe_unreadable

RGB = noise((16, 16, 3))
HDF5 = b"\x89HDF\r\n\x1a\n"
NIFTI = (348).to_bytes(4, "little").ljust(344, b"\0") + b"n+1\0"
SVG = b'<?xml version="1.0"?>\n<!-- drawn -->\n<!DOCTYPE svg PUBLIC "a" "b">\n<svg width="1"/>'
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


def message_for(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(imgops.ReadError) as refusal:
        imgops.read(name)
    return str(refusal.value)


@pytest.mark.parametrize(
    ("name", "content", "title"),
    [
        ("IM0001", encode(RGB, "PPM")[2:130] + b"DICM", "DICOM"),
        ("old.dcm", b"\x08\0\x05\0", "DICOM"),
        ("x.nii", NIFTI, "NIfTI"),
        ("x.nii.gz", gzip.compress(NIFTI), "NIfTI"),
        ("x.map", bytes(208) + b"MAP DD\0\0", "MRC"),
        ("x.nd2", b"\xda\xce\xbe\x0a\x20\0\0\0", "Nikon ND2"),
        ("x.czi", b"ZISRAWFILE" + bytes(6), "Zeiss CZI"),
        ("x.lif", b"\x70\0\0\0\x19\0\0\0\x2a\x0a\0\0\0" + "<LMSData/>".encode("utf-16-le"), "Leica LIF"),
        ("x.SPE", bytes(4100), "Princeton Instruments SPE"),
        ("x.xisf", b"XISF0100" + bytes(8), "XISF"),
        ("x.h5", HDF5, "HDF5"),
        ("x.ims", HDF5, "Imaris"),
        ("x.hdr", b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n", "Radiance HDR"),
        ("x.hdr", b"ENVI\nsamples = 4\n", "ENVI"),
        ("x.dpx", b"XPDS\0\x20\0\0", "DPX"),
        ("x.psb", b"8BPS\0\2", "Photoshop"),
        ("x.raf", b"FUJIFILMCCD-RAW ", "camera raw"),
        ("x.svg", SVG, "SVG"),
        ("x.png", box(b"ftyp", b"isom", bytes(4), b"mp41"), "MP4 video"),
        ("x.mov", box(b"ftyp", b"qt  "), "MOV video"),
        ("x.tga", encode(RGB, "TGA"), "TGA"),
        *[(f"x.{kind.lower()}", encode(RGB, kind), kind) for kind in ("QOI", "DDS", "ICO", "PCX", "SGI", "PDF")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_format_is_named(name, content, title):
    message = message_for(name, content)
    assert message.startswith(f"{name}: {title} is not supported; ") and "damaged" not in message


def test_a_readable_or_unknown_format_is_not_described():
    assert describe_unreadable("x.tga", encode(RGB, "PNG")) is None
    assert describe_unreadable("x.html", b"<!DOCTYPE html><html><svg/></html>") is None
    assert describe_unreadable("x.ts", b"Good morning") is None
    assert describe_unreadable("x.spe", b"$SPEC_ID:\r\na gamma spectrum") is None


def test_only_a_file_that_is_named_as_an_image_may_be_damaged():
    assert "damaged" not in message_for("x.xyz", bytes(99))
    assert "is text" in message_for("x.png", b"<html>404 Not Found</html>")
    assert "gunzip" in message_for("x.png.gz", gzip.compress(encode(RGB, "PNG")))
    assert "--raw" in message_for("x.bin", b"\0\0\1\0\1\0")
    assert "damaged or misnamed" in message_for("x.png", bytes(99))


def test_a_folder_still_passes_over_videos_and_documents():
    save("in/a.png", RGB)
    Path("in/b.mp4").write_bytes(box(b"ftyp", b"isom"))
    Path("in/c.pdf").write_bytes(encode(RGB, "PDF"))
    assert "ignored 2 files" in cli("add in 0 -o out").text


def bright_y4m(level):
    """A video of one frame that has no zero byte."""
    return b"YUV4MPEG2 W16 H16 F25:1 Cmono\nFRAME\n" + bytes([level]) * 256


def compare_folders(name, in_a, in_b, flags="", code=0):
    """Compare two folders that have one equal image and this file, and return what is printed."""
    for side, content in (("a", in_a), ("b", in_b)):
        save(f"{side}/same.png", RGB)
        if content:
            Path(side, name).write_bytes(content)
    done = cli(f"compare a b {flags}", code=code)
    return done.stderr + done.text


@pytest.mark.parametrize(
    ("name", "content", "title", "converter"),
    [
        ("x.y4m", bright_y4m(100), "Y4M video", "ffmpeg -i a/x.y4m"),
        ("x.dpx", b"XPDS\0\x20\0\0", "DPX", "oiiotool a/x.dpx"),
        ("x.nii.gz", gzip.compress(NIFTI), "NIfTI", "bfconvert a/x.nii.gz"),
        ("x.h5", HDF5, "HDF5", "h5py"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("has_copy", [True, False])
def test_a_changed_file_in_a_compared_folder_is_named_with_its_converter(name, content, title, converter, has_copy):
    printed = compare_folders(name, content, has_copy and content + b"!", code=2)
    assert title in printed and converter in printed and "--exclude" in printed
    cli(f"compare a b --exclude {name}")


def test_an_unchanged_binary_file_and_a_changed_text_pass():
    compare_folders("x.y4m", bright_y4m(100), bright_y4m(100))
    compare_folders("x.svg", SVG, SVG + b"\n")
    compare_folders("x.spe", b"$SPEC_ID: one", b"$SPEC_ID: two")


def test_a_dump_that_starts_like_an_icon_is_still_offered_raw():
    assert "--raw" in compare_folders("x.raw", b"\0\0\1\0\1\0", b"\0\0\1\0\2\0", code=2)


@needs_ffmpeg
def test_the_advice_for_a_compared_folder_gives_a_verdict():
    printed = compare_folders("x.y4m", bright_y4m(100), bright_y4m(200), code=2)
    command = printed[printed.index("ffmpeg -") :].splitlines()[0]
    for side in "ab":
        words = shlex.split(command.replace("a/x", f"{side}/x"))
        subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert "x.y4m.pngs" in cli("compare a b --exclude x.y4m", code=1).text


def follow_advice(name):
    """Run the command at the end of the refusal, and return the name of what it wrote."""
    message = message_for(name, Path(name).read_bytes())
    command = shlex.split(message[message.index("ffmpeg -") :])
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return command[-1]


@needs_ffmpeg
@pytest.mark.parametrize("name", ["x.tga", "it's 12:00.qoi", "x.sgi", "my%20dog.tga"])
def test_the_advice_for_a_still_gives_its_samples(name):
    save(name, RGB)
    same(imgops.read(follow_advice(name)), RGB)


@needs_ffmpeg
def test_the_advice_for_jpeg_ls_gives_its_samples():
    command = "ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 16x16 -i - -c:v jpegls x.jpg"
    subprocess.run(command.split(), input=RGB.tobytes(), check=True)
    same(imgops.read(follow_advice("x.jpg")), RGB)


@needs_ffmpeg
@pytest.mark.parametrize("extension", ["mov", "mkv", "avi"])
def test_the_advice_for_a_video_gives_its_frames(extension):
    frames = np.stack([RGB, ~RGB, RGB[::-1]])
    command = f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 16x16 -i - -c:v png x.{extension}"
    subprocess.run(command.split(), input=frames.tobytes(), check=True)
    same(imgops.read(follow_advice(f"x.{extension}")), frames)
