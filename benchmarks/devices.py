"""absdiff with its operands on a device, beside cv2.absdiff on this machine's cores.

    python benchmarks/devices.py cuda      # or mps, xpu, npu or cpu with PyTorch; cupy; or numpy, for the extra jit

Each result is first held against numpy's. OpenCV has no float16, so there it works on float32.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

import imgops

SIZES = {"480p": (480, 640), "720p": (720, 1280), "1080p": (1080, 1920), "4K": (2160, 3840), "8K": (4320, 7680)}


class Library(NamedTuple):
    put: Callable
    get: Callable
    copy: Callable
    wait: Callable = lambda: None
    fuse: Callable | None = None


def library(name):
    if name == "numpy":
        return Library(np.asarray, np.asarray, np.copy)
    if name == "cupy":
        import cupy

        return Library(cupy.asarray, cupy.asnumpy, cupy.copy, cupy.cuda.Device().synchronize)
    import torch

    if name.startswith("npu"):
        import torch_npu  # noqa: F401

    def fuse(function):
        torch.compiler.reset()  # it compiles one function only so often
        return torch.compile(function, fullgraph=True, dynamic=False)

    wait = (lambda: None) if name == "cpu" else partial(torch.accelerator.synchronize, name)
    return Library(lambda x: torch.from_numpy(x).to(name), lambda x: x.cpu().numpy(), torch.clone, wait, fuse)


def seconds(call, wait=lambda: None, calls=10):
    """The median for one call, of runs that each queue several and then wait."""
    times = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def measure(own, pair):
    """Each way's lead over OpenCV, and its share of the bandwidth of a copy on the device."""
    a, b = map(own.put, pair)
    opencv = seconds(partial(cv2.absdiff, *(pair.astype("float32") if pair.dtype == "float16" else pair)))
    copy = seconds(partial(own.copy, a), own.wait)
    ways = {"plain": imgops.absdiff}
    try:
        ways["preloaded"] = imgops.preload("absdiff", a, b)
    except imgops.MismatchError:
        yield "preload refused"
    if own.fuse and "preloaded" in ways:
        ways["fused"] = own.fuse(ways["preloaded"])
    for title, function in ways.items():
        np.testing.assert_array_equal(own.get(function(a, b)), imgops.absdiff(*pair), strict=True)
        taken = seconds(partial(function, a, b), own.wait)
        share = (3 / taken) / (2 / copy)  # absdiff moves three arrays, and a copy two
        yield f"{title} {taken * 1e3:.3f} ms, {opencv / taken:.2f}x OpenCV, {share:.0%} of a copy"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    own, random = library(arguments.device), np.random.default_rng(0)
    for size in arguments.sizes:
        samples = random.integers(0, 256, (2, *SIZES[size], 3), np.uint8)
        for dtype in ("uint8", "float16", "float32"):
            print(f"{size} {dtype}:", "; ".join(measure(own, samples.astype(dtype))), flush=True)


if __name__ == "__main__":
    main()
