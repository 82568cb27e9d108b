"""JPEG 2000, JPEG XL, AVIF and HEIC, against the libraries that write them."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import rasterio
from PIL import Image, ImageOps
from support import noise, same
from support_photo import box, encode, exif_of, read_bytes, source_of

import imgops
from imgops.io.formats import avif
from imgops.io.formats.shared.isobmff import find_further_images
from imgops.io.metadata.colour_space import colour_space_name

u8 = np.uint8
RGB, RGBA = noise((32, 48, 3)), noise((32, 48, 4))


def jp2(samples, *described, space=16, **options):
    colour = box(b"colr", b"\1\0\0" + space.to_bytes(4) if isinstance(space, int) else b"\2\0\0" + space)
    stream = imagecodecs.jpeg2k_encode(samples, codecformat="j2k", reversible=True, **options)
    return box(b"jP  ", b"\r\n\x87\n") + box(b"jp2h", colour, *described) + box(b"jp2c", stream)


def channels(*definitions):
    return box(b"cdef", struct.pack(f">{1 + 3 * len(definitions)}H", len(definitions), *sum(definitions, ())))


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize(
    ("samples", "bits"),
    [(RGB, 8), (noise((32, 48), "int16"), 16), (noise((32, 48, 5), "uint16") >> 1, 15), (np.uint32(RGB) << 12, 20)],
)
def test_jpeg_2000_keeps_its_values(samples, bits, container):
    data = imagecodecs.jpeg2k_encode(samples, codecformat=container, reversible=True, bitspersample=bits)
    same(read_bytes(data), samples)
    assert not source_of(data, mask=True).header.spec.lossy


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (jp2(u8([[[9, 30, 20, 10]]]), channels((0, 1, 0), (1, 0, 3), (2, 0, 2), (3, 0, 1))), [[[10, 20, 30, 9]]]),
        (jp2(u8([[[20, 51]]]), channels((0, 0, 1), (1, 2, 0)), space=17), [[[100, 51]]]),
        (jp2(u8([[1, 15]]), space=17, bitspersample=4), [[17, 255]]),
        (jp2(u8([[[100, 128, 178]]]), space=18), [[[170, 64, 100]]]),
        (jp2(u8([[[255, 0, 51, 51]]]), space=12), [[[0, 204, 163]]]),
        (jp2(RGB, space=imagecodecs.cms_profile("adobergb")), RGB),
        (
            jp2(u8([[1, 0]]), box(b"pclr", b"\0\2\3\7\7\7abcdef"), box(b"cmap", b"\0\0\1\0\0\0\1\1\0\0\1\2")),
            [[[100, 101, 102], [97, 98, 99]]],
        ),
    ],
    ids=["ABGR", "premultiplied", "4 bits", "sYCC", "CMYK", "a profile is not applied", "palette"],
)
def test_what_a_jpeg_2000s_boxes_say(data, expected):
    same(read_bytes(data), u8(expected))


def by_gdal(samples, system="EPSG:32633", **options):
    grid = {"crs": system, "transform": rasterio.Affine(10, 0, 20, 0, -0.5, 40), "reversible": True, "quality": 100}
    with rasterio.open(
        "x.jp2", "w", "JP2OpenJPEG", 48, 32, samples.shape[-1], dtype="uint8", **grid, **options
    ) as file:
        file.write(samples.transpose(2, 0, 1))
    with rasterio.open("x.jp2") as file:
        return file.read().transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (RGB, {"gmljp2": False}),
        (RGB, {"geojp2": False}),
        (RGB, {"ycbcr420": True}),
        (RGBA, {}),
        (RGBA, {"alpha": True}),
    ],
)
def test_jpeg_2000_has_gdals_samples_and_grid(samples, options):
    expected = by_gdal(samples, **options)
    same(imgops.read("x.jp2"), expected)
    assert source_of(Path("x.jp2").read_bytes()).header.spec.has_alpha == ("alpha" in options)
    imgops.run("add", "x.jp2", 0, output="out.tif")
    with rasterio.open("out.tif") as out:
        assert (out.crs.to_epsg(), out.transform[:6]) == (32633, (10, 0, 20, 0, -0.5, 40))


def test_what_jpeg_2000_is_refused_by_name():
    by_gdal(RGB, "EPSG:4326", geojp2=False)
    placed = Path("x.jp2").read_bytes()
    for data, cause in [(placed, "GMLJP2.*--ignore-metadata place"), (jp2(RGB, space=14), "colour space 14")]:
        with pytest.raises(imgops.ReadError, match=cause):
            read_bytes(data)
    assert source_of(placed, ignore_metadata=("place",)).header.spec.placement.grid is None


@pytest.mark.parametrize(
    "samples",
    [RGB[..., 0], RGBA, noise((8, 8, 2), "uint16"), np.float32(noise((9, 300, 3)) / 77), np.stack([RGB, ~RGB])],
)
def test_jpeg_xl_keeps_its_values(samples):
    data = imagecodecs.jpegxl_encode(np.ascontiguousarray(samples), lossless=True, effort=1)
    same(read_bytes(data), samples)
    spec = source_of(data).header.spec
    assert (spec.lossy, spec.has_alpha) == (False, samples.shape[-1] in (2, 4))


def test_jpeg_xl_of_12_bits_of_bands_and_of_too_many_frames():
    deep = imagecodecs.jpegxl_encode(np.full((4, 4, 4), 4095, "uint16"), lossless=True, bitspersample=12)
    assert read_bytes(deep)[0, 0].tolist() == [4095, 4095, 4095, 65535]
    bands = noise((5, 8, 9))
    data = imagecodecs.jpegxl_encode(bands, lossless=True, planar=True, photometric="gray", effort=1)
    same(read_bytes(data), bands.transpose(1, 2, 0))
    with pytest.raises(imgops.ReadError, match="--max-pixels"):
        read_bytes(imagecodecs.jpegxl_encode(np.stack([RGB] * 3), effort=1), max_pixels=2 * 32 * 48)


def test_a_jpeg_repacked_as_jpeg_xl_keeps_its_orientation_and_exif():
    data = imagecodecs.jpegxl_encode_jpeg(encode(RGB, "JPEG", exif=exif_of({274: 6, 271: "Maker"})))
    same(read_bytes(data), np.rot90(read_bytes(data, no_orient=True), -1))
    header = source_of(data).header
    assert header.spec.lossy and b"Maker" in header.metadata.exif


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3), (8, 8, 4), (2, 8, 8, 3)])
@pytest.mark.parametrize("bits", [8, 10])
def test_avif_keeps_its_bits(shape, bits):
    samples = noise(shape) if bits == 8 else noise(shape, "uint16") >> 6
    actual = read_bytes(imagecodecs.avif_encode(samples, 100, bitspersample=bits, speed=10))
    same(actual[..., :3] if shape[-1] == 4 else actual, samples[..., :3] if shape[-1] == 4 else samples)


def test_a_jpeg_repacked_as_jpeg_xl_keeps_its_profile():
    profile = imagecodecs.cms_profile("adobergb")
    data = imagecodecs.jpegxl_encode_jpeg(encode(RGB, "JPEG", icc_profile=profile))
    assert source_of(data).header.metadata.icc == profile


def two_avif_items(samples, reference):
    """An AVIF whose alpha plane refers to its colours in another way. "none" makes it a picture of its own."""
    return imagecodecs.avif_encode(samples, 100, speed=10).replace(b"auxl", reference)


def test_the_pictures_of_an_avif_collection_are_pages():
    greys = noise((8, 8, 2))
    same(read_bytes(two_avif_items(greys, b"none")), np.moveaxis(greys, -1, 0)[..., None])
    unlike = two_avif_items(RGBA, b"none")
    with pytest.raises(imgops.ReadError, match="--page 0 to 1"):
        read_bytes(unlike)
    same(read_bytes(unlike, page=0), RGBA[..., :3])
    same(read_bytes(unlike, page=1), RGBA[..., 3])


@pytest.mark.parametrize("lacking", [b"av1C", b"pixi"])
def test_an_avifs_depth_is_its_main_pictures(lacking):
    """A grid of tiles has no av1C, and an old file no pixi. The file's first av1C is that of an 8-bit thumbnail."""
    own = {b"av1C": memoryview(b"\x81\0\x50\0"), b"pixi": memoryview(b"\0\0\0\0\1\x0a")}
    del own[lacking]
    assert avif._read_depth_and_colours(box(b"av1C", b"\x81\0\0\0"), list(own.items())) == (10, 1)


