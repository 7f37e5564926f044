"""The public functions inside users' compiled code. Registering them compiles nothing."""

from numbact.jit.overloads import register_built_ins, register_overload

__all__ = ["register_built_ins", "register_overload"]
