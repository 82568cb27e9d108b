import os
import threading
from functools import wraps
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

# Seeded and quick. IMGOPS_EXAMPLES=5000 searches harder, from a fresh seed.
settings.register_profile(
    "imgops",
    max_examples=int(os.environ.get("IMGOPS_EXAMPLES", "100")),
    derandomize="IMGOPS_EXAMPLES" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("quick", settings.get_profile("imgops"), max_examples=30)
settings.load_profile("imgops")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny_bands(monkeypatch):
    """Call it with sizes in bytes, so that a small picture is cut as a huge one would be."""
    from imgops.engine import bands

    def shrink(band, block=None):
        monkeypatch.setattr(bands, "BAND_BYTES", band)
        monkeypatch.setattr(bands, "BLOCK_BYTES", block or band)

    return shrink


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def copies_to_host(torch, monkeypatch):
    """A list that gets the size and the thread of each tensor that is turned into a numpy array."""
    copies, to_numpy = [], torch.Tensor.numpy

    @wraps(to_numpy)  # a TorchFunctionMode knows it by its name
    def recorded(tensor, **options):
        copies.append(SimpleNamespace(bytes=tensor.nbytes, thread=threading.current_thread()))
        return to_numpy(tensor, **options)

    monkeypatch.setattr(torch.Tensor, "numpy", recorded)
    return copies
