"""Hypothesis strategies for dtypes, shapes and memory layouts."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.helpers import DTYPES

dtypes = st.sampled_from(DTYPES)
shapes = st.one_of(
    hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7),
    st.sampled_from([(300,), (19, 33), (70_001,), (3, 50_000), (301, 7, 67)]),
)


@st.composite
def laid_out(draw, values, swappable=True):
    """`values` again, with drawn steps, order of axes, alignment and byte order."""
    order = draw(st.permutations(range(values.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2, -3])) for _ in order]
    dtype = values.dtype.newbyteorder() if swappable and draw(st.booleans()) else values.dtype
    lengths = [values.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    memory = np.zeros(int(np.prod(lengths)) * dtype.itemsize + 1, np.uint8)
    base = np.ndarray(lengths, dtype, memory, offset=draw(st.integers(0, 1)))
    view = base[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    unsigned = np.dtype(f"u{dtype.itemsize}")
    view.view(unsigned.newbyteorder(dtype.byteorder))[...] = values.view(unsigned)
    return view


def broadcast_source(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([length, 1])) for length in kept)
