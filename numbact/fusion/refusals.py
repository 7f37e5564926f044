"""The error for what cannot be fused, which points at the user's line."""

import traceback
from pathlib import Path

import numpy as np

_NOT_THE_USERS = Path(__file__).parents[1], Path(np.__file__).parent


def refusal(operation: str, advice: str = "do that outside the fused function") -> TypeError:
    frames = reversed(traceback.extract_stack())
    own = (f for f in frames if not any(map(Path(f.filename).is_relative_to, _NOT_THE_USERS)))
    place = "".join(traceback.format_list([frame] if (frame := next(own, None)) else []))
    return TypeError(f"fuse cannot take {operation}: {advice}\n{place}".rstrip())
