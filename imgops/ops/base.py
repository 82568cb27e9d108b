"""The base class of operations, and the types that its methods take and return.

An operation decides what is computed, and leaves reading, threads and writing to the pipeline. For each job:

1. `requirements` returns `InputRequirements`, by which the pipeline checks, broadcasts and converts the inputs.
2. `plan` takes those `AlignedInputs` and returns an `OperationPlan`, from which the pipeline makes the recipe.
3. `inspect_samples` and `measure` may ask for passes over the samples.
4. `build_kernel` returns the `Kernel` that computes each block of the result.

Only `plan` and `build_kernel` must be overridden. `copy.py` and `combine.py` are the shortest examples. Every operation
also needs a reference implementation in `imgops.verify`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from imgops.core.filetypes import FILE_TYPES
from imgops.core.header import ImageSpec, Scaling
from imgops.core.inputs import InputInfo
from imgops.core.option_types import Real
from imgops.core.options import Options
from imgops.core.params import OperationParams
from imgops.core.recipe import Operand, Recipe, Statistics, StoreParams
from imgops.engine.blocks import Block
from imgops.engine.measurement import Passes
from imgops.kernels.formula import Formula

P = TypeVar("P", bound=OperationParams)

# For each operand in the order typed: its number or numbers, with percentages converted, or None for a file or array.
ResolvedNumbers = tuple[tuple[Real, ...] | None, ...]


class InputRequirements(NamedTuple):
    """What an operation asks of its operands. The pipeline enforces it before it calls `Operation.plan`."""

    # Shapes and channels
    needs_channel_axis: bool = False  # a tensor's channel axis must be known, from --layout, and becomes the last axis
    needs_same_size: bool = False  # nothing is broadcast, except grey over colour channels
    ignores_channel_names: bool = False  # the operands' channel names and Bayer patterns need not agree
    free_channel_operands: tuple[int, ...] = ()  # indices of operands whose channel count need not match the others'
    indexed_operands: tuple[int, ...] = ()  # indices of operands from which single channels are picked, as in x[0]

    # Units
    needs_same_depth: bool = True  # mixed depths, such as uint8 with uint16, are refused without --mixed
    needs_same_unit_names: bool = False  # values are added or compared, so metres cannot be combined with feet
    offsets_cancel: bool = True  # if False, files with a GDAL offset need --mixed even where both have the same one
    refuses_scaled_files: bool = False  # any file with a GDAL scale or offset needs --mixed
    keeps_values_distinct: bool = False  # apply scale and offset in float64 where float32 could merge adjacent values
    number_is_factor: bool = False  # the operand 120% means 1.2, and not 120% of full scale
    unitless_operands: tuple[int, ...] = ()  # indices of operands that are weights or masks

    # Other metadata
    needs_same_metadata: bool = False  # every kind of metadata must agree, as in a verdict
    subtracts_b: bool = False  # if B is a dark frame, it must have A's exposure time

    # Alpha
    refuses_doubtful_alpha: bool = True  # a file whose fourth channel may be alpha or a slice needs --alpha-channel
    makes_alpha: bool = False  # the result gets an alpha, so the last of a tensor's 2 or 4 channels is alpha too


class ChooseStore(Protocol):
    """Decides how the result is stored, from the options, the output's format and what the operation says here."""

    def __call__(
        self, dtype: str, has_alpha: bool, passes_through: bool = False, makes_missing: bool = False
    ) -> StoreParams:
        """Return how the result is stored.

        `dtype` is the result's type unless --dtype names another. `passes_through` says that valid samples come out as
        they went in, so A's nodata value still serves. `makes_missing` says that valid samples may become missing.
        """


class AlignedInputs(NamedTuple):
    """The argument of `Operation.plan`: a job's inputs, checked against each other and put on the same working axes."""

    options: Options  # with percentages converted to numbers
    inputs: Sequence[InputInfo]  # the operands that are not numbers, then images that options name, then validity masks
    operands: tuple[Operand, ...]  # for each of the inputs, how its samples enter the formula
    numbers: ResolvedNumbers
    colour_count: int  # how many colour channels the operands are broadcast to
    alpha_mode: str | None  # "keep" or "data", from --alpha-channel; None if no operand has an alpha that is used
    output_format: str | None  # such as "png" or "tif"; None if the result is an array
    choose_store: ChooseStore  # call this for the plan's `store`

    @property
    def number(self) -> tuple[Real, ...] | None:
        """The operand of a verb of A and B that is a number, or one for each channel; None if both are images."""
        return self.numbers[0] or self.numbers[1] if len(self.numbers) > 1 else None

    @property
    def main_operands(self) -> list[Operand]:
        """A, B and so on, without the inputs that options name and without validity masks."""
        return [operand for operand in self.operands if operand.role == "operand"]

    def name(self, index: int) -> str:
        """Return the name of an input, for use in a message."""
        return self.inputs[index].header.name

    def advise_dtype(self, dtype: str) -> str:
        """Return the words that ask for a result of this type, with another format if the output's cannot hold it."""
        is_held = self.output_format is None or dtype in FILE_TYPES[self.output_format].dtypes
        return f"--dtype {dtype}" if is_held else f"--dtype {dtype} with a .tif output"

    def spec(self, index: int) -> ImageSpec:
        """Return the spec of an input."""
        return self.inputs[index].header.spec


