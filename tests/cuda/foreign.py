"""Device arrays of no known library, in any layout."""

import ctypes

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


class Packed:
    """Nothing but DLPack. It makes its capsule from NumPy's, and never reads the memory."""

    def __init__(self, values):
        self.owner, self.dtype, self.streams = to_device(values), values.dtype, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, **_):
        self.streams.append(stream)
        interface = self.owner.__cuda_array_interface__ | {"typestr": f"<u{self.dtype.itemsize}"}
        capsule = np.asarray(_Holder(self, interface)).__dlpack__()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = 2  # the kind of device
        ctypes.c_uint8.from_address(tensor + 20).value = 4 if self.dtype.name == "bfloat16" else 2
        return capsule


class _Holder:
    def __init__(self, owner, interface):
        self.owner, self.__array_interface__ = owner, interface
