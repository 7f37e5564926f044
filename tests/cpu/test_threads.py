"""Thread counts, and the pool among threads, forks, signals and other libraries."""

import ctypes
import gc
import os
import platform
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

import numbact
from numbact.cpu import loop, plans
from tests.helpers import assert_same_bits, each_dtype, normal, run_python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
WITHOUT_QUOTA = """
        import os
        os.path.exists = lambda path, real=os.path.exists: "cgroup" not in str(path) and real(path)
"""
needs_affinity = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs affinity")

PRELUDE = """
        import os, signal, threading, time, warnings
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        numbact.set_num_threads(3)
        x = np.linspace(-4, 4, 1 << 20)
        expected = np.maximum(x, 0)
        def works():
            dense, strided = numbact.relu(x), numbact.relu(x[::2])
            return bool((dense == expected).all() and (strided == expected[::2]).all())
        def workers():
            return sum(thread.name.startswith("numbact") for thread in threading.enumerate())
"""


@each_dtype
@pytest.mark.parametrize("length", [32_769, 100_003, 1_000_001])
def test_the_thread_count_changes_no_bit(dtype, length):
    x = normal(length, dtype)

    def results(threads):
        numbact.set_num_threads(threads)
        return numbact.elu(x), numbact.hardswish_backward(x, x), numbact.elu(x[::-1], abs(x))

    alone = results(1)
    for threads in (2, 7, 3):
        for got, expected in zip(results(threads), alone, strict=True):
            assert_same_bits(got, expected)


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)])
def test_bad_thread_counts(n, error):
    with pytest.raises(error, match=r"^n must be"):
        numbact.set_num_threads(n)
    assert numbact.get_num_threads() == 3


@pytest.mark.slow
@needs_affinity
@pytest.mark.parametrize(
    ("cpus", "environment", "expected"),
    [
        (8, {}, 8),
        (8, {"OMP_NUM_THREADS": "3,2"}, 3),
        (8, {"OMP_NUM_THREADS": "many"}, 8),
        (8, {"NUMBA_NUM_THREADS": 2, "OMP_NUM_THREADS": 4}, 2),
        (2, {"OMP_NUM_THREADS": 64}, 2),
        (2, {"NUMBACT_NUM_THREADS": 5, "OMP_NUM_THREADS": 1}, 5),
    ],
)
def test_the_default_count(cpus, environment, expected):
    code = f"""
        import os
        os.cpu_count, os.sched_getaffinity = lambda: 64, lambda pid: set(range({cpus}))
        print(numbact.get_num_threads())
    """
    assert run_python(WITHOUT_QUOTA + code, **environment) == str(expected)


@needs_affinity
def test_a_containers_quota_caps_the_count():
    code = """
        import builtins, io, os
        os.cpu_count, os.sched_getaffinity = lambda: 64, lambda pid: set(range(64))
        os.path.exists = lambda path, real=os.path.exists: path == QUOTA or real(path)
        def opened(path, *rest, real=open, **keywords):
            return io.StringIO("250000 100000") if path == QUOTA else real(path, *rest, **keywords)
        builtins.open, QUOTA = opened, "/sys/fs/cgroup/cpu.max"
        print(numbact.get_num_threads())
    """
    assert run_python(code) == "3"


def test_a_bad_environment_variable_is_named_before_anything_is_written():
    code = """
        x = -np.ones(1 << 20)
        for view in (x, x[::2]):
            try:
                numbact.relu(view, out=view)
            except ValueError as error:
                print(error, x.max())
    """
    message = "NUMBACT_NUM_THREADS must be an integer of at least 1; got '0' -1.0"
    assert run_python(code, NUMBACT_NUM_THREADS=0).splitlines() == [message] * 2


def test_small_arrays_stay_on_the_caller_and_large_ones_use_every_thread():
    code = """
        numbact.gelu(x[:1000]), numbact.gelu(x[:2000:2])
        print(workers())
        numbact.gelu(x)
        print(workers())
    """
    assert run_python(PRELUDE + code).split() == ["0", "2"]