def test_what_serves_an_avifs_picture_is_no_page():
    collection = two_avif_items(RGBA, b"none")
    second_item = b"infe\2\0\0\0\0\2"
    hidden = collection.replace(second_item, b"infe\2\0\0\1\0\2")
    tile = collection.replace(b"none\0\2\0\1\0\1", b"dimg\0\3\0\1\0\2")  # item 3 is made from item 2
    for data in (two_avif_items(RGBA, b"thmb"), hidden, tile):
        same(read_bytes(data), RGBA[..., :3])


@pytest.mark.parametrize(("alternatives", "further"), [((2, 1), [3]), ((3, 2), [3]), ((3,), [2, 3])])
def test_one_of_a_pictures_alternatives_is_a_page(alternatives, further):
    items = [box(b"infe", b"\2\0\0\0", number.to_bytes(2), b"\0\0av01") for number in (1, 2, 3)]
    group = box(b"altr", struct.pack(f">{3 + len(alternatives)}I", 0, 9, len(alternatives), *alternatives))
    listed = box(b"pitm", bytes(4), b"\0\1"), box(b"iinf", bytes(4), b"\0\3", *items), box(b"grpl", group)
    assert find_further_images(box(b"meta", bytes(4), *listed), [b"av01"]) == further


def test_avifs_clean_aperture_is_applied():
    stored = encode(RGB, "AVIF", speed=10, icc_profile=bytes(28))
    # A box of the same size takes the profile's place, and is marked as essential.
    aperture = box(b"clap", struct.pack(">8i", 20, 1, 30, 1, -12, 1, 1, 1))
    data = bytearray(stored.replace(box(b"colr", b"prof", bytes(28)), aperture))
    links = data.index(b"ipma") + 15
    data[links + 3] |= 0x80
    same(read_bytes(data), read_bytes(stored)[2:32, 2:22])


