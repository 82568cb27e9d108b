"""Images that follow each other in one file are pages if they are PNGs or JPEGs, and are refused otherwise."""

import io
import os
import shutil
import struct
import subprocess
import tracemalloc
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import cli, load, noise, png_chunk, png_file, records, refused, same, tree
from support_photo import box, decode, encode, exif_of, read_bytes, source_of

import imgops
from imgops.io.formats.png.span import seems_single_png

FRAMES = noise((3, 24, 32, 3))
KINDS = ["PNG", "JPEG"]
SEPARATORS = {
    "nothing": b"",
    "zeros": bytes(40000),
    "fill": b"\xff" * 7,
    "a second end marker": b"\xff\xd9",
    "multipart": b"\r\n--frame\r\nContent-Type: image/jpeg\r\nContent-Length: 1234\r\n\r\n",
    "a label": b"\0\0\0\0\x01\0\0\0FRAME",
    "a time stamp": b"\x91\x07\xc3\x00\x01\x88\xfe\x10",
}
CAMERA = exif_of({271: "Maker"})


def encoded(kind, frames=FRAMES, **options):
    return [encode(frame, kind, **options) for frame in frames]


def decoded(images):
    return np.stack([decode(image) for image in images])


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("kind", KINDS)
def test_frames_are_pages_whatever_lies_between_them(kind, separator):
    images = encoded(kind)
    same(read_bytes(b"".join(image + SEPARATORS[separator] for image in images)), decoded(images))


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(["PNG", "JPEG", "progressive"]), st.integers(0, 40000)), min_size=2, max_size=4)
)
def test_any_mix_of_frames_and_padding(parts):
    frames = noise((len(parts), 9, 11, 3))
    images = [
        encode(frame, "JPEG", progressive=True) if kind == "progressive" else encode(frame, kind)
        for frame, (kind, _) in zip(frames, parts, strict=True)
    ]
    data = b"".join(image + bytes(padding) for image, (_, padding) in zip(images, parts, strict=True))
    same(imgops.read(data), decoded(images))
    assert source_of(data).header.spec.lossy == any(kind != "PNG" for kind, _ in parts)


def test_markers_are_found_across_the_pieces_that_are_searched(monkeypatch):
    monkeypatch.setattr("imgops.io.formats.jpeg.span._SEARCH_BYTES", 2)
    monkeypatch.setattr("imgops.io.formats.concatenated._SEARCH_BYTES", 11)
    images = encoded("JPEG") + encoded("PNG")
    for padding in range(12):
        same(read_bytes(bytes(padding).join(images)), decoded(images))


def test_frames_without_end_markers():
    images = encoded("JPEG")
    same(read_bytes(b"".join(image[:-2] for image in images)), decoded(images))


def test_a_thumbnail_in_each_frames_exif_is_no_page():
    thumbnail = b"Exif\0\0II*\0\x08\0\0\0" + bytes(6) + encode(FRAMES[0, :8, :8], "JPEG")
    images = encoded("JPEG", exif=thumbnail)
    same(read_bytes(images[0]), decode(images[0]))
    same(read_bytes(b"".join(images)), decoded(images))
    with_stray_bytes = [image.replace(thumbnail, thumbnail + b"??") for image in images]
    same(read_bytes(b"".join(with_stray_bytes)), decoded(images))


def test_a_preview_that_is_split_over_segments_is_no_broken_frame():
    preview = encode(FRAMES[0, :8, :8], "JPEG")
    halves = b"".join(b"\xff\xe4" + (len(half) + 2).to_bytes(2) + half for half in (preview[:300], preview[300:]))
    images = encoded("JPEG")
    same(read_bytes(b"".join(image[:2] + halves + image[2:] for image in images)), decoded(images))


