"""The public interface as a flat table of facts, and the files that record it.

`python -m tests.released.snapshot` records what has been added. It never changes or removes an
entry, because users' code, scripts and pickles depend on each of them.
"""

import argparse
import contextlib
import inspect
import io
import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

import numbact
from numbact.cli import main as command

INTERFACE = Path(__file__).with_name("interface.json")
PICKLES = Path(__file__).with_name("pickles.json")
_PROTOCOLS = ("__init__", "__call__", "__enter__", "__exit__")


def recorded(path):
    return json.loads(path.read_text(encoding="utf-8"))


def public_objects(module=numbact):
    """Everything in `__all__`, and in that of a public module, by its dotted name."""
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value):
            yield from public_objects(value)


def signature_facts(name, function):
    """Annotations are left out: their text differs between versions of Python."""
    parameters = inspect.signature(function).parameters.values()
    required = []
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}({'*' if each.kind is each.VAR_POSITIONAL else '**'})", "accepted"
            continue
        fact = each.kind.description
        if each.kind is not each.KEYWORD_ONLY:
            fact += f", number {position}"
        if each.default is each.empty:
            required.append(each.name)
        else:
            fact += f", default {each.default!r}"
        yield f"{name}({each.name})", fact
    # A new parameter without a default breaks old calls, so it must show as a change.
    yield name, f"function that requires ({', '.join(required)})"


def _class_facts(name, cls):
    bases = [base.__name__ for base in cls.__mro__ if base.__module__ == "builtins"]
    yield name, f"class derived from {bases[0]}"
    for attribute, member in inspect.getmembers(cls):
        if attribute.startswith("_") and attribute not in _PROTOCOLS:
            continue
        if inspect.isfunction(member) or inspect.ismethod(member):
            yield from signature_facts(f"{name}.{attribute}", member)
        elif isinstance(member, property):
            yield f"{name}.{attribute}", "property"


def _library_facts():
    for name, value in public_objects():
        if inspect.ismodule(value):
            yield name, "module"
        elif isinstance(value, np.ufunc):
            yield from ((f"{name}({loop})", "ufunc loop") for loop in value.types)
        elif not value.__module__.startswith("numbact"):
            yield name, f"{value.__module__}.{value.__name__}"
        elif inspect.isclass(value):
            yield from _class_facts(name, value)
        else:
            yield from signature_facts(name, value)


def _command_facts(name, parser):
    # argparse has no public list of a parser's arguments. Only documented attributes are recorded.
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for word, subparser in action.choices.items():
                yield f"{name} {word}", "command"
                yield from _command_facts(f"{name} {word}", subparser)
            continue
        fact = f"takes {1 if action.nargs is None else action.nargs}"
        if action.option_strings and action.required:
            fact += ", required"
        if action.default and action.default != argparse.SUPPRESS:
            fact += f", default {action.default!r}"
        for flag in action.option_strings or [action.metavar]:
            yield f"{name} {flag}", fact
            yield from ((f"{name} {flag}={each}", "accepted") for each in action.choices or ())


def _field_facts(name, value):
    if value is not None:
        yield name, type(value).__name__
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _field_facts(f"{name}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _field_facts(f"{name}[]", item)


def _report_facts():
    """The fields of `--json`, from a run that gives each of them a value."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("flipped.py").write_text(
            "import numpy as np\n"
            "def forward(x): return np.abs(x)\n"
            "def backward(grad, x): return -grad\n"
        )
        Path("x.csv").write_text("x\n-1.5\n0\n2.5\n")
        arguments = "flipped.py:forward --backward flipped.py:backward --input x.csv --json r.json"
        search_path = list(sys.path)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            command.main(["gradcheck", *arguments.split()])
        sys.path[:] = search_path
        document = recorded(Path("r.json"))
    yield "json.format_version is", str(document["format_version"])
    for report in document["reports"]:
        # A note has the same fields as a failure, and which are filled depends on the checker.
        report["notes"] = report["failures"] = report["failures"][:1]
    yield from _field_facts("json", document)


def present_interface():
    facts = [*_library_facts(), *_command_facts("numbact", command._parser()), *_report_facts()]
    return dict(facts)


def present_pickles():
    """In protocol 0, which is text. Every protocol names a function in the same way."""
    return {
        name: pickle.dumps(value, protocol=0).decode("ascii")
        for name, value in public_objects()
        if not inspect.ismodule(value)
    }


def broken(released, present):
    """The released facts that no longer hold."""
    return [
        f"{name}: was {fact!r}, is {present.get(name, 'gone')!r}"
        for name, fact in released.items()
        if present.get(name) != fact
    ]


def record_additions():
    for path, present in ((INTERFACE, present_interface()), (PICKLES, present_pickles())):
        released = recorded(path)
        for name in sorted(present.keys() - released.keys()):
            print(f"{path.name}: added {name}")
        text = json.dumps(present | released, indent=0, sort_keys=True)
        path.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    record_additions()
