import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from strategies import dtypes, samples
from support import load, noise, same, save

import imgops

u8, u16, f32, nan, inf = np.uint8, np.uint16, np.float32, np.nan, np.inf


@pytest.mark.parametrize(
    ("a", "options", "expected"),
    [
        (u8([0, 1, 2]), {}, u8([0, 128, 255])),  # 127.5 is a tie, and 128 is even
        (u8([0, 1, 2]), {"rounding": "floor"}, u8([0, 127, 255])),
        (u8([0, 1, 4]), {"to": (200, 0)}, u8([200, 150, 0])),
        (u16([0, 100, 4095, 5000]), {"from_": (0, 4095), "dtype": "uint8"}, u8([0, 6, 255, 255])),
        (u8([1, 2]), {"from_": (300, 400)}, u8([0, 0])),
        (u8([7, 7]), {}, u8([0, 0])),
        (u8([6, 7, 8]), {"from_": (7, 7)}, u8([0, 0, 255])),
        (f32([nan, -inf, 1, 2, 5, inf]), {}, f32([nan, 0, 0, 0.25, 1, 1])),
        (f32([nan, nan]), {}, f32([nan, nan])),
        (np.float64([-1e308, 0, 1e308]), {}, np.float64([0, 0.5, 1])),
        (u8([[[0, 10], [5, 30]]]), {"per_channel": True}, u8([[[0, 0], [255, 255]]])),
        (u8([1, 3]), {"method": "zscore"}, f32([-1, 1])),
        (np.full(999, 0.1), {"method": "zscore"}, np.zeros(999)),
        (np.float64([1e9, 1e9 + 2]), {"method": "zscore"}, np.float64([-1, 1])),
        (u8([51]), {"method": "zscore", "mean": 0.1, "std": 0.05, "mixed": "scale"}, f32([2])),
        (np.int8([-1, 3]), {"method": "l1"}, f32([-0.25, 0.75])),
        (np.float64([3 * 2.0**700, -4 * 2.0**700]), {"method": "l2"}, np.float64([0.6, -0.8])),
        (np.int8([-128, 64]), {"method": "max"}, f32([-1, 0.5])),
        (
            f32([[[1, 2, 3]]]),
            {"method": "lrn", "size": 3, "alpha": 1, "beta": 1, "k": 1},
            f32([[[1 / 6, 2 / 15, 3 / 14]]]),
        ),
        (
            f32([[3, 4]]),
            {"method": "lrn", "region": "within", "size": 3, "alpha": 9, "average": True, "beta": 0.5, "k": 0},
            f32([[0.6, 0.8]]),
        ),
        (f32([[2.0**100]]), {"method": "lrn", "alpha": 1, "beta": 0.5}, f32([[1]])),  # its square passes float32
        (
            u16([[100, 300, 9]]),
            {"method": "flatfield", "flat": u16([[20, 60, 10]]), "dark": u16([[10] * 3])},
            u16([[180, 116, 0]]),
        ),
    ],
)
def test_worked_by_hand(a, options, expected):
    same(imgops.normalize(a, verify=True, **options), expected)


@given(st.data(), dtypes, st.integers(0, 500), st.integers(500, 1000))
def test_percentiles_are_numpys(data, dtype, low, high):
    a = save("a.npy", data.draw(samples((57,), dtype)))
    [result] = imgops.run("normalize", "a.npy", percentile=(low / 10, high / 10), output="out.npy", overwrite=True)
    expected = np.percentile(a[np.isfinite(a)].astype(float), [low / 10, high / 10])
    assert [result.measured["low"], result.measured["high"]] == pytest.approx(expected, rel=1e-9, abs=1e-4)


def test_percentiles_of_many_channels():
    a = noise((6, 7, 40), "float32")
    low, high = np.percentile(a.astype(float), [10, 90], axis=(0, 1))
    actual = imgops.normalize(a, percentile=(10, 90), per_channel=True, verify=True)
    np.testing.assert_allclose(actual, ((a - low) / (high - low)).clip(0, 1), atol=1e-6)


