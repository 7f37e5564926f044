"""The tape as a context manager."""

from typing import Self

from numpy.typing import ArrayLike

from numbact.autograd import recording
from numbact.autograd.backward_pass import backward_pass
from numbact.autograd.trace import Trace, Traced
from numbact.autograd.trees import flattened, leaves
from numbact.autograd.types import Tree
from numbact.autograd.views import is_outdated_view


class Tape:
    """Records what is computed from watched values, to differentiate it once.

    >>> with Tape() as tape:
    ...     x = tape.watch([-1.0, 2.0])
    ...     y = (relu(x) ** 2).sum()
    >>> tape.gradient(y, [x])
    [array([0., 4.])]
    """

    def __init__(self) -> None:
        self._trace: Trace | None = None

    def __enter__(self) -> Self:
        if self._trace is not None:
            raise RuntimeError("a tape is entered once: make a new Tape")
        self._trace = Trace()
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._trace is not None
        self._trace.is_open = False

    def watch(self, x: Tree) -> Tree:
        """x as a watched value, to be used in its place.

        A list, tuple or dict of arrays gives the same of watched values. A list of numbers is
        one array.
        """
        trace = self._live_trace()
        if not trace.is_open:
            raise RuntimeError("watch must be called inside the tape's with block")
        if isinstance(x, list) and all(type(leaf) in (int, float, bool) for leaf in leaves(x)):
            x = x if any(isinstance(item, dict) for item in x) else recording.as_real("x", x)
        given, outline = flattened(x)
        return outline.fill(recording.watch(trace, given))

    def gradient(self, y: object, sources: Tree, grad: ArrayLike | None = None) -> Tree:
        """The gradient of y at `sources`: a watched value, or a list, tuple or dict of them.

        `grad` is the gradient of y itself, and is needed unless y is a scalar. This finishes
        the tape.
        """
        trace = self._live_trace()
        watched, outline = flattened(sources)
        for source in watched:
            if not isinstance(source, Traced) or source._trace is not trace:
                got = (
                    "another tape's value" if isinstance(source, Traced) else type(source).__name__
                )
                raise ValueError(f"sources must be what this tape's watch returned; got {got}")
            if is_outdated_view(source):
                raise ValueError(
                    "a source is a view of a value that was updated in place afterwards: "
                    "use a copy in place of the view"
                )
        value, output = recording.unwrap_output(trace, y)
        seed = recording.seed_for(value, grad)
        trace.finish()
        return outline.fill(backward_pass([(output, seed)] if output else [], watched, True))

    def _live_trace(self) -> Trace:
        if self._trace is None:
            raise RuntimeError("a tape must be entered first: with numbact.Tape() as tape")
        if not self._trace.is_live:
            raise RuntimeError(
                "this tape has given its gradient, and works once: "
                "numbact.vjp gives a pullback that can be called again"
            )
        return self._trace
