"""Device arrays of no known library, in any layout."""

import numpy as np

from numbact.cuda.transfer import to_device, to_host


class Foreign:
    """Nothing but the interface, and a dtype to tell bfloat16 by."""

    def __init__(self, owner, dtype, **interface):
        self.owner, self.dtype = owner, np.dtype(dtype)
        usual = {"version": 3, "typestr": self.dtype.str, "stream": None}
        self.__cuda_array_interface__ = {**owner.__cuda_array_interface__, **usual, **interface}


class Mirror:
    """A copy on the device of the memory behind some NumPy views."""

    def __init__(self, view):
        while isinstance(view.base, np.ndarray):
            view = view.base
        self.host = view.ravel("K").view(np.uint8)
        self.device = to_device(self.host)

    def of(self, view):
        start = self.device.__cuda_array_interface__["data"][0]
        address = start + view.ctypes.data - self.host.ctypes.data if view.size else 0
        layout = {"shape": view.shape, "strides": view.strides, "data": (address, False)}
        return Foreign(self.device, view.dtype, **layout)

    def fetch(self):
        self.host[...] = to_host(self.device)


def mirrored(view):
    return Mirror(view).of(view) if isinstance(view, np.ndarray) else view
