"""Where arrays live: with numpy on the host, or with another Array API library on one of its devices.

Code that serves both asks `device_of(x)`, and computes with its `xp`. Its methods are what the standard leaves out.
"""

from typing import Any

import numpy as np

from imgops.devices.host import HOST, Device

__all__ = ["HOST", "Device", "device_of"]


def device_of(value: Any) -> Device:
    """The host, unless the value is an array of another Array API library."""
    if isinstance(value, np.ndarray | np.generic):
        return HOST
    if not (hasattr(value, "__dlpack__") or hasattr(value, "__array_namespace__")):
        return HOST
    from imgops.devices.find import library_device

    return library_device(value)
