"""Loops, tables and ufuncs give the same bits."""

import re

import numpy as np
import pytest

import numbact
from devtools.calls import call
from devtools.reference import REFERENCES, exactly
from devtools.ulps import compute_type, every_value
from numbact.codegen.compiler import KERNELS
from numbact.core.definition import REGISTRY, Gate, of_kind
from numbact.core.dtypes import format_for
from numbact.core.maps import Cost
from numbact.cpu import plans, tables, target
from numbact.dispatch import run
from tests.helpers import (
    LENGTHS,
    assert_same_bits,
    each_activation,
    each_dtype,
    each_pass,
    normal,
    random_bits,
    run_python,
)


def inputs(dtype):
    if np.dtype(dtype).itemsize == 2:
        return every_value(dtype)
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, 3, -3, 6, 0.5, -0.5, 1, -1], dtype)
    return np.concatenate([special, normal(1 << 15, dtype), random_bits(1 << 15, dtype)])


@pytest.mark.slow
@each_pass
@each_dtype
@each_activation
@pytest.mark.sweep
def test_the_ufunc_has_the_bits_of_the_loop(label, dtype, is_backward):
    """In 16 bits, those of the float32 ufunc, rounded, unless cheaper arithmetic serves."""
    x, real = inputs(dtype), np.dtype(compute_type(dtype)).type
    grad = np.random.default_rng(1).permutation(x) if is_backward else None
    ufunc = getattr(numbact.ufuncs, label + "_backward" * is_backward)
    operation = REGISTRY[label].backward_map if is_backward else REGISTRY[label].forward_map
    assert any(name.startswith(f"{ufunc.__name__}_float32_ufunc") for name in KERNELS)
    for parameters in (REFERENCES[label].parameters, *REFERENCES[label].variations):
        with np.errstate(all="ignore"):
            values = [real(float(value)) for value in exactly(parameters)]
            operands = [each.astype(real) for each in ([grad, x] if is_backward else [x])]
            got = ufunc(*operands, *values).astype(dtype)
            if (own := operation.for_format(format_for(dtype))) is not operation:
                pairs = zip(own.parameters, values, strict=True)
                given = [None if value == each.if_none else value for each, value in pairs]
                got = run(own, *operands, *given, None).astype(dtype)
        assert_same_bits(got, call(label, x, grad, **parameters))


@each_pass
@pytest.mark.parametrize("dtype", [np.float64, numbact.bfloat16])
@pytest.mark.parametrize("label", [label for label in REGISTRY if REGISTRY[label].parameters])
def test_array_parameters_give_the_bits_of_scalar_ones(label, dtype, is_backward):
    x = inputs(dtype)[: 1 << 16].reshape(256, 256)
    grad = x[::-1] if is_backward else None
    parameters = REFERENCES[label].variations[0]
    for shape in [(256, 1), (1, 256), x.shape]:
        arrays = {
            name: np.full(shape, parameters[name], compute_type(dtype)) for name in parameters
        }
        assert_same_bits(call(label, x, grad, **arrays), call(label, x, grad, **parameters))


@each_pass
@each_dtype
@each_activation
def test_length_and_place_change_no_bit_and_nothing_spills(label, dtype, is_backward):
    x, grad = normal(1100, dtype), normal(1100, dtype, seed=1) if is_backward else None
    expected = call(label, x, grad)
    for length in LENGTHS:
        part = slice(5, 5 + length)
        memory, wanted = x.copy(), x.copy()
        wanted[part] = expected[part]
        view = memory[part]
        call(label, view, grad[part] if is_backward else None, out=view)
        assert_same_bits(memory, wanted)


@pytest.mark.parametrize("dtype", [np.float16, numbact.bfloat16])
@pytest.mark.parametrize("label", of_kind(Gate))
def test_a_16_bit_gate_computes_in_float32_and_rounds_once(label, dtype):
    gate, a = of_kind(Gate)[label], every_value(dtype)
    grad, b = normal((2, a.size), dtype)
    with np.errstate(all="ignore"):
        for operation, operands in [(gate.forward_map, (a, b)), (gate.backward_map, (grad, a, b))]:
            outs = [None] * operation.outs
            own = operation.for_format(format_for(dtype))
            wide = run(own, *(each.astype(np.float32) for each in operands), *outs)
            assert_same_bits(
                np.array(run(operation, *operands, *outs)), np.array(wide).astype(dtype)
            )


def test_tables_are_held_in_a_bounded_cache():
    x = normal(4, np.float16)
    held = []
    for step in range(tables.MAX_TABLES + 20):
        expected = numbact.softplus(x, np.full(4, 1 + step))  # an array takes no table
        assert_same_bits(numbact.softplus(x, 1 + step), expected)
        held.append(len(tables.TABLES))
    assert {table.size for table in tables.TABLES.values()} == {2**16}
    assert 20 <= max(held) <= tables.MAX_TABLES


