"""Hypothesis strategies: samples that favour the extremes, and whole calls with their options."""

from fractions import Fraction

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from support import FLOATS, INTEGERS, ROUND, VERBS, geotags, save

import imgops

ACTIVATIONS = [
    "relu", "bounded-relu:-1.5,6", "leaky-relu:0.1", "linear:-0.3,2.5", "sigmoid", "tanh", "tanh:100,0.02",
    "soft-relu", "elu", "elu:20.5", "hard-swish", "abs", "sqrt", "square",
]  # fmt: skip
dtypes = st.sampled_from(INTEGERS + FLOATS)
fractions = st.one_of(
    st.sampled_from(
        [1, -1, 0, 2, 255, 300, 70000, Fraction(1, 2), Fraction(1, 255), Fraction(1, 256), Fraction(7, 10)]
    ),
    st.builds(Fraction, st.integers(-1000, 1000), st.integers(1, 1000)),
    st.sampled_from([Fraction(1, 10**12), 10**12, Fraction("0.3333333333333333")]),
).map(Fraction)
quants = st.tuples(st.sampled_from([0.5, 0.1, 0.007843138, 3.0]), st.sampled_from([0, 128, -5]))


@st.composite
def samples(draw, shape, dtype):
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    if dtype in FLOATS:
        special = [0, -0.0, 0.5, 1, 1.5, -2.5, 255, 6e4, 1e-6, *draw(st.sampled_from([[], [np.nan, np.inf, -np.inf]]))]
        spread = random.normal(0, draw(st.sampled_from([1, 100])), shape)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        special = [low, low + 1, 0, 1, 2, 3, high // 2, high - 1, high]
        spread = random.integers(low, high, shape, endpoint=True) // draw(st.sampled_from([1, high // 20]))
    return np.where(
        random.random(shape) < draw(st.sampled_from([0, 0.3, 1])), random.choice(special, shape), spread
    ).astype(dtype)


def call(verb, operands, options, **more):
    try:
        return getattr(imgops, verb)(*operands, **options, **more)
    except (imgops.UsageError, imgops.OperandError):
        assume(False)


def some(**options):
    return st.fixed_dictionaries({}, optional=options)


@st.composite
def operands(draw, count, spreading=True):
    """Tensors, or TIFF files with perhaps alpha, pages and nodata; and the options that go with them."""
    types = [draw(dtypes)]
    types += [draw(st.just(types[0]) | dtypes) for _ in range(count - 1)]
    options = draw(some(alpha_channel=st.sampled_from(["keep", "data", "drop"]), layout=st.just("nchw")))
    if draw(st.booleans()):
        shape = draw(st.lists(st.integers(1, 5), max_size=5))
        shapes = [shape] + [
            [draw(st.sampled_from([n, n, 1])) for n in shape[draw(st.integers(0, 2)) :]] if spreading else shape
        ] * (count - 1)
        return [draw(samples(tuple(each), dtype)) for each, dtype in zip(shapes, types, strict=True)], options
    extent, names = [draw(st.sampled_from(sizes)) for sizes in ([1, 1, 2], [1, 4, 7], [2, 6])], []
    for index, dtype in enumerate(types):
        channels = draw(st.sampled_from([1, 2, 3, 4]))
        sizes = [draw(st.sampled_from([n, n, 1])) if index and spreading else n for n in extent]
        x = draw(samples((*sizes, channels), dtype))
        if channels % 2 == 0 and dtype in FLOATS:
            x[..., -1] = np.nan_to_num(x[..., -1]).clip(0, 1)
        tags = geotags(draw(st.sampled_from([None, None, 0, 1])))
        alpha = {"extrasamples": ["unassalpha"], "planarconfig": "contig"} if channels % 2 == 0 else {}
        save(
            f"{index}.tif",
            x,
            photometric="rgb" if channels > 2 else "minisblack",
            extratags=tags,
            metadata=None,
            **alpha,
        )
        names.append(f"{index}.tif")
    return names, options


storing = some(dtype=dtypes, rounding=st.sampled_from(list(ROUND)), overflow=st.just("wrap"))
mixing = st.sampled_from([{"mixed": "raw"}, {"mixed": "scale"}, {}])
numbers = fractions | st.tuples(fractions, fractions, fractions) | st.sampled_from([float("nan"), float("inf")])


@st.composite
def pairs(draw, spreading=True):
    if draw(st.integers(0, 2)) == 0:
        [a], options = draw(operands(1))
        return [a, draw(numbers)], options | draw(st.sampled_from([{}, {}, {"quant_a": (0.1, 3)}]))
    given, options = draw(operands(2, spreading))
    if draw(st.integers(0, 4)) == 0:
        return given, options | {"quant_a": (first := draw(quants)), "quant_b": draw(st.just(first) | quants)}
    return given, options | draw(mixing)


@st.composite
def arithmetic_calls(draw):
    given, options = draw(pairs())
    options |= draw(storing) | draw(some(scale=fractions, offset=fractions, activation=st.sampled_from(ACTIVATIONS)))
    if "quant_a" in options:
        options |= draw(some(quant_out=quants)) | {"overflow": None}
    if (verb := draw(st.sampled_from(VERBS))) == "multiply" and draw(st.booleans()):
        options |= {"mask": True, "mixed": None, "quant_b": None}
    return verb, given, options


@st.composite
def mask_calls(draw):
    given, options = draw(pairs())
    options |= {"op": draw(st.sampled_from(["eq", "ne", "gt", "ge", "lt", "le"]))}
    options |= draw(some(reduce=st.sampled_from(["any", "all"]), true_value=st.just(1)))
    return (
        "compare",
        given,
        options | (draw(some(tolerance=fractions.map(abs))) if options["op"] in ("eq", "ne") else {}),
    )


@st.composite
def verdict_calls(draw):
    given, options = draw(pairs(spreading=False))
    areas = st.just((1, 0, 2, 2))
    return (
        "verdict",
        given,
        options | draw(some(tolerance=fractions.map(abs), rtol=fractions.map(abs), ignore=areas, allow=st.just("30%"))),
    )


@st.composite
def normalize_calls(draw):
    method = draw(st.sampled_from(["minmax", "minmax", "zscore", "l1", "l2", "max", "lrn", "lcn", "flatfield"]))
    given, options = draw(operands(3 if method == "flatfield" else 1))
    ordered, per_channel = st.tuples(fractions, fractions).map(sorted), some(per_channel=st.just(True))
    shares = st.sampled_from([(1, 99), (0, 50), (12.5, 100), (50, 50)])
    particular = {
        "minmax": some(from_=ordered, to=st.tuples(fractions, fractions))
        | some(percentile=shares, per_channel=st.just(True)),
        "zscore": per_channel | some(mean=fractions, std=fractions.map(abs), mixed=st.sampled_from(["raw", "scale"])),
        "lrn": some(
            region=st.just("within"),
            size=st.sampled_from([1, 3, 11]),
            alpha=st.sampled_from([0, 1, 0.01]),
            beta=st.sampled_from([0, 0.5, 1, 1.3, -1]),
            k=st.sampled_from([0, 1]),
            average=st.just(True),
        )
        | st.fixed_dictionaries({"quant_a": quants}, optional={"quant_out": quants}),
        "lcn": some(per_channel=st.just(True), size=st.sampled_from([1, 3, 5]), sigma=st.sampled_from([0.5, 7])),
        "flatfield": st.sampled_from([{"flat": given[-1]}, dict(zip(("flat", "dark"), given[1:], strict=False))]),
    }.get(method, per_channel)
    return "normalize", given[:1], options | {"method": method} | draw(storing) | draw(particular)


array_calls = arithmetic_calls() | mask_calls() | normalize_calls()