def lcn_by_definition(x, size, sigma):
    def local_mean(z):
        means = np.empty((*z.shape[:2], 1))
        rows, columns = np.indices(z.shape[:2])
        for y, across in np.ndindex(z.shape[:2]):
            near = np.maximum(abs(rows - y), abs(columns - across)) <= size // 2
            weights = (near * np.exp(-((rows - y) ** 2 + (columns - across) ** 2) / (2 * sigma**2)))[
                ..., None
            ] * np.isfinite(z)
            means[y, across] = np.nansum(weights * z) / weights.sum()
        return means

    distance = x - local_mean(x)
    deviation = np.sqrt(local_mean(distance**2))
    return distance / np.maximum(deviation.mean(), deviation)


@pytest.mark.parametrize("hole", [0, nan])
def test_lcn_follows_its_definition(hole):
    a = noise((13, 9, 3), "float64")
    a[4, 4, 0] = hole
    np.testing.assert_allclose(
        imgops.normalize(a, method="lcn", size=5, sigma=1.5), lcn_by_definition(a, 5, 1.5), atol=1e-12
    )


def test_lcn_per_channel_takes_each_channel_as_a_picture_of_its_own():
    a = noise((13, 9, 3), "float64") * [1, 10, 100]
    expected = np.dstack([lcn_by_definition(a[..., [channel]], 5, 1.5) for channel in range(3)])
    np.testing.assert_allclose(
        imgops.normalize(a, method="lcn", size=5, sigma=1.5, per_channel=True), expected, atol=1e-12
    )


def test_a_window_sees_the_original_neighbours_when_out_is_the_input(tiny_bands):
    a = noise((60, 9, 1), "float64")
    expected = lcn_by_definition(a, 5, 1.5)
    tiny_bands(64)
    assert imgops.normalize(a, method="lcn", size=5, sigma=1.5, out=a, jobs=1) is a
    np.testing.assert_allclose(a, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("l1", [[3 / 7, -5 / 17], [4 / 7, 12 / 17]]),
        ("l2", [[3 / 5, -5 / 13], [4 / 5, 12 / 13]]),
        ("max", [[3 / 4, -5 / 12], [1, 1]]),
    ],
)
def test_per_channel_divides_each_channel_by_its_own_norm(method, expected):
    a = np.float64([[[3, -5], [4, 12]]])
    np.testing.assert_allclose(imgops.normalize(a, method=method, per_channel=True), [expected], rtol=1e-15)


def test_lcn_of_flat_pages_is_exactly_zero():
    pages = np.float64([0.1, 77.7]).reshape(2, 1, 1, 1) * np.ones((20, 20, 3))
    assert not imgops.normalize(pages, method="lcn", verify=True).any()


def test_transparent_pixels_stay_out_of_the_statistics():
    picture = Image.fromarray(u8([[[10, 255], [30, 1], [250, 0]]]))
    same(imgops.normalize(picture), u8([[[0, 255], [255, 1], [255, 0]]]))


def test_a_folder_of_flats_is_averaged_without_rounding():
    save("flats/1.png", u8([[10, 30]]))
    save("flats/2.png", u8([[11, 33]]))
    save("a.png", u8([[100, 150]]))
    imgops.run("normalize", "a.png", method="flatfield", flat="flats", output="out.png", verify=True)
    same(load("out.png"), u8([[200, 100]]))  # the gains are 10.5 and 31.5, and their mean is 21


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ({"method": "lrn", "size": 4}, "--size"),
        ({"method": "l2", "to": (0, 1)}, "--to"),
        ({"percentile": (99, 1)}, "--percentile"),
        ({"percentile": (1, 99), "from_": (0, 1)}, "--from"),
        ({"method": "zscore", "mean": 0.5, "std": 0.2}, "--mixed"),
        ({"method": "zscore", "mean": (1, 2)}, "--mean"),
        ({"method": "flatfield"}, "--flat"),
        ({"method": "flatfield", "flat": noise() * 0}, "not above 0"),
    ],
)
def test_refusals(options, fragment):
    with pytest.raises(imgops.ImgopsError, match=fragment):
        imgops.normalize(noise(), **options)
