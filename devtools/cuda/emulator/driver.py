"""The CUDA driver's functions, for two devices whose memory is the host's.

A launch runs at once. `log` records what would order work, or wait for it, on a real device.
"""

import ctypes
import inspect
import itertools
import mmap
import threading
from collections import deque
from ctypes import c_char_p, c_int, c_uint64
from typing import NamedTuple

from devtools.cuda.emulator import library
from devtools.cuda.emulator.runner import UPWARDS, Kernel

CAPABILITIES = [(9, 0), (7, 5)]
FIRST_CONTEXT = 0x1000
INVALID_VALUE, INVALID_CONTEXT, UNKNOWN = 1, 201, 999
CAPABILITY_MAJOR, CAPABILITY_MINOR, POINTER_DEVICE = 75, 76, 9


class Allocation(NamedTuple):
    end: int
    device: int
    memory: mmap.mmap


class Launch(NamedTuple):
    kernel: str
    device: int
    stream: int
    blocks: int


def put(pointer, value, kind=c_uint64):
    kind.from_address(pointer).value = value


class Contexts(threading.local):
    def __init__(self):
        self.stack = []


class Driver:
    def __init__(self):
        self.log, self.errors, self.allocations = [], [], {}
        self.frees = deque(maxlen=1000)  # (an address, its stream, or None if that waits)
        self.is_idle = threading.Event()  # while it is clear, no event has been reached
        self.is_idle.set()
        self.leaning, self.last_kernel = UPWARDS, None
        self.chosen_blocks = lambda count: [range(count)]
        self._handles, self._contexts = itertools.count(0x10000, 16), Contexts()
        self._kernels, self._events, self._stream_devices = {}, {}, {}
        self._libraries, self._unloaded = {}, set()
        self._arities = {
            name: len(inspect.signature(getattr(self, name)).parameters)
            for name in dir(self)
            if name[:2] == "cu"
        }
        library.install(self._arities, self._handle)

    def _handle(self, name, arguments):
        try:
            return getattr(self, name)(*arguments[: self._arities[name]]) or 0
        except BaseException as error:
            self.errors.append(error)
            return UNKNOWN

    @property
    def device(self):
        stack = self._contexts.stack
        return stack[-1] - FIRST_CONTEXT if stack else None

    @property
    def launches(self):
        return [entry for entry in self.log if isinstance(entry, Launch)]

    def cuInit(self):
        pass

    def cuDriverGetVersion(self, version):
        put(version, 13000, c_int)

    def cuGetErrorName(self, error, text):
        put(text, b"an error of the emulated driver", c_char_p)

    cuGetErrorString = cuGetErrorName

    def cuDeviceGetCount(self, count):
        put(count, len(CAPABILITIES), c_int)

    def cuDeviceGet(self, device, ordinal):
        put(device, ordinal, c_int)

    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Emulator\0", 9)

    def cuDeviceGetUuid(self, uuid, device):
        ctypes.memset(uuid, device, 16)

    def cuDeviceGetAttribute(self, value, attribute, device):
        major, minor = CAPABILITIES[c_int(device).value]
        known = {CAPABILITY_MAJOR: major, CAPABILITY_MINOR: minor}
        put(value, known.get(c_int(attribute).value, 0), c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        put(context, FIRST_CONTEXT + c_int(device).value)

    def cuDevicePrimaryCtxRelease(self):
        pass

    def cuDevicePrimaryCtxReset(self):
        pass

    def cuCtxGetCurrent(self, context):
        put(context, self._contexts.stack[-1] if self._contexts.stack else 0)

    def cuCtxSetCurrent(self, context):
        self._contexts.stack[-1:] = [context] if context else []

    def cuCtxPushCurrent(self, context):
        self._contexts.stack.append(context)

    def cuCtxPopCurrent(self, context):
        if self.device is None:
            return INVALID_CONTEXT
        return put(context, self._contexts.stack.pop())

    def cuCtxGetDevice(self, device):
        return INVALID_CONTEXT if self.device is None else put(device, self.device, c_int)

    def cuCtxSynchronize(self):
        self.log.append(("synchronize", None))

    def cuMemGetInfo(self, free, total):
        put(free, 1 << 36)
        put(total, 1 << 36)

    def cuMemAlloc(self, pointer, size):
        self.log.append(("allocate and wait", size))
        self.cuMemAllocAsync(pointer, size)

    def cuMemAllocAsync(self, pointer, size):
        assert self.device is not None
        put(pointer, self.allocate(size, self.device))

    def allocate(self, size, device):
        memory = mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE)
        memory[: min(size, 1 << 20)] = b"\xa5" * min(size, 1 << 20)  # not zeros, which would pass
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self.allocations[start] = Allocation(start + size, device, memory)
        return start

    def cuMemFree(self, address):
        self.frees.append((address, None))
        del self.allocations[address]

    def cuMemFreeAsync(self, address, stream):
        assert self.device == self.allocations.pop(address).device
        self.frees.append((address, stream))

    def _owners(self, addresses):
        return {
            start: allocation
            for start, allocation in list(self.allocations.items())
            if any(start <= address < allocation.end for address in addresses)
        }

    def cuPointerGetAttribute(self, value, attribute, address):
        assert c_int(attribute).value == POINTER_DEVICE
        for allocation in self._owners([address]).values():
            return put(value, allocation.device, c_int)
        return INVALID_VALUE

    def cuMemcpyHtoD(self, target, source, size):
        self.log.append(("copy", size))
        ctypes.memmove(target, source, size)

    cuMemcpyDtoH = cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyHtoD

    def cuStreamCreate(self, stream):
        put(stream, self.new_stream(self.device))

    def new_stream(self, device):
        self._stream_devices[handle := next(self._handles)] = device
        return handle

    def cuStreamDestroy(self, stream):
        del self._stream_devices[stream]

    def cuStreamSynchronize(self, stream):
        self.log.append(("synchronize", stream))

    def cuEventCreate(self, event):
        put(event, handle := next(self._handles))
        self._events[handle] = None

    def cuEventRecord(self, event, stream):
        self._events[event] = stream

    def cuStreamWaitEvent(self, stream, event):
        self.log.append(("order", self._events[event], stream))

    def cuEventSynchronize(self, event):
        assert threading.current_thread().name == "numbact-cuda"
        self.is_idle.wait()

    def cuEventDestroy(self, event):
        del self._events[event]

    def cuLibraryLoadData(self, handle):
        put(handle, next(self._handles))

    def cuLibraryUnload(self, library):
        self._unloaded.add(library)

    def cuLibraryGetKernel(self, kernel, library, name):
        put(kernel, handle := next(self._handles))
        self._libraries[handle] = library

    def cuKernelGetAttribute(self, value):
        put(value, 0, c_int)

    def _kernel(self, handle):
        """The driver got machine code. Its PTX is with the loaded kernel."""
        from numbact.cuda import compiler

        assert self._libraries[handle] not in self._unloaded
        if handle not in self._kernels:
            self._kernels[handle] = next(
                (spec.name, device, Kernel(loaded.code.ptx))
                for (spec, device), loaded in list(compiler.LOADED.items())
                if loaded.handle == handle
            )
        return self._kernels[handle]

    def cuLaunchKernel(self, handle, blocks, y, z, threads, ty, tz, shared, stream, table, extra):
        blocks, threads, *rest = (c_int(n).value for n in (blocks, threads, y, z, ty, tz, shared))
        assert (blocks > 0, 0 < threads <= 1024, rest, extra) == (True, True, [1, 1, 1, 1, 0], 0)
        name, device, kernel = self._kernel(handle)
        assert device == self.device == (device if stream < 3 else self._stream_devices[stream])
        places = (c_uint64 * len(kernel.argument_sizes)).from_address(table)
        arguments = [
            int.from_bytes(ctypes.string_at(place, size), "little")
            for place, size in zip(places, kernel.argument_sizes, strict=True)
        ]
        owners = self._owners(arguments).items()
        regions = [(start, each.end) for start, each in owners if each.device == device]
        self.log.append(Launch(name, device, stream, blocks))
        self.last_kernel = kernel
        for chosen in self.chosen_blocks(blocks):
            kernel.run(chosen, threads, arguments, regions, self.leaning)
