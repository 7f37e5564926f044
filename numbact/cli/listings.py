"""`numbact list` and `numbact info`."""

import argparse
import inspect
import platform
from importlib.metadata import version

import numbact
from numbact.cli.display import print_table
from numbact.codegen import internals, processor
from numbact.codegen.store import default_root
from numbact.core.definition import CATALOGUE, Definition
from numbact.cuda import toolkit

_FEATURES = ("avx2", "avx512f", "fma", "f16c", "neon", "sve")


def call_of(activation: Definition) -> str:
    """How a definition is called, with its defaults."""
    arguments = []
    for name, argument in inspect.signature(getattr(numbact, activation.name)).parameters.items():
        value = activation.options.get(name, argument.default)
        if name != "out":
            arguments += ["*"] * (argument.kind is argument.KEYWORD_ONLY and "*" not in arguments)
            arguments.append(name if value is argument.empty else f"{name}={value!r}")
    return f"{activation.name}({', '.join(arguments)})"


def functions(_: argparse.Namespace) -> int:
    rows = [(call_of(a), a.formula, a.slope_at_kinks) for _, a in sorted(CATALOGUE.items())]
    print_table(("Function", "Value", "Slope at a kink"), rows)
    return 0


def _cache() -> str:
    try:
        root = default_root()
    except (RuntimeError, ImportError) as error:  # no home directory, or no platformdirs
        return f"none ({error}): set NUMBACT_CACHE_DIR"
    try:
        return f"{root} ({len(list(root.glob('kernels-*/*.kernel')))} kernels)"
    except OSError as error:
        return f"{root} ({error.strerror})"


def info(_: argparse.Namespace) -> int:
    numbact.relu(0.0)  # the private APIs check themselves when a first kernel is made
    triple, model, _features = processor.description() or ("unknown", "unknown", "")
    rows = [
        ("numbact", numbact.__version__),
        ("Python", platform.python_version()),
        *((name, version(name)) for name in ("numba", "llvmlite", "numpy", "ml_dtypes")),
        ("CPU", f"{model} ({triple})"),
        ("CPU features", " ".join(filter(processor.has_features, _FEATURES)) or "none of note"),
        ("Threads", str(numbact.get_num_threads())),
        ("Cache", _cache()),
        ("CUDA", toolkit.state()),
        *(("Fallback", f"{loss} ({cause})") for loss, cause in internals.FALLBACKS.items()),
    ]
    print_table(("", ""), rows)
    return 0
