"""The commands that docs/reference/numerics.md gives for ONNX Runtime's and PyTorch's operators."""

import numpy as np
import pytest
from support import cli, load, noise, same, save

import imgops


# These are what ONNX Runtime 1.32 gives on x86-64. Each lies at a tie, which goes to the even stored value.
@pytest.mark.parametrize(
    ("verb", "options", "expected"),
    [
        ("add", "--quant-out 1,10", [12, 12, 14, 14, 10, 10]),
        ("multiply", "--quant-out 1,10", [10, 12, 12, 14, 10, 8]),
        ("add", "--quant-out 1,10 --offset 1", [12, 14, 14, 16, 12, 10]),  # its zero point was 11
        ("multiply", "--quant-out 1,10 --offset 1", [12, 12, 14, 14, 10, 10]),  # likewise
    ],
)
def test_qlinear_add_and_mul(verb, options, expected):
    save("a.npy", np.uint8([9, 11, 13, 15, 7, 5]))
    save("b.npy", np.uint8([8] * 6))
    cli(f"{verb} a.npy b.npy --quant-a 0.5,8 --quant-b 0.25,4 --rounding even {options} --verify -o out.npy")
    same(load("out.npy"), np.uint8(expected))


def test_lrn_of_a_dump_of_rank_3_sums_across_its_second_axis():
    np.float32([[[1, 2], [3, 4], [5, 6]], [[-1, 0], [2, -3], [0, 8]]]).tofile("x.bin")
    lrn = "--method lrn --average --k 1 --layout nchw --size 3 --alpha 3 --beta 1"
    cli(f"normalize x.bin --raw float32:2x3x2x1 {lrn} -o out.npy")
    expected = [[[1 / 11, 2 / 21], [3 / 36, 4 / 57], [5 / 35, 6 / 53]], [[-1 / 6, 0], [2 / 6, -3 / 74], [0, 8 / 74]]]
    np.testing.assert_allclose(load("out.npy")[..., 0], expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(2, 7, 9), (2, 7, 5, 6)])
def test_lrn_equals_pytorchs(shape):
    torch = pytest.importorskip("torch")
    x = noise(shape, "float32") * 30
    expected = torch.nn.LocalResponseNorm(5)(torch.from_numpy(x)).numpy()
    given = x[..., None] if x.ndim == 3 else x
    result = imgops.normalize(given, method="lrn", average=True, k=1, layout="nchw")
    np.testing.assert_allclose(result.reshape(shape), expected, rtol=1e-6)
