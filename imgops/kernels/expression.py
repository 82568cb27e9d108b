"""Typed values whose operators record steps instead of computing, so that one formula can run on any backend.

A `Value` stands for samples that are not there yet. It knows their type and, for integers, their range:

    >>> a, b = input_value(0, "uint8", channels=1), input_value(1, "uint8", channels=1)
    >>> total = a + b
    >>> total.op, total.dtype, total.low, total.high
    ('add', 'uint16', 0, 510)

Nothing has been added so far. `total` only records an "add" step and its operands, which were first cast to uint16
because uint8 cannot hold 510. Every integer step takes a type that holds its operands and its result, so nothing ever
wraps. A float step is one IEEE operation in the value's type. Steps have their Array API names.

A `Formula` lists the steps that lead to some values, and `evaluate` runs them on a block of real arrays:

    >>> formula = Formula((total // 2).astype("uint8"))
    >>> [step.op for step in formula.steps]
    ['input', 'astype', 'input', 'astype', 'add', 'constant', 'floor_divide', 'astype']
    >>> arrays = [np.full((1, 1, 2, 1), 200, "uint8"), np.full((1, 1, 2, 1), 100, "uint8")]
    >>> [mean] = evaluate(formula, Block(full_region((1, 1, 2)), arrays))
    >>> mean.ravel().tolist()
    [150, 150]
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

from imgops.core.dtypes import ALL_INTEGER_RANGES, FLOAT_TYPES, itemsize, smallest_integer_type

FloatFunction = Literal[
    "abs", "asinh", "exp", "expm1", "floor", "log", "log1p", "negative", "round", "sqrt", "tanh", "trunc"
]
ComparisonOp = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
Op = Literal[
    FloatFunction, ComparisonOp,
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "copysign",
    "maximum", "minimum", "clip", "where", "bitwise_and", "bitwise_xor",
    "logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isfinite",
    "astype", "bits",  # "bits" views a float as the signed integer of its size
    "input", "constant",
    "slice", "concat", "broadcast", "any", "all",  # along the channel axis
]  # fmt: skip
CROSS_CHANNEL_OPS = ("slice", "concat", "any", "all")  # a channel of the result may depend on other channels
TRANSCENDENTAL_OPS = ("asinh", "exp", "expm1", "log", "log1p", "pow", "tanh")
UNBOUNDED = "object"  # the type of integers that could exceed 64 bits. Only numpy has it, and it is slow.

PlainNumber: TypeAlias = int | float | Fraction
ChannelNumbers: TypeAlias = PlainNumber | tuple[PlainNumber, ...]  # one number, or one for each channel
ValueLike: TypeAlias = "Value | ChannelNumbers"
IntegerRange = tuple[int, int]  # the lowest and the highest value, both included


class ConstantNumbers(NamedTuple):
    """The numbers of a constant: a single one, or one for each index along a working axis."""

    values: tuple[Any, ...]
    axis: int  # counted from the end, so -1 is the channel axis


class Value:
    """The result of one step, for every sample. It has either one channel or all of them.

    `args` are the step's operands. `low` and `high` bound an integer's values, and mean nothing for a float. `detail`
    holds an input's index, a constant's `ConstantNumbers`, or the first channel of a slice. `exceeds_64_bits` is true
    if this step or an earlier one has the type UNBOUNDED.
    """

    __slots__ = ("args", "channels", "detail", "dtype", "exceeds_64_bits", "high", "low", "op")

    def __init__(
        self,
        op: Op,
        args: Sequence["Value"],
        dtype: str,
        bounds: IntegerRange | None = None,
        channels: int | None = None,
        detail: Any = None,
    ) -> None:
        self.op = op
        self.args = tuple(args)
        self.dtype = dtype
        self.detail = detail
        self.channels: int = channels or args[0].channels
        self.low, self.high = bounds or ALL_INTEGER_RANGES.get(dtype, (0, 1))
        self.exceeds_64_bits: bool = dtype == UNBOUNDED or any(arg.exceeds_64_bits for arg in args)

    @property
    def is_float(self) -> bool:
        """Whether the value has a floating-point type."""
        return self.dtype in FLOAT_TYPES

    @property
    def before_cast(self) -> "Value":
        """The integer that this value was cast from, or the value itself if there is none."""
        return self.args[0].before_cast if self.op == "astype" and not self.args[0].is_float else self

    @property
    def _bounds(self) -> IntegerRange:
        """The range of an integer value."""
        return self.low, self.high

    def always_equals(self, number: int) -> bool:
        """Return whether this is an integer whose range holds only that number."""
        return not self.is_float and self.low == self.high == number

    def astype(self, dtype: str, bounds: IntegerRange | None = None) -> "Value":
        """Return the value cast to another type.

        A cast to an integer type neither rounds nor saturates, so the value must be whole and fit that type. `bounds`
        may give the range of a float that is cast.
        """
        if dtype == self.dtype:
            return self
        if self.is_float:
            return Value("astype", [self], dtype, bounds)
        if self.op == "constant":
            return constant(self.detail.values, dtype, self.detail.axis)
        return Value("astype", [self.before_cast], dtype, self._bounds)

    def constant_like(self, numbers: ChannelNumbers) -> "Value":
        """Return a constant of this value's type."""
        return constant(numbers, self.dtype)

    def broadcast_channels(self, channels: int) -> "Value":
        """Return the value with that many channels, by repeating its channel if it has only one."""
        if self.channels == channels:
            return self
        return Value("broadcast", [self], self.dtype, self._bounds, channels)

    def slice_channels(self, start: int, stop: int) -> "Value":
        """Return the channels from `start` up to but not including `stop`."""
        if stop - start == self.channels:
            return self
        return Value("slice", [self], self.dtype, self._bounds, channels=stop - start, detail=start)

    def reduce_channels(self, op: Literal["any", "all"]) -> "Value":
        """Return one boolean channel, which is true where any, or all, of this value's channels are."""
        return self if self.channels == 1 else Value(op, [self], "bool", channels=1)

    def apply(self, function: FloatFunction) -> "Value":
        """Return the named function of this float value."""
        return Value(function, [self], self.dtype)

    def test(self, op: Literal["isnan", "isfinite"]) -> "Value":
        """Return where this float value is NaN, or where it is finite."""
        # Widening changes neither answer, so test the float32 original, which is half the size.
        is_widened = self.op == "astype" and self.args[0].dtype == "float32" and self.dtype == "float64"
        return Value(op, [self.args[0] if is_widened else self], "bool")

    def compare(self, relation: ComparisonOp, other: ValueLike) -> "Value":
        """Return where the relation holds between this value and the other. Use it for `==` and `!=`."""
        return Value(relation, _cast_to_common_type(_as_values(self, other)), "bool")

    def maximum(self, other: ValueLike) -> "Value":
        """Return the larger of the two values for each sample."""
        x, y = _as_values(self, other)
        return record_step("maximum", x, y, bounds=(max(x.low, y.low), max(x.high, y.high)))

    def minimum(self, other: ValueLike) -> "Value":
        """Return the smaller of the two values for each sample."""
        x, y = _as_values(self, other)
        return record_step("minimum", x, y, bounds=(min(x.low, y.low), min(x.high, y.high)))

    def clip(self, low: ValueLike, high: ValueLike) -> "Value":
        """Return the same as `maximum(low).minimum(high)`. NaN stays NaN."""
        x, lower, upper = _as_values(self, low, high)
        if x.is_float:
            return record_step("clip", x, lower, upper)
        if lower.high <= x.low and x.high <= upper.low:
            return x
        bounds = min(max(x.low, lower.low), upper.low), min(max(x.high, lower.high), upper.high)
        return record_step("clip", x, lower, upper, bounds=bounds)

    def where(self, condition: "Value", otherwise: ValueLike) -> "Value":
        """Return this value where the condition holds, and `otherwise` elsewhere."""
        return where(condition, self, otherwise)

    def __add__(self, other: ValueLike) -> "Value":
        x, y = _as_values(self, other)
        return x if y.always_equals(0) else record_step("add", x, y, bounds=(x.low + y.low, x.high + y.high))

    def __sub__(self, other: ValueLike) -> "Value":
        x, y = _as_values(self, other)
        return x if y.always_equals(0) else record_step("subtract", x, y, bounds=(x.low - y.high, x.high - y.low))

    def __mul__(self, other: ValueLike) -> "Value":
        x, y = _as_values(self, other)
        extremes = [first * second for first in x._bounds for second in y._bounds]
        return x if y.always_equals(1) else record_step("multiply", x, y, bounds=(min(extremes), max(extremes)))

    def __truediv__(self, other: ValueLike) -> "Value":
        """Divide floats. To divide integers, use `Exact`."""
        return record_step("divide", self, other)

    def __floordiv__(self, other: ValueLike) -> "Value":
        """Divide and round down. An integer divisor must never be 0."""
        x, y = _as_values(self, other)
        # The quotient is most extreme at the ends of the divisor's range, or where the divisor is nearest to 0.
        divisors = [divisor for divisor in (y.low, -1, 1, y.high) if divisor and y.low <= divisor <= y.high]
        extremes = [dividend // divisor for dividend in x._bounds for divisor in divisors]
        return x if y.always_equals(1) else record_step("floor_divide", x, y, bounds=(min(extremes), max(extremes)))

    def __mod__(self, other: ValueLike) -> "Value":
        """Return the remainder, which has the divisor's sign. An integer divisor must never be 0."""
        x, y = _as_values(self, other)
        highest = max(y.high - 1, 0)
        if x.low >= 0:
            highest = min(highest, x.high)
        return record_step("remainder", x, y, bounds=(min(y.low + 1, 0), highest))

    def __neg__(self) -> "Value":
        return record_step("negative", self, bounds=(-self.high, -self.low))

    def __abs__(self) -> "Value":
        if self.is_float:
            return self.apply("abs")
        bounds = max(self.low, -self.high, 0), max(-self.low, self.high)
        if self.op == "subtract" and min(arg.low for arg in self.args) >= 0:
            x, y = (arg.before_cast for arg in self.args)
            if "constant" not in (x.op, y.op):  # the larger minus the smaller needs no wider type
                return record_step("subtract", x.maximum(y), x.minimum(y), bounds=bounds)
        return self if self.low >= 0 else record_step("abs", self, bounds=bounds)

    def __lt__(self, other: ValueLike) -> "Value":
        return self.compare("less", other)

    def __le__(self, other: ValueLike) -> "Value":
        return self.compare("less_equal", other)

    def __gt__(self, other: ValueLike) -> "Value":
        return self.compare("greater", other)

    def __ge__(self, other: ValueLike) -> "Value":
        return self.compare("greater_equal", other)

    def __and__(self, other: "Value") -> "Value":
        return Value("logical_and", _as_values(self, other), "bool")

    def __or__(self, other: "Value") -> "Value":
        return Value("logical_or", _as_values(self, other), "bool")

    def __xor__(self, other: "Value") -> "Value":
        return Value("logical_xor", _as_values(self, other), "bool")

    def __invert__(self) -> "Value":
        return self.args[0] if self.op == "logical_not" else Value("logical_not", [self], "bool")


def input_value(index: int, dtype: str, channels: int) -> Value:
    """Return the value that stands for the samples of the formula's input at that index."""
    return Value("input", [], dtype, channels=channels, detail=index)


def constant(numbers: ChannelNumbers, dtype: str | None = None, axis: int = -1) -> Value:
    """Return a constant: one number, or one for each index along an axis, by default that of the channels.

    Without a `dtype`, the numbers are integers and take the smallest type that holds them.
    """
    values = numbers if isinstance(numbers, tuple) else (numbers,)
    if len(set(values)) == 1:
        values = values[:1]
        axis = -1
    channels = len(values) if axis == -1 else 1
    if dtype in FLOAT_TYPES:
        floats = tuple(map(float, values))
        return Value("constant", [], str(dtype), channels=channels, detail=ConstantNumbers(floats, axis))

    integers = tuple(map(int, values))
    bounds = min(integers), max(integers)
    dtype = dtype or smallest_integer_type(*bounds) or UNBOUNDED
    return Value("constant", [], dtype, bounds, channels, ConstantNumbers(integers, axis))


def record_step(op: Op, *terms: ValueLike, bounds: IntegerRange = (0, 0)) -> Value:
    """Return the result of a step whose operands and result share one type. `bounds` is an integer result's range."""
    args = _cast_to_common_type(_as_values(*terms), bounds)
    return Value(op, args, args[0].dtype, None if args[0].is_float else bounds)


def where(condition: Value, then: ValueLike, otherwise: ValueLike) -> Value:
    """Return `then` where the condition holds and `otherwise` elsewhere, as `np.where` does."""
    condition, x, y = _as_values(condition, then, otherwise)
    if x.dtype == y.dtype == "bool":
        return (condition & x) | (~condition & y)
    bounds = min(x.low, y.low), max(x.high, y.high)
    x, y = _cast_to_common_type([x, y])
    channels = max(x.channels, condition.channels)
    return Value("where", [condition, x, y], x.dtype, None if x.is_float else bounds, channels)


def concat(*parts: Value) -> Value:
    """Join values of one type along the channel axis."""
    bounds = min(part.low for part in parts), max(part.high for part in parts)
    return Value("concat", parts, parts[0].dtype, bounds, sum(part.channels for part in parts))


def any_of(*conditions: Value | None) -> Value | None:
    """Return where any of the conditions holds. None means "nowhere", both as a condition and as the result."""
    pending = [condition for condition in conditions if condition is not None]
    while len(pending) > 1:
        pending.append(pending.pop() | pending.pop())
    return pending[0] if pending else None


def _as_values(*terms: ValueLike) -> list[Value]:
    """Turn numbers into constants, and broadcast all the terms to the same number of channels.

    A number that is combined with a float takes that float's type.
    """
    float_types = [term.dtype for term in terms if isinstance(term, Value) and term.is_float]
    number_type = float_types[0] if float_types else None
    values = [term if isinstance(term, Value) else constant(term, number_type) for term in terms]
    channels = max(value.channels for value in values)
    # Every library broadcasts a single number quickly, so that needs no step. The exception is the first operand,
    # from which a step takes its number of channels.
    return [
        value if index > 0 and value.op == "constant" and value.channels == 1 else value.broadcast_channels(channels)
        for index, value in enumerate(values)
    ]


def _cast_to_common_type(values: Sequence[Value], bounds: IntegerRange = (0, 0)) -> list[Value]:
    """Cast the values to the widest float type among them, or else to an integer type that holds them and `bounds`."""
    if float_types := [value.dtype for value in values if value.is_float]:
        return [value.astype(max(float_types, key=itemsize)) for value in values]
    low = min(bounds[0], *(value.low for value in values))
    high = max(bounds[1], *(value.high for value in values))

    def holds_range(dtype: str) -> bool:
        return (
            dtype in ALL_INTEGER_RANGES and ALL_INTEGER_RANGES[dtype][0] <= low and high <= ALL_INTEGER_RANGES[dtype][1]
        )

    # Prefer an operand's own type, even if a smaller type would do, because that saves a cast.
    operand_types = [value.dtype for value in values if value.op != "constant" and holds_range(value.dtype)]
    dtype = operand_types[0] if operand_types else (smallest_integer_type(low, high) or UNBOUNDED)
    return [value.astype(dtype) for value in values]
