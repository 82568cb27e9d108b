"""Finds the `Device` of an array, or of a name such as "cuda". Each is made once, so `is` compares devices."""

from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import array_api_compat

from imgops.devices.host import HOST, Device
from imgops.devices.library import CupyDevice, LibraryDevice
from imgops.errors import UsageError

_devices_by_key: dict[tuple[type, str], Device] = {}  # by an array's class and the name of its device
_OLDEST_TORCH = "2.3"  # the first that has uint16, and works with numpy 2


def library_device(array: Any) -> Device:
    """Return the device of another library's array, or the host if array-api-compat does not recognise the array."""
    key = type(array), str(getattr(array, "device", None))  # a device need not be hashable
    if key not in _devices_by_key:
        _devices_by_key[key] = _new_device(array)
    return _devices_by_key[key]


def _new_device(array: Any) -> Device:
    """Make the device for a kind of array that has not been seen before."""
    if not array_api_compat.is_array_api_obj(array):
        return HOST
    if array_api_compat.is_torch_array(array):
        return _torch_device(array.device)

    xp = array_api_compat.array_namespace(array)
    native_device = array_api_compat.device(array)
    library = xp.__name__.removeprefix("array_api_compat.").partition(".")[0]
    device_name = str(native_device).removeprefix(f"{library}.")
    device_class = CupyDevice if library == "cupy" else LibraryDevice
    return device_class(xp, native_device, f"{library}'s {device_name}")


@cache
def _torch_device(native_device: Any) -> LibraryDevice:
    """Return the device for a `torch.device`. Raise a UsageError if PyTorch is too old."""
    version = import_module("torch").__version__
    if version < _OLDEST_TORCH:  # `torch.__version__` compares as a version number, and not as text
        raise UsageError(
            f"PyTorch {version} is too old: imgops needs {_OLDEST_TORCH} or later; pip install --upgrade torch"
        )
    from imgops.devices.pytorch import TorchDevice

    return TorchDevice(native_device)


@cache
def named_device(name: str) -> LibraryDevice:
    """Return the PyTorch device that --device names. Raise a UsageError unless it exists and can add two numbers."""
    try:
        torch = import_module("torch")
    except ImportError:
        raise UsageError(f"--device {name} needs PyTorch; pip install torch, or leave --device out") from None
    if name.startswith("npu"):
        with suppress(ImportError):
            import_module("torch_npu")  # Ascend's plug-in makes the name known
    try:
        one = torch.ones(1, device=name)
        (one + one).item()
    except Exception as error:  # each backend raises its own kind
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]  # its first sentence
        raise UsageError(
            f"--device {name} is not available ({reason}); name one that PyTorch has here, or leave --device out"
        ) from None
    return _torch_device(one.device)
