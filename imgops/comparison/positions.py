"""Says where in A's file a sample lies, and builds the `Sample` that a verdict reports as its worst.

--select, --page and --lag leave out some pages or channels, so the indices that a comparison works with are not
the file's. The functions here convert them back, because users know the file's.
"""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from imgops.comparison.differences import WorstPixel
from imgops.comparison.formulas import OperandFormulas
from imgops.core.recipe import Recipe
from imgops.core.results import Sample, Verdict
from imgops.core.source import Source
from imgops.kernels.evaluate import evaluate
from imgops.pipeline.context import JobContext
from imgops.pipeline.selection import tensor_axes, trace_selection

if TYPE_CHECKING:
    from imgops.pipeline.prepare.preparation import Preparation


def outer_indices_in_file(a: Source, compared: Sequence[int]) -> dict[str, int]:
    """Return a page's index along each of the file's outer axes, given its indices among the compared pages."""
    if a.header.page is not None:  # one page of the file was picked, as with --page
        return {"page": a.header.page}
    whole_file, selected = trace_selection(a)
    compared_axes = [axis for axis, _ in a.header.spec.outer_axes]
    compared_indices = dict(zip(compared_axes, compared, strict=False))

    indices = {}
    for axis, length in whole_file.header.spec.outer_axes:
        selected_indices = selected.get(axis, range(length))
        indices[axis] = selected_indices[compared_indices.get(axis, 0)]
    return indices


def channel_index_in_file(a: Source, compared: int) -> int:
    """Return the index in A's file of a compared channel. A channel that only B has keeps its index."""
    _, selected = trace_selection(a)
    channels = selected.get("c", ())
    return channels[compared] if compared < len(channels) else compared


def _tensor_index_in_file(a: Source, compared: Sequence[int], layout: str) -> tuple[int, ...]:
    """Return a sample's index in the whole tensor, given its index in the selection that was compared."""
    _, selected = trace_selection(a)
    index = list(compared)
    for name, axis in tensor_axes(len(index), layout).items():
        if name in selected:
            index[axis] = selected[name][index[axis]]
    if a.header.page is not None:
        index[0] = a.header.page
    return tuple(index)


def build_worst_sample(worst: WorstPixel, formulas: OperandFormulas, context: JobContext) -> Sample:
    """Return the worst sample as the verdict reports it: its position in A's file, and its value in each operand."""
    recipe = formulas.recipe
    source_a = context.sources[0]
    position = (*(span.start for span in worst.pixel.region), worst.channel)
    *page, y, x, channel = position

    outer_indices: dict[str, int] = {}
    tensor_index = None
    if recipe.spec.is_image:
        outer_indices = outer_indices_in_file(source_a, page)
    else:
        # From the order of the working axes back to the tensor's own order.
        compared = [position[recipe.array_axes.index(axis)] for axis in range(len(recipe.array_shape))]
        tensor_index = _tensor_index_in_file(source_a, compared, context.options.layout[0])

    channel_names = source_a.header.spec.channel_names
    channel_name = channel_names[channel] if channel < len(channel_names) else None
    (a, real_a), (b, real_b) = _read_values(worst, formulas)
    return Sample(
        x,
        y,
        channel_index_in_file(source_a, channel),
        tuple(outer_indices.values() or page),
        a=a,
        b=b,
        tensor_index=tensor_index,
        real_a=real_a,
        real_b=real_b,
        axes=() if "page" in outer_indices else tuple(outer_indices),
        channel_name=channel_name or None,
        compared_plane=(int(np.ravel_multi_index(page, recipe.shape[:-3])), channel),
    )


def number_region_pages_as_in_file(verdict: Verdict, recipe: Recipe, a: Source) -> Verdict:
    """Return the verdict with each region's page counted among all the pages of A's file, and not the compared ones."""
    whole_file, selected = trace_selection(a)

    def page_in_file(compared: int) -> int:
        indices = [int(index) for index in np.unravel_index(compared, recipe.shape[:-3])]
        if a.header.spec.is_image:
            lengths = [length for _, length in whole_file.header.spec.outer_axes]
            return int(np.ravel_multi_index(list(outer_indices_in_file(a, indices).values()), lengths))
        pages_per_index = prod(recipe.shape[1:-3])  # only a tensor's first axis can be selected from
        return compared + (selected["page"][indices[0]] - indices[0]) * pages_per_index

    if not verdict.regions or verdict.regions[0].page is None or not selected.keys() - {"c"}:
        return verdict
    return verdict._replace(regions=tuple(each._replace(page=page_in_file(each.page or 0)) for each in verdict.regions))


def add_preparation(verdict: Verdict, preparation: "Preparation") -> Verdict:
    """Return the verdict with its positions in the whole A's pixels, and with what --fit, --align and --match did."""
    left, top, _, _ = preparation.area

    def moved(box: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
        return box[0] + left, box[1] + top, box[2], box[3]

    worst = verdict.worst
    if worst:
        index = worst.tensor_index and preparation.index_in_whole_a(worst.tensor_index)
        worst = worst._replace(x=worst.x + left, y=worst.y + top, tensor_index=index)
    return verdict._replace(
        bbox=verdict.bbox and moved(verdict.bbox),
        worst=worst,
        regions=verdict.regions and tuple(region._replace(bbox=moved(region.bbox)) for region in verdict.regions),
        left_out=preparation.left_out,
        clipped=preparation.clipped,
        **preparation.report(),
    )


def _read_values(worst: WorstPixel, formulas: OperandFormulas) -> list[tuple[float | None, float | None]]:
    """Return the worst sample's stored and real value in A, and then in B.

    The stored value is None if the sample is missing, and the real one is None unless it is quantized or scaled.
    """
    outputs = [
        None if output is None else output.reshape(-1)[worst.channel].item()
        for output in evaluate(formulas.sample_values, worst.pixel)
    ]
    values = []
    for start in range(0, len(outputs), 3):
        stored, is_missing, real = outputs[start : start + 3]
        values.append((None if is_missing else stored, real))

    if number := formulas.params.number:  # B is a number, so the formula gave only A's values
        value = number[worst.channel % len(number)]
        values.append((int(value) if value % 1 == 0 else float(value), None))
    return values
