"""PyTorch's tensors, modules and autograd."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import cast

import numpy as np
import torch

from numbact.autograd.types import Like, Tree
from numbact.checking import trees
from numbact.checking.libraries.base import Framework, Function
from numbact.core.dtypes import BFLOAT16, Array, DType, dtype_like, is_float


def tensor_of(array: Array, device: object = "cpu") -> Like:
    """A copy, with the same order of axes in memory."""
    array = np.array(array, array.dtype.newbyteorder("="), order="K")
    if array.dtype.name == "bfloat16":  # which PyTorch does not take from NumPy
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)


class _Method(torch.nn.Module):  # type: ignore[misc]
    """Makes a module's method the forward, so that its parameters can be replaced."""

    def __init__(self, method: Like) -> None:
        super().__init__()
        self.module, self.forward = method.__self__, method


class Torch(Framework):
    def __init__(self) -> None:
        self._device, self._creates_graph, self._state = (
            torch.device("cpu"),
            False,
            dict[str, Like](),
        )

    @contextmanager
    def session(self, dtype: DType) -> Iterator[None]:
        with torch.inference_mode(False), torch.enable_grad():
            yield

    @contextmanager
    def differentiable_gradients(self) -> Iterator[None]:
        before, self._creates_graph = self._creates_graph, True
        try:
            yield
        finally:
            self._creates_graph = before

    def with_state(self, func: Function, inputs: Sequence[Tree]) -> tuple[Function, Tree]:
        """A module is never changed: it is called with copies of its parameters and buffers."""
        base: Like = func
        keywords = dict[str, Tree]()
        if isinstance(func, partial) and not func.args:
            base, keywords = func.func, func.keywords
        if isinstance(base, type) and issubclass(base, torch.autograd.Function):
            func = partial(cast(Like, base).apply, **keywords)
        elif isinstance(base, type) and issubclass(base, torch.nn.Module):
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)  # so that a check can be repeated
                base, keywords = base(**keywords), {}
        elif isinstance(owner := getattr(base, "__self__", None), torch.nn.Module):
            base = owner if base.__name__ in ("forward", "_wrapped_call_impl") else _Method(base)
        if is_module := isinstance(base, torch.nn.Module):
            self._state = dict(base.named_parameters()) | dict(base.named_buffers())
        given = (leaf for _, leaf in trees.leaves([*inputs, self._state], trees.split))
        devices = (each.device for each in given if self.is_array(each) and not each.is_cpu)
        self._device = next(devices, self._device)
        if not is_module:
            return super().with_state(func, inputs)
        return lambda state, *a: torch.func.functional_call(base, state, a, keywords), self._state

    def is_array(self, value: Tree) -> bool:
        return isinstance(value, torch.Tensor)

    def holds_floats(self, value: Tree) -> bool:
        if self.is_array(value) and value.is_complex():
            raise TypeError(f"gradcheck takes real numbers; got a tensor of {value.dtype}")
        return value.is_floating_point() if self.is_array(value) else super().holds_floats(value)

    def usually_differentiated(self, values: Sequence[Tree]) -> list[bool]:
        """If any input tensor requires a gradient, the others are constants."""
        held = {id(each) for each in self._state.values()}
        is_marked = any(self.is_array(v) and v.requires_grad and id(v) not in held for v in values)
        return [
            each.requires_grad if self.is_array(each) and (is_marked or id(each) in held) else usual
            for each, usual in zip(values, super().usually_differentiated(values), strict=True)
        ]

    def variable(self, array: Array) -> Like:
        # The clone is no leaf, so a function may work on it in place.
        return tensor_of(array, self._device).requires_grad_().clone()

    def constant(self, value: Tree, dtype: DType) -> Tree:
        if isinstance(value, np.ndarray):
            return tensor_of(value.astype(dtype) if is_float(value.dtype) else value, self._device)
        if not self.is_array(value):
            return value
        copy = value.detach().to(self._device, copy=True)
        return self.cast(copy, dtype) if copy.is_floating_point() else copy

    def to_numpy(self, value: Like) -> Like:
        if not self.is_array(value):
            return value
        tensor = value.detach().to_dense().cpu().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(BFLOAT16.dtype)
        return tensor.numpy()

    def dtype_of(self, value: Like) -> DType:
        if not self.is_array(value):
            return super().dtype_of(value)
        return dtype_like(str(value.dtype).removeprefix("torch."))

    def cast(self, value: Like, dtype: DType) -> Like:
        tensor = value if self.is_array(value) else tensor_of(np.asarray(value), self._device)
        return tensor.to(getattr(torch, dtype.name))

    def joined(self, arrays: Sequence[Like]) -> Like:
        return torch.cat([torch.as_tensor(each).to_dense().reshape(-1) for each in arrays])

    def gradients(self, f: Function, variables: Sequence[Like], grad: Like) -> Sequence[Like]:
        """What the result does not depend on gets zeros, so a stray `detach` is a wrong slope."""
        if not self.is_array(y := f(*(each.clone() for each in variables))):
            raise TypeError(
                f"with autograd='torch', func must give tensors; got {type(y).__name__}"
            )
        if not y.requires_grad:
            return [torch.zeros_like(each) for each in variables]
        options = {"create_graph": self._creates_graph, "materialize_grads": True}
        parts: Sequence[Like] = torch.autograd.grad(y, variables, grad.to(y), **options)
        return parts


LIBRARY = Torch
