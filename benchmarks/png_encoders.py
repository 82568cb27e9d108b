"""What the second PNG encoder gains on whole photographs: python benchmarks/png_encoders.py [PHOTO...]"""

import io
import sys
import time
from unittest import mock

import cv2
from common import recompressed, scene

import imgops
from imgops.core.arrays import full_region
from imgops.io.formats.png import writer
from imgops.io.formats.png.chunks import PngLayout


def encoded_bytes(picture):
    encoder, pages = writer.FastEncoder(PngLayout(picture.shape[1], picture.shape[0], 8, 2), b""), picture[None]
    encoder.write(file := io.BytesIO(), [encoder.pack(full_region(pages.shape), pages)])
    return file.tell()


def measure(pictures):
    rounds = []
    for _ in range(7):
        start = time.process_time()
        size = sum(map(encoded_bytes, pictures))
        rounds.append(time.process_time() - start)
    return f"{1000 * min(rounds) / len(pictures):.1f} ms and {size // len(pictures) // 1000} kB a picture"


photos = [imgops.read(path) for path in sys.argv[1:]] or [scene(seed) for seed in range(8)]
for name, pictures in {"photographs": photos, "differences": [cv2.absdiff(x, recompressed(x)) for x in photos]}.items():
    with mock.patch.object(writer, "_deflate_with_fixed_code", return_value=None):
        alone = measure(pictures)
    print(f"{name}: {measure(pictures)}; by ISA-L alone, {alone}")
