"""`normalize` follows its formulas on float64 samples whose squares or products do not fit float64."""

from decimal import Decimal

import numpy as np
import pytest
from support import load, noise, same, save

import imgops
from imgops.ops.normalize import lcn, lrn

# Small whole numbers, which stay exact when they are scaled down to subnormal ones.
X = noise((6, 7, 3), "int8").clip(-127, 127).astype("float64")
X[0, 0] = 0, -127, 127
EXPONENTS = [1017, 664, 510, -530, -664, -1074]


def normalized(x, method, **options):
    return imgops.normalize(x, method=method, verify=True, **options)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("scale", [1, 1e200, 5e307, 1e-200, 5e-324])
def test_lcn_of_a_worked_row(scale):
    result = normalized(np.float64([[0, 0, 3]]) * scale, "lcn", size=3, sigma=1)
    np.testing.assert_allclose(result, [[0, -1.014332, 1.103364]], atol=1e-6)


@pytest.mark.parametrize("hole", [0, np.nan, np.inf])
@pytest.mark.parametrize("exponent", EXPONENTS)
def test_lcn_is_the_same_for_any_multiple(exponent, hole):
    x = X.copy()
    x[2, 2, 1] = hole
    same(normalized(np.ldexp(x, exponent), "lcn"), normalized(x, "lcn"))


def test_lcn_scales_each_channel_by_itself():
    same(normalized(np.ldexp(X, [700, 0, -700]), "lcn", per_channel=True), normalized(X, "lcn", per_channel=True))


def test_a_small_channel_is_verified_beside_a_large_one(monkeypatch):
    real = lcn._local_contrast
    monkeypatch.setattr(lcn, "_local_contrast", lambda *given: (real(*given)[0] * [1, 1, 1.001], real(*given)[1]))
    with pytest.raises(imgops.MismatchError):
        normalized(np.ldexp(X, [700, 0, -700]), "lcn", per_channel=True)


@pytest.mark.parametrize("level", [1, 1e300])
def test_a_flat_page_does_not_set_the_scale_of_lcn(level):
    pages = np.stack([np.full(X.shape, level), np.ldexp(X, -900)])
    same(normalized(pages, "lcn"), normalized(np.stack([0 * X, X]), "lcn"))


def test_lcn_shares_its_mean_between_files_of_any_scale():
    for name, exponent in {"huge": 900, "tiny": -900}.items():
        save(f"in/{name}.npy", np.ldexp(X, exponent))
    results = imgops.run("normalize", "in", method="lcn", shared=True, verify=True, output="out/")
    assert [result.status for result in results] == ["ok", "ok"]
    close(load("out/huge.npy"), normalized(np.stack([X, 0 * X]), "lcn")[0])
    assert not load("out/tiny.npy").any()


@pytest.mark.parametrize("exponent", [1017, 664, -664])
def test_zscore_even_where_a_distance_from_the_mean_overflows(exponent):
    x = np.float64([-127, 127, 127, 127, 127])
    close(normalized(np.ldexp(x, exponent), "zscore"), [-2, 0.5, 0.5, 0.5, 0.5])


@pytest.mark.parametrize("exponent", [1000, 664, -530, -1000])
def test_flatfield(exponent):
    x, flat, dark = np.ldexp([[[11, 31, 7]], [[2, 4, 4]], [[1, 1, 1]]], exponent)
    close(np.ldexp(normalized(x, "flatfield", flat=flat, dark=dark), -exponent), [[70 / 3, 70 / 3, 14 / 3]])


def test_flatfield_of_huge_samples_by_an_ordinary_flat():
    result = normalized(np.float64([[1e307, 3e307]]), "flatfield", flat=np.float64([[1000, 3000]]))
    close(result, [[2e307, 2e307]])


@pytest.mark.parametrize("exponent", [340, *EXPONENTS])
@pytest.mark.parametrize(
    ("k", "alpha", "beta"),
    [("2", "0.0001", "0.75"), ("0", "1", "0.5"), ("1", "1", "2"), ("4", "0", "1"), ("1", "1", "-0.25")],
)
def test_lrn(k, alpha, beta, exponent):
    x = np.ldexp([127, 0, -90], exponent)
    base = Decimal(k) + Decimal(alpha) * sum(Decimal(value) ** 2 for value in x)
    expected = [float(Decimal(value) / base ** Decimal(beta)) for value in x]
    for region, shape in {"across": (1, 1, 3), "within": (1, 3, 1)}.items():
        result = normalized(x.reshape(shape), "lrn", k=k, alpha=alpha, beta=beta, region=region)
        np.testing.assert_allclose(result.ravel(), expected, rtol=1e-13, atol=1e-323)


def test_a_fault_in_lrn_of_huge_samples_is_caught(monkeypatch):
    real = lrn._compute_lrn_rescaled
    monkeypatch.setattr(lrn, "_compute_lrn_rescaled", lambda *given: real(*given) * (1 + 1e-9))
    with pytest.raises(imgops.MismatchError):
        normalized(np.ldexp(X, 664), "lrn")


@pytest.mark.parametrize(
    ("row", "method", "options", "message"),
    [
        ([1.7e308] * 2, "l1", {}, "the norm is too large"),
        ([1.7e308] * 2, "l2", {}, "the norm is too large"),
        ([1.7e308, -1.7e308] * 20, "lcn", {"size": 3}, "the mean contrast is too large"),
        ([1, 2], "flatfield", {"flat": np.full((1, 2), 1.7e308)}, "the sum of the flat is too large"),
        ([1e-320, 3e-320], "l2", {}, "the norm is too small"),
        ([1e-320, 3e-320], "zscore", {}, "the standard deviation is too small"),
    ],
)
def test_a_statistic_that_float64_cannot_hold_is_refused(row, method, options, message):
    with pytest.raises(imgops.OperandError, match=message):
        imgops.normalize(np.float64([row]), method=method, **options)
