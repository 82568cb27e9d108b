"""The advice in a refusal about one file or array, followed to the letter, gives the right samples."""

import gzip
import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tomllib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from astropy.io import fits
from PIL import Image
from support import ROOT, cli, geotags, load, noise, same, save
from support_batch import command, records
from support_photo import box, encode
from support_tiff import GRID, gdal_write

import imgops
from imgops.io import formats
from imgops.io.formats.unreadable import describe_unreadable

GREY, RGB = noise((6, 8)) // 2, noise((6, 8, 3), seed=1) // 2
RGBA = np.dstack([RGB, GREY])


def refusal(words):
    """The one line with which a command is refused."""
    [message] = command(words, code=2).stderr.splitlines()
    return message


def python_refusal(function, *arguments, **keywords):
    with pytest.raises(imgops.ImgopsError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)


def advised(message, pattern):
    """What the pattern finds in the advice, which follows the cause and a semicolon."""
    found = re.search(pattern, message.partition("; ")[2])
    assert found, message
    return found[0]


# Options for reading. Each function writes a file into in/, and returns its name and what the advice should read of it.


def write_tiff_pages(*pages):
    with tifffile.TiffWriter("in/a.tif") as tiff:
        for samples, options in pages:
            tiff.write(samples, metadata=None, **options)


def with_aux_xml(band, samples=GREY, name="in/a.png"):
    save(name, samples)
    Path(f"{name}.aux.xml").write_text(f'<PAMDataset><PAMRasterBand band="1">{band}</PAMRasterBand></PAMDataset>')
    return name, samples


def unlike_pages():
    write_tiff_pages((GREY, {}), (GREY[:2], {}))
    return "in/a.tif", GREY


def pages_on_other_grids():
    write_tiff_pages((GREY, {"extratags": geotags()}), (~GREY, {"extratags": geotags(east=0.0)}))
    return "in/a.tif", GREY


def unlike_pages_in_a_fits_part():
    images = [fits.ImageHDU(samples, name="SCI") for samples in (GREY, GREY[:2])]
    fits.HDUList([fits.PrimaryHDU(), *images, fits.ImageHDU(~GREY, name="ERR")]).writeto("in/a.fits")
    return "in/a.fits", GREY


def nodata_that_is_a_word():
    return "in/a.tif", save("in/a.tif", GREY, extratags=geotags("None"))


def a_mask_for_each_band():
    write_tiff_pages((RGB, {}), (RGB, {"subfiletype": 2}))
    with tifffile.TiffFile("in/a.tif", mode="r+b") as tiff:
        tiff.pages[1].tags[254].overwrite(4)
    return "in/a.tif", RGB


def a_gml_grid_in_degrees():
    lossless = {"reversible": True, "quality": 100}
    gdal_write("in/a.jp2", GREY[None], driver="JP2OpenJPEG", crs="EPSG:4326", geojp2=False, **lossless)
    Path("in/a.jp2.aux.xml").unlink(missing_ok=True)
    return "in/a.jp2", GREY


def a_jpeg_2000_palette_of_16_bits():
    stream = imagecodecs.jpeg2k_encode(GREY % 2, codecformat="j2k", reversible=True)
    palette = box(b"pclr", struct.pack(">HBB2H", 2, 1, 15, 0, 65535)) + box(b"cmap", b"\0\0\1\0")
    header = box(b"jp2h", box(b"colr", b"\1\0\0" + (17).to_bytes(4)), palette)
    Path("in/a.jp2").write_bytes(box(b"jP  ", b"\r\n\x87\n") + header + box(b"jp2c", stream))
    return "in/a.jp2", GREY % 2


def a_stack_that_is_cut():
    tifffile.imwrite("in/a.tif", np.stack([GREY] * 5), truncate=True)
    os.truncate("in/a.tif", os.path.getsize("in/a.tif") - 1)
    return "in/a.tif", GREY


def bfloat16_in_an_npy():
    np.save("in/a.npy", np.uint16([0x3F80, 0xC000]).view("V2"))
    return "in/a.npy", np.float32([1, -2])


def an_imagej_curve():
    tifffile.imwrite("in/a.tif", GREY, imagej=True, metadata={"cf": 10, "c0": 1.0, "c1": 2.0, "vunit": "OD"})
    return "in/a.tif", GREY


def nodata_that_is_a_word_in_a_sidecar():
    return with_aux_xml("<NoDataValue>n/a</NoDataValue>")


def nodata_for_one_band():
    return with_aux_xml("<NoDataValue>1</NoDataValue>", RGB)


