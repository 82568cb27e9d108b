"""Arrays stay where they are, and every device gives numpy's results. Any GPU that is found is tested too."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from strategies import arithmetic_calls, call, dtypes, mask_calls, normalize_calls, samples, some, verdict_calls
from support import noise, same, save, tree
from support_devices import PLACES, STRICT, TORCH_DEVICES, back, moved, on_strict, on_torch

import imgops
from imgops.devices import device_of, find
from imgops.pipeline import compute, context
from imgops.pipeline.frames import source

everywhere = pytest.mark.parametrize("place", PLACES, ids=lambda place: place.name)
on_torch_devices = pytest.mark.parametrize("name", TORCH_DEVICES)
fewer = settings(max_examples=settings().max_examples // 5)
A, B = noise(seed=1), noise(seed=2)
QUANT = {"quant_a": (0.02, 128), "quant_b": (0.05, 120), "quant_out": (0.1, 128)}


@contextmanager
def unless_it_lacks_a_type():
    try:
        yield
    except imgops.OperandError as error:
        if "lacks" in str(error):
            reject()
        raise


def there(place, verb, operands, options):
    """The call with its arrays in that place. The bands of files are taken there, as by --device."""
    if place is STRICT and any(getattr(x, "dtype", None) == "float16" for x in operands):
        reject()
    with unless_it_lacks_a_type(), pytest.MonkeyPatch.context() as patch:
        if isinstance(operands[0], str):
            for module in (compute, context):
                patch.setattr(module, "device_for", lambda inputs: device_of(place.put(A)))
        result = getattr(imgops, verb)(*moved(operands, place), **options)
    return result if verb == "verdict" or isinstance(operands[0], str) else back(result, place)


def assert_close(actual, expected, ulps=4):
    if expected.dtype.kind != "f":
        return same(actual, expected)
    return np.testing.assert_allclose(actual, expected, ulps * np.finfo(expected.dtype).eps, 1e-12, strict=True)


@everywhere
@fewer
@given(arithmetic_calls() | mask_calls())
def test_the_steps_give_numpys_bits(place, case):
    expected, actual = call(*case), there(place, *case)
    if str(case[2].get("activation")).startswith(("sigmoid", "tanh", "soft-relu", "elu", "sqrt")):
        assert_close(actual, expected, 16)
    else:
        same(actual, expected)


@everywhere
@fewer
@given(normalize_calls())
def test_normalize(place, case):
    expected = call(*case)
    assert_close(there(place, *case), expected, 64)


@everywhere
@fewer
@given(verdict_calls(), st.lists(st.sampled_from(["sqnr", "cosine", "ulp"]), max_size=1))
def test_verdicts(place, case, metrics):
    verb, operands, options = case
    options = options | {"metrics": metrics or None}
    expected, actual = call(verb, operands, options), there(place, verb, operands, options)
    for ours, numpys in zip(actual, expected, strict=True):
        assert ours == pytest.approx(numpys, rel=1e-12) if isinstance(numpys, float) else repr(ours) == repr(numpys)


@everywhere
@fewer
@given(st.data())
def test_combine(place, data):
    methods = st.sampled_from(["mean", "median", "min", "max", "sum", "std"])
    options = data.draw(some(method=methods, sigma_clip=st.just(1), alpha_channel=st.just("keep")))
    stack = data.draw(samples((data.draw(st.integers(1, 6)), 3, 2, 4), data.draw(dtypes)))
    expected = call("combine", [stack], options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "_DEVICE_SAMPLES", data.draw(st.sampled_from([40, 1000])))
        assert_close(there(place, "combine", [stack], options), expected)


@everywhere
def test_calc_and_a_list_of_frames(place):
    a, b = moved([A, B], place)
    same(back(imgops.calc("a - 2 * b", {"a": a, "b": b}), place), A.astype("int16") - 2 * B.astype("int16"))
    same(back(imgops.combine([a, b], method="max"), place), np.maximum(A, B))


@everywhere
def test_a_quantized_activation_has_numpys_bits_on_all_pairs(place):
    a, b = np.indices((256, 256), "uint8")
    options = QUANT | {"activation": "tanh:12,0.1"}
    same(there(place, "add", [a, b], options), imgops.add(a, b, **options))


@everywhere
def test_the_roots_of_lrn_have_numpys_bits(place):
    x = noise((20, 20, 8), "float32") * 50
    same(there(place, "normalize", [x], {"method": "lrn"}), imgops.normalize(x, method="lrn"))


@pytest.mark.parametrize("band", [40, 4000])
def test_the_worst_pixel_is_one_that_antialiasing_does_not_forgive(band, tiny_bands):
    a = np.full((60, 30), 255, "uint8")
    a[:20, :10], a[:20, 10] = 0, 60
    b = a.copy()
    b[:20, 10], b[45:55, 15:25] = 150, 195
    tiny_bands(band)
    for operands in ([a, b], moved([a, b], STRICT)):
        result = imgops.verdict(*operands, antialiasing=True)
        assert (result.max, result.worst.a, result.worst.b) == (90, 255, 195)


@everywhere
@pytest.mark.parametrize("options", [{"method": "lrn", "region": "within"}, {"percentile": (5, 90)}, {}])
def test_many_bands_give_what_one_does(place, options, tiny_bands):
    x = noise((2, 40, 9, 3), "uint16")
    expected = imgops.normalize(x, **options)
    tiny_bands(40)
    assert_close(there(place, "normalize", [x], options), expected)


@everywhere
def test_ssim_masks_and_antialiasing(place):
    a, mask = noise((24, 30, 3)), np.indices((24, 30))[1] > 26
    options = {"metrics": ["ssim"], "antialiasing": True}
    expected = imgops.verdict(a, a // 2 + 9, ignore=mask, **options)
    for given_mask in (mask, place.put(mask)):
        actual = imgops.verdict(*moved([a, a // 2 + 9], place), ignore=given_mask, verify=True, **options)
        assert (actual.pixels, actual.differing, actual.worst) == (24 * 27, expected.differing, expected.worst)
        assert actual.ssim == pytest.approx(expected.ssim, abs=1e-5)


@everywhere
def test_bool_and_int64(place):
    same(there(place, "absdiff", [np.array([True, True]), np.array([False, True])], {}), np.uint8([255, 0]))
    same(there(place, "add", [np.int64([1, -2]), 10], {"verify": True}), np.int32([11, 8]))
    with pytest.raises(imgops.OperandError, match="int64 values that do not fit"):
        imgops.add(place.put(np.int64([1, 2**40])), 1)


@everywhere
def test_out_may_overlap_an_input_and_a_result_never_does(place):
    x = place.put(np.uint8([1, 2, 3, 4]))
    imgops.add(x, 0)[...] = 0
    out = x[1:]
    assert imgops.add(x[:-1], 10, out=out) is out
    same(back(x, place), np.uint8([1, 11, 12, 13]))
    for wrong in (np.zeros(4, "uint8"), place.put(np.zeros(4, "int8")), out):
        with pytest.raises(imgops.UsageError, match="out= must be a uint8 array of shape"):
            imgops.add(x, 1, out=wrong)


@everywhere
def test_arrays_are_not_moved_but_masks_and_files_are(place):
    a = place.put(A)
    for other in (B, on_strict("CPU_DEVICE").put(B)):
        with pytest.raises(imgops.OperandError, match="move them to one library and device"):
            imgops.add(a, other)
        with pytest.raises(imgops.OperandError, match="move them to one library and device"):
            imgops.combine([a, other])
    same(back(imgops.multiply(a, B[..., :1] > 99, mask=True), place), A * (B[..., :1] > 99))
    imgops.write("a.png", a)
    assert imgops.verdict("a.png", a).equal
    assert not imgops.verdict("a.png", place.put(B), highlight="highlight.png")
    assert imgops.read("highlight.png").shape[:2] == A.shape[:2]


def test_a_type_that_the_device_lacks_is_refused_by_name():
    place = on_strict("no_float64")
    a, b = moved([A, B], place)
    same(back(imgops.normalize(a), place), imgops.normalize(A))
    assert imgops.verdict(a, b) == imgops.verdict(A, B)
    with pytest.raises(imgops.OperandError, match="needs float64, which array_api_strict's"):
        imgops.normalize(a, method="zscore")


@pytest.mark.parametrize("fault", ["reciprocal", "function"])
def test_the_trial_refuses_a_device_that_computes_otherwise(fault, monkeypatch):
    x = on_strict("device2").put(np.float32([1, 3]))  # no other test has left formulas ready for this device
    xp = x.__array_namespace__()
    if fault == "reciprocal":
        monkeypatch.setattr(xp, "divide", lambda a, b: a * (1 / b))
    else:
        monkeypatch.setattr(xp, "exp", lambda a: 2.718**a)
    formula = {"reciprocal": "x / 7", "function": "exp(x)"}[fault]
    with pytest.raises(imgops.MismatchError, match=r"fails the self-test of this formula: for .* where numpy gives"):
        imgops.preload("calc", formula, {"x": x})


def test_a_verdict_is_made_on_the_host_if_the_device_fails_the_trial(monkeypatch):
    a, b = moved([np.float32([1, 3]), np.float32([2, 3])], on_strict("device2"))
    monkeypatch.setattr(a.__array_namespace__(), "subtract", lambda x, y: x * 0)
    assert imgops.verdict(a, b).differing == 1


@np.errstate(all="ignore")
def hard_pairs(dtype):
    """Every pair of some sizes from the whole range of a float type, in rows long enough for vector kernels."""
    limits = np.finfo(dtype)
    extremes = [limits.smallest_subnormal, 3 * limits.smallest_subnormal, limits.tiny, limits.max / 3, limits.max]
    random = np.exp2(np.random.default_rng(0).uniform(limits.minexp, limits.maxexp, 30))
    sizes = np.array([0, 1e-10, 0.1, 1, 3, 7.5, 1e20, 1e300, np.inf, np.nan, *extremes, *random]).astype(dtype)
    return np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)


@np.errstate(all="ignore")
def check_remainder_and_quotient(place, dtype):
    a, b = hard_pairs(dtype)
    operands = dict(zip("ab", moved([a, b], place), strict=True))
    for formula, function in (("a % b", np.remainder), ("a // b", np.floor_divide)):
        expected = function(a.astype("float64"), b.astype("float64"))
        actual = back(imgops.calc(formula, operands, dtype="float64"), place)
        same(actual, expected)
        same(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@everywhere
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainder_and_floor_division_of_floats_are_numpys(place, dtype):
    check_remainder_and_quotient(place, dtype)


def test_a_library_whose_floor_division_is_the_floor_of_a_quotient(monkeypatch):
    """CuPy's is, and its remainder follows from that. Only its fmod is exact."""
    place = on_strict("device2")
    xp = device_of(place.put(A)).xp
    monkeypatch.setattr(xp, "floor_divide", lambda x, y: xp.floor(x / y))
    monkeypatch.setattr(xp, "remainder", lambda x, y: x - xp.floor(x / y) * y)
    monkeypatch.setattr(xp, "fmod", lambda x, y: place.put(np.fmod(place.get(x), place.get(y))), raising=False)
    same(back(imgops.calc("a // 0.1", {"a": place.put(np.float64([1]))}), place), np.float64([9]))
    check_remainder_and_quotient(place, "float64")


