"""`fuse`: trace a function to a graph, lower that to Maps, and differentiate it for the tape."""

# Importing these registers an Expression with the targets and the tape.
from numbact.fusion import lowering, tape  # noqa: F401
from numbact.fusion.function import fuse

__all__ = ["fuse"]