def nodata_for_one_bit_samples():
    name, _ = with_aux_xml("<NoDataValue>1</NoDataValue>")
    Image.fromarray(GREY > 60).save(name)
    return name, np.uint8(GREY > 60) * 255


def a_scale_for_a_palette():
    name, _ = with_aux_xml("<Scale>1</Scale>")
    image = Image.fromarray(GREY)
    image.putpalette(noise((256, 3)).tobytes())
    image.save(name)
    return name, GREY


def arcgis_control_points():
    Path("in/a.png.aux.xml").write_text("<PAMDataset><Metadata><SourceGCPs/></Metadata></PAMDataset>")
    return "in/a.png", save("in/a.png", GREY)


def a_mask_file_for_each_band():
    tifffile.imwrite("in/a.png.msk", RGB)
    return "in/a.png", save("in/a.png", RGB)


def with_erdas_aux(**stated):
    rasterio.open("in/a.aux", "w", "HFA", 8, 6, 1, dtype="uint8", aux=True, dependent_file="a.png", **stated).close()
    return "in/a.png", save("in/a.png", GREY)


def an_erdas_grid():
    return with_erdas_aux(transform=GRID)


def erdas_nodata():
    return with_erdas_aux(transform=GRID, nodata=3)


def a_world_file_for_a_rotated_image():
    exif = Image.Exif()
    exif[274] = 6
    Path("in/a.pgw").write_text("1\n0\n0\n-1\n0\n0\n")
    return "in/a.png", save("in/a.png", GREY, exif=exif)


EVERY_VERB, NOT_COPIED = "add info compare accept", "add info compare"  # accept copies no sidecar and no damaged file
READING_ADVICE = [
    (unlike_pages, "--page 0", EVERY_VERB),
    (pages_on_other_grids, "--page 0", EVERY_VERB),
    (unlike_pages_in_a_fits_part, "--select part=SCI and --page 0", EVERY_VERB),
    (nodata_that_is_a_word, "--no-geo", EVERY_VERB),
    (a_mask_for_each_band, "--no-geo", EVERY_VERB),
    (a_gml_grid_in_degrees, "--ignore-metadata place", EVERY_VERB),
    (a_jpeg_2000_palette_of_16_bits, "--palette-index", EVERY_VERB),
    (bfloat16_in_an_npy, "--raw bfloat16", "info compare accept"),
    (an_imagej_curve, "--mixed raw", "add compare accept"),
    (a_stack_that_is_cut, "--page 0", NOT_COPIED),
    (nodata_that_is_a_word_in_a_sidecar, "--no-geo", NOT_COPIED),
    (nodata_for_one_band, "--no-geo", NOT_COPIED),
    (nodata_for_one_bit_samples, "--no-geo", NOT_COPIED),
    (a_scale_for_a_palette, "--palette-index", NOT_COPIED),
    (arcgis_control_points, "--ignore-metadata place", NOT_COPIED),
    (a_mask_file_for_each_band, "--no-geo", NOT_COPIED),
    (an_erdas_grid, "--ignore-metadata place", NOT_COPIED),
    (erdas_nodata, "--no-geo", NOT_COPIED),
    (a_world_file_for_a_rotated_image, "--no-orient", NOT_COPIED),
]


@pytest.mark.parametrize(("write_file", "advice", "verbs"), READING_ADVICE)
def test_an_option_for_reading_works_in_every_verb(write_file, advice, verbs):
    os.mkdir("in")
    name, expected = write_file()
    shutil.copytree("in", "copy")
    lines = {
        "add": f"add {name} 0 -o out.npy",
        "info": f"info {name}",
        "compare": f"compare {name} {name.replace('in/', 'copy/')}",
        "accept": "accept baseline in",
    }
    for verb in verbs.split():
        flags = advised(refusal(lines[verb]), advice).replace(" and ", " ")
        [result] = records(f"{lines[verb]} {flags}")
        if verb == "add":
            same(load("out.npy"), expected)
        elif verb == "info":
            assert result["mean"] == pytest.approx(expected.mean())
        elif verb == "compare":
            assert result["status"] == "equal"
        else:
            assert Path(result["output"]).read_bytes() == Path(name).read_bytes()


def test_accept_with_a_page_still_refuses_damage_on_another_page():
    os.mkdir("in")
    write_tiff_pages((GREY, {}), (RGB, {"compression": "zlib"}))
    with tifffile.TiffFile("in/a.tif") as tiff:
        [start] = tiff.pages[1].dataoffsets
    with open("in/a.tif", "r+b") as file:
        file.seek(start)
        file.write(bytes(20))
    assert "damaged" in refusal("accept baseline in --page 0") and not os.path.exists("baseline")


