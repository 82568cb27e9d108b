"""Names a plane by its place in A's file, which --select, --page and --lag would otherwise renumber."""

from collections.abc import Sequence

from imgops.core.source import Source
from imgops.pipeline.selection import origin_of, tensor_axes


def outer_indices(a: Source, compared: Sequence[int]) -> dict[str, int]:
    """Return the file's index along each of its outer axes, given the indices among the pages that were compared."""
    if a.header.page is not None:
        return {"page": a.header.page}
    origin, kept = origin_of(a)
    indices = dict(zip(dict(a.header.spec.outer_axes), compared, strict=False))
    lengths = dict(origin.header.spec.outer_axes)
    return {axis: kept.get(axis, range(length))[indices.get(axis, 0)] for axis, length in lengths.items()}


def channel_index(a: Source, compared: int) -> int:
    """Return a channel's index in the file. A channel that only B has keeps its number."""
    kept = origin_of(a)[1].get("c", ())
    return kept[compared] if compared < len(kept) else compared


def tensor_index(a: Source, compared: Sequence[int], layout: str) -> tuple[int, ...]:
    """Return a sample's index in the whole tensor."""
    index, kept = list(compared), origin_of(a)[1]
    for name, axis in tensor_axes(len(index), layout).items():
        if name in kept:
            index[axis] = kept[name][index[axis]]
    if a.header.page is not None:
        index[0] = a.header.page
    return tuple(index)
