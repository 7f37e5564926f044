"""The command, from its arguments to its exit status."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from numbact.cli.main import main
from numbact.core.definition import CATALOGUE
from tests.helpers import ROOT, run_python

OPS = """
import numpy as np
def fwd(x, beta=1, label=""):
    return np.sin(beta * x)
def bwd(grad, x, beta=1, label=""):
    return grad * beta * np.cos(beta * x)
def forgetful(grad, x, beta=1, label=""):
    return grad * np.cos(beta * x)
def nowhere(x):
    return x * np.nan
def broken(x):
    raise KeyError("[bold]mine[/oops]")
def wide_only(x):
    if x.dtype.itemsize < 4:
        raise TypeError("no \\x1b[2J16 bits")
    return 2 * x
def greedy(x):
    return np.empty(1 << 58)
number = 3
def weighted(x, w):
    return (np.log(x) * w).sum()
def by_x(x, w):
    return (1 + 3e-8) * w / x
def matrix(x):
    return np.diag(np.cos(x))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "my ops.py").write_text(OPS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command):
        try:
            status = main(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_every_built_in_passes_and_a_pipe_gets_plain_text(run):
    status, out, err = run("gradcheck")
    assert (status, err, out.isascii(), "\x1b" in out) == (0, "", True, False)
    assert [line.split()[:3] for line in out.splitlines()[1:-2]] == [
        [label, "float64", "pass"] for label in sorted(CATALOGUE)
    ]
    assert out.splitlines()[-1] == f"{len(CATALOGUE)} checks: {len(CATALOGUE)} passed"


# Where each built-in's value or slope is not continuous, with the command's parameters.
ROUGH = {
    "kink": {
        **{name: {0} for name in ("relu", "leaky_relu", "prelu", "reglu", "selu")},
        **{name: {-3, 3} for name in ("hardsigmoid", "hardswish")},
        **{name: {-1, 1} for name in ("hardtanh", "sparse_sigmoid")},
        **{"clamp": {-0.5, 1.5}, "relu6": {0, 6}, "softshrink": {-0.5, 0.5}},
    },
    "jump": {"hardshrink": {-0.5, 0.5}, "threshold": {0.5}},
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 4, 8])
def test_every_built_in_passes_strict_in_every_dtype_with_only_true_notes(run, seed):
    options = f"--strict --dtype float64,float32,bfloat16,float16 --seed {seed} --json r.json"
    assert run(f"gradcheck {options}")[0] == 0
    for report in json.loads(Path("r.json").read_text())["reports"]:
        name = report["function"]
        true = {(kind, x) for kind, places in ROUGH.items() for x in places.get(name, ())}
        assert {(note["kind"], note["x"]) for note in report["notes"]} == true, name


def test_a_second_input_as_a_parameter_and_a_plot_of_no_known_kind(run):
    np.save("x.npy", np.linspace(-1, 1, 6).reshape(2, 3))
    np.save("w.npy", np.arange(3.0))
    assert run("gradcheck prelu --input x.npy --input w.npy")[0] == 0
    status, out, err = run("gradcheck relu --plot slope.xyz")
    assert (status, out, "must end in one of .png" in err) == (2, "", True)


def test_names_dtypes_and_json(run, tmp_path):
    status, out, _ = run("gradcheck hardswish gelu --dtype float32,bfloat16 --strict --json r.json")
    document = json.loads((tmp_path / "r.json").read_text())
    assert (status, document["format_version"], document["status"]) == (0, 1, "pass")
    assert [each["dtype"] for each in document["reports"]] == ["float32", "bfloat16"] * 2
    assert "a kink between slopes 1.5 and 1 at x = 3.0" in out


def test_a_failure_gives_its_cause_a_plot_and_a_command_that_repeats_it(run, tmp_path):
    np.save("it's.npy", np.linspace(-1, 1, 9))
    status, out, _ = run(
        """gradcheck 'my ops.py:fwd' --backward 'my ops.py:forgetful' --input "it's.npy" --seed 4
        --param beta=2 --param 'label=[/x] $y' --expect-slope=0:2 --kinks=-1,1 --plot slope.png"""
    )
    assert status == 1
    assert "a constant factor of 0.5" in out
    assert (tmp_path / "slope.png").read_bytes().startswith(b"\x89PNG")
    assert run(out.partition("repeat with: numbact ")[2].splitlines()[0]) == (1, out, "")


