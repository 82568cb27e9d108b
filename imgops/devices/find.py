"""From an array, or from a name, to its device. There is one object for each."""

from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import array_api_compat

from imgops.devices.host import HOST, Device
from imgops.devices.library import CupyDevice, LibraryDevice
from imgops.errors import UsageError

_known: dict[tuple[type, str], Device] = {}
_OLDEST_TORCH = "2.3"  # the first that has uint16, and works with numpy 2


def library_device(array: Any) -> Device:
    """The host, if array-api-compat does not take it for an array after all."""
    key = type(array), str(getattr(array, "device", None))  # a device need not be hashable
    if key not in _known:
        _known[key] = _new_device(array)
    return _known[key]


def _new_device(array: Any) -> Device:
    if not array_api_compat.is_array_api_obj(array):
        return HOST
    if array_api_compat.is_torch_array(array):
        return _torch_device(array.device)
    xp, where = array_api_compat.array_namespace(array), array_api_compat.device(array)
    library = xp.__name__.removeprefix("array_api_compat.").partition(".")[0]
    kind = CupyDevice if library == "cupy" else LibraryDevice
    return kind(xp, where, f"{library}'s {str(where).removeprefix(f'{library}.')}")


@cache
def _torch_device(where: Any) -> LibraryDevice:
    if (version := import_module("torch").__version__) < _OLDEST_TORCH:  # PyTorch compares it as a version
        raise UsageError(
            f"PyTorch {version} is too old: imgops needs {_OLDEST_TORCH} or later; pip install --upgrade torch"
        )
    from imgops.devices.pytorch import TorchDevice

    return TorchDevice(where)


@cache
def named_device(name: str) -> LibraryDevice:
    """The PyTorch device that --device names. It is refused unless it is there and computes."""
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
    except Exception as error:  # each backend has its own
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise UsageError(
            f"--device {name} is not available ({cause}); name one that PyTorch has here, or leave --device out"
        ) from None
    return _torch_device(one.device)