@pytest.mark.parametrize("count", [1, 3])
def test_a_multipart_stream_may_start_with_its_boundary(count):
    images = encoded("JPEG")[:count]
    data = b"".join(SEPARATORS["multipart"] + image for image in images) + b"\r\n--frame--\r\n"
    same(read_bytes(data), decoded(images) if count > 1 else decode(images[0]))


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize("output", ["-c:v png -f image2pipe", "-f mjpeg", "-f mpjpeg"])
def test_what_ffmpeg_pipes(output):
    levels = np.repeat(np.uint8([200, 10, 90, 30, 250]), 16 * 16 * 3)
    command = f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 16x16 -i - {output} -"
    piped = subprocess.run(command.split(), input=levels.tobytes(), capture_output=True, check=True).stdout
    cli("combine - --method median -o median.png", input=piped)
    np.testing.assert_allclose(load("median.png"), np.full((16, 16, 3), 90), atol=2)


@pytest.mark.parametrize("kind", KINDS)
def test_clips_that_differ_only_in_their_last_frame_differ(kind):
    images = encoded(kind)
    Path("a").write_bytes(b"".join(images))
    Path("b").write_bytes(b"".join([*images[:2], images[0]]))
    cli("compare a b --verify", code=1)
    cli("compare a b --page 1")


def test_identical_png_clips_count_the_pixels_of_every_page():
    for name in ("a.png", "b.png"):
        Path(name).write_bytes(b"".join(encoded("PNG")))
    assert records("compare a.png b.png")[0]["pixels"] == 3 * 24 * 32


def test_a_clip_in_a_folder_gets_a_format_that_holds_pages():
    os.mkdir("in")
    Path("in/one.png").write_bytes(encoded("PNG")[0])
    Path("in/pngs.png").write_bytes(b"".join(encoded("PNG")))
    Path("in/jpegs.jpg").write_bytes(b"".join(encoded("JPEG")))
    cli("add in 0 -o out")
    assert list(tree("out")) == ["jpegs.tif", "one.png", "pngs.tif"]
    same(load("out/pngs.tif"), FRAMES)


@pytest.mark.parametrize("after", [b"", png_chunk(b"tEXt", b"Comment\0" + bytes(500))])
def test_a_png_of_many_chunks_is_known_to_be_alone_from_a_few_of_them(after):
    class Counting(io.BytesIO):
        reads = 0

        def read(self, count):
            self.reads += 1
            return super().read(count)

    data = imagecodecs.png_encode(noise((600, 600)))
    data = data[:-12] + after + data[-12:]
    assert data.count(b"IDAT") > 40
    assert seems_single_png(file := Counting(data)) and file.reads < 10
    assert not seems_single_png(io.BytesIO(data + data))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("other", [FRAMES[1, :9], FRAMES[1, ..., 0], noise((30, 40, 3))], ids=["less", "grey", "more"])
