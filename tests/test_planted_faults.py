"""A fault in any step, tally, window or selection of the core is caught by --verify."""

import numpy as np
import pytest
from support import geotags, noise, save, save_stack

import imgops
from imgops.comparison import differences, formulas, metrics, ssim
from imgops.kernels import numpy_backend
from imgops.ops import statistics
from imgops.ops import weights as masks
from imgops.ops.normalize import flatfield, lcn, lrn, percentiles
from imgops.pipeline import compute, selection

X, Y = noise((12, 14, 3), "float32"), noise((12, 14, 3), "float32", 1)
A, B = noise((12, 14, 3)), noise((12, 14, 3), seed=1)


@pytest.fixture(autouse=True)
def fresh_formulas():
    caches = compute._build_kernel, formulas.formulas_for
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def spoil(monkeypatch, owner, name, change):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **keywords: change(real(*arguments, **keywords)))


def caught(verb, *operands, **options):
    with pytest.raises(imgops.MismatchError):
        getattr(imgops, verb)(*operands, verify=True, **options)


STEPS = {
    "add": ("add", (X, Y), {}),
    "subtract": ("absdiff", (A, B), {}),
    "multiply": ("multiply", (A, B), {}),
    "divide": ("divide", (A, B), {}),
    "floor_divide": ("multiply", (A, B), {}),
    "remainder": ("calc", ("x % y", {"x": X, "y": Y}), {}),
    "maximum": ("subtract", (A, B), {}),
    "minimum": ("add", (A, B), {}),
    "clip": ("normalize", (X,), {}),
    "abs": ("absdiff", (X, Y), {}),
    "astype": ("add", (A, 1), {"dtype": "int16"}),
    "where": ("add", (X, Y), {"activation": "elu"}),
    "round": ("add", (X, Y), {"dtype": "int8"}),
    "trunc": ("add", (A, B), {"quant_a": (1, 99), "quant_b": (0.3, 99)}),
    "floor": ("add", (X, Y), {"dtype": "int8", "rounding": "up"}),
    "greater": ("compare", (A, B), {"op": "gt"}),
    "less": ("subtract", (A, B), {}),  # which only counts what is clipped
    "not_equal": ("add", (X, Y), {"dtype": "uint8"}),  # likewise
    "any": ("compare", (A, B), {"op": "gt", "reduce": "any"}),
    "broadcast": ("multiply", (A, B[..., :1]), {"mask": True}),
    "slice": ("add", (noise((3, 3, 4)), 1), {"alpha_channel": "keep"}),
    "concat": ("add", (noise((3, 3, 4)), 1), {"alpha_channel": "keep"}),
    "bits": ("verdict", (X, Y), {"tolerance": "0ulp", "metrics": "ulp"}),
    **{name: ("absdiff", (X, Y), {"activation": name}) for name in ("tanh", "sqrt")},
    **{name: ("add", (X, Y), {"activation": "soft-relu"}) for name in ("exp", "log1p", "negative")},
}


@pytest.mark.parametrize("op", STEPS)
def test_a_faulty_step(op, monkeypatch):
    def faulty(step, args, real=numpy_backend._step_function):
        function = real(step, args)

        def spoilt(*arrays, out):
            function(*arrays, out=out)
            out[...] = ~out if out.dtype == bool else out // 2 + 1

        return spoilt if step.op == op else function

    verb, operands, options = STEPS[op]
    monkeypatch.setattr(numpy_backend, "_step_function", faulty)
    caught(verb, *operands, **options)


@pytest.mark.parametrize(
    "options", [{}, {"percentile": (5, 95)}, *({"method": method} for method in ("zscore", "l1", "l2", "max"))]
)
def test_statistics_that_miss_samples(options, monkeypatch):
    spoil(monkeypatch, statistics, "rows_by_group", lambda rows: rows[:, 3:])
    a = X.copy()
    a[0, 0] = 99
    caught("normalize", a, **options)


@pytest.mark.parametrize(
    ("tally", "options"),
    [
        (statistics.Ranges, {}),
        (statistics.Moments, {"method": "zscore"}),
        (lcn.DeviationSums, {"method": "lcn"}),
        (percentiles.Histograms, {"percentile": (5, 95)}),
        (flatfield.GainSums, {"method": "flatfield", "flat": np.abs(Y) + 1}),
    ],
)
def test_a_merge_that_drops_a_tally(tally, options, monkeypatch, tiny_bands):
    tiny_bands(200)
    monkeypatch.setattr(tally, "merge", lambda self, other: self)
    caught("normalize", np.stack([X, Y * 2]), **options)


@pytest.mark.parametrize(("module", "name", "method"), [(lrn, "window_sum", "lrn"), (lcn, "_sum_windows", "lcn")])
def test_a_faulty_window(module, name, method, monkeypatch):
    real = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: real(*arguments[:-1], arguments[-1][:-1]))
    caught("normalize", X, method=method)


@pytest.mark.parametrize("figure", ["pixels", "differing", "largest", "total", "squares", "is_translucent", "box"])
def test_a_wrong_figure_of_a_verdict(figure, monkeypatch):
    def changed(tally):
        return tally._replace(**{figure: (0, 0, 1, 1) if figure == "box" else getattr(tally, figure) - 1})

    spoil(monkeypatch, differences.DifferenceMeasurement, "accumulate", changed)
    caught("verdict", noise((4, 4, 4)), noise((4, 4, 4), seed=1), alpha_channel="keep")


@pytest.mark.parametrize(
    ("owner", "function", "metric"),
    [
        (metrics.MetricCalculator, "_sum_products", "sqnr"),
        (metrics.MetricCalculator, "_sum_products", "cosine"),
        (metrics.MetricCalculator, "_largest_ulps", "ulp"),
        (metrics.MetricCalculator, "_largest_magnitude", "psnr"),
        (ssim.SsimMeasurement, "accumulate", "ssim"),
    ],
)
def test_a_wrong_metric(owner, function, metric, monkeypatch):
    spoil(monkeypatch, owner, function, lambda tally: type(tally)(*tally[:-1], tally[-1] * 2 + 1))
    caught("verdict", X, Y, metrics=metric)


def test_a_mask_taken_for_alpha_only(monkeypatch):
    spoil(monkeypatch, masks.MaskSummaryMeasurement, "accumulate", lambda look: look._replace(is_on_anywhere=False))
    mask = np.uint8([[[0, 255], [9, 255], [9, 0]]])
    caught("multiply", np.uint8([[[1], [2], [3]]]), mask, mask=True, alpha_channel="keep")


def test_pages_selected_or_spread_wrongly(monkeypatch):
    save_stack("a.tif", noise((3, 2, 4, 5)), "TZ")
    spoil(monkeypatch, selection, "page_numbers", lambda pages: pages[::-1])
    caught("add", "a.tif", 1, select="t=1:3")
    monkeypatch.setattr("imgops.engine.bands.page_numbers", lambda *_: [5, 4, 3, 2, 1, 0])
    caught("add", "a.tif", 1)


def test_a_missing_sample_that_is_overlooked(monkeypatch):
    save("a.tif", np.uint8([[0, 5]]), extratags=geotags(0))
    monkeypatch.setattr("imgops.ops.samples.OperandSamples.missing", None)
    caught("add", "a.tif", 1)
