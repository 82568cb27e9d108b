"""Raw dumps, NPY, NPZ, safetensors and ONNX tensors."""

import io
import json
import os
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from ml_dtypes import bfloat16
from support import noise, same
from support_science import header_of, samples_of, samples_of_source

import imgops
from imgops.core.inputs import InputFile
from imgops.core.option_types import RawFormat
from imgops.core.options import ReadOptions
from imgops.io import formats
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.tensors import npz, storage

X = noise((2, 3, 4), "float32")


def members(name):
    return formats.list_tensor_keys(InputFile(name, name))


def save_container(name, **tensors):
    if name.endswith(".npz"):
        np.savez_compressed(name, **tensors)
    else:
        pytest.importorskip("safetensors.numpy").save_file(tensors, name)


def save_onnx(name, samples):
    onnx = pytest.importorskip("onnx")
    onnx.save_tensor(onnx.numpy_helper.from_array(samples), name)


@pytest.mark.parametrize("name", ["x.bin", "x.RAW", "x.dat"])
def test_a_dump_is_little_endian_whatever_it_starts_with(name):
    Path(name).write_bytes(b"\xff\xd8\xff\x00\x01\x00")
    same(samples_of(name, raw=(RawFormat("int16", (3, 1)),)), np.int16([[-9985], [255], [1]]))


def test_a_dump_without_a_shape_is_flat_until_it_is_given_one():
    X.tofile("x.bin")
    with closing(formats.open_source(InputFile("x.bin", "x.bin"), ReadOptions(raw=RawFormat("float32", None)))) as flat:
        assert flat.header.spec.shapeless
        same(samples_of_source(flat), X.ravel())
        shaped = flat.reshaped((2, 3, 4))
        assert not shaped.header.spec.shapeless
        same(samples_of_source(shaped), X)
        with pytest.raises(imgops.ReadError, match=r"x\.bin: has 96 bytes.* 100 "):
            flat.reshaped((5, 5))


@pytest.mark.parametrize(("size", "shape"), [(0, None), (7, None), (8, (3,)), (16, (3,)), (4, (10**9, 10**9))])
def test_a_length_that_does_not_fit_is_an_error(size, shape):
    Path("x.bin").write_bytes(bytes(size))
    with pytest.raises(imgops.ReadError, match=r"x\.bin"):
        header_of("x.bin", raw=(RawFormat("float32", shape),))


def test_a_dump_asks_for_its_type():
    X.tofile("x.bin")
    with pytest.raises(imgops.ReadError, match="--raw") as refusal:
        imgops.read("x.bin")
    assert "damaged" not in str(refusal.value)


def test_a_dump_is_written_in_row_order():
    imgops.write("x.bin", np.asfortranarray(np.array([[1, 2], [3, 256]], ">u2")))
    assert Path("x.bin").read_bytes() == bytes.fromhex("0100 0200 0300 0001")


