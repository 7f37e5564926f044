import json
import math

import numpy as np
import pytest

from numbact.codegen.compiler import vectorized
from tests.helpers import ROOT, run_python


@pytest.mark.slow
def test_the_coefficients_are_those_of_their_generator():
    code = """
        import json
        from tools import coefficients
        print(json.dumps([str(coefficients.TARGET), coefficients.render()]))
    """
    target, text = json.loads(run_python(code))
    assert (ROOT / target).read_text(encoding="utf-8") == text


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * x, "use mul"),
        (lambda x: 2 * x, "use mul"),
        (lambda x: x**2, "unsupported operand"),
        (lambda x: x if x > 0 else -x, "use select"),
        (lambda x: (x > 0) and (x < 1), "use select"),
        (lambda x: max(x, 0.0), "use select"),
        (math.exp, "must be real number"),
    ],
)
def test_scalar_maths_can_have_no_branch_and_no_product_that_a_compiler_may_fuse(function, message):
    with pytest.raises(TypeError, match=message):
        vectorized("faulty", function, np.dtype(np.float32), 1)
