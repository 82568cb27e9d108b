"""What holds for opening a file of any format."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import noise, same, save
from support_science import header_of, samples_of_source

import imgops
from imgops.core.filetypes import FILE_TYPES, has_image_extension, split_extension
from imgops.core.header import Header, ImageSpec
from imgops.core.inputs import InputFile
from imgops.core.options import ReadOptions
from imgops.core.source import ArraySource
from imgops.io import formats

WRITTEN = [kind for kind, file_type in FILE_TYPES.items() if file_type.dtypes]
STREAMED = ["npy", "tif", "fits"]


def write(kind, seed=0):
    """Write `a.KIND`, and give its name."""
    if package := FILE_TYPES[kind].package:
        pytest.importorskip(package)
    samples = noise((20, 24), seed=seed) // 128 * 255
    imgops.write(
        f"a.{kind}", samples.astype("uint8" if "uint8" in FILE_TYPES[kind].dtypes else "float32"), overwrite=True
    )
    return f"a.{kind}"


def opened(name):
    return closing(formats.open_source(InputFile(name, name), ReadOptions()))


def test_telling_a_format_needs_no_numpy():
    save("a.png", noise())
    code = (
        "import sys; from imgops.io import formats; from imgops.core.inputs import InputFile\n"
        "print(formats.detect_format(InputFile('a', 'a.png')), 'numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "png False\n"


@pytest.mark.parametrize(
    ("name", "stem", "extension"),
    [
        ("a.b.FITS.gz", "a.b", "FITS.gz"),
        ("d/x.ome.tif", "d/x", "ome.tif"),
        ("ome.tif", "ome", "tif"),
        ("x.tar.gz", "x.tar.gz", ""),
        ("x.png.tif", "x.png", "tif"),
        ("conv1.bin", "conv1", "bin"),
    ],
)
def test_extensions_may_be_double(name, stem, extension):
    assert split_extension(name) == (stem, extension)


def test_a_dumps_name_counts_only_under_raw():
    assert [has_image_extension("x.dat", raw) for raw in (False, True)] == [False, True]
    assert has_image_extension("x.npz") and not has_image_extension("x.txt", raw=True)


@pytest.mark.parametrize("kind", [kind for kind in WRITTEN if kind != "bin"])
def test_bytes_are_read_like_their_file(kind):
    name = write(kind)
    with opened(name) as source:
        same(
            samples_of_source(formats.open_bytes(Path(name).read_bytes(), "A", ReadOptions())),
            samples_of_source(source),
        )


@pytest.mark.parametrize("kind", STREAMED)
@pytest.mark.parametrize("change", ["rewritten", "rewritten under its old time", "cut"])
def test_a_file_that_changes_while_it_is_read_is_an_error(kind, change):
    other = Path(write(kind, seed=1)).read_bytes()
    name = write(kind)
    os.utime(name, (0, 0))
    before = os.stat(name).st_ctime_ns
    with opened(name) as source:
        while os.stat(name).st_ctime_ns == before:  # file times move in ticks
            Path(name).write_bytes(other[:100] if change == "cut" else other)
            if change == "rewritten under its old time":
                os.utime(name, (0, 0))
        with pytest.raises(imgops.ReadError, match=f"{name}: changed while it was read"):
            samples_of_source(source)


@pytest.mark.parametrize("change", ["linked", "replaced", "renamed", "removed", "protected"])
def test_what_leaves_the_bytes_alone_is_no_change(change):
    samples = save("a.npy", noise())
    save("new.npy", noise(seed=1))
    with opened("a.npy") as source:
        {
            "linked": lambda: os.link("a.npy", "b.npy"),
            "replaced": lambda: os.replace("new.npy", "a.npy"),
            "renamed": lambda: os.rename("a.npy", "b.npy"),
            "removed": lambda: os.remove("a.npy"),
            "protected": lambda: os.chmod("a.npy", 0o400),
        }[change]()
        same(samples_of_source(source), samples)
        same(samples_of_source(source), samples)


@pytest.mark.parametrize("kind", STREAMED)
def test_a_header_says_which_of_several_pages_was_picked(kind):
    imgops.write(f"stack.{kind}", noise((4, 5, 6, 1)))
    assert header_of(f"stack.{kind}").page is None
    picked = header_of(f"stack.{kind}", page=0)
    assert (picked.page, picked.spec.shape) == (0, (1, 5, 6, 1))
    assert header_of(write(kind), page=2).page is None
    with pytest.raises(imgops.ReadError, match="--page 0 to 3"):
        header_of(f"stack.{kind}", page=4)


def test_a_picked_page_has_no_axes_and_its_own_mask():
    samples, mask = noise((4, 2, 2, 1)), noise((4, 2, 2, 1), seed=1)
    source = ArraySource(Header("a", ImageSpec(samples.shape, "uint8", named_axes=(("t", 2), ("z", 2)))), samples)
    source.mask = ArraySource(source.header, mask)
    picked = formats.choose_page(source, ReadOptions(page=3))
    assert picked.header.spec.named_axes == ()
    same(samples_of_source(picked), samples[3:])
    same(samples_of_source(picked.mask), mask[3:])


@pytest.mark.parametrize("kind", WRITTEN)
def test_an_output_is_whole_only_with_all_its_bytes(kind):
    name = write(kind)
    data = Path(name).read_bytes()
    assert formats.is_complete_output(name)
    cuts = [] if kind == "bin" else [*range(1, len(data), len(data) // 20), len(data) - 1]
    for spoilt in [b"", bytes(len(data)), *(data[:size] for size in cuts)]:
        Path(name).write_bytes(spoilt)
        assert not formats.is_complete_output(name), len(spoilt)
