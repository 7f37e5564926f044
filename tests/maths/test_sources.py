import ast

from tests.helpers import ROOT
from tools import coefficients


def test_the_coefficients_are_those_of_their_generator():
    assert coefficients.TARGET.read_text(encoding="utf-8") == coefficients.render()


def test_scalar_maths_has_no_branch_and_no_product_that_a_compiler_may_fuse():
    paths = [*(ROOT / "numbact/maths").glob("*.py"), *(ROOT / "numbact/activations").glob("*.py")]
    functions = [
        node
        for path in paths
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if "scalar" in map(ast.unparse, getattr(node, "decorator_list", ()))
    ]
    assert functions
    for function in functions:
        kinds = {type(node) for node in ast.walk(function)}
        assert not kinds & {ast.If, ast.IfExp, ast.BoolOp, ast.Mult, ast.Pow}, function.name
