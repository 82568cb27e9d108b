"""Hypothesis strategies: samples that favour the extremes, and whole calls with their options."""

from fractions import Fraction

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from support import FLOATS, INTEGERS, ROUND, VERBS, geotags, save, save_exr, save_stack
from support_tiff import gdal_write

import imgops

ACTIVATIONS = [
    "relu", "bounded-relu:-1.5,6", "leaky-relu:0.1", "linear:-0.3,2.5", "sigmoid", "tanh", "tanh:100,0.02",
    "soft-relu", "elu", "elu:20.5", "hard-swish", "abs", "sqrt", "square",
]  # fmt: skip
MEASURING = [
    {"metrics": "sqnr,cosine,ssim"},
    {"metrics": "ulp", "tolerance": "3ulp", "rtol": None},
    {"require": "psnr>=20", "allow": None, "peak": 100},
    {"tolerance": "1step"},
]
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
    options |= draw(some(tolerance=fractions.map(abs), rtol=fractions.map(abs), ignore=areas, allow=st.just("30%")))
    return "verdict", given, options | draw(st.sampled_from([{}, {}, *MEASURING]))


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


@st.composite
def meaningful_file(draw, stem):
    """A picture of 12×13 whose header says more than its size: a mask, units, premultiplied alpha or axes."""
    kind, dtype = draw(st.sampled_from(["raster", "raster", "exr", "png", "stack"])), draw(dtypes)
    if kind == "exr":
        rgba = draw(samples((12, 13, 4), draw(st.sampled_from(["float16", "float32"]))))
        rgba[..., -1] = np.nan_to_num(rgba[..., -1]).clip(0, 1)
        save_exr(f"{stem}.exr", rgba)
        return f"{stem}.exr"
    if kind == "png":
        save(f"{stem}.png", draw(samples((12, 13, draw(st.integers(1, 4))), draw(st.sampled_from(INTEGERS[:3:2])))))
        return f"{stem}.png"
    dtype = "float32" if dtype == "float16" else dtype
    if kind == "stack":
        axes = draw(st.sampled_from(["TZC", "CT", "Z", "C"]))
        save_stack(f"{stem}.tif", draw(samples((*[3] * len(axes), 12, 13), dtype)), axes)
        return f"{stem}.tif"
    bands = draw(samples((draw(st.sampled_from([1, 3])), 12, 13), dtype))
    units = draw(some(scales=st.just([0.01] * len(bands)), offsets=st.just([-3.0] * len(bands))))
    valid = draw(st.none() | samples((12, 13), "uint8"))
    gdal_write(f"{stem}.tif", bands, valid=valid, attributes=units, nodata=draw(st.sampled_from([None, 0, 1])))
    return f"{stem}.tif"


@st.composite
def commands(draw):
    """A whole command on such files, for `imgops.run`."""
    a, verb = draw(meaningful_file("a")), draw(st.sampled_from([*VERBS, "multiply", "compare", "normalize"]))
    options = draw(
        some(mixed=st.sampled_from(["raw", "scale", "scale"]), select=st.sampled_from([None, None, "c=2,0"]))
    )
    b = draw(st.just(a) | meaningful_file("b") | meaningful_file("b") | fractions)
    if verb == "compare" and draw(st.booleans()):
        return verb, [a, b], options | draw(st.sampled_from([{}, {"antialiasing": True}, *MEASURING]))
    options["output"] = "out." + draw(st.sampled_from(["tif", "tif", "exr", "png", "npy"]))
    if verb == "compare":
        return verb, [a, b], options | {"op": draw(st.sampled_from(["eq", "gt"]))}
    types = {"out.exr": st.just("float32"), "out.png": st.just("uint16")}.get(options["output"], st.none() | dtypes)
    options |= {"dtype": draw(types)} | draw(some(nodata=st.sampled_from([None, 0, 2])))
    if verb == "normalize":
        method = draw(st.sampled_from([{"method": name} for name in ("minmax", "l2", "lrn", "lcn", "flatfield")]))
        fields = {"flat": a, "dark": draw(meaningful_file("b"))} if "flatfield" in method.values() else {"mixed": None}
        return verb, [a], options | method | fields
    if verb == "multiply" and (switches := draw(some(mask=st.just(True), to_alpha=st.just(True)))):
        options |= switches | {"mixed": None}
    return verb, [a, b], options | draw(some(scale=fractions))
