"""Regenerate the docs' tables from the registry and the saved results: `python -m tools.docs`."""

import inspect
from pathlib import Path

import numbact
from bench import summary
from numbact.definition import REGISTRY, Activation
from tools.markdown import table, with_section

ROOT = Path(__file__).parents[1]


def _call(activation: Activation) -> str:
    arguments = []
    for name, argument in inspect.signature(getattr(numbact, activation.name)).parameters.items():
        value = activation.options.get(name, argument.default)
        if name != "out":
            arguments.append(name if value is argument.empty else f"{name}={value!r}")
    return f"`{activation.name}({', '.join(arguments)})`"


def functions() -> str:
    header = ["Call", "Value", "Slope at a kink", "Parameters must be", "Unlike PyTorch"]
    lines = [
        [
            _call(activation),
            activation.formula,
            activation.slope_at_kinks,
            "; ".join(f"`{each.name}`: {each.rule.allowed}" for each in activation.parameters),
            activation.unlike_torch,
        ]
        for _, activation in sorted(REGISTRY.items())
    ]
    return table(header, lines)


def pages() -> dict[Path, str]:
    """What each page with a generated section should hold."""
    speed = summary.render(summary.read(ROOT / "bench" / "results" / "speed.csv"))
    sections = {"functions": functions(), "performance": speed}
    paths = {name: ROOT / "docs" / f"{name}.md" for name in sections}
    return {
        path: with_section(path.read_text(encoding="utf-8"), "generated", sections[name])
        for name, path in paths.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
