"""--verify and long formulas hold a bounded amount of memory, and say so plainly when TMPDIR has no room."""

import shutil
import sys
import tempfile
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from support import load, noise, refused, same, save

import imgops
from imgops.io.formats.shared import file_arrays
from imgops.verify import combine


def with_peak_megabytes(function, *arguments, **options):
    """Return a call's result, and the most memory that numpy and Python held for it."""
    tracemalloc.start()
    try:
        return function(*arguments, **options), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.fixture
def on_disk(monkeypatch):
    """Put every array that may go into a temporary file into one, and forbid mapping it."""
    monkeypatch.setattr(file_arrays, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("mmap.mmap", None)


REDUCTIONS = {
    "mean": np.nanmean,
    "median": np.nanmedian,
    "min": np.nanmin,
    "max": np.nanmax,
    "sum": np.nansum,
    "std": np.nanstd,
}


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize(
    ("method", "sigma_clip"), [(name, clip) for name in REDUCTIONS for clip in (None, 20) if not clip or name != "sum"]
)
def test_frames_are_verified_through_temporary_files(method, sigma_clip, dtype, on_disk, monkeypatch):
    for name, samples in {"_BAND_SAMPLES": 3, "_READ_SAMPLES": 130, "_SORTED_SAMPLES": 20}.items():
        monkeypatch.setattr(combine, name, samples)
    stack = (noise((7, 3, 5, 4)) % 16).astype(dtype)
    stack[0, 1] = 250  # which is 20 deviations away in some samples
    if dtype == "float32":
        stack[1, 0, :2] = np.nan
    kept = stack.astype("float64")
    if sigma_clip:
        distances = abs(kept - np.nanmedian(kept, 0))
        typical = np.maximum(np.nanmedian(distances, 0), dtype != "float32")
        kept[distances > 20 * 1.4826 * typical] = np.nan
        assert np.isnan(kept[0, 1]).any()
    expected = REDUCTIONS[method](kept, 0)
    options = {"method": method, "sigma_clip": sigma_clip, "dtype": "float64", "verify": True}
    np.testing.assert_allclose(imgops.combine(stack, **options), expected, rtol=1e-12)
    with_alpha = imgops.combine(stack, alpha_channel="keep", **options)
    np.testing.assert_allclose(with_alpha[..., :3], expected[..., :3], rtol=1e-12)


def test_a_single_sample_is_verified_through_temporary_files(on_disk):
    assert imgops.combine(np.uint8([1, 9, 2, 200]), sigma_clip=3, verify=True) == 4


def test_more_frames_than_8_bits_can_count():
    same(imgops.combine(np.full((256, 1), 3, "uint8"), verify=True), np.uint8([3]))


@pytest.mark.parametrize("options", [{"method": "median"}, {"sigma_clip": 3}])
def test_a_stack_on_disk_is_not_held_whole(options, on_disk, monkeypatch):
    monkeypatch.setattr(combine, "_READ_SAMPLES", 1 << 19)
    monkeypatch.setattr(combine, "_SORTED_SAMPLES", 1 << 16)
    stack = np.broadcast_to(np.arange(101.0).reshape(-1, 1, 1), (101, 256, 256))  # 50 MB, if it were copied
    result, peak = with_peak_megabytes(imgops.combine, stack, verify=True, jobs=1, **options)
    assert (result == 50).all() and peak < 45


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
@pytest.mark.parametrize(
    "words",
    [
        "combine stack.tif --method median",
        "combine stack.tif --sigma-clip 3",
        "combine stack.tif --method std",
        "normalize frame.tif --method flatfield --flat stack.tif",
    ],
)
@pytest.mark.parametrize("side", [20, 200], ids=["fails when flushed", "fails when written"])
def test_a_temporary_file_that_cannot_grow_is_one_message(words, side, monkeypatch):
    import resource

    save("frame.tif", save("stack.tif", noise((5, side, side, 1)) | 1)[0])
    # The core's own float64 flat still fits in memory, so only the verifier needs a file.
    start = (
        "import imgops.verify.combine as verifier, imgops.io.formats.shared.file_arrays as temporary, runpy\n"
        "def on_disk(*arguments):\n"
        "    temporary.IN_MEMORY_BYTES = 0\n"
        "    return temporary.TemporaryArray(*arguments)\n"
        "verifier.TemporaryArray = on_disk\n"
        "runpy.run_module('imgops', run_name='__main__')"
    )
    monkeypatch.setattr("support.IMGOPS", [sys.executable, "-c", start])

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * side * side,) * 2)

    refused(f"{words} --verify -o out.npy", "--verify", "File too large", "set TMPDIR", preexec_fn=limit)


def test_a_full_folder_is_refused_before_anything_is_written(on_disk, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=100))
    with pytest.raises(imgops.WriteError, match=r"--verify of .* less than that free; set TMPDIR"):
        imgops.combine(noise((3, 8, 8)), method="median", verify=True)


def test_a_folder_that_takes_no_file_names_tmpdir(on_disk, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "no such folder")
    with pytest.raises(imgops.WriteError, match=r"creating it failed: .*; set TMPDIR"):
        imgops.combine(noise((3, 8, 8)), verify=True)


X = noise((256, 256))
LONG_FORMULAS = {
    "comparisons": ("<=".join(["99", *"x" * 150]), (X >= 99) * 255),
    "conditions": (" and ".join(f"x > {n}" for n in range(150)), (X > 149) * 255),
    "arguments": (f"max({','.join(f'x + {n}' for n in range(150))})", X + 149.0),
    "powers, which group from the right": ("**".join(["x", *["(x * 0 + 1)"] * 90]), X),
    "brackets": ("x + (" * 90 + "x" + ")" * 90, X * 91.0),
}


@pytest.mark.parametrize("kind", LONG_FORMULAS)
def test_verifying_a_long_formula_holds_few_terms_at_once(kind):
    formula, expected = LONG_FORMULAS[kind]
    imgops.calc("x", {"x": X}, verify=True)  # loads the modules
    result, peak = with_peak_megabytes(imgops.calc, formula, {"x": X}, verify=True, jobs=1)
    assert (result == expected).all() and peak < 25  # each term takes half a megabyte


def test_a_long_formula_of_integers_past_64_bits_holds_few_terms_at_once():
    x = noise((64, 64), "uint32")
    result, peak = with_peak_megabytes(imgops.calc, f"(x*x*x{'+x' * 150}) % 251", {"x": x}, jobs=1)
    assert result.ravel().tolist() == [(n**3 + 150 * n) % 251 for n in x.ravel().tolist()] and peak < 10


def test_the_look_up_table_of_a_long_formula_is_built_in_parts():
    x = noise((512, 512), "uint16")
    formula = "**".join(["x", *(f"(x * 0.{n} * 0 + 1)" for n in range(101, 221))])  # x to the power of 1
    result, peak = with_peak_megabytes(imgops.calc, formula, {"x": x}, jobs=1)
    assert (result == x).all() and peak < 25


@pytest.mark.parametrize(("name", "function"), [("min", np.minimum), ("max", np.maximum)])
def test_a_formula_that_ends_in_min_or_max_may_become_a_look_up_table(name, function):
    x = save("x.npy", X).astype(int)
    [result] = imgops.run("calc", f"{name}(x // 3, x % 50)", "x=x.npy", output="out.npy", verify=True)
    assert result.status == "ok", result.message
    assert (load("out.npy") == function(x // 3, x % 50)).all()
