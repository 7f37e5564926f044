"""Every kernel is sound as code, and gives the CPU's bits."""

import subprocess
import sys

import numpy as np
import pytest

import numbact
from devtools import ulps
from devtools.calls import call
from devtools.cuda import counts, device_code
from devtools.cuda.device_code import kernels_of_call, map_kernels
from devtools.cuda.machine import EMULATOR
from numbact.core.definition import CATALOGUE, REGISTRY, Activation, Gate, RowFunction, of_kind
from numbact.core.dtypes import BFLOAT16, FLOAT64, format_for
from numbact.core.row_program import RowProgram
from numbact.core.target import COPY
from numbact.core.views import View
from numbact.cuda import maps, rows
from numbact.cuda.access import Access
from numbact.cuda.compiler import LOADED
from numbact.cuda.indexing import divider
from numbact.cuda.transfer import to_device, to_host
from numbact.dispatch import run
from tests.cuda.foreign import mirrored
from tests.helpers import (
    ROOT,
    assert_same_bits,
    each_activation,
    each_dtype,
    each_pass,
    random_bits,
)

needs_nvdisasm = pytest.mark.skipif(not device_code.nvdisasm(), reason="needs nvdisasm")


def is_smooth(definition):
    return isinstance(definition, Activation | Gate) and definition.forward_map.allows_low_precision


def grad_forms(fmt):
    return dict.fromkeys([None, fmt, fmt.computing])


def assert_sound(spec, fmt, capability=device_code.HOPPER, most_registers=64):
    # Compiling is what takes the time, and the emulator's first device is a Hopper.
    loaded = EMULATOR and capability == device_code.HOPPER and LOADED.get((spec, 0))
    ptx = loaded.code.ptx if loaded else device_code.ptx_of(spec, capability)
    binary = device_code.assembled(ptx)
    is_row = spec.name.endswith("_rows")
    allowed = {"is_float64": fmt is FLOAT64, "is_16_bit": fmt.is_16_bit, "finds_max": is_row}
    assert not device_code.faults(ptx, **allowed), spec.name
    assert (binary.spilled_bytes, binary.registers <= most_registers) == (0, True), spec.name
    return binary


