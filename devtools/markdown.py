"""Generated parts of the docs."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join(map(row, (header, ["---"] * len(header), *lines)))


def with_section(page: str, name: str, content: str) -> str:
    """`page` with `content` between the comments `<!-- name -->` and `<!-- /name -->`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, after = page[: page.index(opening)], page[page.index(closing) :]
    return f"{before}{opening}\n{content}\n{after}"
