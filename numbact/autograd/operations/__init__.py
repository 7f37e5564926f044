"""The tape's version of each function. Importing a module registers its own.

Few have a rule of their own. The elementwise ones are lines of a table, one rule serves all that
only rearrange, and most others are formulas in those.
"""

from numbact.autograd.operations import (  # noqa: F401
    arithmetic,
    composites,
    indexing,
    linalg,
    maps,
    numerical,
    plain_results,
    products,
    rearranging,
    reductions,
    shaping,
    statistics,
    ufunc_methods,
)