def test_a_scale_that_no_option_can_apply_is_to_be_removed():
    name, _ = with_aux_xml("<Scale>2</Scale>")
    Image.fromarray(GREY > 60).save(name)
    message = refusal(f"add {name} 0 -o out.npy")
    assert "--" not in message and advised(message, "remove its Scale")
    Path(f"{name}.aux.xml").write_text('<PAMDataset><PAMRasterBand band="1"/></PAMDataset>')
    same(imgops.read(name), np.uint8(GREY > 60) * 255)


@pytest.mark.parametrize(
    ("band", "advice", "corrected"),
    [
        ("<NoDataValue>n/a</NoDataValue>", "set it to a number", "<NoDataValue>7</NoDataValue>"),
        ("<NoDataValue>7</NoData>", "correct or remove it", "<NoDataValue>7</NoDataValue>"),
    ],
)
def test_a_corrected_sidecar_is_applied(band, advice, corrected):
    name, _ = with_aux_xml(band)
    advised(refusal(f"info {name}"), advice)
    with_aux_xml(corrected)
    assert records(f"info {name}")[0]["metadata"]["nodata"] == 7


def test_a_coordinate_system_that_is_given_by_its_code_is_written():
    save("a.png", GREY)
    sidecar = "<PAMDataset><SRS>{}</SRS><GeoTransform>5,1,0,9,0,-1</GeoTransform></PAMDataset>"
    Path("a.png.aux.xml").write_text(sidecar.format("+proj=utm +zone=33 +datum=WGS84"))
    advised(refusal("add a.png 0 -o out.tif"), "as an EPSG code in the input's .aux.xml")
    Path("a.png.aux.xml").write_text(sidecar.format("EPSG:32633"))
    command("add a.png 0 -o out.tif")
    with rasterio.open("out.tif") as out:
        assert out.crs.to_epsg() == 32633


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.ppm", "a.tif"])
def test_the_pixel_limit_that_is_advised_is_enough(name):
    save(name, RGB, **({"compression": "zlib"} if name == "a.tif" else {}))
    line = f"add {name} 0 -o out.npy"
    flag = advised(refusal(f"{line} --max-pixels 5"), r"--max-pixels \d+")
    command(f"{line} {flag}")
    same(load("out.npy"), RGB)


@pytest.mark.parametrize(
    ("flags", "advice", "followed"),
    [("--page 7", "--page 0 to 1", "--page 1"), ("--select part=X", "part= one of SCI, ERR", "--select part=ERR")],
)
def test_the_pages_and_parts_that_are_offered_exist(flags, advice, followed):
    names = ["SCI", "ERR" if "part" in flags else "SCI"]
    images = [fits.ImageHDU(samples, name=name) for samples, name in zip((GREY, ~GREY), names, strict=True)]
    fits.HDUList([fits.PrimaryHDU(), *images]).writeto("a.fits")
    advised(refusal(f"add a.fits 0 -o out.npy {flags}"), advice)
    command(f"add a.fits 0 -o out.npy {followed}")
    same(load("out.npy"), ~GREY)


@pytest.mark.parametrize("flags", ["", "--raw int8:1x5", "--raw float32"])
def test_samples_without_a_header(flags):
    samples = noise((1, 3, 224, 224) if not flags else (7,), "int8")
    samples.tofile("a.bin")
    message = refusal(f"add a.bin 0 -o out.npy {flags}")
    right_flags = advised(message, "--raw") + " int8:7" if flags else advised(message, r"--raw int8:\S+")
    command(f"add a.bin 0 -o out.npy {right_flags}")
    same(load("out.npy"), samples)


def test_an_animation_is_read_without_palette_index():
    frames = [Image.fromarray(np.full((2, 2), level, "uint8")) for level in (10, 200)]
    frames[0].save("a.gif", save_all=True, append_images=frames[1:])
    advised(refusal("info a.gif --palette-index"), "leave it out")
    assert records("info a.gif")[0]["mean"] == 105


@pytest.mark.parametrize("name", ["a.png.gz", "it's gzipped.png"])
@pytest.mark.skipif(not shutil.which("gunzip"), reason="needs gunzip")
def test_the_command_that_unpacks_a_gzipped_image(name):
    Path(name).write_bytes(gzip.compress(encode(RGB, "PNG")))
    line = advised(python_refusal(imgops.read, name), "gunzip <.*")
    subprocess.run(line, shell=True, check=True)
    same(imgops.read(shlex.split(line)[-1]), RGB)