def test_numpy_calls_import_no_other_array_library():
    code = (
        "import sys, numpy, imgops; x = numpy.ones((12, 12), 'uint8'); imgops.add(x, x); imgops.verdict(x, x);"
        "print(*{'torch', 'numba', 'cupy', 'array_api_compat'} & sys.modules.keys(), end='none')"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "none"


# PyTorch


def test_elementwise_calls_never_read_from_the_device(torch):
    """`meta` holds no samples, so any read fails."""
    a = on_torch("meta").put(A.astype("uint16"))
    results = {
        torch.uint16: [
            imgops.multiply(a, a, activation="sigmoid", out=torch.empty_like(a)),
            imgops.subtract(a, (1, 2, 3), select="c=2,0,1"),
            imgops.combine([a, a, a], sigma_clip=3),
            imgops.preload("absdiff", a, a)(a, a),
        ],
        torch.float32: [imgops.calc("log(a)", {"a": a}), imgops.normalize(a, method="zscore", mean=9, std=2)],
    }
    for dtype, found in results.items():
        assert {(x.device.type, x.shape, x.dtype) for x in found} == {("meta", A.shape, dtype)}
    for options in ({}, {"percentile": (1, 99)}):
        with pytest.raises(imgops.OperandError, match="has to read samples"):
            imgops.normalize(a, **options)


STACK = noise((2, 200, 300, 3), "float32")
MASK = noise((200, 300)) > 99
STAYING = {
    "ssim": lambda put: imgops.verdict(put(STACK[0]), put(STACK[1]), metrics=["ssim"], jobs=2).ssim,
    "other shapes": lambda put: imgops.verdict(put(STACK[0]), put(STACK[1, 1:]), jobs=2).equal,
    "a verdict's page": lambda put: imgops.verdict(put(STACK), put(STACK[::-1]), page=1, jobs=2).differing,
    "a page": lambda put: imgops.subtract(put(STACK), put(STACK[0]), page=1, jobs=2),
    "a page's channel": lambda put: imgops.normalize(put(STACK), page=1, select="c=2", jobs=2),
    "the frames' page": lambda put: imgops.combine([put(STACK), put(STACK[::-1])], page=1, jobs=2),
    "zscore": lambda put: imgops.normalize(put(STACK), method="zscore", jobs=2),
    "lcn": lambda put: imgops.normalize(put(STACK), method="lcn", size=3, jobs=2),
    "percentiles": lambda put: imgops.normalize(put(STACK), percentile=(1, 99), jobs=2),
    "a flat from the host": lambda put: imgops.normalize(put(STACK), method="flatfield", flat=STACK[0] ** 2, jobs=2),
}
COPYING = {
    "a flat": lambda put: imgops.normalize(STACK, method="flatfield", flat=put(STACK[0] ** 2), jobs=2),
    "a mask": lambda put: imgops.verdict(*STACK, ignore=put(MASK), jobs=2).differing,
    "verify": lambda put: imgops.normalize(put(STACK), verify=True, jobs=2),
}


@on_torch_devices
@pytest.mark.parametrize("case", STAYING)
def test_only_figures_leave_the_device(name, case, copies_to_host, tiny_bands):
    place = on_torch(name)
    tiny_bands(200_000)
    STAYING[case](place.put)  # a first verdict also copies the results of the trial
    copies_to_host.clear()
    expected, actual = STAYING[case](np.asarray), STAYING[case](place.put)
    assert sum(copy.bytes for copy in copies_to_host) < STACK[0].nbytes / 10
    assert {copy.thread for copy in copies_to_host} <= {threading.current_thread()}
    np.testing.assert_allclose(back(actual, place) if np.ndim(expected) else actual, expected, atol=1e-5, strict=True)


@on_torch_devices
@pytest.mark.parametrize("case", COPYING)
def test_a_tensor_is_read_on_the_callers_thread(name, case, copies_to_host, tiny_bands):
    """A CUDA stream is current on that thread alone."""
    tiny_bands(20_000)
    COPYING[case](on_torch(name).put)
    assert {copy.thread for copy in copies_to_host} == {threading.current_thread()}


def test_pytorch_needs_no_accelerator_module(torch, monkeypatch):
    """It came with PyTorch 2.6."""
    monkeypatch.setattr(torch, "accelerator", None, raising=False)
    assert imgops.add(torch.ones(2), 41).tolist() == [42, 42]


def test_an_older_pytorch_than_the_oldest_is_refused(torch, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.2.2"))
    monkeypatch.setattr(find, "_devices_by_key", {})  # the version is checked when a device is first met
    monkeypatch.setattr(find, "_torch_device", find._torch_device.__wrapped__)
    with pytest.raises(imgops.UsageError, match=r"PyTorch 2\.2\.2 is too old: imgops needs 2\.3 or later"):
        imgops.add(torch.ones(2), 1)


@on_torch_devices
def test_gradients_are_detached(torch, name):
    a = torch.ones(3, device=name, requires_grad=True)
    assert not imgops.add(a, a).requires_grad
    assert not imgops.preload("add", a, a)(a, a).requires_grad


@pytest.mark.parametrize(("dtype", "step"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_narrow_floats_are_rounded_once(torch, dtype, step):
    x = torch.tensor([1 + step / 2 + 2**-40, 1 + step / 2, -1 - 1.5 * step + 2**-40], dtype=torch.float64)
    result = imgops.add(x, 0, dtype=dtype)
    assert (result.dtype, result.tolist()) == (getattr(torch, dtype), [1 + step, 1, -1 - step])


def test_tensors_that_hold_no_plain_samples_are_refused(torch):
    for tensor, cause in ((torch.eye(2).to_sparse(), "sparse"), (torch.ones(2, dtype=torch.complex64), "complex64")):
        with pytest.raises(imgops.OperandError, match=cause):
            imgops.add(tensor, 1)


def test_torch_compile_sees_a_preloaded_call_as_one_graph(torch):
    if torch.__version__ < "2.6":
        pytest.skip("this PyTorch's compiler cannot trace the call")
    a, b = moved([A, B], on_torch("cpu"))
    fused = torch.compile(imgops.preload("multiply", a, b, **QUANT), fullgraph=True, backend="eager")
    same(fused(a, b).numpy(), imgops.multiply(A, B, **QUANT))


@on_torch_devices
def test_a_command_on_a_device_writes_the_same_bytes(name, tiny_bands):
    save("a.png", noise((40, 30, 4), "uint16", 1)), save("b.png", noise((40, 30, 4), "uint16", 2))
    tiny_bands(2000)
    [plain], [there] = (
        imgops.run("add", "a.png", "b.png", output=output, device=device, verify=True)
        for output, device in (("plain.png", None), ("device.png", name))
    )
    assert Path("device.png").read_bytes() == Path("plain.png").read_bytes()
    assert there.clipped == plain.clipped > 0
    assert imgops.run("compare", "a.png", "b.png", device=name)[0].verdict == imgops.verdict("a.png", "b.png")


@pytest.mark.parametrize("name", ["cuda:99", "meta", "abacus"])
def test_a_device_that_is_not_there_is_refused_before_anything_is_written(name):
    save("in/a.png", A), save("in/b.png", B)
    before = tree(".")
    with pytest.raises(imgops.UsageError, match=f"--device {name} (is not available|needs PyTorch)"):
        imgops.run("add", "in/", 1, output="out/", device=name)
    assert tree(".") == before


def test_device_is_refused_without_pytorch(monkeypatch):
    save("a.png", A)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(imgops.UsageError, match="needs PyTorch"):
        imgops.run("add", "a.png", 1, output="out.png", device="cpu:0")


@everywhere
@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_frames_that_a_device_widens_are_combined(place, dtype):
    top = np.iinfo(dtype).max
    stack = np.array([[top, 0], [top - 2, 4]], dtype)
    for method, expected in {"min": [top - 2, 0], "max": [top, 4], "mean": [top - 1, 2]}.items():
        same(back(imgops.combine(place.put(stack), method=method), place), np.array(expected, dtype))


@everywhere
@pytest.mark.parametrize(("limits", "expected"), [("9, 0.5", 0.5), ("nan, 9", np.nan), ("0, nan", np.nan)])
def test_clip_with_limits_that_are_out_of_order(place, limits, expected):
    result = imgops.calc(f"clip(x, {limits})", {"x": place.put(np.float32([-1, 3, 20]))})
    same(back(result, place), np.full(3, expected, "float32"))


def test_an_expanded_tensor_is_no_out(torch):
    with pytest.raises(imgops.UsageError, match="expanded"):
        imgops.add(torch.ones(3), 1, out=torch.zeros(1).expand(3))
