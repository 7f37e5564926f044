"""bench/gpu.py, rehearsed on the emulator."""

import os
import subprocess
import sys
import time
from importlib.util import find_spec

import pytest

from devtools.cuda import plugin
from devtools.results import records
from tests.helpers import ROOT, run_python

pytestmark = [pytest.mark.slow, pytest.mark.emulated]


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, ROOT / "bench/gpu.py", *arguments],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def ended(process):
    output = process.communicate(timeout=600)[0]
    return process.returncode, output


def test_the_device_tests_are_found_without_the_optional_packages():
    code = """
        import sys, pytest
        absent = "dask distributed jax matplotlib pandas platformdirs sklearn xarray"
        sys.modules.update(dict.fromkeys([*absent.split(), "charset_normalizer"]))
        sys.exit(pytest.main(["--collect-only", "--tier=all", "--full", "-q", "-k", "cuda"]))
    """
    listing = run_python(code, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    found = [line for line in listing.splitlines() if "::" in line]
    # No entry of the order has been left behind by a renamed test.
    assert set(map(plugin.rank, found)) == set(range(len(plugin.FIRST) + 2))


PLANTED = """
import pathlib, time, pytest
from numbact.cuda import toolkit
from devtools.cuda.machine import EMULATOR

def test_right(): pass

def test_wrong(): assert 1 + 1 == 3, "a planted failure"

def test_absent(): pytest.skip("a planted skip")

def test_spoiling():
    EMULATOR.cuCtxSynchronize = lambda: 700
    toolkit.runtime().synchronize()

def test_after_spoiling(): toolkit.runtime().synchronize()

def test_hanging():
    pathlib.Path(__file__).with_name("hanging").touch()
    time.sleep(600)

def test_never_reached(): pass

def test_many_threads(): pass
"""


@pytest.fixture
def start_planted(tmp_path):
    (tests := tmp_path / "cuda").mkdir()
    (tests / "test_interface.py").write_text(PLANTED)
    options = f"-p tests.conftest --rootdir={tmp_path} {tests}"
    arguments = "tests", tmp_path / "out", "--emulator", "--workers=1"
    return lambda *more: start(*arguments, *more, PYTEST_ADDOPTS=options)


def test_a_run_that_is_stopped_keeps_what_it_found(tmp_path, start_planted):
    def outcomes():
        rows = records.read(tmp_path / "out/tests.csv")
        return [(row["test"].rpartition("test_")[2], row["outcome"]) for row in rows]

    process = start_planted("-k", "not spoil")
    while not ((tmp_path / "cuda/hanging").exists() and ("hanging", "unfinished") in outcomes()):
        assert process.poll() is None, ended(process)
        time.sleep(0.1)
    process.terminate()
    status, output = ended(process)
    assert outcomes() == [
        ("many_threads", "passed"),
        ("right", "passed"),
        ("wrong", "failed"),
        ("absent", "skipped"),
        ("hanging", "unfinished"),
        ("never_reached", "not run"),
    ]
    assert "a planted failure" in (tmp_path / "out/tests.log").read_text()
    assert (status, "2 passed, 1 failed, 1 skipped, 1 unfinished, 1 not run" in output) == (1, True)
    assert "test_hanging" in (tmp_path / "out/tests.txt").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected", "words"),
    [
        (["-k", "right"], 0, "Finished (a rehearsal, which says nothing about a GPU): 1 passed."),
        (["-k", "hanging", "--minutes=0.01"], 3, "Cut short"),
        (["-k", "misspelt"], 1, "no results"),
        (["-k", "spoil"], 1, "1 failed, 1 passed"),
    ],
    ids=["passing", "out of time", "nothing run", "a spoilt context fails no other test"],
)
def test_the_exit_status(start_planted, arguments, expected, words):
    status, output = ended(start_planted(*arguments))
    assert (status, words in output) == (expected, True), output


def test_a_rehearsal_must_be_asked_for(tmp_path):
    status, output = ended(start("tests", tmp_path))
    assert (status, "--emulator" in output, list(tmp_path.iterdir())) == (2, True, [])


def test_the_benchmark_covers_everything_and_begins_with_the_headlines():
    run_python("""
        from bench import gpu
        from bench.device import speed
        from numbact.core.definition import CATALOGUE

        cells = speed.cells(gpu.parser().parse_args(["benchmark", "out", "--log2-size=28"]))
        launches = 2 * len(speed.HEADLINES)
        assert {cell.shape for cell in cells[:launches]} == {speed.LAUNCH_SHAPE}
        kernels = list(dict.fromkeys((cell.label, cell.dtype) for cell in cells[launches:]))
        headlines = [(f, t) for t in ("float32", "bfloat16") for f in speed.HEADLINES]
        assert kernels[:launches] == headlines
        assert len(kernels) == 4 * (len(CATALOGUE) + len(speed.FUSED))
    """)


def test_a_cell_that_raises_does_not_end_the_benchmark():
    run_python("""
        import contextlib, io, time
        from bench import gpu
        from bench.device import speed

        fields = {"relu": {"numbact": lambda: time.sleep(0.002)}}
        speed.contestants = lambda cell, device: fields[cell.label]
        arguments = gpu.parser().parse_args(["benchmark", "out", "gelu", "relu", "--dtype=float32"])
        device = speed.Device("cpu", "", lambda: None, None, None)
        # Each failed cell prints its traceback.
        with contextlib.redirect_stderr(io.StringIO()):
            rows = list(speed.results(speed.cells(arguments)[:3], device))
        assert speed.report(arguments, rows)[0] == ["failed"] * 2 + ["timed"] + ["not run"] * 5
        assert float(rows[2]["numbact_us"]) >= 2000
    """)


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_the_benchmark(tmp_path):
    selection = "relu", "bias_and_gelu", "--dtype=float32"
    status, output = ended(start("benchmark", tmp_path, *selection, "--emulator"))
    assert (status, "| elementwise | float32 | backward |" in output) == (0, True), output
    first, *others = records.read(tmp_path / "benchmark.csv")
    assert (all(first.values()), len(others)) == (True, 5)
    assert "| fused | float32 | backward |" in output
