"""float64 against mpmath: a sample of every binade, and then ever closer to the worst points."""

import numpy as np

from devtools import ulps
from devtools.calls import value_or_slope
from devtools.errors.findings import Finding, Task, finding
from devtools.reference import REFERENCES

_PER_BINADE, _DENSE = 2, 10_000
# Each round draws so many points around each of the worst so far, within this relative distance.
_WORST, _NEIGHBOURS, _REACHES = 20, 300, (2.0**-3, 2.0**-6, 2.0**-10, 2.0**-20)


def search_float64(task: Task) -> Finding:
    label, is_slope, rng = task.label, task.is_slope, np.random.default_rng(1)

    def errors_at(x: np.ndarray) -> np.ndarray:
        exact = ulps.exact_results(label, is_slope, x, REFERENCES[label].parameters)
        return ulps.errors(label, is_slope, x, value_or_slope(label, is_slope, x), exact)

    x = ulps.sample(np.float64, _PER_BINADE, _DENSE, seed=1)
    errors = errors_at(x)
    for reach in _REACHES if errors.any() else ():
        worst = x[errors.argsort()[-_WORST:]].repeat(_NEIGHBOURS)
        with np.errstate(over="ignore"):
            near = ulps.finite(worst * (1 + rng.uniform(-reach, reach, worst.size)))
        x, errors = np.append(x, near), np.append(errors, errors_at(near))
    return finding(x, errors, ulps.bound(label, is_slope, np.float64))
