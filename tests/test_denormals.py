"""Denormal floats come out right on a thread or a device that flushes them to 0."""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from support import noise, same, save

import imgops

torch = pytest.importorskip("torch")  # it has the switch that makes a CPU flush

# float32 counts its denormals in steps of 2⁻¹⁴⁹. Each case is a call, its two operands and its result.
STEP = 2.0**-149
CASES = {
    "operands": (imgops.add, 3 * STEP, 4 * STEP, 7 * STEP),
    "a difference": (imgops.subtract, 2.0**-126 + STEP, 2.0**-126, STEP),
    "a product": (imgops.multiply, 2.0**-70, 2.0**-70, 2.0**-140),
    "a quotient": (imgops.divide, 2.0**-40, 2.0**100, 2.0**-140),
    "on the way": (lambda a, b: imgops.multiply(a, b, scale=2**100), 2.0**-70, 2.0**-70, 2.0**-40),
    "an offset": (lambda a, b: imgops.multiply(a, b, offset=-(2.0**-126)), 1.5 * 2.0**-63, 2.0**-63, 2.0**-127),
    "a number": (lambda a, b: imgops.add(a, 5 * STEP), 0, 0, 5 * STEP),
    "a cast": (lambda a, b: imgops.calc("a * a * b", {"a": a, "b": b}), 2.0**-50, 2.0**-45, 2.0**-145),
    "a comparison": (lambda a, b: imgops.compare(a, b, op="gt"), STEP, 0, 255),
    "frames": (lambda a, b: imgops.combine([a, b]), 2 * STEP, 4 * STEP, 3 * STEP),
    "statistics": (lambda a, b: imgops.normalize(a, method="max"), STEP, 0, 1),
    "lrn": (lambda a, b: imgops.normalize(a, method="lrn", k=2**70, beta=1), 2.0**-70, 0, 2.0**-140),
    "a preloaded number": (lambda a, b: imgops.preload("add", a, 5 * STEP)(a), 0, 0, 5 * STEP),
    "preloaded": (lambda a, b: imgops.preload("add", a, b)(a, b), STEP, STEP, 2 * STEP),
}


def filled(value, dtype="float32", shape=(4, 8)):
    return np.full(shape, value, dtype)


