"""Files that declare fewer bits than their type holds."""

import math
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from support import cli, load, records, refused, same, save
from support_photo import box, exif_of, read_bytes, source_of

import imgops

u8, u16 = np.uint8, np.uint16
PHOTOS, MEASUREMENTS = ["avif", "heic", "jxl"], ["jp2", "jpg", "ppm"]
THIRDS = np.resize(u16([0, 1, 2, 3, 1]), (16, 24, 3))  # a third of white is whole in 8, 10, 12 and 16 bits
TEN_BITS, EIGHT_BITS, SIXTEEN_BITS = THIRDS * u16(341), u8(THIRDS * 85), THIRDS * u16(21845)


def deep(name, samples, bits=10, **options):
    """Write these values without loss, in a file that declares so many bits."""
    path, samples = Path(name), np.ascontiguousarray(samples)
    rows, columns, channels = samples.shape[-3:]
    if path.suffix == ".heic":
        exact = {"quality": -1, "chroma": 444, "matrix_coefficients": 0, "enc_params": {"preset": "ultrafast"}}
        image = pillow_heif.from_bytes(f"{'RGBA'[:channels]};{bits}", (columns, rows), samples.tobytes())
        image.save(name, **exact, **options)
    elif path.suffix == ".avif":
        path.write_bytes(imagecodecs.avif_encode(samples, 100, bitspersample=bits, speed=10))
    elif path.suffix == ".jxl":
        path.write_bytes(imagecodecs.jpegxl_encode(samples, lossless=True, bitspersample=bits, effort=1, **options))
    elif path.suffix == ".jp2":
        path.write_bytes(imagecodecs.jpeg2k_encode(samples, reversible=True, bitspersample=bits))
    elif path.suffix == ".jpg":
        path.write_bytes(imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=bits))
    else:
        path.write_bytes(f"P6 {columns} {rows} {2**bits - 1}\n".encode() + samples.astype(">u2").tobytes())
    return samples


def form_of(name, **options):
    return source_of(Path(name).read_bytes(), **options).header.spec


def result_of(verb, *operands, output="out.png", **options):
    imgops.run(verb, *operands, output=output, overwrite=True, verify=True, **options)
    return load(output)


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("extension", PHOTOS + MEASUREMENTS)
def test_stored_values_are_read_and_the_depth_is_the_peak(extension, bits):
    a, b = f"a.{extension}", f"b.{extension}"
    stored = deep(a, THIRDS * u16(300), bits)
    deep(b, stored + 40, bits)
    same(imgops.read(a), stored)
    verdict, white = imgops.verdict(a, b, metrics=["psnr"], verify=True), {10: 1023, 12: 4095}[bits]
    assert (verdict.peak, verdict.psnr) == (white, pytest.approx(20 * math.log10(white / 40)))


def test_ssim_takes_the_depth_as_its_peak():
    deep("a.jxl", np.full((16, 16, 3), 10, u16))
    deep("b.jxl", np.full((16, 16, 3), 30, u16))
    c1 = (0.01 * 1023) ** 2  # on flat images only the term of the means is left
    [result] = records("compare a.jxl b.jxl --metrics ssim --verify", code=1)
    assert (result["peak"], result["ssim"]) == (1023, pytest.approx((600 + c1) / (1000 + c1), abs=1e-5))


@pytest.mark.parametrize(
    ("name", "samples", "bits", "white"),
    [
        ("x.jxl", u8(THIRDS), 6, 63),
        ("x.jxl", THIRDS, 16, 65535),
        ("x.jp2", u8(THIRDS), 7, 127),
        ("x.jp2", np.int16(THIRDS) - 2, 12, 2047),
        ("x.jp2", np.int8(THIRDS) - 2, 4, 7),
        ("x.jp2", -np.int8(THIRDS > 1), 1, 127),
        ("x.jp2", np.uint32(THIRDS), 20, 1048575),
        ("x.jpg", u8(THIRDS), 6, 63),
        ("x.jpg", THIRDS, 14, 16383),
    ],
)
def test_full_scale_of_other_depths(name, samples, bits, white):
    deep(name, samples, bits)
    same(imgops.read(name), samples)
    assert form_of(name).full_scale == white


