"""The public functions inside users' compiled code. Registering them compiles nothing."""

from numbact.jit.overloads import teach, teach_built_ins

__all__ = ["teach", "teach_built_ins"]
