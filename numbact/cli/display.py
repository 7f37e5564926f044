"""Terminal output. Nothing here is read as markup, and a pipe gets plain text."""

import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, track
from rich.table import Table
from rich.text import Text

_T = TypeVar("_T")

_PIPE_WIDTH = 250
_SECONDS_BETWEEN_LINES = 20  # of progress, in a pipe or a log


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


def progress(jobs: Sequence[_T], title: str) -> Iterable[_T]:
    # Not track(disable=True), which writes an empty line to a pipe in older versions of rich.
    bar = console(stderr=True)
    return track(jobs, title, console=bar) if bar.is_terminal else jobs


@contextmanager
def progress_of_checks(count: int) -> Iterator[tuple[Callable[[], None], Callable[[str], None]]]:
    """(a function to call after each check, one that shows a line about a long check)."""
    bar, due = console(stderr=True), time.monotonic() + _SECONDS_BETWEEN_LINES

    def log(line: str) -> None:
        nonlocal due
        if line and time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            print_lines(line, stderr=True)

    if not bar.is_terminal:
        yield lambda: None, log
        return
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=bar, transient=True) as shown:
        task = shown.add_task("", total=count)
        yield partial(shown.advance, task), lambda s: shown.update(task, description=printable(s))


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