def test_frames_of_unlike_size_or_type_need_a_page(kind, other):
    first, second = encoded(kind, [FRAMES[0], other])
    with pytest.raises(imgops.ReadError, match="differ in size or type; pick one with --page 0 to 1"):
        read_bytes(first + second)
    same(read_bytes(first + second, page=1), decode(second))
    with pytest.raises(imgops.ReadError, match="no page 2"):
        read_bytes(first + second, page=2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_frame_is_damage(kind):
    first, second, third = encoded(kind)
    for length in (2, 3, 7, 20, 40, 200, len(third) // 2, len(third) - 30):
        with pytest.raises(imgops.ReadError, match=r"damaged or cut off \(page 2: "):
            read_bytes(first + second + third[:length])
        with pytest.raises(imgops.ReadError, match="damaged"):
            read_bytes(first + second[: max(length, 8)] + third)


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_whose_signature_is_broken_is_not_passed_over(kind):
    first, second, third = encoded(kind)
    for data in (first + b"?" + second[1:] + third, first + third + b"?" + second[1:]):
        with pytest.raises(imgops.ReadError, match="its start is missing"):
            read_bytes(data)
    same(read_bytes(first + second[200:]), decode(first))  # as when a file is saved over a longer one


def test_an_animated_png_is_not_taken_for_one_page():
    animation = encode(FRAMES[0], "PNG", save_all=True, append_images=[Image.fromarray(FRAMES[1])])
    same(read_bytes(animation + b"trailer", page=1), FRAMES[1])
    with pytest.raises(imgops.ReadError, match="animated PNG among further images"):
        read_bytes(animation + animation)


def test_max_pixels_bounds_one_frame_unless_all_are_held():
    Path("clip").write_bytes(b"".join(encoded("PNG")))
    cli(f"add clip 0 --max-pixels {24 * 32} -o out.tif")
    refused(f"add clip 0 --max-pixels {24 * 32 - 1} -o less.tif", "clip", "--max-pixels")
    with pytest.raises(imgops.ReadError, match="max-pixels"):
        imgops.read("clip", max_pixels=2 * 24 * 32)


@pytest.mark.parametrize("kind", KINDS)
def test_memory_does_not_grow_with_the_number_of_frames(kind):
    frame = png_file(512, 512, 8, 0, noise((512, 513)).clip(0, [0] + [255] * 512).astype("u1").tobytes())
    frame = frame if kind == "PNG" else encode(noise((512, 512)), kind, quality=98)
    Path("clip").write_bytes(frame * 200)  # 50 MB, as a file and as samples
    imgops.run("add", "clip", 0, output="first.npy", page=0)  # so that the imports are not counted
    tracemalloc.start()
    try:
        imgops.run("add", "clip", 0, output="out.npy", jobs=1)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def xmp_container(length):
    items = f'<Container:Item Item:Semantic="Primary"/><Container:Item Item:Semantic="Depth" Item:Length="{length}"/>'
    return f"<Container:Directory>{items}</Container:Directory>".encode()


def multi_picture(photo, *further):
    return encode(photo, "MPO", save_all=True, append_images=[Image.fromarray(each) for each in further])


def with_depth_map(photo, kind):
    depth = encode(~photo, kind)
    return encode(photo, "JPEG", xmp=xmp_container(len(depth))) + depth


def with_samsung_trailer(photo):
    blocks = {b"Image_UTC_Data": b"1700000000000", b"DualShot_1": encode(~photo, "JPEG", exif=CAMERA)}
    trailer = b"".join(struct.pack("<HHI", 0, 1, len(name)) + name + body for name, body in blocks.items())
    return encode(photo, "JPEG", exif=CAMERA) + trailer + b"SEFH" + bytes(20) + struct.pack("<I", 24) + b"SEFT"


PHOTOS = {
    "a gain map": lambda photo: multi_picture(photo, photo[::2, ::2, 0]),
    "further images of the same size": lambda photo: multi_picture(photo, ~photo, photo[::-1]),
    "a JPEG listed in XMP": lambda photo: with_depth_map(photo, "JPEG"),
    "a PNG listed in XMP": lambda photo: with_depth_map(photo, "PNG"),
    "a preview": lambda photo: encode(photo, "JPEG", exif=CAMERA) + bytes(9) + encode(photo[:8, :8], "JPEG"),
    "Samsung's trailer": with_samsung_trailer,
    "a video": lambda photo: encode(photo, "JPEG") + box(b"ftyp", b"mp42") + box(b"mdat", encode(~photo, "JPEG")),
    "a signature by chance": lambda photo: encode(photo, "JPEG") + b"\x81\x02\xff\xd8\xff\xe3" + noise(900).tobytes(),
}


@pytest.mark.parametrize("further", PHOTOS)
def test_what_a_phone_adds_to_a_photo_is_no_page(further):
    photos = [PHOTOS[further](frame) for frame in FRAMES]
    same(read_bytes(photos[0]), decode(photos[0]))
    same(read_bytes(b"".join(photos)), decoded(photos))


def test_both_views_of_a_stereo_pair_are_pages():
    data = bytearray(multi_picture(FRAMES[0], FRAMES[1]))
    second = data.rindex(b"\xff\xd8\xff")
    entry = data.index(struct.pack("<II", 0, len(data) - second))  # its type, which is undefined, and its length
    data[entry : entry + 4] = struct.pack("<I", 0x020002)  # "disparity"
    same(read_bytes(data), decoded([data[:second], data[second:]]))


def test_a_smaller_image_inside_an_unknown_trailer_is_no_page():
    photo, icon = encoded("PNG", [FRAMES[0], FRAMES[0, :8, :8]])
    same(read_bytes(photo + b"\x81\x02\x03" + icon), FRAMES[0])


def test_photos_that_have_lost_the_images_they_list_are_still_pages():
    whole = [multi_picture(frame, frame[::2, ::2, 0]) for frame in FRAMES]
    photos = [data[: data.rindex(b"\xff\xd8\xff")] for data in whole]
    same(read_bytes(b"".join(photos)), decoded(photos))


def test_photos_of_unlike_size_are_not_taken_for_previews():
    with pytest.raises(imgops.ReadError, match="--page"):
        read_bytes(b"".join(encoded("JPEG", [FRAMES[0], FRAMES[1, :8]], exif=CAMERA)))


def written_by(save):
    save(file := io.BytesIO())
    return file.getvalue()


def by_imgops(extension, samples):
    imgops.write(f"made.{extension}", samples)
    return Path(f"made.{extension}").read_bytes()


OTHER_FORMATS = {
    "BMP": lambda frame: encode(frame, "BMP"),
    "BMP with a palette": lambda frame: encode(frame[..., 0], "BMP"),
    "WebP": lambda frame: encode(frame, "WEBP"),
    "GIF": lambda frame: encode(frame, "GIF"),
    "TIFF by libtiff": lambda frame: encode(frame, "TIFF", compression="tiff_lzw"),
    "TIFF stack": lambda frame: written_by(lambda file: tifffile.imwrite(file, np.stack([frame] * 2))),
    "AVIF": lambda frame: encode(frame, "AVIF", speed=10),
    "HEIC": lambda frame: written_by(pillow_heif.from_pillow(Image.fromarray(frame)).save),
    "JP2": lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="jp2"),
    "J2K": lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k"),
    "JPEG XL": lambda frame: imagecodecs.jpegxl_encode(frame, effort=1, usecontainer=False),
    "JPEG XL in boxes": lambda frame: imagecodecs.jpegxl_encode(frame, effort=1, usecontainer=True),
    "EXR": lambda frame: by_imgops("exr", np.float16(frame)),
    "FITS": lambda frame: by_imgops("fits", frame[..., 0]),
}


@pytest.mark.parametrize("kind", OTHER_FORMATS)
def test_other_formats_are_refused_and_not_cut_to_their_first_image(kind):
    image = OTHER_FORMATS[kind](FRAMES[0])
    read_bytes(image)
    with pytest.raises(imgops.ReadError, match="further images follow its first"):
        read_bytes(image + image)


def test_a_png_and_another_format_are_refused_in_either_order():
    png, bmp = encode(FRAMES[0], "PNG"), encode(FRAMES[1], "BMP")
    for data in (png + bmp, bmp + png):
        with pytest.raises(imgops.ReadError, match="further images follow"):
            read_bytes(data)


def test_gif_frames_after_the_trailer_are_refused():
    data = encode(FRAMES[0], "GIF", duration=40)
    with pytest.raises(imgops.ReadError, match="further images follow"):
        read_bytes(data + data[data.index(b"\x21\xf9\x04") :])


def test_a_jpeg_after_a_tiffs_pages_may_be_its_own():
    same(read_bytes(encode(FRAMES[0], "TIFF") + encode(FRAMES[1], "JPEG")), FRAMES[0])


def test_archives_that_follow_each_other_are_refused():
    Path("x.npz").write_bytes(b"".join(written_by(lambda file, x=frame: np.savez(file, x=x)) for frame in FRAMES))
    refused("info x.npz", "x.npz", "a file of its own")
