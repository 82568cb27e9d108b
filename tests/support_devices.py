"""The places where arrays can be: array-api-strict's second device always, and every real device that is found."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import array_api_strict as strict
import numpy as np


class Place(NamedTuple):
    name: str
    put: Callable
    get: Callable


def on_strict(name):
    """Its second device refuses all that is outside the standard, and any conversion to numpy."""
    return Place(
        f"strict-{name}",
        lambda x: strict.asarray(x.copy(), device=strict.Device(name)),
        lambda x: np.from_dlpack(x.to_device(strict.Device("CPU_DEVICE"))),
    )


def on_torch(name):
    return Place(
        f"torch-{name}", lambda x: import_module("torch").from_numpy(x.copy()).to(name), lambda x: x.cpu().numpy()
    )


def _torch_devices():
    if not find_spec("torch"):
        return []
    torch = import_module("torch")
    if torch.__version__ < "2.7":  # it cannot be asked for any accelerator that is available
        return ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    accelerator = torch.accelerator
    kind = accelerator.current_accelerator(check_available=True)
    return ["cpu", *(f"{kind.type}:{index}" for index in range(accelerator.device_count() if kind else 0))]


def _cupy_places():
    if not (find_spec("cupy") and (cupy := import_module("cupy")).is_available()):
        return []
    return [Place("cupy", cupy.array, cupy.asnumpy)]


STRICT = on_strict("device1")
TORCH_DEVICES = _torch_devices()
PLACES = [STRICT, *map(on_torch, TORCH_DEVICES), *_cupy_places()]


def moved(values, place):
    return [place.put(x) if isinstance(x, np.ndarray) else x for x in values]


def back(result, place):
    """The result as numpy's, provided that it is of that library and on that device."""
    example = place.put(np.zeros(1, np.uint8))
    assert (type(result), result.device) == (type(example), example.device)
    return place.get(result)
