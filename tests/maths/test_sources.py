import ast
import json

from tests.helpers import ROOT, run_python


def test_the_coefficients_are_those_of_their_generator():
    code = """
        import json
        from tools import coefficients
        print(json.dumps([str(coefficients.TARGET), coefficients.render()]))
    """
    target, text = json.loads(run_python(code))
    assert (ROOT / target).read_text(encoding="utf-8") == text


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