@settings(max_examples=30)
@given(
    arrays.arrays(
        st.sampled_from(["i1", "<u2", ">u2", "<i4", "<f2", ">f8"]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
    st.sampled_from([np.savez, np.savez_compressed]),
    st.sampled_from("CF"),
)
def test_any_array_in_an_npz_reads_back(samples, savez, order):
    savez("x.npz", other=X, wanted=np.asarray(samples, order=order))
    same(samples_of("x.npz", member="wanted"), samples.astype(samples.dtype.newbyteorder("=")))


@pytest.mark.parametrize("name", ["x.npz", "x.safetensors"])
def test_a_container_holds_tensors_by_key(name):
    tensors = {"conv1.weight": X, "block/out:0": np.int64([1, -2]), "on": np.array([True, False])}
    save_container(name, **tensors)
    assert sorted(members(name)) == ["block/out:0", "conv1.weight", "on"]
    same(samples_of(name, member="conv1.weight"), X)
    same(samples_of(name, member="block/out:0"), np.int32([1, -2]))
    same(samples_of(name, member="on"), np.uint8([255, 0]))
    with pytest.raises(imgops.ReadError, match="holds 3 tensors"):
        header_of(name)
    with pytest.raises(imgops.ReadError, match="no such tensor"):
        header_of(name, member="conv2")


@pytest.mark.parametrize("name", ["x.npz", "x.safetensors", "x.pb"])
def test_a_file_of_one_tensor_is_that_tensor_and_no_cut_of_it_is(name):
    save_onnx(name, X) if name == "x.pb" else save_container(name, only=X)
    same(imgops.read(name), X)
    data = Path(name).read_bytes()
    same(samples_of_source(formats.open_bytes(data, name, ReadOptions())), X)
    for size in range(0, len(data), 3):
        Path(name).write_bytes(data[:size])
        with pytest.raises(imgops.ReadError):
            samples_of(name)


def test_other_files_have_no_members():
    np.save("x.npy", X)
    assert members("x.npy") is None


@pytest.mark.parametrize("key", ["", "../up", "a/../../up", "/etc/x", "a//b", "a/", ".", "a\\b", "C:/x", "a\nb"])
def test_a_key_that_is_no_safe_path_is_refused_only_as_the_name_of_an_output(key):
    save_container("x.safetensors", **{key: X, "good": X})
    save_container("y.safetensors", **{key: X + 1, "good": X})
    results = imgops.run("compare", "x.safetensors", "y.safetensors", jobs=1)
    assert {result.a: result.status for result in results} == {
        f"x.safetensors/{key}": "different",
        "x.safetensors/good": "equal",
    }
    for verb in ("absdiff", "compare"):
        with pytest.raises(imgops.UsageError, match="cannot be a file's name"):
            imgops.run(verb, "x.safetensors", "y.safetensors", output="deep/out/", jobs=1)
    assert sorted(os.listdir()) == ["x.safetensors", "y.safetensors"]


def test_an_index_is_read_once_for_all_tensors_and_anew_after_a_change(monkeypatch):
    monkeypatch.setattr(storage, "_SETTLED_SECONDS", -1)
    reads, read = [], npz._read_index
    monkeypatch.setattr(npz, "_read_index", lambda request: reads.append(1) or read(request))
    np.savez("x.npz", a=X, b=X)
    for key in members("x.npz"):
        same(samples_of("x.npz", member=key), X)
    assert len(reads) == 1
    np.savez("x.npz", other=X)
    assert members("x.npz") == ["other"]


def test_nothing_is_unpickled():
    class Marker:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.savez("x.npz", bad=np.array([Marker()]))
    with pytest.raises(imgops.ImgopsError, match="pickled"):
        imgops.read("x.npz")
    assert not Path("unpickled").exists()


def test_a_changed_sample_in_an_npz_is_noticed():
    np.savez("x.npz", a=X)
    data = Path("x.npz").read_bytes()
    Path("x.npz").write_bytes(data.replace(X.tobytes(), X[::-1].tobytes()))
    with pytest.raises(imgops.ReadError, match="checksum"):
        imgops.read("x.npz")


@pytest.mark.parametrize(("claim", "cause"), [(4, "bytes follow"), (10**12, "shorter"), (2 << 20, "--max-pixels")])
def test_an_npz_is_refused_from_its_header_if_it_inflates_to_too_much(claim, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (claim,)})
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", header.getvalue() + bytes(2 << 20))
    with pytest.raises(imgops.ReadError, match=cause):
        header_of("x.npz", max_pixels=10**6)


@pytest.mark.parametrize(("length", "shape"), [(2**60, [2]), (None, [10**9, 10**9]), (None, [3])])
def test_a_false_safetensors_header_is_refused(length, shape):
    pytest.importorskip("safetensors")
    header = json.dumps({"a": {"dtype": "F32", "shape": shape, "data_offsets": [0, 8]}}).encode()
    Path("x.safetensors").write_bytes((length or len(header)).to_bytes(8, "little") + header + bytes(8))
    with pytest.raises(imgops.ReadError, match="damaged"):
        header_of("x.safetensors")


def test_onnx_data_in_another_file_is_not_followed():
    onnx = pytest.importorskip("onnx")
    X.tofile("weights.bin")
    tensor = onnx.numpy_helper.from_array(X)
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    tensor.ClearField("raw_data")
    onnx.save_tensor(tensor, "x.pb")
    with pytest.raises(imgops.ReadError, match="another file"):
        imgops.read("x.pb")


def test_an_onnx_model_or_sequence_is_no_tensor():
    onnx = pytest.importorskip("onnx")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], []))
    for message in (model, onnx.numpy_helper.from_list([X, X])):
        Path("x.pb").write_bytes(message.SerializeToString())
        with pytest.raises(imgops.ReadError, match="not one ONNX tensor"):
            imgops.read("x.pb")


