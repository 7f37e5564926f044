"""The way from a public function to a kernel: check the arguments, choose the target, run."""

from numbact.dispatch.elementwise import Request, backward, forward
from numbact.dispatch.targets import operand

__all__ = ["Request", "backward", "forward", "operand"]
