"""Counts how often --align is right, refuses, and is wrong, on pairs whose true move is known.

    python benchmarks/alignment.py [--pairs 100] [--seed 2027] [--photos FOLDER]

There are three kinds of scene: scikit-image's sample photographs, drawn pages, and drawn star fields. B is the scene
moved by up to a quarter of its size, and in half of the pairs also turned by up to 5°. It has another gain, its own
noise and a changed patch, and a quarter of the 8-bit pairs go through JPEG. Each kind also has pairs of unrelated
scenes, for which any answer but a refusal is wrong. An answer is right if no corner is more than 0.1 pixel off.
"""

import argparse
import io
from collections import Counter
from pathlib import Path

import numpy as np
import skimage
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import imgops

PHOTOS = "astronaut brick camera chelsea coffee grass gravel hubble_deep_field immunohistochemistry retina rocket coins"
WORDS = "total invoice order shipped pending account balance north south quarter 2024 19.99 7 340 customer item tax"
SUPERSAMPLING = 3  # pages are drawn this much larger, so that a moved page is rasterized anew and not interpolated


def view(scene, size, move, factor=1):
    """Return the middle of a scene, with its content turned counter-clockwise and then shifted right and down."""
    dx, dy, angle = move
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    back = np.array([[cos, sin], [-sin, cos]])
    shape = np.array(size) * factor
    offset = (np.array(scene.shape[:2]) - 1) / 2 - back @ ((shape - 1) / 2 + np.array([dy, dx]) * factor)
    order = 3 if factor == 1 else 1
    planes = [
        ndimage.affine_transform(plane, back, offset, tuple(shape), order=order, mode="reflect")
        for plane in np.moveaxis(np.atleast_3d(scene).astype(np.float32), -1, 0)
    ]
    return np.dstack(planes).reshape(size[0], factor, size[1], factor, -1).mean((1, 3))


def photograph(rng, photos, other_than=None):
    index = rng.choice([index for index in range(len(photos)) if index != other_than])
    size = [int(side * 0.62) for side in photos[index].shape[:2]]
    return index, size, lambda size, move: view(photos[index], size, move)