def test_drawn_inputs_and_each_new_flag_is_repeated(run):
    np.save("w.npy", np.arange(3.0))
    command = "gradcheck 'my ops.py:weighted' --gradient 'my ops.py:by_x' --shape 4,3 --input w.npy"
    command += " --domain=0,inf --domain none --argnums 0 --no-probes --max-calls 5000"
    status, out, _ = run(f"{command} --rtol 1e-10")
    assert (status, "fail at your data, with a relative error of 3e-08" in out) == (1, True)
    assert ("rtol=1e-06" in out, out.splitlines()[-1]) == (True, "1 check: 1 failed")
    assert run(out.partition("repeat with: numbact ")[2].splitlines()[0]) == (1, out, "")
    assert run(f"{command} --rtol 1e-6")[0] == 0
    assert run(f"{command} --rtol 1e-6 --max-calls 20")[0] == 3
    assert run("gradcheck numpy:sin --jacobian 'my ops.py:matrix' --shape 5")[0] == 0
    assert run("gradcheck layer_norm --shape 4,16 --shape 16 --shape 16")[0] == 0


def test_a_long_check_shows_progress_in_a_log(run, monkeypatch):
    monkeypatch.setattr("numbact.checking.calls._QUIET_SECONDS", 0)
    monkeypatch.setattr("numbact.cli.display._SECONDS_BETWEEN_LINES", 0)
    assert run("gradcheck relu")[2].startswith("relu in float64: the start, 1 calls, 0 s\n")


def test_modules_the_tape_and_inconclusive(run):
    assert run("gradcheck numpy:sin --order 2")[0] == 0
    assert run("gradcheck 'my ops.py:fwd' --backward 'my ops.py:bwd' --param beta=2")[0] == 0
    assert run("gradcheck 'my ops.py:nowhere'")[0] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gleu", "no built-in"),
        ("missing.py:f", "no such file"),
        ("missing.module:f", "no module named"),
        ("'my ops.py:absent'", "has no 'absent'"),
        ("'my ops.py:number'", "must be a function"),
        ("relu --input missing.csv", "No such file"),
        ("relu gelu --backward numpy:sin", "exactly one target"),
        ("relu gelu --plot a.png", "exactly one target"),
        ("relu --json missing/r.json", "directory that exists"),
        ("'my ops.py:fwd' --json 'my ops.py'", "overwritten"),
        ("relu --json r.png --plot ./r.png", "also the file of --json"),
        ("relu --columns 1", "needs an --input"),
        ("'my ops.py:greedy'", "not enough memory to check my ops.py:greedy on input of shape"),
        ("softplus --param beta=0", "beta must be"),
        ("relu --param beta=1", "beta"),
        ("numpy:sin --gradient numpy:cos --backward numpy:cos", "give one of"),
        ("relu --autograd torch", "needs a target of that library"),
        ("relu --argnums 1", "argnums must name"),
        ("relu --domain=1,0", "low end below"),
        ("relu --rtol 2", "rtol must be"),
        ("numpy:i0", "cannot differentiate i0"),
    ],
)
def test_usage_errors_take_one_line(run, arguments, message):
    status, out, err = run(f"gradcheck {arguments}")
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize(
    "option",
    [
        "--dtype int8",
        "--expect-slope 3",
        "--param x",
        "--kinks a",
        "--shape 0",
        "--shape 9999,9999",
        "--domain 1",
    ],
)
def test_bad_options(run, option):
    status, _, err = run(f"gradcheck relu {option}")
    assert (status, f"argument {option.split()[0]}: must be" in err) == (2, True)


def test_an_exception_shows_the_users_frames_alone(run):
    status, _, err = run("gradcheck 'my ops.py:broken'")
    assert (status, err.count("  File "), "in broken" in err) == (2, 1, True)
    assert err.endswith("KeyError: '[bold]mine[/oops]'\n")