def test_plans_are_held_in_a_bounded_cache():
    held = []
    for step in range(plans.MAX_PLANS + 20):
        assert numbact.leaky_relu(-1.0, step) == -step
        held.append(len(plans.PLANS))
    assert max(held) == plans.MAX_PLANS


@pytest.mark.parametrize("shape", [(1,), (100,), (3, 4, 5), (2, 3, 170), (50, 1, 2), (3, 1500)])
@pytest.mark.parametrize("grain", [1, 7, 16, 1000])
def test_the_iterator_covers_an_array_once_however_it_is_cut(shape, grain, monkeypatch):
    monkeypatch.setitem(target._GRAIN_BYTES, Cost.SLIGHT, 8 * grain)
    monkeypatch.setattr(plans, "_LONGEST_RUN", 10 * grain)
    plans.PLANS.clear()
    for step in (1, 2):
        memory = np.arange(10.0, 10 + 4 * np.prod(shape)).reshape(*shape[:-1], -1)
        expected, part = memory.copy(), np.s_[..., : step * shape[-1] : step]
        expected[part] -= 1
        numbact.softshrink(memory[part], 1, out=memory[part])
        assert_same_bits(memory, expected)
    plans.PLANS.clear()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_loops_are_vectorised_call_no_library_and_keep_their_precision(dtype, tmp_path):
    # Only a fresh compilation keeps its code for inspection.
    code = f"""
        from numbact.codegen import compiler
        from numbact.core.definition import REGISTRY
        from numbact.core.dtypes import format_for
        from numbact.cpu.map_loops import computing_loop
        fmt = format_for(np.{dtype})
        for activation in REGISTRY.values():
            for own in (activation.forward_map, activation.backward_map.unsummed):
                computing_loop(own, tuple(None if e.parameter else fmt for e in own.operands), fmt)
        for name, kernel in compiler.KERNELS.items():
            print("KERNEL", name, kernel.inspect_llvm())
            print("ASSEMBLY", kernel._library.get_asm_str())
    """
    kernels = run_python(code, NUMBACT_CACHE_DIR=tmp_path).split("KERNEL ")[1:]
    assert len(kernels) == 2 * len(REGISTRY)
    for kernel in kernels:
        name, (kernel, assembly) = kernel.split()[0], kernel.split("ASSEMBLY")
        # A masked load of the data, in AVX-512, waits for its condition.
        assert not re.search(r"v(mov|mul)\w+\s+\S*\(%\w+,.*%zmm\d+ \{%k", assembly), name
        assert re.search(r"store <\d+ x (float|double|i32|i64)>", kernel), name
        assert not re.search(r"vmovup.\s+%[yz]mm\d+, -?\d*\(%rsp\)", assembly), "an unaligned spill"
        assert "vector.memcheck" not in kernel, name
        called = set(re.findall(r"call [^@\n]*@\"?([\w.]+)", kernel))
        maths = r"fma|fabs|sqrt|copysign|is\.fpclass|[su]m(in|ax)"
        allowed = rf"llvm\.({maths}|assume|lifetime|masked|experimental|prefetch|x86\.sse\.stmxcsr)"
        defined = set(re.findall(r"define [^@\n]*@\"?([\w.]+)", kernel))
        foreign = [each for each in called - defined if not re.match(allowed, each)]
        assert foreign == [], name
        assert dtype == "float64" or "double" not in kernel, name


@pytest.mark.slow
def test_a_processor_without_f16c_or_fma_gives_the_same_bits():
    code = """
        import hashlib
        results = []
        for dtype in (np.float16, numbact.bfloat16):
            x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
            results += [numbact.hardswish(x), numbact.gelu(x), numbact.gelu_backward(x[::-1], x)]
        x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
        results.append(numbact.leaky_relu(x, np.linspace(-3, 3, x.size)))
        results.append(numbact.gelu(np.linspace(-40, 40, 1001)))
        with np.errstate(all="ignore"):
            for result in results:
                wide = result.astype(np.float64)
                print(hashlib.sha256(np.where(np.isnan(wide), np.nan, wide)).hexdigest())
    """
    assert run_python(code, NUMBA_CPU_NAME="generic") == run_python(code)


@pytest.mark.slow
def test_the_loops_of_a_zen_5_give_the_same_bits():
    code = """
        import hashlib
        from numbact.cpu import map_loops
        map_loops.full_width, map_loops.has_four_wide_units = lambda _: 16, lambda: {}
        fused = numbact.fuse(lambda x: numbact.gelu(x) + np.sin(x))
        for dtype in (np.float32, numbact.bfloat16):
            x = np.linspace(-9, 9, 300).astype(dtype)
            for length in range(1, len(x)):
                own = x[:length].copy()
                results = [numbact.sigmoid(own, out=own), fused(x[:length])]
                own[-1] = 1e30  # its sine is a rare case, which a second loop computes
                print(hashlib.sha256(np.stack([*results, fused(own)]).tobytes()).hexdigest())
    """
    assert run_python(code.format(True)) == run_python(code.format(False))
