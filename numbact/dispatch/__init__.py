"""The way from a public function to a target."""

from numbact.dispatch.calls import execute, operand, resumed, run, submit, submit_halves

__all__ = ["execute", "operand", "resumed", "run", "submit", "submit_halves"]
