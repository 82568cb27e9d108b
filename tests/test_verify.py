"""--verify raises no false alarm, and catches a fault wherever it is planted."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from strategies import arithmetic_calls, array_calls, call, commands, mask_calls, normalize_calls, verdict_calls
from support import noise, save, tree

import imgops
from imgops.io.formats.png import writer as png_writer
from imgops.pipeline import compute


@pytest.mark.parametrize(
    "calls",
    [arithmetic_calls(), mask_calls(), normalize_calls(), verdict_calls()],
    ids=["arithmetic", "mask", "normalize", "verdict"],
)
def test_no_false_alarm_and_no_other_result(calls):
    drawn, computed = [], []

    @given(calls)
    def check(whole_call):
        drawn.append(whole_call)
        np.testing.assert_equal(call(*whole_call, verify=True), call(*whole_call))
        computed.append(whole_call)

    check()
    assert len(computed) > len(drawn) / 4, "so many calls were refused that little was tested"


def test_no_false_alarm_on_what_files_mean():
    statuses = Counter()

    @given(commands())
    def check(command):
        verb, operands, options = command
        [result] = call("run", [verb, *operands], options, overwrite=True, verify=True)
        assert result.status != "mismatch" and "please report" not in str(result.message), result.message
        statuses[result.status] += 1

    check()
    assert statuses["error"] < statuses.total() * 3 / 4, "so many commands were refused that little was tested"


def plant(patch, spoil):
    """Make every block of every result come out spoilt."""

    def faulty(program, block, out, real=compute.compute_block):
        outputs = real(program, block, out)
        spoil(out)
        return outputs

    patch.setattr(compute, "compute_block", faulty)


@given(array_calls, st.integers(0, 10**6))
def test_one_wrong_sample_is_caught(whole_call, place):
    verb, operands, options = whole_call
    # Where floats stand in for integers, the neighbour of a value at a rounding boundary passes too.
    step = 2 if verb == "normalize" or "activation" in options else 1
    assume(
        not (step == 2 and (options.get("overflow") or ("quant_a" in options and "32" in options.get("dtype", "32"))))
    )

    def spoil(out):
        at = np.unravel_index(place % out.size, out.shape)
        value = out[at].item()
        if out.dtype.kind == "f":
            out[at] = 1 if not abs(value) < 6e4 else value + max(abs(value) / 100, 0.01)
            assume(np.isfinite(value) or step == 1)
        else:
            out[at] = value - step if value > 2 else value + step

    assume(max(map(abs, options.get("to", [0]))) < 1e6 and "from_" not in options)
    call(verb, operands, options)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(imgops.MismatchError):
        plant(patch, spoil)
        getattr(imgops, verb)(*operands, **options, verify=True)


def nudge(out):
    out[0, 3, 5, 1] = np.nextafter(out[0, 3, 5, 1], np.inf) if out.dtype.kind == "f" else out[0, 3, 5, 1] ^ 1


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "float32", "float64"])
def test_the_last_bit_counts_and_the_sample_is_named(dtype, monkeypatch):
    save("a.tif", noise(dtype=dtype))
    plant(monkeypatch, nudge)
    before = tree()
    [result] = imgops.run("multiply", "a.tif", "a.tif", output="out/x.tif", scale="1/3", verify=True)
    assert (result.status, result.verified) == ("mismatch", False)
    assert "x=5, y=3, channel 1" in result.message and tree() == before


def test_a_mismatch_leaves_out_untouched(monkeypatch):
    out = np.zeros((10, 14, 3), "uint8")
    plant(monkeypatch, lambda samples: samples.fill(7))
    with pytest.raises(imgops.MismatchError):
        imgops.add(noise(), 1, out=out, verify=True)
    assert not out.any()


def test_a_faulty_png_encoder_is_caught(monkeypatch):
    real = png_writer.FastEncoder.pack
    monkeypatch.setattr(png_writer.FastEncoder, "pack", lambda self, region, band: real(self, region, band[..., ::-1]))
    save("a.png", noise())
    [result] = imgops.run("add", "a.png", 1, output="out.png", verify=True)
    assert result.status == "mismatch" and "PNG" in result.message and list(tree()) == ["a.png"]
