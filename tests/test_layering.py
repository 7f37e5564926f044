"""The tests, the benchmarks and the tools share code through `devtools` alone."""

import ast

import pytest

from tests.helpers import ROOT

# What each top-level folder may import from this repository, besides itself.
ALLOWED = {
    "numbact": set(),
    "examples": {"numbact"},
    "devtools": {"numbact"},
    "bench": {"numbact", "devtools"},
    "tools": {"numbact", "devtools"},
    "tests": {"numbact", "devtools", "examples"},
}
IMPORTERS = {"__import__", "import_module", "importorskip"}


def modules_of(node):
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, level=0):
            return [module]
        case ast.Call(
            func=ast.Name(id=function) | ast.Attribute(attr=function),
            args=[
                ast.Constant(value=name) | ast.JoinedStr(values=[ast.Constant(value=name), *_]),
                *_,
            ],
        ) if function in IMPORTERS:
            return [name]
    return []


def imported(source):
    """The folders of this repository that `source` imports. Code for a subprocess is left out."""
    modules = (name for node in ast.walk(ast.parse(source)) for name in modules_of(node))
    return {name.partition(".")[0] for name in modules} & ALLOWED.keys()


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_imports_only_the_layers_below_it(folder):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    faults = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in paths
        for name in imported(path.read_text(encoding="utf-8")) - ALLOWED[folder] - {folder}
    ]
    assert faults == [], "move what is shared to devtools, or run the script in a subprocess"


@pytest.mark.parametrize(
    "name", ["reference", "array_reference", "row_reference", "composite_reference"]
)
def test_a_reference_shares_no_code_with_the_kernels(name):
    source = (ROOT / "devtools" / f"{name}.py").read_text(encoding="utf-8")
    # The rest of devtools is ruled out as well, because it imports numbact.
    assert imported(source) == set()
    assert not any(getattr(node, "level", 0) for node in ast.walk(ast.parse(source)))


@pytest.mark.parametrize(
    "source",
    [
        "import os, bench.timing as timing",
        "from bench import timing",
        "def late():\n    from bench.timing import race",
        "import_module('bench.timing')",
        "importlib.import_module(f'bench.{name}')",
        "pytest.importorskip('bench')",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert imported(source) == {"bench"}
