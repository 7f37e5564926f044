"""Reverse-mode differentiation in three layers: tracing, the sweep, and the rules."""

# Importing the rules is what teaches them to `Variable`.
from numbact.autograd import activations, arithmetic, gated, indexing, reductions, rows, shaping  # noqa: F401
