"""The way from a public function to a kernel: check the arguments, choose the target, run."""

from numbact.dispatch.elementwise import Request, backward, backward_with_partial, forward
from numbact.dispatch.targets import operand

__all__ = ["Request", "backward", "backward_with_partial", "forward", "operand"]