@pytest.mark.parametrize("name", ["x.jxl", "x.jp2", "x.jpg"])
def test_two_bits_are_scaled_to_eight_and_declare_no_depth(name):
    deep(name, u8(THIRDS), 2)
    same(imgops.read(name), EIGHT_BITS)
    assert form_of(name).bits is None


def test_jpeg_xl_bands_of_two_bits_are_scaled_too():
    bands = np.resize(u8([0, 1, 2, 3]), (5, 8, 9))
    deep("x.jxl", bands, 2, planar=True, photometric="gray")
    same(imgops.read("x.jxl"), bands.transpose(1, 2, 0) * u8(85))


def test_a_full_type_floats_and_indices_declare_no_depth():
    deep("eight.avif", EIGHT_BITS, 8)
    Path("half.jxl").write_bytes(imagecodecs.jpegxl_encode(np.float16(THIRDS), lossless=True, effort=1))
    indices = imagecodecs.jpeg2k_encode(u8([[1, 0]]), codecformat="j2k", reversible=True, bitspersample=3)
    palette = box(b"jp2h", box(b"pclr", b"\0\2\3\7\7\7abcdef"), box(b"cmap", b"\0\0\1\0\0\0\1\1\0\0\1\2"))
    Path("palette.jp2").write_bytes(box(b"jP  ", b"\r\n\x87\n") + palette + box(b"jp2c", indices))
    assert [form_of(name).bits for name in ("eight.avif", "half.jxl", "palette.jp2")] == [None] * 3
    assert form_of("palette.jp2", palette_index=True).bits is None


def test_a_lossy_jpeg_of_12_bits():
    Path("x.jpg").write_bytes(imagecodecs.jpeg8_encode(TEN_BITS, 90, bitspersample=12))
    assert "12 bits, so full scale is 4095" in cli("info x.jpg").text


def test_jpegs_of_different_depths_are_no_stack():
    deep("a.jpg", TEN_BITS, 10)
    deep("b.jpg", TEN_BITS, 12)
    with pytest.raises(imgops.ReadError, match="pages differ"):
        read_bytes(Path("a.jpg").read_bytes() + Path("b.jpg").read_bytes())


@pytest.mark.parametrize("extension", PHOTOS + MEASUREMENTS)
def test_the_depth_is_white_for_mixed_scale_a_weight_and_a_percentage(extension):
    name = f"a.{extension}"
    deep(name, TEN_BITS)
    save("eight.png", EIGHT_BITS)
    save("sixteen.png", SIXTEEN_BITS)
    save("grey.png", np.full_like(EIGHT_BITS, 30))
    for other in ("eight.png", "sixteen.png"):
        assert imgops.verdict(name, other, mixed="scale", verify=True).equal
        assert imgops.verdict(other, name, mixed="scale", verify=True).equal
    same(result_of("multiply", "grey.png", name), u8(THIRDS * 10))
    same(result_of("compare", name, "50%", op="gt"), u8(THIRDS > 1) * u8(255))


@pytest.mark.parametrize("output", ["out.png", "out.tif"])
@pytest.mark.parametrize("extension", PHOTOS + MEASUREMENTS)
def test_a_photo_is_stretched_to_16_bits_and_a_measurement_is_not(extension, output):
    name = f"a.{extension}"
    deep(name, TEN_BITS)
    same(result_of("add", name, 0, output=output), SIXTEEN_BITS if extension in PHOTOS else TEN_BITS)
    same(result_of("add", name, 0, output=output, mixed="raw"), TEN_BITS)


def test_what_is_brighter_than_white_is_stretched_to_white():
    deep("a.avif", TEN_BITS)
    same(result_of("multiply", "a.avif", 2), np.minimum(THIRDS * 2, 3) * u16(21845))


def test_arrays_keep_the_stored_values():
    deep("a.avif", TEN_BITS)
    same(imgops.add("a.avif", 0), TEN_BITS)
    same(result_of("add", "a.avif", 0, output="out.npy"), TEN_BITS)