def test_a_dtype_that_raises_loses_no_other_result(run):
    status, out, err = run("gradcheck 'my ops.py:wide_only' --dtype float16,float64 --json r.json")
    document = json.loads(Path("r.json").read_text())
    assert (status, document["status"], "pass" in out) == (2, "error", True)
    assert [each["dtype"] for each in document["reports"]] == ["float64"]
    assert [each["dtype"] for each in document["errors"]] == ["float16"]
    assert err.endswith("TypeError: no \\x1b[2J16 bits\n")


@pytest.mark.skipif(sys.platform == "win32", reason="a file's name cannot hold them there")
def test_control_characters_are_printed_as_text(run):
    np.savez("keys.npz", **{"a": np.ones(2), "\x1b[2Jb": np.ones(2)})
    Path("\x07.csv").write_text("\x1b[31m\n1.5\n")
    for arguments in ("--input keys.npz", "--input \x07.csv --expect-slope=0:1", "--\x1b"):
        printed = "".join(run(f"gradcheck relu {arguments}")[1:])
        assert "\\x1b" in printed
        assert printed.replace("\n", "").isprintable()


def test_two_inputs_from_one_table(run):
    Path("t.csv").write_text("day,a,b\n2024-01-05,1.5,2\n2024-01-06,-3,4\n")
    status, out, _ = run("gradcheck swiglu --input t.csv --columns a --input t.csv --columns b")
    assert status == 0
    assert [line.split("; ")[:2] for line in out.splitlines()[:2]] == [
        ["t.csv: read shape (2,)", f"data: column {number}"] for number in (2, 3)
    ]


def test_info_without_a_home_directory(run, monkeypatch):
    pwd = pytest.importorskip("pwd")
    for name in ("HOME", "XDG_CACHE_HOME", "NUMBACT_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    status, out, _ = run("info")
    assert (status, "set NUMBACT_CACHE_DIR" in out) == (0, True)


def test_list_and_info(run):
    assert "0 at −3, 1 at 3" in run("list")[1]
    lines = run("info")[1].splitlines()
    assert ["Threads", "3"] in [line.split() for line in lines]


def test_as_a_module():
    command = [sys.executable, "-m", "numbact", "gradcheck", "relu", "--expect-slope=0:1"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, check=False).returncode == 1


def test_a_numpy_pair_compiles_nothing_and_the_library_needs_no_rich():
    code = """
        import sys
        from numbact.codegen import compiler
        numbact.gradcheck(np.sin, (np.ones(3),), backward=lambda g, x: g * np.cos(x))
        print(compiler.KERNELS, {"rich", "matplotlib", "torch"} & set(sys.modules))
    """
    assert run_python(code) == "{} set()"


@pytest.mark.slow
def test_compile_fills_the_cache_for_every_route(tmp_path):
    command = """
        from numbact.cli.main import main
        assert main("compile elu --dtype float16 geglu".split()) == 0
    """
    assert " kernels in " in run_python(command, NUMBACT_CACHE_DIR=tmp_path)
    stored = set(tmp_path.glob("*/*"))
    calls = """
        x = np.ones((500, 500), np.float16)
        numbact.elu(x), numbact.elu(x[:, ::2], x[0, :250]), numbact.elu_backward(0.5, x)
        numbact.geglu(x, x, "tanh"), numbact.geglu_backward(x, x.T, x)
    """
    run_python(calls, NUMBACT_CACHE_DIR=tmp_path, NUMBACT_NUM_THREADS=2)
    assert set(tmp_path.glob("*/*")) == stored


def test_compile_refuses_what_it_cannot_store(run):
    assert run("compile own.py:f")[::2] == (
        2,
        "numbact: 'own.py:f' is no built-in (see numbact list); only those are cached\n",
    )
    Path("file").touch()
    code = """
        import sys
        from numbact.cli.main import main
        sys.stderr = sys.stdout
        print(main(["compile", "relu"]))
    """
    assert run_python(code, NUMBACT_CACHE_DIR=Path("file/cache").absolute()).endswith("that can\n2")