def page(rng, photos, other_than=None):
    size = int(rng.integers(300, 600)), int(rng.integers(400, 800))
    width, height = (int(side * 1.6 * SUPERSAMPLING) for side in size[::-1])
    image = Image.new("L", (width, height), int(rng.choice([255, 245, 30])))
    draw, ink = ImageDraw.Draw(image), 255 if image.getpixel((0, 0)) < 128 else 20
    font = ImageFont.load_default(int(rng.integers(11, 18)) * SUPERSAMPLING)
    is_table, pitch, column = rng.random() < 0.5, int(font.size * rng.uniform(1.4, 2.4)), font.size * 9
    for y in range(0, height, pitch):
        if is_table:
            draw.line((0, y, width, y), 160, SUPERSAMPLING)
            for x in range(0, width, column):
                draw.text((x, y + 6), rng.choice(WORDS.split()), ink, font)
        elif rng.random() < 0.7:
            draw.text((width // 5, y), " ".join(rng.choice(WORDS.split(), rng.integers(2, 14))), ink, font)
    return None, size, lambda size, move: view(np.asarray(image), size, move, SUPERSAMPLING)


def star_field(rng, photos, other_than=None):
    size = int(rng.integers(300, 700)), int(rng.integers(400, 900))
    count, width = int(rng.integers(60, 600)), rng.uniform(1, 2.5)
    u, v = (rng.uniform(-0.8, 0.8, count) * side for side in size[::-1])
    peaks = 80 * 100 ** rng.random(count) ** 2

    def render(size, move):
        dx, dy, angle = move
        cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        y, x = (np.arange(side)[:, None] - (side - 1) / 2 for side in size)
        rows = np.exp(-((y - (dy + cos * v - sin * u)) ** 2) / (2 * width**2))
        columns = np.exp(-((x - (dx + cos * u + sin * v)) ** 2) / (2 * width**2))
        return (1000 + rows * peaks @ columns.T)[..., None]

    return None, size, render


def expose(rng, scene, gain, noise, hot_pixels, quality):
    """Return what a camera makes of a scene: 16 bits with hot pixels for stars, and otherwise 8 bits."""
    if hot_pixels is not None:
        samples = rng.normal(scene * gain, 4 * noise).clip(0, 65535).astype(np.uint16)
        samples.flat[hot_pixels] = 50000
        return samples[..., 0]
    samples = rng.normal(scene * gain, noise).round().clip(0, 255).astype(np.uint8).squeeze()
    if quality:
        Image.fromarray(samples).save(file := io.BytesIO(), "JPEG", quality=quality)
        samples = np.asarray(Image.open(file))
    return samples


def make_pair(rng, make_scene, photos, is_related):
    """Return A, B, the value of --align, and the true move or None."""
    index, size, render = make_scene(rng, photos)
    may_turn = rng.random() < 0.5
    reach = rng.choice([0.02, 0.25])
    move = *(rng.uniform(-reach, reach) * side for side in size[::-1]), rng.uniform(-5, 5) * may_turn
    a = render(size, (0, 0, 0))
    b = (render if is_related else make_scene(rng, photos, index)[2])(size, move)
    if a.shape != b.shape:
        a, b = a.mean(-1, keepdims=True), b.mean(-1, keepdims=True)

    changed = (a, b)[rng.integers(2)]
    top, left = (rng.integers(side * 0.8) for side in size)
    changed[top : top + rng.integers(size[0] // 6), left : left + rng.integers(size[1] // 6)] = rng.uniform(0, a.max())
    hot_pixels = rng.choice(a.size, a.size // 1000) if make_scene is star_field else None
    noise, quality = rng.uniform(0, 6), int(rng.integers(70, 95)) if rng.random() < 0.25 else None
    a, b = (expose(rng, *each, noise, hot_pixels, quality) for each in ((a, 1), (b, rng.uniform(0.6, 1.1))))
    return a, b, "rigid" if may_turn else "shift", move if is_related else None


def error_at_corners(verdict, move, size):
    """Return the largest distance between where the found move and the true one put a corner."""
    corners = np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
    corners = corners.real * size[1] / 2 + 1j * corners.imag * size[0] / 2

    def moved(dx, dy, angle):
        return corners * np.exp(-1j * np.radians(angle)) + dx + 1j * dy

    return abs(moved(*verdict.shift, verdict.angle) - moved(*move)).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, default=100, help="of each kind; a third as many are unrelated")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--photos", type=Path, help="a folder to use in place of scikit-image's photographs")
    arguments = parser.parse_args()
    if arguments.photos:
        photos = [imgops.read(path) for path in sorted(arguments.photos.iterdir())]
    else:
        photos = [getattr(skimage.data, name)() for name in PHOTOS.split()]

    print("| Scenes | Right | Up to 0.5 px off | Refused | Wrong | Unrelated: refused | Unrelated: accepted |")
    for kind, make_scene in enumerate((photograph, page, star_field)):
        counts = Counter()
        for number in range(arguments.pairs * 4 // 3):
            rng = np.random.default_rng([arguments.seed, kind, number])
            a, b, how, move = make_pair(rng, make_scene, photos, is_related=number < arguments.pairs)
            try:
                verdict = imgops.verdict(a, b, align=how)
            except imgops.OperandError:
                counts["refused" if move else "unrelated refused"] += 1
                continue
            error = error_at_corners(verdict, move, a.shape) if move else None
            counts[
                "accepted" if error is None else "right" if error <= 0.1 else "near" if error <= 0.5 else "wrong"
            ] += 1
        columns = ("right", "near", "refused", "wrong", "unrelated refused", "accepted")
        print(f"| {make_scene.__name__} | {' | '.join(str(counts[column]) for column in columns)} |")


if __name__ == "__main__":
    main()