def test_a_converter_is_given_the_unpacked_file():
    advice = describe_unreadable("a.nc.gz", b"CDF\1").advice
    assert advice.startswith("unpack it with gunzip, and then") and advice.endswith(" a.nc a.nc.tif")


def test_images_that_follow_each_other_are_read_as_pngs():
    Path("clip").write_bytes(encode(RGB, "BMP") + encode(~RGB, "BMP"))
    kind = advised(refusal("info clip"), "PNG")
    Path("clip").write_bytes(encode(RGB, kind) + encode(~RGB, kind))
    same(imgops.read("clip"), np.stack([RGB, ~RGB]))


# Files of tensors


def test_one_tensor_of_several_is_named_as_advised():
    np.savez("a.npz", first=GREY, second=RGB)
    same(imgops.read(advised(python_refusal(imgops.read, "a.npz"), r"a\.npz/\S+")), GREY)
    assert advised(python_refusal(imgops.read, "a.npz/third"), "the keys are .*") == "the keys are first, second"
    same(imgops.read("a.npz/second"), RGB)


def test_an_onnx_tensor_whose_samples_are_in_another_file():
    import onnx

    tensor = onnx.numpy_helper.from_array(GREY)
    onnx.external_data_helper.set_external_data(tensor, "weights.data")
    tensor.ClearField("raw_data")
    GREY.tofile("weights.data")
    onnx.save_tensor(tensor, "a.pb")
    advised(refusal("info a.pb"), r"onnx.numpy_helper.to_array\(tensor, base_dir\), .* numpy.save")
    np.save("a.npy", onnx.numpy_helper.to_array(onnx.load_tensor("a.pb"), "."))
    same(imgops.read("a.npy"), GREY)


def test_an_onnx_model_gives_a_tensor_that_is_saved_alone():
    import onnx

    tensor = onnx.numpy_helper.from_array(GREY, "weights")
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], [], [tensor])), "a.pb")
    advised(refusal("info a.pb"), "onnx.save_tensor")
    onnx.save_tensor(tensor, "a.pb")
    same(imgops.read("a.pb"), GREY)


