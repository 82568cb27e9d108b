"""Where arrays live: with numpy on the host, or with another Array API library on one of its devices.

Code that serves both calls `device_of(array)`, and computes with that device's `xp`, which is its Array API namespace.
The methods of `Device` cover what the standard leaves out, and what libraries do differently. Every device has them
all, so `Device` is the type to annotate with.
"""

from typing import Any

import numpy as np

from imgops.devices.host import HOST, Device

__all__ = ["HOST", "Device", "device_of"]


def device_of(value: Any) -> Device:
    """Return the device of an array of another Array API library, and the host for any other value."""
    if isinstance(value, np.ndarray | np.generic):
        return HOST
    if not (hasattr(value, "__dlpack__") or hasattr(value, "__array_namespace__")):
        return HOST
    from imgops.devices.find import library_device

    return library_device(value)