def test_a_photo_needs_mixed_against_another_depth():
    deep("ten.avif", TEN_BITS)
    deep("twelve.jxl", THIRDS * u16(1365), 12)
    save("kept.png", TEN_BITS)
    refused("absdiff ten.avif kept.png -o out.png", "white at 1023", "65535", "--mixed")
    refused("compare twelve.jxl ten.avif", "white at 4095", "1023", "--mixed")
    assert imgops.verdict("ten.avif", "kept.png", mixed="raw").equal
    assert imgops.verdict("ten.avif", "twelve.jxl", mixed="scale", verify=True).equal


def test_a_lossy_mask_is_on_above_half_of_its_depth():
    deep("mask.avif", TEN_BITS[..., :1])
    save("a.png", np.full((16, 24), 9, u8))
    same(result_of("multiply", "a.png", "mask.avif", mask=True), u8(THIRDS[..., 0] > 1) * u8(9))


@pytest.mark.parametrize("extension", PHOTOS)
def test_alpha_is_stretched_only_once(extension):
    name, thirds = f"a.{extension}", np.dstack([THIRDS, THIRDS[::-1, :, 0]])
    deep(name, thirds * u16(341))
    save("eight.png", u8(thirds * 85))
    same(result_of("add", name, 0), thirds * u16(21845))
    assert imgops.verdict(name, "eight.png", mixed="scale", verify=True).equal


@pytest.mark.parametrize("extension", ["avif", "jxl"])
def test_pages_keep_their_depth(extension):
    name = f"a.{extension}"
    deep(name, np.stack([TEN_BITS, 1023 - TEN_BITS, TEN_BITS]))
    same(result_of("add", name, 0, output="out.tif"), np.stack([SIXTEEN_BITS, ~SIXTEEN_BITS, SIXTEEN_BITS]))
    same(result_of("add", name, 0, page=1), ~SIXTEEN_BITS)
    same(result_of("add", name, 0, select="page=1"), ~SIXTEEN_BITS)
    same(result_of("combine", name, method="median"), SIXTEEN_BITS)


def test_a_turned_photo_keeps_its_depth():
    deep("a.heic", TEN_BITS, exif=exif_of({274: 6}).tobytes())
    same(result_of("add", "a.heic", 0), np.rot90(SIXTEEN_BITS, -1))


@pytest.mark.parametrize("other", ["twelve.jxl", "sixteen.png"])
def test_combine_scales_frames_of_one_type_and_other_depths(other):
    deep("ten.avif", TEN_BITS)
    deep("twelve.jxl", THIRDS * u16(1365), 12)
    save("sixteen.png", SIXTEEN_BITS)
    same(result_of("combine", "ten.avif", other, mixed="scale"), SIXTEEN_BITS)


@pytest.mark.parametrize("shared", ["", "--shared"])
@pytest.mark.parametrize("extension", ["avif", "ppm"])
def test_a_mean_and_a_deviation_are_shares_of_the_depth(extension, shared):
    Path("in").mkdir()
    deep(f"in/a.{extension}", TEN_BITS)
    deep(f"in/b.{extension}", TEN_BITS)
    cli(f"normalize in --method zscore --mean 0.5 --mixed scale {shared} --verify --format tif -o out")
    np.testing.assert_allclose(load("out/a.tif"), (THIRDS / 3 - 0.5) / np.std(THIRDS / 3), rtol=1e-5)


def test_photos_of_other_depths_share_no_statistics():
    save("in/a.png", SIXTEEN_BITS)
    deep("in/b.avif", TEN_BITS)
    refused("normalize in --shared -o out", "a.png has 16 bits but", "b.avif has 10 bits")


@pytest.mark.parametrize(("formula", "white"), [("a", 65535), ("max(a,a)", 65535), ("(a+a)//2", 65535), ("a//a", 1)])
def test_a_formula_in_a_deep_photos_units_is_stretched(formula, white):
    Path("white.avif").write_bytes(imagecodecs.avif_encode(np.full((4, 4, 3), 1023, "uint16"), 100, bitspersample=10))
    imgops.run("calc", formula, {"a": "white.avif"}, dtype="uint16", verify=True, output="out.png")
    assert np.unique(imagecodecs.png_decode(Path("out.png").read_bytes())).tolist() == [white]