def test_avifs_premultiplied_alpha_is_divided_out():
    data = encode(np.full((8, 8, 4), (200, 200, 200, 51), u8), "AVIF", speed=10, quality=100, alpha_premultiplied=True)
    np.testing.assert_allclose(read_bytes(data)[0, 0], (200, 200, 200, 51), atol=5)


def layered_avif(samples):
    """An AVIF that selects its layer 0. The selector takes the place of a profile, and is marked as essential."""
    stored = encode(samples, "AVIF", speed=10, icc_profile=bytes(28))
    data = bytearray(stored.replace(box(b"colr", b"prof", bytes(28)), box(b"lsel", bytes(32))))
    data[data.index(b"ipma") + 18] |= 0x80
    return data


def test_a_layered_avif_that_libaom_fails_on_is_decoded_by_dav1d(monkeypatch):
    def fail(*_, **__):
        raise imagecodecs.AvifError("avifDecoderNthImage", 11)  # decoding of the colour planes failed

    expected = read_bytes(encode(RGB, "AVIF", speed=10))
    same(read_bytes(layered_avif(RGB)), expected)
    monkeypatch.setattr(imagecodecs, "avif_decode", fail)
    np.testing.assert_allclose(read_bytes(layered_avif(RGB)), expected, atol=3)
    with pytest.raises(imgops.ReadError, match="damaged"):
        read_bytes(encode(RGB, "AVIF", speed=10))


def test_an_avif_that_libavif_does_not_take_is_not_called_damaged():
    overlay = encode(RGB, "AVIF", speed=10).replace(b"av01Color", b"iovlColor")
    not_essential = layered_avif(RGB)
    not_essential[not_essential.index(b"ipma") + 18] &= 0x7F
    for data in (overlay, not_essential):
        with pytest.raises(imgops.ReadError, match="this kind of AVIF cannot be read"):
            read_bytes(data)
    with pytest.raises(imgops.ReadError, match="damaged"):
        read_bytes(layered_avif(RGB)[:-9])


def heic(samples, mode="RGB", **options):
    exact = {"quality": -1, "chroma": 444, "matrix_coefficients": 0, "enc_params": {"preset": "ultrafast"}}
    pillow_heif.from_bytes(mode, samples.shape[1::-1], samples.tobytes()).save("x.heic", **exact, **options)
    return Path("x.heic").read_bytes()


@pytest.mark.parametrize("orientation", [2, 5, 6])
def test_heic_is_turned_once(orientation):
    image = Image.fromarray(RGB)
    image.info["exif"] = exif_of({274: orientation}).tobytes()
    data = heic(RGB, exif=image.info["exif"])
    same(read_bytes(data), np.array(ImageOps.exif_transpose(image)))
    same(read_bytes(data, no_orient=True), RGB)
    assert [source_of(data, no_orient=kept).header.metadata.orientation for kept in (False, True)] == [1, orientation]


def test_heics_depth_alpha_and_colour_space():
    deep = heic(np.full((32, 48, 4), (64, 640, 6400, 65535), "uint16"), "RGBA;16", color_primaries=12)
    assert read_bytes(deep)[0, 0].tolist() == [1, 10, 100, 65535]
    assert colour_space_name(source_of(deep).header.metadata).startswith("Display P3")
    assert read_bytes(heic(np.full((32, 48, 4), (20, 0, 51, 51), u8), "RGBa"))[0, 0].tolist() == [100, 0, 255, 51]


def test_a_heic_that_lacks_tiles_is_an_error(monkeypatch):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 64)
    samples = noise((64, 128, 3))
    data = heic(samples)
    same(read_bytes(data), samples)
    size = data.index(b"mdat") - 4
    for cut in (data[:-999], data[:-999] + bytes(999), data[:size] + bytes(4) + data[size + 4 : -999]):
        with pytest.raises(imgops.ReadError, match="damaged"):
            read_bytes(cut)
