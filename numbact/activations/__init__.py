"""The definitions, a small family to a file."""

# Importing a family registers its definitions.
from numbact.activations import (  # noqa: F401
    clamps,
    exponential_units,
    gated,
    gelu,
    hard,
    hyperbolic,
    leaky,
    links,
    log_probabilities,
    losses,
    norms,
    quadratics,
    rectifiers,
    self_gated,
    shrinks,
    sigmoids,
    smooth_rectifiers,
    softmax,
    sparsemax,
)