def test_workers_take_chunks_of_a_compiled_loop():
    code = """
        import ctypes
        from numbact.cpu import plans
        from numbact.cpu.loop import Loop
        # Each chunk waits for all three to begin, so fewer threads would never finish.
        meeting, seen = threading.Barrier(3, timeout=60), set()
        @ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
        def loop(start, stop, *_):
            seen.add((start, stop))
            meeting.wait()
            return 0
        plans.run_loop(Loop(ctypes.cast(loop, ctypes.c_void_p).value, 0), 3, x, grain=1)
        print(sorted(seen))
    """
    assert run_python(PRELUDE + code) == "[(0, 1), (1, 2), (2, 3)]"


def test_idle_workers_go_to_sleep():
    code = """
        from numbact.cpu import scheduler
        assert works()
        while scheduler.QUEUE[scheduler.AWAKE]:
            time.sleep(0.01)
        print(works())
    """
    assert run_python(PRELUDE + code) == "True"


def test_many_python_threads_at_once():
    def check(seed):
        x = normal(70_000 + 9973 * seed, np.float32, seed)
        return all(
            np.array_equal(numbact.relu(view), np.maximum(view, 0))
            for view in (x, x, x, x[::-1]) * 25
        )

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(check, range(16)))


def test_callers_that_come_at_once_start_each_worker_once():
    code = """
        numbact.set_num_threads(1)
        assert works()
        numbact.set_num_threads(6)
        meeting = threading.Barrier(8)
        callers = [threading.Thread(target=lambda: (meeting.wait(), works())) for _ in range(8)]
        for step in (threading.Thread.start, threading.Thread.join):
            for caller in callers:
                step(caller)
        print(workers())
    """
    assert run_python(PRELUDE + code) == "5"


def test_an_error_in_a_worker_reaches_the_caller():
    caller, raised = threading.current_thread(), threading.Event()

    @ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
    def chunk(*_):
        if threading.current_thread() is caller:
            raised.wait(60)
            return loop.OK
        raised.set()
        return loop.NO_MEMORY

    with pytest.raises(MemoryError):
        plans.run_loop(loop.Loop(ctypes.cast(chunk, ctypes.c_void_p).value, 0), 6, grain=1)


def test_workers_keep_no_array_alive():
    x = normal(1 << 20, np.float32)
    results = [numbact.relu(x), numbact.relu(x[::2])]
    references = [weakref.ref(array) for array in (x, *results)]
    del x, results
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.slow
@needs_fork
def test_after_fork_even_while_other_threads_work_and_compile(tmp_path):
    code = """
        import multiprocessing
        assert works()
        done = threading.Event()
        def keep_busy():
            while not done.is_set():
                works()
        threading.Thread(target=keep_busy).start()
        threading.Thread(target=lambda: [numbact.mish(x), numbact.gelu(x)]).start()
        def child():
            os._exit(not (works() and numbact.relu6(7.0) == 6 and workers() == 2))
        for _ in range(3):
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            print(process.exitcode)
        done.set()
    """
    assert run_python(PRELUDE + code, NUMBACT_CACHE_DIR=tmp_path).split() == ["0"] * 3