@pytest.mark.slow
@needs_nvdisasm
@each_dtype
@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (9, 0), (12, 0)], ids=str)
def test_each_architecture_gets_128_bit_accesses(capability, dtype):
    fmt = format_for(dtype)
    for label, grad_fmt in [("gelu", None), ("hardswish", fmt), ("softplus", fmt.computing)]:
        binary = assert_sound(map_kernels(REGISTRY[label], grad_fmt, fmt).dense, fmt, capability)
        path = device_code.vector_instructions(device_code.disassembled(binary.cubin))
        accesses = [each for each in path if "LDG" in each or "STG" in each]
        expected = 2 + (grad_fmt.dtype.itemsize // fmt.dtype.itemsize if grad_fmt else 0)
        assert [".128" in each for each in accesses] == [True] * expected
    x = np.ones((2, 3, 400), dtype)
    own, swapped = Access(fmt.dtype), Access(np.dtype(">i4"))
    for spec in (
        map_kernels(REGISTRY["clamp"], fmt, fmt, has_array_parameters=True).strided,
        maps.kernels_of(COPY, fmt, (own._replace(is_aligned=False), swapped)).strided,
        *kernels_of_call(numbact.prelu_backward, x, x, x[0, :, 0]),
        map_kernels(CATALOGUE["swiglu"], fmt, fmt).vectors,
    ):
        assert_sound(spec, fmt, capability)
    if not fmt.is_16_bit:
        (spec,) = kernels_of_call(numbact.softmax, np.ones((2, 3), dtype))
        assert_sound(spec, fmt, capability, 80)


@pytest.mark.parametrize(
    "opcode",
    ["mul.f32", "add.f64", "div.full.f32", "ex2.approx.ftz.f32", "st.local.u32", "max.f32"],
)
def test_the_lint_itself(opcode):
    ptx = f"\tmul.rn.f32 \t%f1, %f2, %f3;\n\t@%p1 {opcode} \t%f1, %f2;\n"
    assert device_code.faults(ptx, is_float64=False) == {opcode}


@np.errstate(all="ignore")
def assert_as_on_the_cpu(label, got, expected, factor=None):
    """The same bits, but for a smooth function in 16 bits, which may give the next number.

    A slope's error near its zero is absolute, and so is a subnormal's. `factor` multiplies that.
    """
    if got.itemsize > 2 or not is_smooth(CATALOGUE[label]):
        assert_same_bits(got, expected)
        return
    factor = np.broadcast_to(1 if factor is None else abs(ulps.widened(factor)), got.shape)
    distance = abs(ulps.widened(got) - ulps.widened(expected))
    is_near = abs(got.view(np.int16).astype(int) - expected.view(np.int16)) <= 1
    is_near |= (distance <= 2.0**-20 * factor) | np.isnan(got) & np.isnan(expected)
    assert is_near[np.isfinite(factor)].all()
    assert np.mean(distance > 0) < 0.01


def awkward(dtype):
    with np.errstate(all="ignore"):
        if np.dtype(dtype).itemsize == 2:
            return np.append(ulps.every_value(dtype), np.ones(7, dtype))
        ends = np.array([np.inf, -np.inf, np.nan, 1, 1], dtype)
        return np.concatenate([ulps.sample(dtype, 2, 20_000), random_bits(20_000, dtype), ends])


@pytest.mark.slow
@each_dtype
@each_activation
@pytest.mark.sweep
def test_every_kernel_is_sound_and_gives_the_bits_of_the_cpu(label, dtype):
    x = awkward(dtype)
    for grad_fmt in grad_forms(format_for(dtype)):
        grad = grad_fmt and np.random.default_rng(0).permutation(
            np.resize(awkward(grad_fmt.dtype.type), x.size)
        )
        whole = to_host(call(label, mirrored(x), None if grad is None else mirrored(grad)))
        assert_as_on_the_cpu(label, whole, call(label, x, grad), grad)
        # Misaligned, and then strided.
        for part in (slice(1, None), slice(None, None, -1)):
            operands = [None if each is None else each[part] for each in (x, grad)]
            got = to_host(call(label, *map(mirrored, operands)))
            assert_same_bits(got, whole[part])
        kernels = map_kernels(REGISTRY[label], grad_fmt, format_for(dtype))
        for kernel in (kernels.dense, kernels.strided):
            assert_sound(kernel, format_for(dtype))


@pytest.mark.slow
@each_dtype
@pytest.mark.parametrize("label", of_kind(Gate))
@pytest.mark.sweep
def test_every_gated_kernel_is_sound_and_gives_the_bits_of_the_cpu(label, dtype):
    fmt, a = format_for(dtype), awkward(dtype)[-20_003:]
    b, grad = a[::-1].copy(), np.roll(a, 7)
    for grad_fmt in (None, fmt):
        gate = CATALOGUE[label]
        operation = gate.backward_map if grad_fmt else gate.forward_map
        operands, outs = [grad, a, b][-len(operation.operands) :], [None] * operation.outs
        got, expected = (
            each if grad_fmt else [each]
            for each in (
                run(operation, *map(mirrored, operands), *outs),
                run(operation, *operands, *outs),
            )
        )
        for own, wanted in zip(got, expected, strict=True):
            with np.errstate(all="ignore"):
                factor = np.maximum(abs(ulps.widened(b)), 1) * (
                    ulps.widened(grad) if grad_fmt else 1
                )
            assert_as_on_the_cpu(label, to_host(own), wanted, factor)
        kernels = map_kernels(gate, grad_fmt, fmt)
        for kernel in (kernels.dense, kernels.vectors, kernels.strided):
            assert_sound(kernel, fmt)


@each_dtype
@pytest.mark.slow
@pytest.mark.parametrize("label", [label for label in of_kind(RowFunction) if label != "softmin"])
@pytest.mark.parametrize("length", [3, 64])
@pytest.mark.sweep
def test_every_row_kernel_is_sound(label, dtype, length):
    x, definition = np.ones((2, length), dtype), CATALOGUE[label]
    given = definition.example_arguments(x) | dict.fromkeys(definition.learned, x[0])
    grad = np.ones(np.shape(getattr(numbact, label)(x, **given)), dtype)
    specs = kernels_of_call(getattr(numbact, label), x, **given)
    specs += kernels_of_call(getattr(numbact, f"{label}_backward"), grad, x, **given)
    row_kernels = [spec for spec in specs if spec.name.endswith("_rows")]
    assert len(row_kernels) == 2 + len(definition.learned)
    for spec in row_kernels:
        # A resident row or a pass that repeats holds more. Two blocks still fit a multiprocessor.
        holds_more = "resident" in spec.name or label in ("layer_norm", "rms_norm", "sparsemax")
        assert_sound(spec, format_for(dtype), most_registers=128 if holds_more else 80)


@pytest.mark.slow
@needs_nvdisasm
@pytest.mark.parametrize("label", [label for label, own in CATALOGUE.items() if is_smooth(own)])
def test_a_smooth_16_bit_forward_is_within_its_budget_of_instructions(label):
    spec = map_kernels(CATALOGUE[label], None, BFLOAT16).dense
    path = device_code.vector_instructions(
        device_code.disassembled(assert_sound(spec, BFLOAT16).cubin)
    )
    assert len(path) / 8 <= (30 if label in ("gelu", "silu", "sigmoid", "tanh") else 39)


@pytest.mark.slow
@needs_nvdisasm
@pytest.mark.parametrize("label", ["softmax", "cross_entropy", "layer_norm", "rms_norm"])
@pytest.mark.parametrize(("dtype", "budget"), [("float32", 50), ("bfloat16", 35), ("float16", 35)])
@each_pass
def test_a_row_kernel_is_within_its_budget_of_instructions(label, dtype, budget, is_backward):
    found = counts.measured((label, dtype, is_backward))
    assert int(found["instructions"]) <= budget
    assert (found["spilled_bytes"], int(found["registers"]) <= 128) == ("0", True)


@pytest.mark.slow
@needs_nvdisasm
@pytest.mark.parametrize(
    ("label", "dtype", "length", "budget"),
    [
        ("softmax", "float32", 32_000, 50),
        ("cross_entropy", "bfloat16", 50_257, 35),
        ("layer_norm", "bfloat16", 32_000, 35),
    ],
)
def test_a_long_row_is_within_its_budget_of_instructions(label, dtype, length, budget):
    found = counts.measured_on_long_rows(length, (label, dtype, False))
    assert budget / 2 < int(found["instructions"]) <= budget
    assert (found["spilled_bytes"], int(found["registers"]) <= 128) == ("0", True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, numbact.bfloat16])
