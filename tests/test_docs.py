"""The docs' code runs, and their generated tables are current."""

import doctest
import json
import re

import numpy as np
import pytest

import numbact
from tests.helpers import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
]
FUNCTIONS = [name for name in numbact.__all__ if name != "bfloat16"]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_hold_their_own_assertions(code):
    assert "assert " in code
    if "import polars" in code:
        pytest.importorskip("polars")  # it has no free-threaded build
    exec(code, {})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_examples(name):
    docstring = getattr(numbact, name).__doc__
    test = doctest.DocTestParser().get_doctest(
        docstring, {**vars(numbact), "np": np}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(test)
    assert (failed, attempted > 0) == (0, True)


def test_generated_tables_are_current():
    code = """
        import json
        from tools import docs
        print(json.dumps({str(path): text for path, text in docs.pages().items()}))
    """
    for path, text in json.loads(run_python(code)).items():
        assert (ROOT / path).read_text(encoding="utf-8") == text, "run python -m tools.docs"
