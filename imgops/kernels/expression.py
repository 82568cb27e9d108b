"""Typed values, whose operators record steps in place of computing.

An integer knows the interval that it lies in, and each step takes a type that holds its operands and its result, so
nothing ever wraps. A float step is one IEEE operation in the value's type. Steps have their Array API names.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

from imgops.core.dtypes import FLOAT_TYPES, WORKING_RANGES, integer_type, itemsize

Function = Literal[
    "abs", "asinh", "exp", "expm1", "floor", "log", "log1p", "negative", "round", "sqrt", "tanh", "trunc"
]
Relation = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
Op = Literal[
    Function, Relation,
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "copysign",
    "maximum", "minimum", "clip", "where", "bitwise_and", "bitwise_xor",
    "logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isfinite",
    "astype", "bits",  # a float's bits, as the signed integer of its size
    "input", "constant",
    "channels", "concat", "spread", "any", "all",  # along the channel axis
]  # fmt: skip
Number: TypeAlias = int | float | Fraction
Constant: TypeAlias = Number | tuple[Number, ...]  # one number, or one for each channel
Term: TypeAlias = "Value | Constant"
Interval = tuple[int, int]
UNBOUNDED = "object"  # the type of integers that could pass 64 bits. Only numpy has it, and slowly.


class Numbers(NamedTuple):
    """A constant: one number, or one for each index along a working axis, which is counted from the end."""

    values: tuple[Any, ...]
    axis: int


class Value:
    """What a step gives for every sample. It has one channel or all of them."""

    __slots__ = ("args", "channels", "detail", "dtype", "high", "low", "op", "too_wide")

    def __init__(
        self,
        op: Op,
        args: Sequence["Value"],
        dtype: str,
        bounds: Interval | None = None,
        channels: int | None = None,
        detail: Any = None,
    ) -> None:
        self.op, self.args, self.dtype, self.detail = op, tuple(args), dtype, detail
        self.channels: int = channels or args[0].channels
        self.low, self.high = bounds or WORKING_RANGES.get(dtype, (0, 1))
        self.too_wide: bool = dtype == UNBOUNDED or any(arg.too_wide for arg in args)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOAT_TYPES

    @property
    def uncast(self) -> "Value":
        """The integer that this one was widened from, or itself."""
        return self.args[0].uncast if self.op == "astype" and not self.args[0].is_float else self

    def equals_always(self, number: int) -> bool:
        return not self.is_float and self.low == self.high == number

    def astype(self, dtype: str, bounds: Interval | None = None) -> "Value":
        """An integer type must hold the value. For a float, which must then be whole, `bounds` may say where it is."""
        if dtype == self.dtype:
            return self
        if not self.is_float:
            if self.op == "constant":
                return constant(self.detail.values, dtype, self.detail.axis)
            return Value("astype", [self.uncast], dtype, (self.low, self.high))
        return Value("astype", [self], dtype, bounds)

    def like(self, numbers: Constant) -> "Value":
        """A constant of this value's type."""
        return constant(numbers, self.dtype)

    def spread(self, channels: int) -> "Value":
        """The value with so many channels, if it has only one."""
        return self if self.channels == channels else Value("spread", [self], self.dtype, self._bounds, channels)

    def pick(self, start: int, stop: int) -> "Value":
        """Some of its channels."""
        if stop - start == self.channels:
            return self
        return Value("channels", [self], self.dtype, self._bounds, stop - start, start)

    def fold(self, op: Literal["any", "all"]) -> "Value":
        """A truth over the channels."""
        return self if self.channels == 1 else Value(op, [self], "bool", channels=1)

    def apply(self, function: Function) -> "Value":
        """A function of a float."""
        return Value(function, [self], self.dtype)

    def test(self, op: Literal["isnan", "isfinite"]) -> "Value":
        widened = self.op == "astype" and self.args[0].dtype == "float32" and self.dtype == "float64"
        return Value(op, [self.args[0] if widened else self], "bool")

    def compare(self, relation: Relation, other: Term) -> "Value":
        return Value(relation, _in_one_type(_terms(self, other)), "bool")

    def maximum(self, other: Term) -> "Value":
        x, y = _terms(self, other)
        return step("maximum", x, y, bounds=(max(x.low, y.low), max(x.high, y.high)))

    def minimum(self, other: Term) -> "Value":
        x, y = _terms(self, other)
        return step("minimum", x, y, bounds=(min(x.low, y.low), min(x.high, y.high)))

    def clip(self, low: Term, high: Term) -> "Value":
        """The same as `maximum(low).minimum(high)`. NaN stays NaN."""
        x, least, most = _terms(self, low, high)
        if x.is_float:
            return step("clip", x, least, most)
        if least.high <= x.low and x.high <= most.low:
            return x
        bounds = min(max(x.low, least.low), most.low), min(max(x.high, least.high), most.high)
        return step("clip", x, least, most, bounds=bounds)

    def where(self, condition: "Value", otherwise: Term) -> "Value":
        """This value where the condition holds."""
        return where(condition, self, otherwise)

    def __add__(self, other: Term) -> "Value":
        x, y = _terms(self, other)
        return x if y.equals_always(0) else step("add", x, y, bounds=(x.low + y.low, x.high + y.high))

    def __sub__(self, other: Term) -> "Value":
        x, y = _terms(self, other)
        return x if y.equals_always(0) else step("subtract", x, y, bounds=(x.low - y.high, x.high - y.low))

    def __mul__(self, other: Term) -> "Value":
        x, y = _terms(self, other)
        corners = [i * j for i in (x.low, x.high) for j in (y.low, y.high)]
        return x if y.equals_always(1) else step("multiply", x, y, bounds=(min(corners), max(corners)))

    def __truediv__(self, other: Term) -> "Value":
        """For floats. Integers are divided as `Exact` numbers."""
        return step("divide", self, other)

    def __floordiv__(self, other: Term) -> "Value":
        """An integer divisor must never be 0."""
        x, y = _terms(self, other)
        divisors = [each for each in (y.low, -1, 1, y.high) if each and y.low <= each <= y.high]
        corners = [i // j for i in (x.low, x.high) for j in divisors]
        return x if y.equals_always(1) else step("floor_divide", x, y, bounds=(min(corners), max(corners)))

    def __mod__(self, other: Term) -> "Value":
        """It has the divisor's sign. An integer divisor must never be 0."""
        x, y = _terms(self, other)
        highest = max(y.high - 1, 0) if x.low < 0 else min(max(y.high - 1, 0), x.high)
        return step("remainder", x, y, bounds=(min(y.low + 1, 0), highest))

    def __neg__(self) -> "Value":
        return step("negative", self, bounds=(-self.high, -self.low))

    def __abs__(self) -> "Value":
        if self.is_float:
            return self.apply("abs")
        bounds = max(self.low, -self.high, 0), max(-self.low, self.high)
        if self.op == "subtract" and min(arg.low for arg in self.args) >= 0:
            x, y = (arg.uncast for arg in self.args)
            if "constant" not in (x.op, y.op):  # the larger less the smaller needs no wider type
                return step("subtract", x.maximum(y), x.minimum(y), bounds=bounds)
        return self if self.low >= 0 else step("abs", self, bounds=bounds)

    def __lt__(self, other: Term) -> "Value":
        return self.compare("less", other)

    def __le__(self, other: Term) -> "Value":
        return self.compare("less_equal", other)

    def __gt__(self, other: Term) -> "Value":
        return self.compare("greater", other)

    def __ge__(self, other: Term) -> "Value":
        return self.compare("greater_equal", other)

    def __and__(self, other: "Value") -> "Value":
        return Value("logical_and", _terms(self, other), "bool")

    def __or__(self, other: "Value") -> "Value":
        return Value("logical_or", _terms(self, other), "bool")

    def __xor__(self, other: "Value") -> "Value":
        return Value("logical_xor", _terms(self, other), "bool")

    def __invert__(self) -> "Value":
        return Value("logical_not", [self], "bool")

    @property
    def _bounds(self) -> Interval:
        return self.low, self.high


def input_value(index: int, dtype: str, channels: int) -> Value:
    """The samples of the formula's input of that number."""
    return Value("input", [], dtype, None, channels, index)


def constant(numbers: Constant, dtype: str | None = None, axis: int = -1) -> Value:
    """Without a type, the numbers are whole."""
    values = numbers if isinstance(numbers, tuple) else (numbers,)
    if len(set(values)) == 1:
        values, axis = values[:1], -1
    channels = len(values) if axis == -1 else 1
    if dtype in FLOAT_TYPES:
        return Value("constant", [], str(dtype), None, channels, Numbers(tuple(map(float, values)), axis))
    wholes = tuple(map(int, values))
    bounds = min(wholes), max(wholes)
    return Value("constant", [], dtype or integer_type(*bounds) or UNBOUNDED, bounds, channels, Numbers(wholes, axis))


def step(op: Op, *terms: Term, bounds: Interval = (0, 0)) -> Value:
    """A step whose operands and result have one type. `bounds` are those of the result, if it is an integer."""
    args = _in_one_type(_terms(*terms), bounds)
    return Value(op, args, args[0].dtype, None if args[0].is_float else bounds)


def where(condition: Value, then: Term, otherwise: Term) -> Value:
    chooser, x, y = _terms(condition, then, otherwise)
    if x.dtype == y.dtype == "bool":
        return (chooser & x) | (~chooser & y)
    bounds = min(x.low, y.low), max(x.high, y.high)
    x, y = _in_one_type([x, y])
    return Value("where", [chooser, x, y], x.dtype, None if x.is_float else bounds, max(x.channels, chooser.channels))


def concat(*parts: Value) -> Value:
    """Values of one type, channel after channel."""
    bounds = min(part.low for part in parts), max(part.high for part in parts)
    return Value("concat", parts, parts[0].dtype, bounds, sum(part.channels for part in parts))


def either(*truths: Value | None) -> Value | None:
    """Where any of them holds. None stands for nowhere."""
    present = [truth for truth in truths if truth is not None]
    while len(present) > 1:
        present.append(present.pop() | present.pop())
    return present[0] if present else None


def _terms(*terms: Term) -> list[Value]:
    """Each as a value, with as many channels as the widest. A number beside a float has that float's type."""
    floats = [term.dtype for term in terms if isinstance(term, Value) and term.is_float]
    values = [term if isinstance(term, Value) else constant(term, floats[0] if floats else None) for term in terms]
    channels = max(value.channels for value in values)
    # Any library broadcasts a single number quickly, but the first operand tells how wide the step is.
    return [
        value if index and value.op == "constant" and value.channels == 1 else value.spread(channels)
        for index, value in enumerate(values)
    ]


def _in_one_type(values: Sequence[Value], bounds: Interval = (0, 0)) -> list[Value]:
    if floats := [value.dtype for value in values if value.is_float]:
        return [value.astype(max(floats, key=itemsize)) for value in values]
    low, high = min(bounds[0], *(value.low for value in values)), max(bounds[1], *(value.high for value in values))

    def holds(dtype: str) -> bool:
        return dtype in WORKING_RANGES and WORKING_RANGES[dtype][0] <= low and high <= WORKING_RANGES[dtype][1]

    at_hand = [value.dtype for value in values if value.op != "constant" and holds(value.dtype)]  # these save a cast
    dtype = at_hand[0] if at_hand else integer_type(low, high) or UNBOUNDED
    return [value.astype(dtype) for value in values]
