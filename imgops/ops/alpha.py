"""What alpha does in each operation, and how a picture is read as on and off."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from imgops.model import Array, Block
from imgops.ops.channels import alpha_of, fold
from imgops.ops.samples import to_full_scale
from imgops.spec.dtypes import common_type
from imgops.spec.recipe import Operand, Recipe


def least_alpha(arrays: Sequence[Array], operands: Sequence[Operand], dtype: str) -> Array:
    """The smallest of the operands' alphas, in the result's type."""
    alphas = [to_full_scale(x[..., -1:], dtype) for x, each in zip(arrays, operands, strict=True) if each.alpha]
    return reduce(np.minimum, alphas)


def farther_apart(colours: Sequence[Array], arrays: Sequence[Array], operands: Sequence[Operand]) -> list[Array]:
    """For absdiff: each pair of colour samples, or the pair of alphas where those differ more."""
    dtype = common_type(*(each.seen_as for each in operands))
    colours = [x.astype(dtype, copy=False) for x in colours]
    alphas = [to_full_scale(alpha_of(x, each), dtype) for x, each in zip(arrays, operands, strict=True)]
    if (alphas[0] == alphas[1]).all():
        return list(colours)
    colour_gap, alpha_gap = (np.abs(np.subtract(a, b, dtype=np.float64)) for a, b in (colours, alphas))
    wins = (alpha_gap > colour_gap) | np.isnan(alpha_gap)
    return [np.where(wins, alpha, colour) for alpha, colour in zip(alphas, colours, strict=True)]


def switched_on(x: Array, operand: Operand, silhouette: bool) -> Array:
    """Where a mask is on: it has colour and is not fully transparent. A silhouette needs no colour."""
    if silhouette:
        return x[..., -1:] != 0
    coloured = fold(np.logical_or, x[..., : operand.colours] != 0)
    return coloured & (x[..., -1:] != 0) if operand.alpha else coloured


class Coverage(NamedTuple):
    """A probe of a mask with alpha, and its tally."""

    coloured: bool = False
    transparent: bool = False

    @property
    def halo(self) -> int:
        return 0

    @property
    def silhouette(self) -> bool:
        """Whether it is black wherever it shows, so that only its alpha can carry the mask."""
        return self.transparent and not self.coloured

    def tally(self, block: Block, recipe: Recipe) -> Self:
        x = block.arrays[0]
        return type(self)(bool(switched_on(x, recipe.operands[0], False).any()), not x[..., -1].all())

    def merge(self, other: Self) -> Self:
        return type(self)(self.coloured or other.coloured, self.transparent or other.transparent)
