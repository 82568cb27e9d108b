"""Writes the highlight of a failing pair, a band of rows at a time."""

from collections.abc import Iterator
from typing import Any

from imgops.comparing import paint
from imgops.comparing.canvas import ONLY_B
from imgops.comparing.scene import Scene
from imgops.errors import WriteError
from imgops.files.publish import Output, publishing
from imgops.formats import open_encoder
from imgops.formats.shared.protocol import Target
from imgops.job.inputs import Inputs
from imgops.spec.filetypes import FILE_TYPES
from imgops.spec.header import Form, Metadata
from imgops.spec.options import Options
from imgops.spec.verdict import Verdict


def write_highlight(inputs: Inputs, verdict: Verdict, output: Output, mark: str | None) -> None:
    scene = Scene(inputs, verdict)
    canvas = scene.canvas
    rows, columns = size = canvas.rows, canvas.columns
    if max(size) > FILE_TYPES["png"].longest_side:
        raise WriteError(
            f"{output.name}: the pair differs, but {columns}×{rows} is too large to highlight; leave out -o"
        )
    form = Form((1, rows, columns, 3), "uint8")
    encoder = open_encoder(Target(output.name, "png", form, Metadata(), Options(), comment=mark))

    def packed_bands() -> Iterator[Any]:
        read_states = scene.changes.state_reader()
        readers = scene.sample_readers()
        for top, bottom in canvas.bands():
            states = read_states(top, bottom)
            sides = list(readers) if (states == ONLY_B).any() else [min(readers)]  # B shows only where A cannot
            pictures = {side: scene.views[side].picture(readers[side](top, bottom), top)[0] for side in sides}
            indices = paint.highlight(pictures, states)
            paint.draw_frames(indices, top, scene.changes.boxes, size)
            rgb = paint.palette(canvas.lined_up).take(indices, axis=0)
            yield encoder.pack((slice(0, 1), slice(top, bottom)), rgb[None])

    with publishing(output) as file:
        encoder.write(file, packed_bands())