@pytest.mark.parametrize("length", [768, 3072, 4096])
def test_two_blocks_of_the_largest_row_kernel_fit_a_multiprocessor(dtype, length):
    x = np.ones((8, length), dtype)
    spec, *_ = kernels_of_call(numbact.layer_norm_backward, x, x, x[0], x[0])
    assert_sound(spec, format_for(x.dtype), most_registers=128)


@pytest.mark.emulated
def test_the_halves_of_an_array_take_the_128_bit_kernel(emulator):
    x = to_device(np.ones((5, 7, 64), np.float32))
    numbact.glu_backward(numbact.glu(x), x)
    assert [launch.kernel.rpartition("_")[2] for launch in emulator.launches] == ["vectors"] * 2


@pytest.mark.parametrize(("shape", "axis"), [((64, 500), 1), ((64, 5000), 1), ((500, 64), 0)])
def test_a_warp_reads_a_row_kernels_neighbours(shape, axis):
    x = View.of(np.empty(shape, np.float32), 0)
    found = rows.arrangement(RowProgram("none", (), {}), x, (axis,), [], format_for(x.dtype))
    low, high = found.low, found.high
    lanes = np.arange(32)
    index = [lanes >> high << low | lanes % (1 << low), (lanes >> low) % (1 << high - low)]
    assert np.ravel_multi_index(index[:: 1 if axis else -1], shape).tolist() == lanes.tolist()


@pytest.mark.emulated
@each_dtype
def test_an_older_device_gives_the_same_bits(cuda, emulator, dtype):
    x = awkward(dtype)
    with cuda.gpus[1]:
        assert_as_on_the_cpu("gelu", to_host(call("gelu", to_device(x))), call("gelu", x))
    assert [launch.device for launch in emulator.launches] == [1]


@pytest.mark.parametrize("bits", [32, 64])
def test_division_by_multiplying_is_exact(bits):
    limit = 2 ** (bits - 1)
    lengths = 2, 3, 7, 1000, 2**30 + 1, 2**31 - 1, 2**31, 2**31 + 1, 2**40 + 3, 2**62 + 1
    for length in (each for each in lengths if each < limit):
        multiplier, shift = divider(length, bits)
        assert -limit <= multiplier < 0
        last = (limit - 1) // length * length
        for n in (0, length - 1, length, last - 1, last, limit - 1):
            assert n * (multiplier + 2**bits) >> bits >> shift == n // length


def test_nvdisasm_is_looked_for_on_path(tmp_path, monkeypatch):
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_binary_utility", lambda name: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="put nvdisasm on PATH"):
        device_code.disassembled(b"")
    (program := tmp_path / "nvdisasm").touch(0o755)
    assert device_code.nvdisasm() == str(program)


@pytest.mark.slow
@needs_nvdisasm
def test_the_ptx_command_needs_no_driver():
    def output(*arguments):
        return subprocess.check_output(
            [sys.executable, ROOT / "bench/ptx.py", *arguments], text=True
        )

    ptx = output("silu", "bfloat16", "--backward")
    assert (".target sm_90" in ptx, ptx.count("ld.global.v4")) == (True, 2)
    assert output("layer_norm").count("st.global.v4") == 8
    assert output("relu", "--summary").splitlines()[-1].endswith("| 0 |")
