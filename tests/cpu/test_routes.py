"""Loops, tables and ufuncs give the same bits."""

import re

import numpy as np
import pytest

import numbact
from devtools.calls import call
from devtools.reference import REFERENCES, exactly
from devtools.ulps import compute_type, every_value
from numbact.core.definition import REGISTRY
from numbact.core.dtypes import format_for
from numbact.cpu import plans, ufuncs
from numbact.cpu.blocks import Blocks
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


@each_pass
@each_dtype
@each_activation
@pytest.mark.sweep
def test_the_ufunc_has_the_bits_of_the_loop(label, dtype, is_backward):
    x = inputs(dtype)
    grad = np.random.default_rng(1).permutation(x) if is_backward else None
    for parameters in (REFERENCES[label].parameters, *REFERENCES[label].variations):
        values = [np.array(float(value), compute_type(dtype)) for value in exactly(parameters)]
        out = np.empty_like(x)
        operands = [grad, x] if is_backward else [x]
        ufuncs.apply(REGISTRY[label], format_for(dtype), operands, values, out)
        assert_same_bits(out, call(label, x, grad, **parameters))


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


def test_tables_are_held_in_a_bounded_cache():
    x = normal(4, np.float16)
    for step in range(plans.MAX_PLANS + 20):
        expected = numbact.softplus(x.astype(np.float32), 1 + step).astype(np.float16)
        assert_same_bits(numbact.softplus(x, 1 + step), expected)
    assert plans.plan_for(REGISTRY["softplus"], None, x.dtype, 1, None).constants.size == 2**16
    assert plans.plan_for.cache_info().currsize == plans.MAX_PLANS


@pytest.mark.parametrize("shape", [(1,), (100,), (3, 4, 5), (2, 3, 17), (50, 1, 2)])
@pytest.mark.parametrize("size", [1, 7, 16, 1000])
def test_blocks_cover_an_array_once(shape, size):
    array, blocks = np.arange(np.prod(shape)).reshape(shape), Blocks(shape, size)
    parts = [array[blocks[number]].ravel() for number in range(len(blocks))]
    assert np.concatenate(parts).tolist() == array.ravel().tolist()
    assert all(0 < part.size <= size for part in parts)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_loops_are_vectorised_call_no_library_and_keep_their_precision(dtype, tmp_path):
    # Only a fresh compilation keeps its code for inspection.
    code = f"""
        from numbact.codegen import compiler
        from numbact.cpu import loops
        from numbact.core.definition import REGISTRY
        from numbact.core.dtypes import format_for
        form = format_for(np.{dtype})
        for activation in REGISTRY.values():
            loops.computing_loop(activation, None, form)
            loops.computing_loop(activation, form, form)
        for name, kernel in compiler._kernels.items():
            print("KERNEL", name, kernel.inspect_llvm())
            print("ASSEMBLY", kernel._library.get_asm_str())
    """
    kernels = run_python(code, NUMBACT_CACHE_DIR=tmp_path).split("KERNEL ")[1:]
    assert len(kernels) == 2 * len(REGISTRY)
    for kernel in kernels:
        name, (kernel, assembly) = kernel.split()[0], kernel.split("ASSEMBLY")
        # A masked load of the data, in AVX-512, waits for its condition.
        assert not re.search(r"v(mov|mul)\w+\s+\S*\(%\w+,.*%zmm\d+ \{%k", assembly), name
        assert re.search(r"store <\d+ x (float|double)>", kernel), name
        assert "vector.memcheck" not in kernel, name
        called = set(re.findall(r"call [^@\n]*@\"?([\w.]+)", kernel))
        maths = r"fma|fabs|sqrt|copysign|is\.fpclass|[su]m(in|ax)"
        allowed = rf"llvm\.({maths}|assume|lifetime|masked|experimental)"
        foreign = [each for each in called if not re.match(allowed, each) and name not in each]
        assert foreign == [], name
        assert dtype == "float64" or "double" not in kernel, name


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
