"""The base class of operations, and what its methods take and return."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from imgops.core.header import ImageSpec, Scaling
from imgops.core.inputs import InputInfo
from imgops.core.option_values import Real
from imgops.core.options import Options
from imgops.core.recipe import Operand, OperationParams, Recipe, Statistics, StoreParams
from imgops.engine.blocks import Block
from imgops.engine.measurement import Passes
from imgops.kernels.formula import Formula

P = TypeVar("P", bound=OperationParams)

ResolvedNumbers = tuple[tuple[Real, ...] | None, ...]  # for each operand as it was given: its numbers, if it is no file


class InputRequirements(NamedTuple):
    """What an operation asks of its operands, before they are lined up."""

    channels: bool = False  # it cares where a tensor's channels are
    same_size: bool = False  # nothing spreads, but for grey
    same_units: bool = True  # mixed depths are refused
    offsets_cancel: bool = True
    stored_values: bool = True  # where the files' units agree, it may compute on the stored values
    keeps_values_distinct: bool = False  # real values are met in float64 where float32 could make two of them one
    same_unit_names: bool = False  # values are set against each other, so their units must have one name
    same_metadata: bool = False  # every kind of metadata must agree, as in a verdict
    any_channels: bool = False  # channels may have other names
    subtracts_b: bool = False  # so a B that is a dark must have A's exposure time
    number_is_factor: bool = False  # so 120% is 1.2, and no share of full scale
    weights: tuple[int, ...] = ()  # the operands that are weights or masks, and so have no units
    folded: tuple[int, ...] = ()  # the operands whose channels need not match the others'
    indexed: tuple[int, ...] = ()  # the operands of which single channels are picked
    sure_alpha: bool = True  # what may be a fourth slice is not to be passed through as alpha
    alpha: bool = False  # it makes an alpha, so a tensor's second or fourth channel is one


class ChooseStore(Protocol):
    """Decides how the result is stored, from the options, the output's format and what the operation says here."""

    def __call__(
        self, dtype: str, has_alpha: bool, passes_through: bool = False, makes_missing: bool = False
    ) -> StoreParams:
        """Return how the result is stored.

        `dtype` is its type unless --dtype names another. `passes_through` says that valid samples come out as they
        went in, so that A's nodata value still serves. `makes_missing` says that valid samples may become missing.
        """


class AlignedInputs(NamedTuple):
    """An operation's inputs, lined up."""

    options: Options
    inputs: Sequence[InputInfo]
    operands: tuple[Operand, ...]
    numbers: ResolvedNumbers
    colours: int
    alpha: str | None  # as in a Recipe
    format: str | None  # the result's, if it is to be a file
    store: ChooseStore

    @property
    def number(self) -> tuple[Real, ...] | None:
        """B, if it is a number."""
        return self.numbers[1] if len(self.numbers) > 1 else None

    @property
    def main_operands(self) -> list[Operand]:
        """The operands proper: those that no option names."""
        return [operand for operand in self.operands if operand.role == "operand"]

    def name(self, index: int) -> str:
        return self.inputs[index].header.name

    def spec(self, index: int) -> ImageSpec:
        return self.inputs[index].header.spec


class OperationPlan(NamedTuple, Generic[P]):
    params: P
    store: StoreParams
    alpha: bool  # the result has one
    colours: int | None = None  # the result's, if they are not those of the operands
    same_units: bool = False  # the result is still in A's units, so A's scale and offset hold for it
    # What is left of A's unit: the result is in it; or is A times a plain number; or is something else, like a ratio.
    unit: Literal["kept", "scaled", "lost"] = "lost"
    scaling: Scaling | None = None  # a scale and offset of the result's own
    in_floats: bool = False  # the values are computed in floats, and so rounded before they are stored


class Kernel(NamedTuple):
    """How a block of the result is computed."""

    formula: Formula  # as `result.finished` makes it
    # Where a sample depends on its neighbours: the real values of a block, which the formula has as its last input.
    window: Callable[[Block], Any] | None = None
    halo: int = 0
    window_bytes: int = 16  # about what the window's temporaries take for each sample, which sets the size of a block


class Operation(Generic[P]):
    """Base class for operations. The pipeline calls its methods in the order listed.

    `P` is the type of the parameters that `plan` puts into the recipe.
    """

    measures_statistics = False  # its kernel depends on statistics of the samples, which are reported with the result
    is_slow = False  # it does so much for each sample that threads pay even on a small image
    takes_several_parts = False  # a file with several named parts is not refused
    detects_any_difference = False  # the readers must leave out nothing in which two files could differ
    keeps_colour_space = True  # A's colour profile is still true of the result

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        """Return what the operation asks of its operands. `specs` describes those that are not numbers."""
        return InputRequirements()

    def plan(self, aligned: AlignedInputs) -> OperationPlan[P]:
        """Choose the result's type and every other default that depends on the headers, or raise an OperandError."""
        raise NotImplementedError

    def inspect_samples(self, recipe: Recipe[P], names: Sequence[str]) -> Passes[Recipe[P]]:
        """Ask for any passes over one job's samples that complete its recipe or refuse them, and return the recipe."""
        if recipe.needs_peak_of_one:
            from imgops.ops.peak import require_peak_of_one

            yield from require_peak_of_one(names[0])
        return recipe

    def measure(self, recipe: Recipe[P], names: Sequence[str]) -> Passes[Statistics]:
        """Ask for the passes that give its statistics, and return those. Under --shared a pass covers all files."""
        yield from ()
        return Statistics({})

    def build_kernel(self, recipe: Recipe[P], statistics: Mapping[str, tuple[Real, ...]], count: bool) -> Kernel:
        """Return how a block of the result is computed. With `count`, the kernel also marks the clipped samples."""
        raise NotImplementedError
