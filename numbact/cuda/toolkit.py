"""numba-cuda: import it on first use, or say what is missing."""

import importlib
import warnings
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from numbact.codegen.internals import cuda_link_error, import_cuda_array_support
from numbact.codegen.signals import signals_deferred

_OLDEST = (0, 30)
_INSTALL = (
    "install numbact with its cuda13 extra, as in pip install '.[cuda13]', "
    "or with cuda12 for a driver older than 580"
)


class CudaUnavailableError(RuntimeError):
    """The message says what to install."""


@cache
@signals_deferred()  # an import cut short would leave Numba's registries half filled
def compiler() -> Any:
    """`numba.cuda`, able to compile. That needs no driver."""
    try:
        found = version("numba-cuda")
    except PackageNotFoundError:
        raise CudaUnavailableError(f"device arrays need numba-cuda: {_INSTALL}") from None
    if tuple(map(int, found.split(".")[:2])) < _OLDEST:
        raise CudaUnavailableError(f"numba-cuda {found} is too old: {_INSTALL}")
    try:
        with warnings.catch_warnings():
            # NumPy 2.5 objects to a line of numba-cuda's, which `-W error` would make fatal.
            warnings.filterwarnings("ignore", "The 'generic' unit", DeprecationWarning)
            cuda = importlib.import_module("numba.cuda")
        if cuda.config.ENABLE_CUDASIM:
            raise CudaUnavailableError(
                "Numba's simulator cannot run numbact's kernels: unset NUMBA_ENABLE_CUDASIM"
            )
        import_cuda_array_support()
    except ImportError as error:
        raise CudaUnavailableError(f"numba-cuda does not import ({error}): {_INSTALL}") from error
    if not cuda.cudadrv.nvvm.is_available():
        raise CudaUnavailableError(f"numba-cuda finds no CUDA compiler library: {_INSTALL}")
    return cuda


@cache
def runtime() -> Any:
    """`numba.cuda`, able to launch."""
    cuda = compiler()
    try:
        if len(cuda.gpus):
            return cuda
        reason = "it has no device"
    except cuda.CudaSupportError as error:
        reason = " ".join(str(error).split()).rstrip(" :")
    raise CudaUnavailableError(f"device arrays need a GPU: install NVIDIA's driver ({reason})")


@cache
def versions() -> str:
    """Of all that a compiled kernel depends on."""
    from cuda.bindings import nvjitlink, nvvm

    found = {"numba-cuda": version("numba-cuda"), "NVVM IR": nvvm.ir_version()}
    with suppress(PackageNotFoundError):  # NVVM itself tells only the version of its interface
        found["nvidia-nvvm"] = version("nvidia-nvvm")
    return repr(found | {"nvJitLink": nvjitlink.version()})


@cache
def check_linker(capability: tuple[int, int]) -> None:
    """Installing PyTorch can leave an nvJitLink that is older than NVVM, and refuses its code."""
    if (reason := cuda_link_error(capability)) is not None:
        raise CudaUnavailableError(
            f"CUDA's linker, nvJitLink, refuses the code of its compiler, NVVM ({reason:.200}): "
            "install nvidia-nvvm in the version that nvidia-nvjitlink has, as in "
            "pip install 'nvidia-nvvm==13.0.*', or upgrade nvidia-nvjitlink"
        )


def state() -> str:
    """One line on what device arrays would run on, or why they cannot."""
    try:
        check_linker(max(tuple(gpu.compute_capability) for gpu in runtime().gpus))
        devices = [
            "{} (sm_{}{})".format(gpu.name, *gpu.compute_capability) for gpu in runtime().gpus
        ]
    except CudaUnavailableError as error:
        return f"unavailable: {error}"
    return f"numba-cuda {version('numba-cuda')} on {', '.join(devices)}"
