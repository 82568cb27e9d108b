"""What the tests share. No expected value here comes from imgops."""

import json
import math
import os
import struct
import subprocess
import sys
import zlib
from fractions import Fraction
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from imgops.core.options import Options

ROOT = Path(__file__).resolve().parent.parent
IMGOPS = [sys.executable, "-m", "imgops"]
INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32"]
FLOATS = ["float16", "float32", "float64"]
VERBS = ["absdiff", "subtract", "multiply", "add", "divide"]
ROUND = {
    "even": round,
    "up": lambda x: math.floor(x + Fraction(1, 2)),
    "away": lambda x: math.ceil(x - Fraction(1, 2)) if x < 0 else math.floor(x + Fraction(1, 2)),
    "zero": math.trunc,
    "floor": math.floor,
}


def noise(shape=(10, 14, 3), dtype="uint8", seed=0):
    random = np.random.default_rng(seed)
    if dtype in FLOATS:
        return random.normal(0, 3, shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def save(name, samples, **options):
    """Write an input with another library than imgops, and give its samples back."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, samples)
    elif path.suffix == ".tif":
        grey = samples.ndim == 2 or samples.shape[-1] == 1
        options.setdefault("photometric", "minisblack" if grey else "rgb")
        tifffile.imwrite(path, samples[..., 0] if grey and samples.ndim > 2 else samples, **options)
    elif path.suffix == ".png" and not options:
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(samples)))
    else:
        Image.fromarray(samples).save(path, **options)
    return samples


def save_stack(name, planes, axes, **metadata):
    """Grey planes along these outer axes, such as "TZC", as OME."""
    tifffile.imwrite(name, planes, ome=True, photometric="minisblack", metadata={"axes": f"{axes}YX", **metadata})
    return planes


def save_exr(name, rgba, left=0):
    import OpenEXR

    window = np.int32([left, 0]), np.int32([left + rgba.shape[1] - 1, rgba.shape[0] - 1])
    OpenEXR.File({"dataWindow": window}, {"RGBA"[: rgba.shape[-1]]: np.ascontiguousarray(rgba)}).write(name)
    return rgba


def load(name):
    path = Path(name)
    if path.suffix == ".npy":
        return np.load(path)
    return tifffile.imread(path) if path.suffix == ".tif" else imagecodecs.png_decode(path.read_bytes())


def geotags(nodata=None, east=500000.0, system=32633):
    tags = [
        (33550, "d", 3, (10.0, 10.0, 0.0), True),
        (33922, "d", 6, (0.0, 0.0, 0.0, east, 4000000.0, 0.0), True),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, system), True),
    ]
    return tags + ([] if nodata is None else [(42113, "s", 0, str(nodata), False)])


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_file(width, height, depth, colour_type, rows, before=b"", after=b"", interlaced=False):
    """A PNG from rows that are filtered already."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + before
        + png_chunk(b"IDAT", zlib.compress(rows))
        + after
        + png_chunk(b"IEND", b"")
    )


def tree(folder="."):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(Path(folder).rglob("*"))
        if path.is_file()
    }


def cli(words, *literal, code=0, **options):
    """Run imgops, and check its exit code. Only `words` is split."""
    options.setdefault("input", b"")
    if "preexec_fn" in options:  # under a limit on the size of files, Python would leave cut-off bytecode behind
        options["env"] = options.get("env", os.environ) | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([*IMGOPS, *words.split(), *map(str, literal)], capture_output=True, timeout=90, **options)
    done.stderr, done.text = done.stderr.decode(), done.stdout.decode(errors="replace")
    assert "Traceback" not in done.stderr and "please report" not in done.stderr, done.stderr
    assert done.returncode == code, done.stderr
    return done


def records(words, *literal, code=0):
    return [json.loads(line) for line in cli(words, *literal, "--json", code=code).text.splitlines()]


def refused(words, *fragments, **options):
    """Expect exit 2, one line that has each fragment, and nothing made or changed."""
    before = tree(), sorted(Path().rglob("*"))
    [message] = cli(words, code=2, **options).stderr.splitlines()
    assert (tree(), sorted(Path().rglob("*"))) == before
    assert all(fragment in message for fragment in fragments), message
    return message


def read_options(**fields):
    """What a format's reader is given when these fields of `Options` are set."""
    return Options(given=tuple(fields), **fields).for_reading()
