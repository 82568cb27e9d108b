"""The API on large arrays, beside hand-written vector code: python benchmarks/kernels.py"""

from functools import partial

import cv2
import numpy as np
import onnxruntime
from common import call_seconds, side_by_side
from onnx import TensorProto, helper

import imgops


def onnx_lrn(x):
    tensors = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in ("in", "out")]
    graph = helper.make_graph([helper.make_node("LRN", ["in"], ["out"], size=5, alpha=5e-4, bias=2.0)], "lrn", *tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda x: session.run(None, {"in": x})[0]


def main():
    random = np.random.default_rng(0)
    bytes_, words = (
        random.integers(0, 256, (2, 2160, 3840, 3), np.uint8),
        random.integers(0, 65536, (2, 2160, 3840), np.uint16),
    )
    floats, features = (
        random.random((2, 2160, 3840, 3), np.float32),
        random.standard_normal((1, 8, 96, 55, 55), np.float32),
    )
    cases = {
        "absdiff uint8, OpenCV": (bytes_, imgops.absdiff, cv2.absdiff),
        "subtract uint8, OpenCV": (bytes_, imgops.subtract, cv2.subtract),
        "subtract uint16, OpenCV": (words, imgops.subtract, cv2.subtract),
        "multiply uint8, OpenCV": (bytes_, imgops.multiply, partial(cv2.multiply, scale=1 / 255)),
        "compare uint8, OpenCV": (bytes_, partial(imgops.compare, op="gt"), partial(cv2.compare, cmpop=cv2.CMP_GT)),
        "absdiff float32, OpenCV": (floats, imgops.absdiff, cv2.absdiff),
        "absdiff float16, numpy": (floats.astype(np.float16), imgops.absdiff, lambda a, b: np.abs(a - b)),
        "lrn float32, ONNX Runtime": (
            features,
            partial(imgops.normalize, method="lrn", layout="nchw"),
            onnx_lrn(features[0]),
        ),
        "absdiff uint8 at 64×64, OpenCV": (bytes_[:, :64, :64].copy(), imgops.absdiff, cv2.absdiff),
    }
    for title, (operands, *functions) in cases.items():
        ours, theirs = (partial(function, *operands) for function in functions)
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-3 if operands.dtype.kind == "f" else 0, atol=1e-6)
        seconds = side_by_side({"ours": partial(call_seconds, ours), "theirs": partial(call_seconds, theirs)}, 7)
        print(f"{title}: {seconds['theirs'] / seconds['ours']:.2f}x; imgops {seconds['ours'] * 1e3:.3f} ms", flush=True)


if __name__ == "__main__":
    main()