def on_a_new_thread(function):
    """Return what the function gives there. The mode, and what imgops has found out about it, end with the thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def is_flushing():
    return sys.float_info.min / 2 == 0


@contextmanager
def flushing_thread():
    if not torch.set_flush_denormal(True):
        pytest.skip("PyTorch cannot make this processor flush denormals")
    try:
        yield
        assert is_flushing(), "the caller's mode was not put back"
    finally:
        torch.set_flush_denormal(False)


def under_flush_to_zero(function, *operands, **options):
    return on_a_new_thread(flushing_thread()(lambda: function(*operands, **options)))


def with_flushing_workers(function, *operands):
    """Call it on a thread that no longer flushes, but whose PyTorch workers were started while it did."""

    def call():
        with flushing_thread():
            torch.ones(torch.get_num_threads(), 1 << 16) + 1
        return function(*operands)

    return on_a_new_thread(call)


def flushed(x):
    if isinstance(x, list | tuple) and type(x) in (list, tuple):
        return type(x)(map(flushed, x))
    if isinstance(x, torch.Tensor) and x.dtype in (torch.float32, torch.bfloat16):
        return torch.where(x.abs() < 2.0**-126, x * 0, x)
    return x


class FlushingGpu(torch.overrides.TorchFunctionMode):
    """Makes PyTorch like CuPy: every operation on float32 that does more than move bits flushes denormals."""

    MOVES = (
        "__get__", "__getitem__", "__setitem__", "asarray", "broadcast_to", "cat", "concat", "detach", "empty",
        "index_select", "moveaxis", "numpy", "permute", "reshape", "view",
    )  # fmt: skip

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {}) if function.__name__ in (*self.MOVES, "to") else None
        if function.__name__ in self.MOVES or (function.__name__ == "to" and result.dtype == args[0].dtype):
            return result
        in_place = function.__name__.endswith("_") and function.__name__.startswith(("__i", "add", "mul", "sub", "div"))
        return flushed(function(*(args if in_place else flushed(args)), **kwargs or {}))


def on_a_flushing_gpu(function, *arrays, **options):
    def call():
        with FlushingGpu():
            return function(*[torch.from_numpy(x) for x in arrays], **options)

    return on_a_new_thread(call)


# A thread in flush-to-zero mode


@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("case", CASES)
def test_a_call_on_a_thread_that_flushes(case, library):
    function, a, b, expected = CASES[case]
    result = under_flush_to_zero(function, library(filled(a)), library(filled(b)))
    assert set(np.asarray(result).ravel().tolist()) == {expected}


@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
def test_a_call_that_was_preloaded_before_the_thread_began_to_flush(library):
    x = library(filled(STEP))
    add = imgops.preload("add", x, x)
    same(np.asarray(under_flush_to_zero(add, x, x)), filled(2 * STEP))


def test_a_table_that_was_made_while_the_thread_flushed():
    x = torch.full((3,), -100, dtype=torch.int8)
    soft_relu = under_flush_to_zero(imgops.preload, "add", x, 0, dtype="float32", activation="soft-relu")
    assert soft_relu(x).tolist() == pytest.approx([np.exp(-100.0)] * 3, rel=0.1, abs=0)


def test_no_false_equal_on_a_thread_that_flushes():
    a, b = save("a.npy", filled(5e-324, "float64")), save("b.npy", filled(0, "float64"))
    assert under_flush_to_zero(imgops.verdict, a, b).differing == a.size
    assert under_flush_to_zero(imgops.run, "compare", "a.npy", "b.npy")[0].verdict.differing == a.size


def test_files_are_scaled_and_cast_on_a_thread_that_flushes():
    fits = pytest.importorskip("astropy.io.fits")
    scaled = fits.PrimaryHDU(np.int16([[1, 3]]))
    scaled.header["BSCALE"] = STEP
    scaled.writeto("a.fits")
    same(under_flush_to_zero(imgops.read, "a.fits"), np.float32([[STEP, 3 * STEP]]))
    under_flush_to_zero(imgops.write, "b.npy", "a.fits")
    same(np.load("b.npy"), np.float32([[STEP, 3 * STEP]]))


def test_without_glibc_it_takes_pytorchs_switch_or_refuses(monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))
    same(under_flush_to_zero(imgops.add, filled(STEP), filled(STEP)), filled(2 * STEP))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(imgops.UsageError, match="flush denormal floats to 0"):
        under_flush_to_zero(imgops.add, filled(STEP), filled(STEP))


@pytest.mark.parametrize(
    ("formula", "a", "expected"),
    [
        ("a + a", 5e-324, 1e-323),
        ("a ** 3", 2.0**-350, 2.0**-1050),
        ("a / 5e-324", 2.0**-100, 2.0**974),
        ("a * a * a * 1.125 - a * a * a", 2.0**-340, 2.0**-1023),
        ("a * a * a * 1.125 + a * a * -a", 2.0**-340, 2.0**-1023),
        ("(a * a * a * 1.125) % (a * a * a)", 2.0**-340, 2.0**-1023),
    ],
)
def test_pytorchs_workers_go_on_flushing_after_the_switch_is_off(formula, a, expected):
    x = filled(a, "float64", (torch.get_num_threads(), 1 << 16))
    result = with_flushing_workers(imgops.calc, formula, {"a": torch.from_numpy(x)})
    same(result.numpy(), np.full_like(x, expected))


def test_a_call_that_was_preloaded_on_a_thread_whose_workers_do_not_flush():
    x = torch.from_numpy(filled(STEP, shape=(torch.get_num_threads(), 1 << 16)))
    add = imgops.preload("add", x, x)
    same(with_flushing_workers(add, x, x).numpy(), filled(2 * STEP, shape=x.shape))


# A device that always flushes float32


def test_the_simulated_gpu_flushes():
    assert not on_a_flushing_gpu(torch.add, filled(STEP), filled(STEP)).any()


@pytest.mark.parametrize("case", CASES)
def test_a_call_on_a_device_that_flushes(case):
    function, a, b, expected = CASES[case]
    result = on_a_flushing_gpu(function, filled(a), filled(b))
    assert isinstance(result, torch.Tensor)
    assert set(result.ravel().tolist()) == {expected}


def test_no_false_equal_on_a_device_that_flushes():
    result = on_a_flushing_gpu(imgops.verdict, filled(STEP), filled(0))
    assert (result.equal, result.max) == (False, STEP)


def test_bfloat16_keeps_its_denormals_on_the_way_to_the_host_and_back():
    def doubled(bits):
        return imgops.multiply(bits.view(torch.bfloat16), 2).view(torch.int16)

    assert on_a_flushing_gpu(doubled, np.int16([1, 3])).tolist() == [2, 6]


@pytest.mark.parametrize("dtype", ["int8", "float32"])  # looked up in a table, and computed
def test_an_activation_that_gives_a_denormal(dtype):
    options = {"dtype": "float32", "activation": "soft-relu"}  # log(1 + eˣ)
    result = on_a_flushing_gpu(lambda x: imgops.add(x, 0, **options), np.array([-100, 0], dtype))
    assert result.tolist() == pytest.approx([np.exp(-100.0), np.log(2)], rel=0.05, abs=0)


def test_only_a_band_with_denormals_is_copied(copies_to_host, tiny_bands):
    tiny_bands(4000)
    x = filled(1, shape=(400, 1000))
    x[50, 7] = STEP
    result = on_a_flushing_gpu(lambda x: imgops.multiply(x, 2), x)
    assert 0 < sum(copy.bytes for copy in copies_to_host) < x.nbytes / 10
    same(result.numpy(), x + x)


@pytest.mark.parametrize(
    "function",
    [
        imgops.absdiff,
        imgops.multiply,
        imgops.divide,
        lambda a, b: imgops.add(a, b, activation="sigmoid"),
        lambda a, b: imgops.calc("(a - b) / (a + b) % 3", {"a": a, "b": b}),
        lambda a, b: imgops.combine([a, b], method="median"),
        lambda a, b: imgops.normalize(a, method="lrn"),
    ],
)
def test_ordinary_floats_stay_on_a_device_that_flushes(function, copies_to_host):
    a, b = noise(dtype="float32", seed=1), noise(dtype="float32", seed=2)
    a[0], b[1], a[2], a[3, 0], b[4, 0] = 0, 0, b[2], -1e9, np.nan
    result = on_a_flushing_gpu(function, a, b)
    assert sum(copy.bytes for copy in copies_to_host) < a.nbytes / 10
    np.testing.assert_allclose(result.numpy(), function(a, b), rtol=1e-5)


def test_quantized_work_does_not_wait_for_a_device_that_flushes(monkeypatch):
    def multiplied_twice(a, b):
        options = {"quant_a": (0.02, 128), "quant_b": (0.05, 120), "quant_out": (0.1, 128)}
        imgops.multiply(a, b, **options)  # the first call finds out that the device flushes
        monkeypatch.setattr(torch.Tensor, "__int__", None)
        return imgops.multiply(a, b, **options)

    assert on_a_flushing_gpu(multiplied_twice, np.uint8([178]), np.uint8([160])).tolist() == [148]
