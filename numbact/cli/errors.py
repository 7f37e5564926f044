"""Turn exceptions into messages for the user."""

import traceback
from pathlib import Path

import numbact
from numbact.cli import UsageError
from numbact.cli.display import printable

USAGE_ERROR = 2


def format_error(error: BaseException) -> list[str]:
    """The lines of an error, with the frames of the user's code and none of ours."""
    if isinstance(error, UsageError):
        return [f"numbact: {printable(str(error))}"]
    if isinstance(error, MemoryError):
        return format_error(
            out_of_memory(error, "go on", "free some, or raise the process's limit")
        )
    package = Path(numbact.__file__).parent
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen") and package not in Path(frame.filename).parents
    ]
    heading = ["Traceback (most recent call last):\n"] if frames else ["numbact: "]
    lines = [*heading, *traceback.format_list(frames), *traceback.format_exception_only(error)]
    return "".join(lines).rstrip().expandtabs().split("\n")


def out_of_memory(error: MemoryError, task: str, remedy: str) -> UsageError:
    """Python's MemoryError has no message, and NumPy's does not say what the array was for."""
    traceback.clear_frames(error.__traceback__)  # they hold the memory that printing needs
    detail = f" ({error})" if str(error) else ""
    return UsageError(f"not enough memory to {task}{detail}: {remedy}")
