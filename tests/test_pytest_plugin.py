"""The fixture `image_snapshot`, run by a pytest inside this one, and the pictures that `assert_equal` leaves."""

import gzip
import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support_science import save_fits

import imgops
from imgops.testing import assert_equal, assert_snapshot

BASELINES = Path("__snapshots__/test_page")
PRELUDE = """
import io, numpy as np, pytest
from PIL import Image
def shot(value, channels=3, dtype="uint8"): return np.full((4, 6, channels), value, dtype)
"""


def shot(value):
    return np.full((4, 6, 3), value, np.uint8)


def baseline(name, picture):
    BASELINES.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(BASELINES / f"{name}.png")


def names():
    return sorted(path.name for path in BASELINES.iterdir())


def picture_named(word, message):
    return imgops.read(re.search(rf"{word}: (.+)", message)[1])


def red_pixels(highlight):
    return np.argwhere((highlight[..., 0] > 150) & (highlight[..., 1] < 100)).tolist()


class Failures(dict):
    __hash__ = object.__hash__  # pytest before 9.1 keeps its plugins in a set

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self[report.head_line] = report.longrepr.reprcrash.message


@pytest.fixture
def failures(monkeypatch):
    """Call it with tests and flags. It gives the message of each test that fails, by name."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("pytest.ini").write_text(
        "[pytest]\naddopts = -p imgops.pytest_plugin --import-mode=importlib --assert=plain --tb=line --basetemp=temp"
        " -p no:unraisableexception"  # it collects all of this process's garbage, five times
    )

    def run(source, *flags):
        Path("test_page.py").write_text(PRELUDE + source)
        found = Failures()
        exit_code = pytest.main(["test_page.py", *flags], plugins=[found])
        del sys.modules["test_page"]
        assert exit_code == bool(found)
        return dict(found)

    return run


def test_a_missing_baseline_fails_until_it_is_written(failures):
    source = "def test_home(image_snapshot): image_snapshot(shot(7)); image_snapshot(shot(8), 'Dark')"
    assert "no baseline" in failures(source)["test_home"]
    assert not BASELINES.exists()
    assert failures(source, "--imgops-update") == {}
    assert names() == ["test_home-Dark.png", "test_home.png"]
    assert np.array_equal(Image.open(BASELINES / "test_home-Dark.png"), shot(8))
    assert failures(source) == {}


def test_a_failure_leaves_the_actual_picture_and_a_highlight(failures):
    expected = shot(100)
    expected[2, 3] = 0
    baseline("test_home", expected)
    message = failures("def test_home(image_snapshot): image_snapshot(shot(100))")["test_home"]
    assert "1 of 24 pixels differ" in message
    assert np.array_equal(picture_named("actual", message), shot(100))
    assert red_pixels(picture_named("highlight", message)) == [[2, 3]]
    assert np.array_equal(picture_named("baseline", message), expected)


def test_every_kind_of_operand_meets_its_baseline_as_a_picture(failures):
    for number in range(6):
        baseline(f"test_kind[{number}]", shot(255))
    source = """
png = io.BytesIO(); Image.fromarray(shot(255)).save(png, "png"); png.seek(0)
KINDS = [shot(255, 4), shot(255, 1)[..., 0], Image.fromarray(shot(255)), png.getvalue(), png, shot([255] * 3 + [9], 4)]
@pytest.mark.parametrize("n", range(6))
def test_kind(image_snapshot, n): image_snapshot(KINDS[n])
"""
    assert list(failures(source)) == ["test_kind[5]"]


def test_update_replaces_only_what_fails_or_is_damaged(failures):
    for name in ("test_near", "test_far", "test_cut", "test_deeper", "test_typo"):
        baseline(name, shot(100))
    (BASELINES / "test_cut.png").write_bytes(b"\x89PNG")
    source = """
def test_near(image_snapshot): image_snapshot(shot(101), tolerance=1)
def test_far(image_snapshot): image_snapshot(shot(102), tolerance=1)
def test_cut(image_snapshot): image_snapshot(shot(103))
def test_deeper(image_snapshot): image_snapshot(shot(999, dtype="uint16"))
def test_typo(image_snapshot): image_snapshot(shot(104), ignore="no-such-mask.png")
"""
    assert list(failures(source, "--imgops-update")) == ["test_typo"]
    values = {path.stem: imgops.read(path).max() for path in BASELINES.iterdir()}
    assert values == {"test_near": 100, "test_far": 102, "test_cut": 103, "test_deeper": 999, "test_typo": 100}


def test_a_png_is_kept_as_it_is_and_read_with_the_options(failures):
    for index in (0, 1):
        picture = Image.new("P", (6, 4), index)
        picture.putpalette([7] * 6)
        picture.save(f"{index}.png")
    Path("cut.png").write_bytes(Path("1.png").read_bytes()[:-20])
    source = "def test_labels(image_snapshot): image_snapshot('{}.png', palette_index=True)"
    assert failures(source.format(0), "--imgops-update") == {}
    assert "24 of 24 pixels differ" in failures(source.format(1))["test_labels"]
    assert "cut off" in failures(source.format("cut"), "--imgops-update")["test_labels"]
    assert (BASELINES / "test_labels.png").read_bytes() == Path("0.png").read_bytes()


def test_a_baseline_changes_between_png_and_npy(failures):
    baseline("test_home", shot(1))
    floats = "def test_home(image_snapshot): image_snapshot(shot(1, dtype='float32'))"
    assert "another type or shape" in failures(floats)["test_home"]
    failures(floats, "--imgops-update")
    assert names() == ["test_home.npy"]
    assert np.load(BASELINES / "test_home.npy").dtype == np.float32
    failures("def test_home(image_snapshot): image_snapshot(shot(1))", "--imgops-update")
    assert names() == ["test_home.png"]


def test_channels_first_arrays_keep_their_layout(failures):
    source = """
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_planes(image_snapshot, dtype): image_snapshot(shot([1, 2, 3], 3, dtype).transpose(2, 0, 1), layout="nchw")
"""
    assert failures(source, "--imgops-update") == failures(source) == {}
    assert np.array_equal(Image.open(BASELINES / "test_planes[uint8].png"), shot([1, 2, 3]))
    assert np.load(BASELINES / "test_planes[float32].npy").shape == (3, 4, 6)


def test_names_are_portable_and_never_shared(failures):
    source = """
