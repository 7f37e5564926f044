"""Reverse-mode differentiation in three layers: tracing, the backward pass, and the operations."""

from numbact.autograd import operations  # noqa: F401  (it registers them with `Variable`)
