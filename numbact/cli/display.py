"""Terminal output. Nothing here is read as markup, and a pipe gets plain text."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

_T = TypeVar("_T")

_PIPE_WIDTH = 250


def printable(text: str) -> str:
    """Escape control characters as Python does, so that a terminal does not act on them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shell_word(word: str) -> str:
    """Quoted for a shell, in printable characters alone."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = re.sub(rb"[^ -~]|['\\]", lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(word))
    return f"$'{escaped.decode()}'"


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if reconfigure := getattr(stream, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # formulas hold letters that a code page may lack
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def progress(jobs: Sequence[_T], title: str, *, transient: bool = False) -> Iterable[_T]:
    # Not track(disable=True), which writes an empty line to a pipe in older versions of rich.
    bar = console(stderr=True)
    return track(jobs, title, console=bar, transient=transient) if bar.is_terminal else jobs


def print_lines(*lines: str, stderr: bool = False) -> None:
    console(stderr=stderr).print("\n".join(map(printable, lines)), soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    out = console()
    table = Table(box=box.SIMPLE_HEAD if out.is_terminal else None, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in row))
    table.show_header = any(header)
    out.print(table)
