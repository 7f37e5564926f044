"""Functions whose results have no gradient. They run on plain arrays."""

import math
from collections.abc import Callable

import numpy as np

from numbact.autograd.rules import refuse
from numbact.autograd.trace import implements, plain
from numbact.autograd.trees import map_leaves

FUNCTIONS: tuple[Callable[..., object], ...] = (
    *(np.less, np.less_equal, np.equal, np.greater, np.greater_equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.any, np.all),
    *(np.isnan, np.isinf, np.isfinite, np.isposinf, np.isneginf, np.signbit, np.isin),
    *(np.allclose, np.isclose, np.array_equal, np.iscomplexobj, np.isrealobj, np.isreal),
    *(np.sign, np.floor, np.ceil, np.trunc, np.rint, np.round, np.around, np.floor_divide),
    *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.spacing),
    *(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted, np.digitize),
    *(np.zeros_like, np.ones_like, np.empty_like, np.result_type, np.linalg.matrix_rank),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, np.iscomplex),
)


def _register(function: Callable[..., object]) -> None:
    def on_plain(*values: object, **options: object) -> object:
        refuse(function.__name__, out=options.get("out"))
        return function(*map(plain, values), **(options and map_leaves(plain, options)))

    implements(function)(on_plain)


for _function in FUNCTIONS:
    _register(_function)

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: math.prod(a.shape) if axis is None else a.shape[axis])
