"""Each fast case gives the exact path's samples, and counts the same ones as clipped."""

import numpy as np
import pytest
from support import INTEGERS, load, noise, same, save

import imgops
from imgops.ops import half, select

TABLE_CALLS = [
    ("multiply", {"quant_a": (0.1, 3), "quant_b": (0.07, -2), "quant_out": (0.3, 9)}),
    ("subtract", {"activation": "tanh:300,0.01"}),
    ("multiply", {"number": "1.234567"}),
    ("divide", {"number": "7", "dtype": "float32", "activation": "sqrt"}),
]
CALLS = {"absdiff": [("absdiff", {})], "subtract": [("subtract", {})], "add": [("add", {})], "table": TABLE_CALLS}


def every_pair(dtype):
    """All pairs of an 8-bit type; of a wider one, all pairs of its extremes and of some others."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = (
        np.arange(low, high + 1) if high < 256 else [low, low + 1, 0, 1, high // 2, high - 1, high, *noise(249, dtype)]
    )
    return [np.tile(grid, (4, 1)) for grid in np.meshgrid(*[np.array(values, dtype)] * 2)]


@pytest.mark.parametrize("name", select.FAST_CASES)
def test_fast_case_equals_the_exact_path(name, monkeypatch):
    case, used = select.FAST_CASES[name], []
    spy = case._replace(build=lambda choice: used.append(choice) or case.build(choice))
    for dtype in INTEGERS:
        for side, samples in zip("ab", every_pair(dtype), strict=True):
            save(f"{side}.npy", samples)
        for verb, options in CALLS[name]:
            options, outcomes = dict(options), []
            b = options.pop("number", "b.npy")
            for cases in ({}, {name: spy}):
                monkeypatch.setattr(select, "FAST_CASES", cases)
                select.fixed_program.cache_clear()
                [result] = imgops.run(verb, "a.npy", b, output="out.npy", overwrite=True, **options)
                outcomes.append((load("out.npy"), result.clipped))
            same(outcomes[1][0], outcomes[0][0])
            assert outcomes[1][1] == outcomes[0][1] is not None
    assert len(used) >= 3


def test_every_half_widens_as_numpy_does():
    halves = np.arange(2**16).astype("uint16").view("float16")
    for part in (halves, halves[np.isfinite(halves)], halves[:0x7C00], halves[:0x7C01], halves[:0xFC00]):
        same(half.widen_half(part).view("uint32"), part.astype("float32").view("uint32"))


def test_narrowing_rounds_as_numpy_does_around_every_boundary():
    halves = np.arange(0x7C00).astype("uint16").view("float16").astype("float32")
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate(
        [halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65519.996, 1e-40]], dtype="float32"
    )
    for values in (x, -x, np.append(x, np.float32([65520, np.nan]))):
        out = np.empty(values.shape, "float16")
        with np.errstate(over="ignore"):
            half.narrow_half(values, out)
            same(out.view("uint16"), values.astype("float16").view("uint16"))
