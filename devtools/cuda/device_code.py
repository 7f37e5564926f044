"""Compile, assemble and inspect the CUDA kernels without a GPU or a driver."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

from numbact.core.call import Call
from numbact.core.lowering import lower
from numbact.core.operation import Role
from numbact.core.views import View
from numbact.cuda import maps, toolkit
from numbact.cuda.access import Access
from numbact.cuda.compiler import Capability, KernelSpec
from numbact.cuda.launches import Launch
from numbact.cuda.target import DeviceTarget

HOPPER = (9, 0)


def map_kernels(definition, grad_fmt, fmt, *, has_array_parameters=False) -> maps.Kernels:
    """Those of the forward, or, given grad's format, those of the backward."""
    operation = definition.backward_map if grad_fmt else definition.forward_map
    dtypes = {Role.DATA: fmt.dtype, Role.GRAD: grad_fmt and grad_fmt.dtype}
    dtypes |= {Role.PARAMETER: fmt.compute} if has_array_parameters else {}
    inputs = [Access(dtypes[e.role]) if e.role in dtypes else None for e in operation.operands]
    return maps.kernels_of(
        operation.for_format(fmt), fmt, (*[Access(fmt.dtype)] * operation.outs, *inputs)
    )


def launches_of_call(function, *arguments, **keywords) -> list[Launch]:
    """Those that a public function would launch, if its NumPy arrays were on a device."""

    def planned(operation, *given):
        views = [
            View.of(each, slot)._replace(host_array=None)
            if isinstance(each, np.ndarray)
            else View.of(np.array(each), slot, is_constant=True)
            if type(each) is float
            else each
            for slot, each in enumerate(given)
        ]
        lower(Call.of(operation, views), target := DeviceTarget(views))
        return [launch for launch, _, _ in target.launches]

    with mock.patch.dict(function.__globals__, run=planned):
        return function(*arguments, **keywords)


def kernels_of_call(function, *arguments, **keywords) -> list[KernelSpec]:
    return [launch.spec for launch in launches_of_call(function, *arguments, **keywords)]


def ptx_of(spec: KernelSpec, capability: Capability = HOPPER) -> str:
    cuda, device = toolkit.compiler(), SimpleNamespace(compute_capability=capability)
    # numba-cuda asks the driver for a device whenever a kernel calls a helper.
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        function = spec.function(capability)
        return cuda.compile_ptx(function, spec.signature, cc=capability)[0]


class Binary(NamedTuple):
    cubin: bytes
    registers: int
    spilled_bytes: int  # with the stack frame, which is as slow


def assembled(ptx: str) -> Binary:
    """By the linker that numba-cuda uses. A system's ptxas may be older than the PTX."""
    toolkit.compiler()
    from cuda.bindings import nvjitlink

    target = re.search(r"\.target (\w+)", ptx)[1]
    options = [f"-arch={target}", "-Xptxas=-v", "-verbose", "-no-cache"]
    linker, source = nvjitlink.create(len(options), options), ptx.encode() + b"\0"
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel.ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        nvjitlink.get_info_log(linker, log)
    finally:
        nvjitlink.destroy(linker)
    registers = re.search(rb"Used (\d+) registers", log)
    spills = re.search(rb"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    return Binary(bytes(cubin), int(registers[1]), int(spills[1]) + int(spills[2]))


def opcodes(ptx: str) -> set[str]:
    return set(re.findall(r"^\s+(?:@!?%p\d+\s+)?([a-z][\w.]*)", ptx, re.MULTILINE))


def faults(
    ptx: str, *, is_float64: bool, is_16_bit: bool = False, finds_max: bool = False
) -> set[str]:
    """The instructions that would cost speed, or bits that the CPU has.

    The hardware's max drops a NaN, which only the search for a row's maximum may do.
    """
    forbidden = r"\.local|^call|^(mul|mad)\.f(32|64)|^min\.f(32|64)|(?<!approx)\.ftz"
    forbidden += "" if is_16_bit else r"|\.approx|\.full"
    forbidden += "" if finds_max else r"|^max\.f(32|64)"
    forbidden += "" if is_float64 else r"|\.f64"
    return {opcode for opcode in opcodes(ptx) if re.search(forbidden, opcode)}


def nvdisasm() -> str | None:
    """NVIDIA's wheel comes before PATH, as it is likelier to be as new as the linker."""
    from cuda.pathfinder import find_nvidia_binary_utility

    return find_nvidia_binary_utility("nvdisasm") or shutil.which("nvdisasm")


def disassembled(cubin: bytes) -> str:
    if (program := nvdisasm()) is None:
        raise FileNotFoundError("put nvdisasm on PATH, or install nvidia-cuda-nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.cubin").write_bytes(cubin)
        return subprocess.check_output([program, "-c", path], text=True)


def _usual_blocks(sass: str) -> dict[int, tuple[list[str], set[int]]]:
    """By its number, each block of `vector_instructions` with the numbers of its successors."""
    blocks: list[list[str]] = [[]]
    labels = {}
    for label, instruction in re.findall(r"^(\.L\w+):|/\*\w{4}\*/\s+([^;]+);", sass, re.MULTILINE):
        if label:
            labels[label] = len(blocks)
        else:
            blocks[-1].append(instruction)
        if label or re.search(r"\b(BRA|EXIT|RET)\b", instruction):
            blocks.append([])

    def successors(number: int) -> set[int]:
        last = blocks[number][-1] if blocks[number] else ""
        target = re.search(r"\bBRA\b.*`\((\.L\w+)\)", last)
        goes_on = not re.match(r"EXIT|RET|BRA\s+`", last)
        return ({labels[target[1]]} if target else set()) | ({number + 1} if goes_on else set())

    goal = "STG.E.128" if "STG.E.128" in sass else "STG"
    leading = {n for n, block in enumerate(blocks) if any(goal in each for each in block)}
    while more := {n for n in range(len(blocks)) if successors(n) & leading} - leading:
        leading |= more
    usual = [n for n in sorted(leading) if not any("CALL" in each for each in blocks[n])]
    return {n: (blocks[n], successors(n)) for n in usual}


def vector_instructions(sass: str) -> list[str]:
    """What a warp may execute on its way to its widest stores, on both sides of any branch.

    Blocks that call a subroutine are left out: those are the slow paths of division and root.
    """
    return [instruction for block, _ in _usual_blocks(sass).values() for instruction in block]


def streaming_instructions(sass: str) -> list[str]:
    """Those of `vector_instructions` in loops that load from memory and meet no other thread."""
    blocks, looped = _usual_blocks(sass), {}
    for last, (_, successors) in blocks.items():
        loop = {n: blocks[n][0] for n in blocks if min(successors, default=last + 1) <= n <= last}
        text = " ".join(instruction for block in loop.values() for instruction in block)
        if "LDG" in text and not re.search(r"\b(BAR|SHFL)\b", text):
            looped |= loop
    return [instruction for block in looped.values() for instruction in block]