IDS = ["a", "A", "a]-b", "a/b", "a%2Fb", "../a", "a:b?", "x" * 300, "x" * 301]
@pytest.mark.parametrize("n", range(9), ids=IDS)
def test_home(image_snapshot, n): image_snapshot(shot(n)); image_snapshot(shot(n + 10), "b]")
def test_file_name(image_snapshot): image_snapshot(shot(19), "caf\\udce9")
class TestDark:
    def test_home(self, image_snapshot): image_snapshot(shot(20))
class TestDARK:
    def test_home(self, image_snapshot): image_snapshot(shot(21))
"""
    assert failures(source, "--imgops-update") == failures(source) == {}
    assert len({name.lower() for name in names()}) == 21
    assert all(re.fullmatch(r"[\w\[\].%~-]{1,120}", name) for name in names())


@pytest.mark.parametrize("twice", [[None, None], ["dark", "dark"], ["dark", "Dark"]])
def test_a_name_used_twice_fails_even_under_update(failures, twice):
    source = f"def test_home(image_snapshot): [image_snapshot(shot(1), name) for name in {twice}]"
    assert "its own name" in failures(source, "--imgops-update")["test_home"]


def test_the_plugin_imports_no_numpy():
    subprocess.run([sys.executable, "-c", "import sys, imgops.pytest_plugin; exit('numpy' in sys.modules)"], check=True)


def test_assert_equal_leaves_pictures_only_when_it_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert_equal(shot(100), shot(101), tolerance=1)
    assert list(tmp_path.iterdir()) == []

    actual, png = shot(100), io.BytesIO()
    actual[1, 4] = 0
    Image.fromarray(actual).save(png, "png")
    with pytest.raises(AssertionError) as failure:
        assert_equal(shot(100), io.BytesIO(png.getvalue()))
    assert np.array_equal(picture_named("actual", str(failure.value)), actual)
    assert red_pixels(picture_named("highlight", str(failure.value))) == [[1, 4]]

    with pytest.raises(AssertionError, match="24 of 24"):
        assert_equal(Image.fromarray(shot(100)), 7)
    with pytest.raises(AssertionError, match=r"highlight: mine\.png"):
        assert_equal(shot(100), actual, highlight="mine.png")


def snapshot(actual, update=False, **options):
    assert_snapshot(actual, BASELINES / "x", Path(tempfile.mkdtemp(dir=".")), update, **options)


def test_a_snapshot_keeps_the_unit_of_a_fits_file():
    save_fits("adu.fits", BUNIT="adu")
    save_fits("electron.fits", BUNIT="electron")
    snapshot("adu.fits", update=True)
    snapshot(gzip.compress(Path("adu.fits").read_bytes()))
    assert names() == ["x.fits"]
    with pytest.raises(AssertionError, match="is in electron"):
        snapshot("electron.fits")


def test_a_snapshot_keeps_a_declared_depth_and_converts_a_plain_tiff():
    for name, value in ("a.tif", 3000), ("b.tif", 3050):
        tifffile.imwrite(name, np.full((4, 6), value, "uint16"), bitspersample=12)
    snapshot("a.tif", update=True)
    with pytest.raises(AssertionError, match="peak 4095"):
        snapshot("b.tif", tolerance="1%")
    tifffile.imwrite("plain.tif", shot(9))
    snapshot("plain.tif", update=True)
    assert names() == ["x.png"]


def test_a_version_1_snapshot_of_such_a_file_serves_until_it_is_updated():
    BASELINES.mkdir(parents=True)
    np.save(BASELINES / "x.npy", np.full((4, 6), 100, "float32"))
    save_fits("same.fits", 100)
    save_fits("other.fits", 101)
    snapshot("same.fits")
    with pytest.raises(AssertionError, match="24 of 24"):
        snapshot("other.fits")
    snapshot("same.fits", update=True)
    assert names() == ["x.fits"]
