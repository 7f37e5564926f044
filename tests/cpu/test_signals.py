"""A signal handler's exception reaches the caller, and never lands inside the compiler."""

import os
import signal

import pytest

from numbact.codegen.signals import signals_deferred
from tests.helpers import run_python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs SIGALRM and SIGUSR1")

# A signal is sent from inside llvmlite, once for each way that leads there from numbact.
INTERRUPTED = """
    import itertools, signal, sys, traceback
    from llvmlite.binding import ffi
    errors = itertools.cycle([ValueError, TypeError, TimeoutError, KeyboardInterrupt, ImportError])
    ways, raised, arrived, inside = set(), [], [], []

    def frames_in(*packages):
        stack = traceback.walk_stack(sys._getframe())
        places = ((frame.f_globals.get("__name__", ""), line) for frame, line in stack)
        return tuple(place for place in places if place[0].startswith(packages))

    def handler(*_):
        inside.extend(frames_in("numba.", "llvmlite"))
        raised.append(next(errors)())
        raise raised[-1]

    def send():
        if (way := frames_in("numbact")) not in ways:
            ways.add(way)
            signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, handler)
    ffi.register_lock_callback(send, lambda: None)
    x = np.float16([-1, 2])
    strided = np.float16([2, -1])[::-1]
    for work in (lambda: numbact.relu(x), lambda: numbact.relu_backward(x, strided)):
        for attempt in range(30):
            try:
                work()
            except BaseException as error:
                arrived.append(error)
        assert work().tolist() == [0, 2]
    assert (arrived, inside) == (raised, []), (arrived, raised, inside)
    print(len(arrived) >= 5, signal.signal(signal.SIGALRM, signal.SIG_IGN) is handler)
"""


@pytest.mark.slow
def test_during_a_compilation_and_during_a_load_from_the_cache(tmp_path):
    for _ in ("cold", "warm"):
        assert run_python(INTERRUPTED, NUMBACT_CACHE_DIR=tmp_path) == "True True"


@pytest.fixture
def handled():
    """The signals whose handlers have run. Each handler raises."""
    numbers = []

    def handler(number, _):
        numbers.append(number)
        raise TimeoutError(number)

    before = {each: signal.signal(each, handler) for each in (signal.SIGUSR1, signal.SIGUSR2)}
    yield numbers
    for number, previous in before.items():
        assert signal.signal(number, previous) is handler


def test_every_handler_runs_once_in_order_even_if_all_raise(handled):
    def work():
        with signals_deferred():
            with signals_deferred():
                for number in (signal.SIGUSR2, signal.SIGUSR1, signal.SIGUSR2):
                    signal.raise_signal(number)
            raise KeyError(list(handled))

    with pytest.raises(TimeoutError) as caught:
        work()
    assert handled == [signal.SIGUSR2, signal.SIGUSR1]
    assert caught.value.__context__.__context__.args == ([],)


def test_a_child_forked_by_another_thread_meanwhile_hears_its_signals():
    code = """
        import os, signal, threading, warnings
        from numbact.codegen.signals import signals_deferred
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(7))
        def fork():
            if (child := os.fork()) == 0:
                signal.raise_signal(signal.SIGUSR1)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        with signals_deferred():
            (thread := threading.Thread(target=fork)).start()
            thread.join()
    """
    assert run_python(code) == "7"
