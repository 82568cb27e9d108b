"""A verdict's two sides as formulas: what is ignored, how far apart the samples are, and which of them differ."""

from functools import cached_property, lru_cache
from math import nan
from typing import Any

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, common_type, full_scale
from imgops.core.recipe import Recipe, VerdictParams
from imgops.engine.blocks import Block
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import Value, constant, either, input_value, where
from imgops.kernels.formula import Formula
from imgops.kernels.storing import to_full_scale
from imgops.ops.distance import Distance, distance, real_values
from imgops.ops.samples import OperandSamples
from imgops.ops.weights import own_samples, switched_on


class Sides:
    """Its formulas take blocks that have been through `with_ignored`."""

    def __init__(self, recipe: Recipe[VerdictParams]) -> None:
        self.recipe = recipe
        self.params = recipe.params
        self.channels = recipe.shape[-1]
        self.keeps_alpha = recipe.alpha == "keep" and recipe.spec.alpha
        indices = recipe.with_role("operand")
        self.samples = [OperandSamples(recipe.operands, index, recipe.colours, recipe.spec.alpha) for index in indices]
        ignores = self.params.rectangles or recipe.with_role("ignore")
        self.ignored = input_value(len(recipe.operands), "bool", 1) if ignores else None
        self.halo = 0
        if self.params.antialiasing:
            from imgops.comparison.antialiasing import HALO

            self.halo = HALO

    @cached_property
    def _masks(self) -> Formula | None:
        masks = [switched_on(own_samples(self.recipe.operands, index)) for index in self.recipe.with_role("ignore")]
        return Formula(either(*masks)) if masks else None

    def with_ignored(self, block: Block) -> Block:
        """The block with one more array: which pixels are ignored, or None."""
        ignored = None
        if self.ignored is not None:
            ignored = np.zeros((*block.extent, 1), bool)
            top, left = block.frame[-2].start, block.frame[-1].start
            for x, y, width, height in self.params.rectangles:
                rows = slice(max(y - top, 0), max(y + height - top, 0))
                ignored[..., rows, max(x - left, 0) : max(x + width - left, 0), :] = True
            ignored = block.device.put(ignored)
            if self._masks:
                ignored |= evaluate(self._masks, block)[0]
        return block._replace(arrays=[*block.arrays, ignored])

    def are_same(self, block: Block) -> bool:
        """Whether both hold the same samples, which mean the same."""
        if not self.stored_alike:
            return False
        a, b, device = block.arrays[0], block.arrays[1], block.device

        def equal(part: Any) -> bool:
            return device.number(device.xp.all(device.widened(a[part]) == device.widened(b[part])))

        return a is b or (equal(np.s_[..., :1, :, :]) and equal(...))  # one row tells most photographs apart

    @cached_property
    def stored_alike(self) -> bool:
        operands = [
            side.operand._replace(from_file=False, paged=False, lossy=False, axes=(), stored=())
            for side in self.samples
        ]
        return len(operands) == 2 and operands[0] == operands[1]

    @cached_property
    def absent(self) -> Value | None:
        """The samples that are in no figure: ignored, or missing on either side."""
        return either(self.ignored, *(side.missing for side in self.samples))

    @cached_property
    def _missing(self) -> Formula | None:
        missing = either(*(side.missing for side in self.samples))
        if missing is None:
            return None
        return Formula((missing if self.ignored is None else missing & ~self.ignored).spread(self.channels))

    def count_missing(self, block: Block) -> int:
        return block.device.count(block.crop(evaluate(self._missing, block)[0])) if self._missing else 0

    @cached_property
    def reals(self) -> tuple[Value, Value]:
        """Both sides' real values, in float64."""
        common = common_type(*(side.operand.working_dtype for side in self.samples))
        plain = self.keeps_alpha and not any(side.operand.quant for side in self.samples)
        a, b = real_values(self.samples, self.params.number, common if plain else None)
        return a.spread(self.channels), b.spread(self.channels)

    @cached_property
    def _distance(self) -> tuple[Distance, Value | None]:
        """Also where only one side is missing: such a sample differs, and is infinitely far."""
        params = self.params
        gap, differs = distance(self.samples, params.number, params.tolerance, params.rtol, self.keeps_alpha)
        missing = [side.missing for side in self.samples if side.missing is not None]
        lone = missing[0] ^ missing[1] if len(missing) == 2 else either(*missing)
        if lone is not None and all(side.operand.dtype in FLOAT_TYPES for side in self.samples):
            a, b = self.reals
            lone = lone & ~(a.test("isnan") & b.test("isnan"))  # whether or not both files call NaN their nodata
        if lone is not None and self.ignored is not None:
            lone = lone & ~self.ignored
        if self.absent is not None:
            gap, differs = where(self.absent, 0, gap), differs & ~self.absent
        if lone is not None:
            differs, lone = differs | lone, lone.spread(self.channels)
        return Distance(gap.spread(self.channels), differs.spread(self.channels)), lone

    @cached_property
    def differences(self) -> Formula:
        """Each sample's distance; whether it differs; whether only one side has it; whether its pixel differs; and
        whether it does so only under full transparency."""
        (gap, differs), lone = self._distance
        changed, hidden = differs.fold("any"), None
        if self.recipe.spec.alpha and len(self.samples) == 2 and all(side.operand.alpha for side in self.samples):
            hidden = changed & self.samples[0].alpha.compare("equal", 0) & self.samples[1].alpha.compare("equal", 0)
        return Formula(gap, differs, lone, changed, hidden)

    @cached_property
    def counted(self) -> Formula:
        """What a verdict needs of `differences`. Where samples are counted, each stands in for a pixel."""
        if not self.params.counts_samples:
            return self.differences
        (gap, differs), lone = self._distance
        return Formula(gap, differs, lone, differs, None)

    @cached_property
    def _translucent(self) -> Formula:
        veiled = either(*(side.alpha.compare("not_equal", full_scale(side.operand.dtype)) for side in self.samples))
        assert veiled is not None
        return Formula(veiled if self.ignored is None else veiled & ~self.ignored)

    def shows_alpha(self, block: Block) -> bool:
        """Whether alpha is kept, and is anywhere less than opaque."""
        return self.keeps_alpha and block.device.count(evaluate(self._translucent, block)[0]) > 0

    @cached_property
    def _levels(self) -> Formula:
        """Both sides from 0 to 255, as the rule on antialiasing takes them. What is ignored is made alike."""
        plain = all(
            side.operand.full_scale == 255 and side.operand.dtype == "uint8" and side.missing is None
            for side in self.samples
        )
        levels = []
        for side in self.samples:
            x = side.converted().spread(self.channels)
            if not plain:
                x = _as_shares(side, self.recipe.colours, self.channels) * 255
            levels.append(x if side.missing is None else where(side.missing, nan, x))
        return Formula(levels[0], levels[1] if self.ignored is None else where(self.ignored, *levels))

    def forgiven(self, block: Block, changed: Array) -> Array:
        """Which of the pixels that differ another rasterizer explains."""
        from imgops.comparison.antialiasing import forgiven

        # The rule itself runs on the host.
        a, b, changed = map(block.device.get, [*evaluate(self._levels, block._replace(scratch=None)), changed])
        found = np.zeros_like(changed)
        for page in np.ndindex(changed.shape[:-3]):
            if changed[page].any():
                found[page][..., 0] = forgiven(a[page], b[page], changed[page][..., 0])
        return block.device.put(found)

    @cached_property
    def values(self) -> Formula:
        """For each side: its stored value, whether that is missing, and what it stands for if it is quantized."""
        outputs: list[Value | None] = []
        for side in self.samples:
            real = side.real("float32") if side.operand.quant or side.operand.scaling else None
            missing = side.missing or constant(0, "bool")
            outputs += [each and each.spread(self.channels) for each in (side.stored, missing, real)]
        return Formula(*outputs)


def _as_shares(side: OperandSamples, colours: int, channels: int) -> Value:
    """Return a side's channels as shares of their full scale, in float32."""
    operand, x = side.operand, side.converted().spread(channels)
    if operand.maximum is None or operand.rescale or operand.scaling:
        return to_full_scale(x, operand.working_dtype, "float32")
    whites = [operand.maximum] * colours + [full_scale(operand.dtype)] * (channels - colours)
    return x.astype("float32") / tuple(whites)


@lru_cache(maxsize=32)
def sides_of(recipe: Recipe[VerdictParams]) -> Sides:
    return Sides(recipe)