@pytest.mark.parametrize("type_name", ["F8_E4M3", "NEWER_THAN_THE_LIBRARY"])
def test_an_unsupported_safetensors_type_is_not_called_damage(type_name):
    header = json.dumps({"a": {"dtype": type_name, "shape": [2], "data_offsets": [0, 2]}}).encode()
    Path("a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"ab")
    message = refusal("info a.safetensors")
    assert f"the type {type_name} is not supported" in message and advised(message, "float32")


@pytest.mark.parametrize(
    ("name", "package"), [("a.exr", "OpenEXR"), ("a.safetensors", "safetensors"), ("a.pb", "onnx")]
)
def test_the_extra_that_is_advised_has_the_missing_package(name, package, monkeypatch):
    def fail(module):
        raise ModuleNotFoundError(name=package)

    Path(name).write_bytes(b"\x76\x2f\x31\x01" + bytes(99))
    monkeypatch.setattr(formats, "_import", fail)
    extra = advised(refusal(f"info {name}"), r"(?<=pip install 'imgops\[)\w+(?=\]')")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    assert any(requirement.startswith(package) for requirement in extras[extra])


# Results that a format cannot hold

CLEAR = np.dstack([RGB, 0 * GREY])
HALVES = np.float16(GREY) / 2


@pytest.mark.parametrize(
    ("samples", "output", "ways_out"),
    [
        (CLEAR, "out.bmp", {".png": CLEAR, ".tif": CLEAR}),
        (GREY, "out.pbm", {".pgm": GREY, ".png": GREY}),
        (RGBA, "out.jpg", {".png": RGBA, ".tif": RGBA}),
        (HALVES, "out.ome.tif", {".tif": HALVES, "--dtype float32": np.float32(HALVES)}),
    ],
)
def test_each_way_out_of_a_format_that_cannot_hold_the_result(samples, output, ways_out):
    save("a.tif", samples, **({"extrasamples": ["unassalpha"]} if samples.shape[-1] == 4 else {}))
    message = refusal(f"add a.tif 0 -o {output}")
    for advice, expected in ways_out.items():
        way_out = advised(message, re.escape(advice))
        [result] = records("add a.tif 0 -o " + (f"{output} {way_out}" if "--" in way_out else f"other{way_out}"))
        same(imgops.read(result["output"]), expected)


def test_dropping_alpha_is_advised_only_where_it_helps():
    colour = np.full((6, 8, 3), 128, "uint8")
    save("a.png", np.dstack([colour, GREY]))
    flag = advised(refusal("add a.png 0 -o out.jpg"), r"--alpha-channel \w+")
    command(f"add a.png 0 -o out.jpg {flag}")
    same(np.asarray(Image.open("out.jpg")), colour)

    save("opaque.png", colour)
    save("mask.png", GREY)
    assert "--" not in refusal("multiply opaque.png mask.png --to-alpha -o cut.jpg")


def test_an_exr_channel_that_cannot_hold_its_result():
    import OpenEXR

    OpenEXR.File({}, {"Y": np.float16([[60000]]), "Z": np.float32([[3]])}).write("a.exr")
    message = refusal("multiply a.exr 2 -o out.exr")
    command(f"multiply a.exr 2 -o wide.exr {advised(message, '--dtype float32')}")
    same(imgops.read("wide.exr"), np.float32([[[120000, 6]]]))
    command(f"multiply a.exr 2 -o depth.exr {advised(message, '--select c=')}Z")
    same(imgops.read("depth.exr"), np.float32([[6]]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/stdout")
def test_standard_output_is_written_with_a_dash():
    save("a.png", RGB)
    flag = advised(cli("add a.png 0 --format png -o /dev/stdout", code=2).stderr, "-o -")
    same(imagecodecs.png_decode(cli(f"add a.png 0 --format png {flag}").stdout), RGB)


# Operands in Python


@pytest.mark.parametrize(
    ("operand", "expected"),
    [
        (np.ma.masked_equal(np.float32([1, 2]), 2), np.float32([1, np.nan])),
        (np.ma.masked_equal(np.uint8([1, 2]), 2), np.uint8([1, 0])),
        (Image.new("HSV", (1, 1), (0, 255, 255)), np.uint8([[[255, 0, 0]]])),
    ],
)
def test_the_method_that_is_advised_for_an_operand(operand, expected):
    call = advised(python_refusal(imgops.add, operand, 0), r"\w+\(.*\)")
    same(imgops.add(eval(f"operand.{call}", {"operand": operand, "numpy": np}), 0), expected)


def test_an_open_file_is_binary_and_at_its_start():
    Path("a.pgm").write_text("P2 2 1 255 3 4")
    with open("a.pgm") as text:
        mode = advised(python_refusal(imgops.read, text), "(?<=mode ')rb")
    with open("a.pgm", mode) as file:
        same(imgops.read(file), np.uint8([[3, 4]]))
        eval(f"file.{advised(python_refusal(imgops.read, file), r'seek.0.')}")
        same(imgops.read(file), np.uint8([[3, 4]]))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_pytorchs_sparse_nested_and_expanded_tensors(torch):
    dense = torch.tensor([1.0, 0.0])
    sparse, nested, expanded = dense.to_sparse(), torch.nested.nested_tensor([dense]), torch.zeros(1).expand(2)
    method = r"\w+(?=\(\))"
    operand = getattr(sparse, advised(python_refusal(imgops.add, sparse, 1), method))()
    assert imgops.add(operand, 1).tolist() == [2, 1]
    [operand] = getattr(nested, advised(python_refusal(imgops.add, nested, 1), method))()
    assert imgops.add(operand, 1).tolist() == [2, 1]
    out = getattr(expanded, advised(python_refusal(imgops.add, dense, 1, out=expanded), method))()
    assert imgops.add(dense, 1, out=out).tolist() == [2, 1]


def test_a_device_that_is_missing_can_be_left_out():
    save("a.png", GREY)
    advised(refusal("add a.png 1 -o out.png --device cuda:99"), "leave --device out")
    command("add a.png 1 -o out.png")
    same(load("out.png"), GREY + 1)


def test_the_advice_of_preload(monkeypatch):
    monkeypatch.delitem(sys.modules, "imgops.kernels.numba_backend", raising=False)
    monkeypatch.setitem(sys.modules, "numba", None)  # compiling would take seconds
    a, b = save("a.png", GREY), GREY // 2
    advised(python_refusal(imgops.preload, "add", "a.png", 1), "imgops.read")
    add_one = imgops.preload("add", imgops.read("a.png"), 1)
    same(add_one(a), a + 1)
    for operands in [(a, 2), (RGB, 1)]:
        advised(python_refusal(add_one, *operands), "preload .* again")
        same(imgops.preload("add", *operands)(*operands), operands[0] + operands[1])

    example = re.search(r"preload\(.*\)", python_refusal(imgops.preload, "calc", a, b))[0]
    assert eval(example, {"preload": imgops.preload, "a": a, "b": b})(a, b).tolist() == (a - b).tolist()