def test_bfloat16_is_read_from_every_kind_of_file():
    x, raw = X.astype(bfloat16), (RawFormat("bfloat16", X.shape),)
    x.tofile("x.bin")
    np.save("x.npy", x)
    np.savez("x.npz", x=x)
    save_container("x.safetensors", x=x)
    save_onnx("x.pb", x)
    found = [samples_of(name, raw=raw) for name in ("x.bin", "x.npy", "x.npz")]
    for samples in [*found, samples_of("x.safetensors"), samples_of("x.pb")]:
        assert (samples.dtype, samples.shape, samples.tobytes()) == (bfloat16, x.shape, x.tobytes())
    for options in ({}, {"raw": (RawFormat("float16", None),)}):
        with pytest.raises(imgops.ReadError, match="--raw bfloat16"):
            header_of("x.npy", **options)


def test_python_names_one_tensor_as_results_do():
    np.savez("layers.npz", first=np.uint8([1]), second=np.uint8([2]))
    assert imgops.add("layers.npz/first", "layers.npz/second").tolist() == [3]


@pytest.mark.parametrize(
    ("kind", "field", "within", "expected", "beyond"),
    [
        ("UINT8", "int32_data", [0, 255], [0, 255], [-1, 256, 300]),
        ("INT8", "int32_data", [-128, 127], [-128, 127], [-129, 128]),
        ("UINT16", "int32_data", [0, 65535], [0, 65535], [-1, 65536]),
        ("INT16", "int32_data", [-32768, 32767], [-32768, 32767], [-32769, 32768]),
        ("BOOL", "int32_data", [0, 1], [0, 255], [-1, 2, 256]),
        ("FLOAT16", "int32_data", [0x3C00, 0xC000, -0x4000], [1, -2, -2], [-32769, 0x13C00]),
        ("BFLOAT16", "int32_data", [0x3F80, 0xC000], [1, -2], [0x3F800000]),
        ("UINT32", "uint64_data", [0, 2**32 - 1], [0, 2**32 - 1], [2**32, 2**64 - 1]),
    ],
)
def test_an_onnx_value_must_fit_its_type(kind, field, within, expected, beyond):
    onnx = pytest.importorskip("onnx")

    def read_listed(values):
        listed = {"dims": [len(values)], "data_type": getattr(onnx.TensorProto, kind), field: values}
        onnx.save_tensor(onnx.TensorProto(**listed), "x.pb")
        return imgops.read("x.pb")

    assert read_listed(within).astype(float).tolist() == expected
    for value in beyond:
        with pytest.raises(imgops.ReadError, match=f"x.pb: .*value {value}, .*{kind.lower()} cannot hold"):
            read_listed([0, value])


@pytest.mark.skipif(not hasattr(os, "preadv"), reason="this system has no preadv")
def test_no_single_read_asks_for_2_gib(monkeypatch):
    """macOS fails such a read. The buffer is never written to here, so it takes no memory."""
    lengths = []

    def preadv(descriptor, buffers, offset):
        lengths.append(len(buffers[0]))
        return lengths[-1]

    monkeypatch.setattr(os, "preadv", preadv)
    with open("x.bin", "wb+") as file:
        SharedFile(file).read_into(0, np.empty(2**31 + 5, "uint8"))
    assert sum(lengths) == 2**31 + 5 and max(lengths) < 2**31


def test_a_garbled_npy_header_is_explained_in_plain_words():
    np.save("a.npy", np.float32([1]))
    Path("a.npy").write_bytes(Path("a.npy").read_bytes().replace(b"False", b"Falze"))
    with pytest.raises(imgops.ReadError, match=r"a.npy: .* damaged or cut off \(its header cannot be parsed\)"):
        imgops.add("a.npy", 1)