class OperationPlan(NamedTuple, Generic[P]):
    """The result of `Operation.plan`: what the operation has decided, from which the pipeline makes the recipe."""

    params: P  # becomes `recipe.params`, which the kernel and the verifier both follow
    store: StoreParams  # the result's type, rounding and nodata value
    has_alpha: bool  # the result's last channel is alpha
    colour_count: int | None = None  # of the result; None keeps the operands' colour channels, with A's names
    keeps_scaling: bool = False  # the result is still in A's stored units, so A's scale and offset apply to it
    # What becomes of A's physical unit: the result is in that unit ("kept"), is A times a plain number ("scaled"), or
    # is another quantity, such as a ratio ("lost").
    unit: Literal["kept", "scaled", "lost"] = "lost"
    scaling: Scaling | None = None  # a scale and offset for the result, in place of A's
    computes_in_floats: bool = False  # values have rounding errors, so --overflow wrap is refused
    warning: str | None = None  # about a result that is right, but may not look as the user expects


class Kernel(NamedTuple):
    """The result of `Operation.build_kernel`: how a block of the result is computed.

    An elementwise operation needs only the formula. If a sample depends on its neighbours, `window_function` runs
    first, and the formula receives its result as an extra, last input.
    """

    formula: Formula  # made by `output.build_output_formula`
    window_function: Callable[[Block], Any] | None = None  # takes a block with its halo, and returns floats without it
    halo: int = 0  # how many extra rows and columns the window function needs on each side of a block
    window_sample_bytes: int = 16  # the window function's temporary bytes for each sample, which set the block size
    skips_equal: bool = False  # all opaque pixels that are the same in A and B give one result, so need not be decoded


class Operation(Generic[P]):
    """Base class for operations. The pipeline calls its methods in the order listed.

    `P` is the type of the parameters that `plan` puts into the recipe. `inspect_samples` and `measure` are generators:
    `accumulator = yield SomeMeasurement()` makes one pass over the inputs. Their parameter `names` has the inputs'
    names, for use in messages.
    """

    measures_statistics = False  # what `measure` returns is needed by the kernel, and reported with the result
    is_slow = False  # each sample takes so much work that threads pay even on a small image
    takes_several_parts = False  # an input may be a file with several named parts, such as a multi-part EXR
    detects_any_difference = False  # the inputs must be read with everything in which two files could differ
    keeps_colour_space = True  # A's colour profile is still true of the result

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        """Return what the operation asks of its operands. `specs` describes those that are not numbers."""
        return InputRequirements()

    def plan(self, aligned: AlignedInputs) -> OperationPlan[P]:
        """Choose the result's type and every other default that depends on the headers, or raise an OperandError."""
        raise NotImplementedError

    def inspect_samples(self, recipe: Recipe[P], names: Sequence[str]) -> Passes[Recipe[P]]:
        """Return the recipe with anything that only the samples can tell, or raise an OperandError if they are unfit.

        Its passes cover one job, even under --shared. By default it checks the floats that a percentage was taken of.
        """
        if recipe.needs_peak_of_one:
            from imgops.ops.statistics import require_peak_of_one

            yield from require_peak_of_one(names[0])
        return recipe

    def measure(self, recipe: Recipe[P], names: Sequence[str]) -> Passes[Statistics]:
        """Return the statistics that `build_kernel` needs, by default none. Under --shared a pass covers all files."""
        yield from ()
        return Statistics({})

    def build_kernel(
        self, recipe: Recipe[P], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return how a block of the result is computed.

        `statistics` are from `measure`, by name. If `marks_clipped` is true, the kernel also marks the clipped samples.
        """
        raise NotImplementedError

    def advice_for_type(self, recipe: Recipe[P], options: Options, dtype: str) -> str | None:
        """Return how to get a result of `dtype` that is fit to look at, or None if that takes a second command.

        It is asked only if the output's format cannot hold the recipe's own type. --dtype alone would seldom do,
        because it does not rescale the values.
        """
        return None
