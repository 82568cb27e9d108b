"""What the tests of PNG, JPEG and the other picture formats share."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from support import read_options

import imgops
from imgops.io import formats


def read_bytes(data, **options):
    Path("input").write_bytes(data)
    return imgops.read("input", **options)


def source_of(data, **options):
    return formats.open_bytes(bytes(data), "input", read_options(**options))


def encode(samples, kind, **options):
    Image.fromarray(samples).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def decode(data):
    return np.array(Image.open(io.BytesIO(data)))


def exif_of(tags):
    exif = Image.Exif()
    exif.update(tags)
    return exif


def box(kind, *bodies):
    return (8 + sum(map(len, bodies))).to_bytes(4) + kind + b"".join(bodies)
