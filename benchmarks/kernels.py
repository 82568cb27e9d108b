"""The API on arrays, plain and preloaded, beside hand-written vector code: python benchmarks/kernels.py"""

from functools import partial

import cv2
import numpy as np
import onnxruntime
from common import call_seconds, side_by_side
from onnx import TensorProto, helper

import imgops

RATIO = "(n - r) / (n + r)"


def onnx_lrn(x):
    tensors = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in ("in", "out")]
    graph = helper.make_graph([helper.make_node("LRN", ["in"], ["out"], size=5, alpha=5e-4, bias=2.0)], "lrn", *tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it takes a core from the next contestant
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {"in": x})[0]


def opencv_verdict(a, b):
    gap = cv2.absdiff(a, b).reshape(len(a), -1)
    largest, total, root = (cv2.norm(gap, kind) for kind in (cv2.NORM_INF, cv2.NORM_L1, cv2.NORM_L2))
    return np.array([cv2.countNonZero(gap), largest, total / gap.size, root / gap.size**0.5])


def opencv_ratio(n, r):
    return cv2.divide(cv2.subtract(n, r, dtype=cv2.CV_32F), cv2.add(n, r, dtype=cv2.CV_32F))


def cases():
    """Each has its title, its arrays, imgops' verb and options, and the peer."""
    random = np.random.default_rng(0)
    rgb = random.integers(0, 256, (2, 2160, 3840, 3), np.uint8)
    grey = random.integers(1, 65536, (2, 2160, 3840), np.uint16)
    floats = random.random((2, 2160, 3840, 3), np.float32)
    features = random.standard_normal((1, 8, 96, 55, 55), np.float32)
    stretch = partial(cv2.normalize, dst=None, alpha=0, beta=255, norm_type=cv2.NORM_MINMAX)
    yield "absdiff uint8, OpenCV", rgb, "absdiff", {}, cv2.absdiff
    yield "subtract uint8, OpenCV", rgb, "subtract", {}, cv2.subtract
    yield "subtract uint16, OpenCV", grey, "subtract", {}, cv2.subtract
    yield "multiply uint8, OpenCV", rgb, "multiply", {}, partial(cv2.multiply, scale=1 / 255)
    yield "compare uint8, OpenCV", rgb, "compare", {"op": "gt"}, partial(cv2.compare, cmpop=cv2.CMP_GT)
    yield "absdiff float32, OpenCV", floats, "absdiff", {}, cv2.absdiff
    yield f"calc {RATIO} uint16, OpenCV", grey, "calc", {}, opencv_ratio
    yield "minmax uint8, OpenCV", rgb[:1] // 3 + 20, "normalize", {}, stretch
    yield "verdict uint8, OpenCV", rgb, "verdict", {}, opencv_verdict
    yield "absdiff float16, numpy", floats.astype(np.float16), "absdiff", {}, lambda a, b: np.abs(a - b)
    yield "lrn float32, ONNX Runtime", features, "normalize", {"method": "lrn", "layout": "nchw"}, onnx_lrn(features[0])
    yield "absdiff uint8 at 64×64, OpenCV", rgb[:, :64, :64].copy(), "absdiff", {}, cv2.absdiff


def as_array(result):
    if isinstance(result, imgops.Verdict):
        return np.array([result.differing, result.max, result.mae, result.rmse])
    return result


def main():
    for title, arrays, verb, options, peer in cases():
        operands = (RATIO, dict(zip("nr", arrays, strict=True))) if verb == "calc" else arrays
        calls = {
            "plain": partial(getattr(imgops, verb), *operands, **options),
            "preloaded": partial(imgops.preload(verb, *operands, **options), *arrays),
            "peer": partial(peer, *arrays),
        }
        expected = calls["peer"]()
        for call in calls.values():
            np.testing.assert_allclose(as_array(call()), expected, rtol=1e-3 * (expected.dtype.kind == "f"), atol=1e-6)
        seconds = side_by_side({name: partial(call_seconds, call) for name, call in calls.items()}, 7)
        theirs = seconds.pop("peer")
        figures = (f"{name} {theirs / ours:.2f}x, {ours * 1e3:.3g} ms" for name, ours in seconds.items())
        print(f"{title}: {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
