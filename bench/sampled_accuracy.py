"""The largest errors found against the tests' mpmath reference: `python -m bench.sampled_accuracy`.

Prints a Markdown table. The 16-bit types are tried on every input, the others on a seeded sample.
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

from numbact.definition import REGISTRY
from tests import ulps
from tests.helpers import DTYPES, value_or_slope
from tests.reference import REFERENCES
from tools.markdown import table

PER_BINADE, DENSE = 4, 25_000


def largest_error(label: str, is_slope: bool, x: np.ndarray) -> float:
    exact = ulps.exact_results(label, is_slope, x, REFERENCES[label].parameters)
    return ulps.errors(label, is_slope, x, value_or_slope(label, is_slope, x), exact).max()


def measure(label: str) -> list[str]:
    cells = [label]
    for dtype in DTYPES:
        if np.dtype(dtype).itemsize == 2:
            x, digits = ulps.finite(ulps.every_value(dtype)), 3
        else:
            x, digits = ulps.sample(dtype, PER_BINADE, DENSE, seed=1), 2
        errors = (largest_error(label, is_slope, x) for is_slope in (False, True))
        cells.append(" / ".join(f"{error:.{digits}f}" for error in errors))
    return cells


if __name__ == "__main__":
    with ProcessPoolExecutor() as executor:
        header = ["Function", *(np.dtype(dtype).name for dtype in DTYPES)]
        print(table(header, executor.map(measure, REGISTRY)))
