"""Faults planted in every right pair, and in every one of its inputs, must fail."""

from functools import partial

import numpy as np
import pytest

import numbact
from devtools import zoo
from tests.helpers import each_dtype

pytestmark = pytest.mark.slow

# A gradient that is 0 everywhere cannot be spoiled by a factor.
PAIRS = {name: pair for name, pair in zoo.RIGHT.items() if name not in ("floor", "sum of softmax")}
each_pair = pytest.mark.parametrize("name", PAIRS)


class Planter:
    """Checks a pair whose gradient of one input is scaled at some entries.

    The fault is there only for the user's shape and in one dtype, as in a kernel that is chosen
    by those. So neither a probe nor a run in float64 gives it away.
    """

    def __init__(self, pair, dtype, number):
        self.forward, self.backward, shapes = pair
        self.inputs, self.dtype, self.number = zoo.inputs_for(shapes, 0), np.dtype(dtype), number
        self.size = self.inputs[number].size
        self.gradient = None
        self.report = self.check(slice(0), 1)
        assert self.report, str(self.report)

    def spoiled(self, entries, factor, grad, *inputs):
        parts = self.backward(grad, *inputs)
        parts = list(parts) if isinstance(parts, tuple) else [parts]
        x = inputs[self.number]
        is_chosen = (x.shape, x.dtype) == (self.inputs[self.number].shape, self.dtype)
        if is_chosen and parts[self.number] is not None:
            part = parts[self.number] = np.array(parts[self.number], order="C")
            if self.gradient is None:
                self.gradient = part.astype(float).ravel()
            part.flat[entries] = factor * part.flat[entries].astype(float)
        return tuple(parts)

    def check(self, entries, factor):
        return numbact.gradcheck(
            self.forward,
            self.inputs,
            backward=partial(self.spoiled, entries, factor),
            dtype=self.dtype,
            raise_exception=False,
        )

    def fails(self, entries, factor):
        position = [each.input for each in self.check(entries, factor).failures]
        return position[:1] == [self.number]

    def telling_entries(self):
        """Those inside the domain whose gradient is not 0, from the smallest to the largest."""
        sizes = np.abs(self.gradient)
        with np.errstate(all="ignore"):
            y = self.forward(*(each.astype(self.dtype) for each in self.inputs))
        if y.size == self.size:
            sizes[~np.isfinite(y.astype(float)).ravel()] = 0
        order = np.argsort(sizes)
        return order[(sizes[order] > 0) & np.isfinite(sizes[order])]


def planters(pair, dtype):
    found = [Planter(pair, dtype, number) for number in range(len(pair[2]))]
    return [each for each in found if each.gradient is not None]


@each_dtype
@each_pair
def test_a_factor_in_one_dtype_fails(name, dtype):
    for planter in planters(PAIRS[name], dtype):
        assert planter.fails(slice(None), 1.25)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@each_pair
def test_one_flipped_entry_and_an_unwritten_tail_fail(name, dtype):
    for planter in planters(PAIRS[name], dtype):
        entries = planter.telling_entries()
        assert planter.fails(entries[entries.size // 2], -1)
        # A tail that lies wholly in unresolved entries may pass, and the report then says so.
        tail = entries[entries >= min(planter.size // 8 * 8, entries.max())]
        is_excused = dtype == "bfloat16" and tail.size <= planter.report.unresolved_entries
        assert planter.fails(tail, 0) or (is_excused and name == "fast sine")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@each_pair
def test_an_error_as_large_as_the_resolution_fails(name, dtype):
    for planter in planters(PAIRS[name], dtype):
        report, entries = planter.report, planter.telling_entries()
        assert report.resolution < {"float64": 4e-6, "float32": 4e-3}[dtype]
        # The smallest entries are the hardest, and the likeliest to be left unresolved.
        chosen = [*entries[: report.unresolved_entries + 2], entries[-1]]
        seen = [planter.fails(entry, 1 + (-1) ** entry * report.resolution) for entry in chosen]
        assert seen.count(False) <= report.unresolved_entries


@each_dtype
@pytest.mark.parametrize("name", ["layer", "softmax", "cumsum"])
def test_the_resolution_holds_at_every_entry_that_counts_as_checked(name, dtype):
    planter = Planter(PAIRS[name], dtype, 0)
    factor = 1 + planter.report.resolution
    seen = [planter.fails(entry, factor) for entry in planter.telling_entries()]
    assert seen.count(False) <= planter.report.unresolved_entries < planter.size


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("factor", [0, 1.25, 2])
@pytest.mark.parametrize("name", zoo.OPERATORS)
def test_an_operator_that_is_wrong_in_16_bits_alone_fails(name, factor, dtype):
    for planter in planters(zoo.OPERATORS[name], dtype):
        assert planter.fails(slice(None), factor)
