"""Regenerate the docs' tables from the registry and the saved results: `python -m tools.docs`."""

from pathlib import Path

from bench import summary
from numbact.cli.listings import call_of
from numbact.definition import CATALOGUE
from tools.markdown import table, with_section

ROOT = Path(__file__).parents[1]


def functions() -> str:
    header = ["Call", "Value", "Slope at a kink", "Parameters must be", "Unlike PyTorch"]
    lines = [
        [
            f"`{call_of(activation)}`",
            activation.formula,
            activation.slope_at_kinks,
            "; ".join(f"`{each.name}`: {each.rule.allowed}" for each in activation.parameters),
            activation.unlike_torch,
        ]
        for _, activation in sorted(CATALOGUE.items())
    ]
    return table(header, lines)


def pages() -> dict[Path, str]:
    """What each page with a generated section should hold."""
    runs = sorted((ROOT / "bench" / "results").glob("speed*.csv"))
    speed = "\n\n".join(summary.render(summary.read(run)) for run in runs)
    sections = {"functions": functions(), "performance": speed}
    paths = {name: ROOT / "docs" / f"{name}.md" for name in sections}
    return {
        path: with_section(path.read_text(encoding="utf-8"), "generated", sections[name])
        for name, path in paths.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
