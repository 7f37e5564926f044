"""Reverse-mode differentiation in three layers: tracing, the backward pass, and the rules."""

# Importing the rules registers them with `Variable`.
from numbact.autograd import arithmetic, indexing, maps, reductions, rows, shaping  # noqa: F401
