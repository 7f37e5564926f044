"""The memory of large results is kept for the next ones, and they stay ordinary arrays."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import numbact
from tests.helpers import assert_same_bits, normal, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is kept on Linux alone")

PRELUDE = """
        import ctypes, os, re, resource
        from numbact.cpu import allocator
        def kept():
            return ctypes.c_int64.from_address(allocator.context() + 8 * allocator.KEPT).value >> 20
        def mebibytes(field):
            text = open("/proc/self/smaps_rollup").read()
            return int(re.search(field + r":\\s+(\\d+)", text)[1]) >> 10
        x = np.ones(1 << 24, np.float32)
"""


def test_a_freed_result_serves_the_next_of_about_its_size():
    x = normal(1_000_000, np.float32)
    address = numbact.relu(x).ctypes.data
    other = np.empty_like(x)
    y = numbact.tanh(x[:-1000])
    assert (y.ctypes.data, numbact.relu(x).ctypes.data != address) == (address, True)
    names = [*map(get_handler_name, (y, other, numbact.relu(x[:100]))), get_handler_name()]
    assert names == ["numbact", *["default_allocator"] * 3]


@pytest.mark.parametrize("length", [0, 10, 300_000, 5_000_000])
def test_a_result_owns_its_data_and_can_be_resized(length):
    x = abs(normal(500_000, np.float32))
    y = numbact.relu(x)
    assert (type(y), y.flags.owndata, y.base) == (np.ndarray, True, None)
    assert_same_bits(pickle.loads(pickle.dumps(y)), x)
    y.resize(length, refcheck=False)
    assert_same_bits(y, np.append(x, np.zeros(max(length - x.size, 0), x.dtype))[:length])
    del y
    assert_same_bits(numbact.relu(z := np.ones(length + 1, np.float32)), z)


def test_threads_never_share_a_block():
    def work(number):
        x, held = np.full(40_000, float(number)), []
        for _ in range(300):
            held = [*held[-3:], numbact.relu(x)]
            assert all((y == number).all() for y in held)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(work, range(4)))


def test_what_is_kept_is_bounded_and_the_system_may_take_it_back():
    code = """
        held = [numbact.relu(x) for _ in range(5)]
        del held
        print(kept(), mebibytes("LazyFree") > 100)
        numbact.relu(np.ones(1 << 25))  # too large to keep
        if (child := os.fork()) == 0:
            os._exit(int(numbact.relu(x).min()) + kept())
        print(os.waitstatus_to_exitcode(os.wait()[1]), numbact.relu(x).min())
    """
    settings = {"NUMBACT_KEPT_MIB": 150, "NUMBACT_NUM_THREADS": 1}
    assert run_python(PRELUDE + code, **settings).split() == ["128", "True", "129", "1.0"]


def test_it_is_given_up_before_a_result_is_refused():
    code = """
        held = [numbact.relu(x) for _ in range(4)]
        del held
        size = int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
        resource.setrlimit(resource.RLIMIT_AS, (size + (32 << 20), -1))
        print(numbact.relu(np.broadcast_to(x[0], 3 << 24)).min())
        try:
            numbact.relu(np.broadcast_to(x[0], 1 << 30))
        except MemoryError:
            print(kept(), np._core.multiarray.get_handler_name())
    """
    output = run_python(PRELUDE + code, NUMBACT_NUM_THREADS=1)
    assert output.split() == ["1.0", "0", "default_allocator"]


def test_it_can_be_switched_off_and_a_users_own_handler_stays_in_charge():
    code = """
        print(np._core.multiarray.get_handler_name(numbact.relu(x)))
    """
    assert run_python(PRELUDE + code, NUMBACT_KEPT_MIB=0).strip() == "default_allocator"
    own = """
        from numbact.codegen import internals
        api = internals.numpy_api()
        opened = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
        usual = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(
            api.default_memory_handler, b"mem_handler"
        )
        parts = internals.memory_handler("own", *(ctypes.c_int64 * 5).from_address(usual + 128))
        ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(api.set_memory_handler)(parts[0])
    """
    assert run_python(PRELUDE + own + code).strip() == "own"


def test_a_bad_limit_is_named():
    code = """
        try:
            numbact.relu(1.0)
        except ValueError as error:
            print(error)
    """
    message = "NUMBACT_KEPT_MIB must be an integer of at least 0; got '1G'"
    assert run_python(code, NUMBACT_KEPT_MIB="1G").strip() == message
