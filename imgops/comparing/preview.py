"""A failing pair's pictures for the report: small enough to embed, and exact around the change."""

import io
from math import ceil, sqrt

import numpy as np
from PIL import Image

from imgops.comparing.highlight import Painter, rgb_encoder
from imgops.comparing.paint import paint_red
from imgops.job.inputs import Inputs
from imgops.model import Array, whole
from imgops.spec.options import Options
from imgops.spec.preview import Picture, Preview
from imgops.spec.verdict import Verdict

_BYTES_A_PIXEL = 0.5  # a photograph takes several times this without loss, so it is shown as JPEG
_LONGEST_SIDE = 16000


def _encoded(rgb: Array, x: int, y: int, size: tuple[int, int], lossless: bool) -> Picture:
    kind, options = ("png", Options()) if lossless else ("jpg", Options(quality=85))
    encoder, file = rgb_encoder("the report", kind, len(rgb), rgb.shape[1], options), io.BytesIO()
    encoder.write(file, [encoder.pack(whole((1, *rgb.shape[:2])), rgb[None])])
    return Picture("image/png" if lossless else "image/jpeg", file.getvalue(), x, y, *size)


def _reduced(x: Array, factor: int) -> Array:
    return np.asarray(Image.fromarray(x).reduce(factor)) if factor > 1 else x


def _focus(painter: Painter, verdict: Verdict, side: int) -> tuple[int, int, int, int]:
    """The area to zoom to: the changes if they are close together, else the surroundings of the worst."""
    if verdict.bbox and max(verdict.bbox[2:]) <= side * 3 // 4:
        return verdict.bbox
    if verdict.worst:
        x, y = verdict.worst.x, verdict.worst.y
    else:  # where the smaller picture ends
        x, y = min(each.columns for each in painter.sides), min(each.rows for each in painter.sides)
        x, y = x if x < painter.columns else x // 2, y if y < painter.rows else y // 2
    width, height = min(side // 3, painter.columns), min(side // 3, painter.rows)
    return (
        min(max(x - width // 2, 0), painter.columns - width),
        min(max(y - height // 2, 0), painter.rows - height),
        width,
        height,
    )


def preview(inputs: Inputs, verdict: Verdict, most_pixels: int) -> Preview:
    """Inputs of one file alone, which was added or removed, give only its picture."""
    painter = Painter(inputs, verdict)
    rows, columns = painter.rows, painter.columns
    factor = max(ceil(sqrt(rows * columns / most_pixels)), ceil(max(rows, columns) / _LONGEST_SIDE))
    side = int(sqrt(most_pixels) / 2.5)
    focus = x, y, width, height = _focus(painter, verdict, side)
    left, top = (
        max(0, min(x + (width - side) // 2, columns - side)),
        max(0, min(y + (height - side) // 2, rows - side)),
    )
    overviews: list[list[Array]] = [[], [], []]
    details: list[list[Array]] = [[], [], []]
    for strip in painter.strips(factor):
        for view, overview, detail in zip((strip.a, strip.b, strip.highlight), overviews, details, strict=True):
            if view.size:
                overview.append(_reduced(view, factor))
                detail.append(view[max(top - strip.top, 0) : max(top + side - strip.top, 0), left : left + side].copy())
        if factor > 1 and strip.changed.any():  # a changed pixel is not to be averaged away
            changed = _reduced(strip.changed.astype(np.float32), factor) > 0
            overviews[2][-1] = overviews[2][-1].copy()
            paint_red(overviews[2][-1][: changed.shape[0], : changed.shape[1]], changed)
    layers, exact = list[tuple[Picture, ...]](), True
    sizes = [*((each.columns, each.rows) for each in painter.sides), (columns, rows)]
    for overview, detail, size in zip(overviews, details, sizes, strict=True):
        if not overview:
            layers.append(())
            continue
        reduced, crop = np.concatenate(overview), np.concatenate(detail)
        picture = _encoded(reduced, 0, 0, size, lossless=True)
        too_heavy = len(picture.data) > _BYTES_A_PIXEL * most_pixels
        if too_heavy:
            picture = _encoded(reduced, 0, 0, size, lossless=False)
        needs_detail = too_heavy or factor > 1
        exact = exact and not needs_detail
        layers.append(
            (picture, _encoded(crop, left, top, crop.shape[1::-1], lossless=True))
            if needs_detail and crop.size
            else (picture,)
        )
    return Preview(
        columns, rows, focus, tuple(layers[:1] if len(inputs.sources) == 1 and not inputs.number else layers), exact
    )