@needs_fork
def test_ctrl_c_while_a_fork_waits_for_a_compilation():
    code = """
        import sys
        from numba.core.compiler_lock import global_compiler_lock
        sys.unraisablehook = lambda event: None  # Python reports and drops what a fork hook raises
        signal.signal(signal.SIGINT, signal.default_int_handler)
        compiling = threading.Event()
        def compile_slowly():
            with global_compiler_lock:
                compiling.set()
                time.sleep(0.3)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.3)
        threading.Thread(target=compile_slowly).start()
        compiling.wait()
        if (child := os.fork()) == 0:
            signal.alarm(120)
            os._exit(not works())
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(PRELUDE + code) == "0"


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="the mode is reset on x86-64 alone"
)
def test_a_thread_that_flushes_subnormals_changes_no_result():
    code = """
        import ctypes
        from numbact.codegen.compiler import c_function
        from numbact.cpu.float_mode import swap_mode
        swap = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(c_function("swap", swap_mode))
        x = np.full(1 << 20, -90, np.float32)
        def results():
            views = x, x[::2], x[:9:2], x.astype(numbact.bfloat16)
            varying, tabled = numbact.softplus(x, np.ones_like(x)), numbact.softplus(views[3])
            cast = numbact.relu_backward(np.full(x.size, 1e-40), -x)
            by_ufunc = map(numbact.ufuncs.sigmoid, views[:3])
            return [*map(numbact.sigmoid, views), varying, tabled, cast, *by_ufunc]
        before = swap(0x9FC0)
        assert np.exp2(np.float32(-100)) * np.float32(2.0**-30) == 0
        flushing = results()
        assert np.exp2(np.float32(-100)) * np.float32(2.0**-30) == 0  # the mode is put back
        swap(before)
        print(all(each.astype(np.float32).min() > 0 for each in flushing + results()))
        print(workers(), bool(numbact.cpu.tables.TABLES))
    """
    assert run_python(PRELUDE + code).split() == ["True", "2", "True"]


@pytest.mark.slow
@pytest.mark.parametrize("is_warm", [False, True])
def test_in_atexit(is_warm, tmp_path):
    code = f"""
        import atexit
        atexit.register(lambda: print(works()))
        {is_warm} and works()
    """
    assert run_python(PRELUDE + code, NUMBACT_CACHE_DIR=tmp_path) == "True"


@pytest.mark.slow
def test_beside_the_users_prange_whose_layer_we_never_start():
    code = """
        import multiprocessing, numba
        assert works()
        multiprocessing.set_start_method("spawn")  # raises once a Numba layer has started
        @numba.njit(parallel=True, nogil=True)
        def total(a):
            result = 0.0
            for i in numba.prange(a.size):
                result += a[i]
            return result
        results = []
        thread = threading.Thread(target=lambda: results.extend(works() for _ in range(50)))
        total(np.ones(1))
        thread.start()
        while thread.is_alive():
            assert total(np.ones(1000)) == 1000
        print(results == [True] * 50)
    """
    assert run_python(PRELUDE + code, NUMBA_THREADING_LAYER="workqueue") == "True"


@pytest.mark.slow
@pytest.mark.skipif(find_spec("torch") is None, reason="needs the bench extra")
def test_beside_pytorch():
    code = """
        import torch
        tensor = torch.from_numpy(x)
        print(all(works() and (tensor.relu().numpy() == expected).all() for _ in range(20)))
    """
    assert run_python(PRELUDE + code) == "True"


@needs_fork
def test_ctrl_c_ends_all_writing_and_leaves_the_library_usable():
    code = """
        assert works()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        out = np.empty_like(x)
        for attempt in range(60):
            step = 1 + attempt % 2
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001 + attempt * 0.00013)
                while True:
                    numbact.relu(x[::step], out=out[::step])
            except KeyboardInterrupt:
                out[:] = -1
                time.sleep(0.003)
                assert out.max() == -1 and works()
        print("usable")
    """
    assert run_python(PRELUDE + code) == "usable"


def test_ctrl_c_during_compilation_arrives_and_leaves_the_library_usable(tmp_path):
    code = """
        from numba.core import event
        class Interrupter(event.Listener):
            def on_start(self, _):
                signal.raise_signal(signal.SIGINT)
            def on_end(self, _):
                pass
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with event.install_listener("numba:run_pass", Interrupter()):
                works()
        except KeyboardInterrupt:
            print(works(), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert run_python(PRELUDE + code, NUMBACT_CACHE_DIR=tmp_path) == "True True"
