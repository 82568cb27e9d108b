"""`preload` gives what the plain call does, by a compiled loop where one suits."""

import doctest
import multiprocessing
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from strategies import arithmetic_calls, call, mask_calls
from support import ROOT, noise, same, save
from support_devices import PLACES, Place, back, moved

import imgops
from imgops.api import preload
from imgops.pipeline import prepared

NUMPY = Place("numpy", np.copy, np.copy)
everywhere = pytest.mark.parametrize("place", [NUMPY, *PLACES], ids=lambda place: place.name)
A, B = noise(seed=1), noise(seed=2)
GAP = np.maximum(A, B) - np.minimum(A, B)


@pytest.fixture
def only_loops(monkeypatch):
    """Any call that a compiled loop does not serve fails."""
    pytest.importorskip("numba")
    monkeypatch.setattr(preload, "compute_array", None)


def test_docstring():
    failed, attempted = doctest.testmod(preload)
    assert attempted and not failed


@settings(max_examples=settings().max_examples // 15, phases=[Phase.generate])  # each is compiled, so shrinking is slow
@given(arithmetic_calls() | mask_calls())
def test_it_gives_the_plain_calls_bits(case):
    verb, operands, options = case
    assume(not isinstance(operands[0], str))
    expected = call(*case)
    same(imgops.preload(verb, *operands, **options)(*operands), expected)


@pytest.mark.parametrize(
    ("verb", "b", "options"),
    [
        ("multiply", B[..., :1].copy(), {"offset": 3}),
        ("compare", B[0], {"op": "gt", "reduce": "any"}),
        ("divide", B.view("int8"), {"dtype": "int16", "scale": 100, "rounding": "away"}),
        ("subtract", tuple(range(10)), {"layout": "nchw", "quant_a": (0.3, 7)}),
    ],
)
def test_loops_spread_channels_rows_and_numbers(verb, b, options, only_loops):
    arrays = [A] if isinstance(b, tuple) else [A, b]
    same(imgops.preload(verb, A, b, **options)(*arrays), getattr(imgops, verb)(A, b, **options))


def test_a_loop_does_not_fuse_a_product_into_a_sum(only_loops):
    a, b = np.full(99, 1 + 2**-27), np.full(99, 1 + 2**-26)
    same(imgops.preload("calc", "a * a - b", {"a": a, "b": b})(a, b), a * a - b)


def test_a_loop_that_fails_the_trial_is_not_used(monkeypatch):
    loop_source = pytest.importorskip("imgops.kernels.numba_backend", exc_type=ImportError).loop_source
    monkeypatch.setattr(
        "imgops.kernels.numba_backend.loop_source", lambda *x: loop_source(*x).replace("maximum", "minimum")
    )
    same(imgops.preload("absdiff", A, B)(A, B), GAP)


def test_it_works_without_numba(monkeypatch):
    monkeypatch.delitem(sys.modules, "imgops.kernels.numba_backend", raising=False)
    monkeypatch.setitem(sys.modules, "numba", None)
    same(imgops.preload("absdiff", A, B)(A, B), GAP)


def test_strides_and_overlaps():
    absdiff = imgops.preload("absdiff", A, B)
    same(absdiff(A[::-1], np.asfortranarray(B[::-1])), GAP[::-1])
    same(absdiff(np.frombuffer(A.tobytes(), "uint8").reshape(A.shape), B, out=np.empty_like(A)), GAP)
    same(absdiff(A, B, out=np.empty_like(A)[:, ::-1]), GAP)
    shifted = np.concatenate([A, B[:1]])
    absdiff(shifted[:-1], B, out=shifted[1:])
    same(shifted[1:], GAP)
    for wrong in (A[1:].copy(), A.astype("int8"), np.broadcast_to(A, A.shape)):
        with pytest.raises(imgops.UsageError, match="out= must be"):
            absdiff(A, B, out=wrong)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_loop_on_threads_can_be_called_from_threads_and_after_a_fork(only_loops, monkeypatch):
    monkeypatch.setattr(prepared, "_BYTES_FOR_A_THREAD", 100)
    absdiff = imgops.preload("absdiff", A, B, jobs=3)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(absdiff, [A] * 12, [B] * 12):
            same(result, GAP)
    if sys.platform == "linux":
        child = multiprocessing.get_context("fork").Process(target=lambda: same(absdiff(A, B), GAP))
        child.start()
        child.join(60)
        assert child.exitcode == 0


@everywhere
def test_every_kind_of_call(place):
    zeros, a, b = moved([np.zeros_like(A), A, B], place)
    same(back(imgops.preload("absdiff", zeros, zeros)(a, b), place), GAP)
    same(back(imgops.preload("normalize", zeros)(place.put(A // 255 + 7)), place), (A == 255) * np.uint8(255))
    same(back(imgops.preload("combine", [zeros, zeros], method="min")([a, b]), place), np.minimum(A, B))
    calc = imgops.preload("calc", "a - k * b", {"b": zeros, "k": 2, "a": zeros})
    for operands in ((b, a), (b, 2, a)):
        same(back(calc(*operands), place), A.astype("int16") - 2 * B.astype("int16"))
    verdict = imgops.preload("verdict", zeros, zeros, tolerance=200)
    assert (verdict(a, b).differing, verdict(a, a).equal) == (np.count_nonzero(GAP > 200), True)


@everywhere
def test_a_window_reaches_the_neighbouring_pixels(place):
    x = place.put(np.float32([[3, 4]]))
    lrn = imgops.preload("normalize", x, method="lrn", region="within", size=3, alpha=1, beta=0.5, k=0)
    np.testing.assert_allclose(back(lrn(x), place), [[0.6, 0.8]], rtol=1e-6)


@everywhere
def test_other_operands_are_refused(place):
    a = place.put(A)
    add = imgops.preload("add", a, a)
    elsewhere = PLACES[0].put(A) if place is NUMPY else A
    for other in (place.put(A[:1]), place.put(A.view("int8")), elsewhere, "a.png", 3):
        with pytest.raises(imgops.OperandError, match=r"B is .*, but the example was a uint8 array of shape"):
            add(a, other)
    with pytest.raises(imgops.UsageError, match="preloaded for 2 arrays, not 1"):
        add(a)
    with pytest.raises(imgops.OperandError, match="keeps its numbers"):
        imgops.preload("add", a, 2)(a, 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("add", A, A.astype("uint16")), "--mixed"),
        (("verdict", A, A[1:]), "shape"),
        (("compare", A, A), "op="),
        (("add", "a.png", A), "takes arrays and numbers"),
        (("add", A), "one for B"),
        (("calc", "a", A), "by name"),
        (("read", A), "no verb 'read'"),
    ],
)
def test_it_checks_at_once(arguments, cause):
    with pytest.raises(imgops.ImgopsError, match=cause):
        imgops.preload(*arguments)


def test_a_flat_is_read_once():
    save("flat.png", np.uint8([[100, 200, 150]]))
    x = np.uint8([[10, 20, 30]])
    corrected = imgops.preload("normalize", x, method="flatfield", flat="flat.png")
    Path("flat.png").unlink()
    same(corrected(x), np.uint8([[15, 15, 30]]))


@pytest.mark.parametrize("block", [0, 1])
def test_the_pages_examples_run(block):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/devices.md").read_text("utf-8"), re.DOTALL)[block]
    if "torch" in code:
        pytest.importorskip("torch")
    exec(code.replace("1080, 1920", "18, 32"), {})
