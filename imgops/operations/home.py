"""What an operation's home is asked, in the order in which it is asked."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from imgops.model import Block, Passes
from imgops.spec.given import Given
from imgops.spec.header import Form, Units
from imgops.spec.options import Options
from imgops.spec.recipe import Operand, Recipe, Statistics, Store
from imgops.spec.values import Real
from imgops.steps.formula import Formula

Numbers = tuple[tuple[Real, ...] | None, ...]  # for each operand as it was given: its numbers, if it is no file


class Needs(NamedTuple):
    """What an operation asks of its operands, before they are lined up."""

    channels: bool = False  # it cares where a tensor's channels are
    same_size: bool = False  # nothing spreads, but for grey
    same_units: bool = True  # mixed depths are refused
    offsets_cancel: bool = True
    stored_values: bool = True  # where the files' units agree, it may compute on the stored values
    tells_apart: bool = False  # real values are met in float64 where float32 could make two of them one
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


class Call(NamedTuple):
    """An operation's inputs, lined up."""

    options: Options
    given: Sequence[Given]
    operands: tuple[Operand, ...]
    numbers: Numbers
    colours: int
    alpha: str | None  # as in a Recipe
    format: str | None  # the result's, if it is to be a file
    store: Callable[..., Store]  # see `resolve.result.store_for`

    @property
    def number(self) -> tuple[Real, ...] | None:
        """B, if it is a number."""
        return self.numbers[1] if len(self.numbers) > 1 else None

    @property
    def sides(self) -> list[Operand]:
        """The operands proper: those that no option names."""
        return [operand for operand in self.operands if operand.role == "operand"]

    def name(self, index: int) -> str:
        return self.given[index].header.name

    def form(self, index: int) -> Form:
        return self.given[index].header.form


class Decision(NamedTuple):
    operation: Any
    store: Store
    alpha: bool  # the result has one
    colours: int | None = None  # the result's, if they are not those of the operands
    same_units: bool = False  # the result is still in A's units, so A's scale and offset hold for it
    # What is left of A's unit: the result is in it; or is A times a plain number; or is something else, like a ratio.
    unit: Literal["kept", "scaled", "lost"] = "lost"
    units: Units | None = None  # a scale and offset of the result's own
    in_floats: bool = False  # the values are computed in floats, and so rounded before they are stored


class Program(NamedTuple):
    """How a block of the result is computed."""

    formula: Formula  # as `result.finished` makes it
    # Where a sample depends on its neighbours: the real values of a block, which the formula has as its last input.
    window: Callable[[Block], Any] | None = None
    halo: int = 0
    window_bytes: int = 16  # about what the window's temporaries take for each sample, which sets the size of a block


class Home:
    def needs(self, options: Options, forms: Sequence[Form]) -> Needs:
        return Needs()

    def decide(self, call: Call) -> Decision:
        """The type rule, and every other default that depends on the files."""
        raise NotImplementedError

    def inspect(self, recipe: Recipe, names: Sequence[str]) -> Passes[Recipe]:
        """The passes that one job makes over its own inputs, to complete its recipe or to refuse them."""
        if recipe.needs_peak_of_one:
            from imgops.operations.peak import require_peak_of_one

            yield from require_peak_of_one(names[0])
        return recipe

    def measure(self, recipe: Recipe, names: Sequence[str]) -> Passes[Statistics]:
        """The passes that give its statistics. Under --shared each goes over all the files."""
        yield from ()
        return Statistics({})

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        """With `count`, the formula tells where samples were clipped."""
        raise NotImplementedError
