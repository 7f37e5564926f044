"""Whatever state the compile cache is in, it costs time and nothing else."""

import os
import re
import shutil
import sys
import time

import pytest

from numbact.codegen import store
from tests.helpers import ROOT, finish, run_python, start_python

pytestmark = pytest.mark.slow

COUNTING = """
        from numba.core import event
        passes = event.RecordingListener()
        event.register("numba:run_pass", passes)
"""
# Two loops from one factory, one with an array parameter, and a ufunc.
WORK = """
        x = np.float32([-1, 7])
        print(numbact.relu(x), numbact.relu6(x), numbact.softshrink(x, [0.5, 1]), end=" ")
        print(numbact.ufuncs.relu(x), end=" ")
        assert any("ufunc" in name for name in numbact.codegen.compiler.KERNELS)
        print("compiled" if passes.buffer else "loaded")
"""
RIGHT = "[0. 7.] [0. 6.] [-0.5  6. ] [0. 7.]"
COMPILED, LOADED = f"{RIGHT} compiled", f"{RIGHT} loaded"


def work(folder, before="", **environment):
    return run_python(COUNTING + before + WORK, NUMBACT_CACHE_DIR=folder, **environment)


def info(folder, before=""):
    code = f"{before}\nfrom numbact.cli.main import main\nmain(['info'])"
    return run_python(code, NUMBACT_CACHE_DIR=folder)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert work(folder) == COMPILED
    return folder


@pytest.fixture
def warm(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


def test_import_compiles_nothing_writes_nothing_and_starts_no_thread(tmp_path):
    code = """
        import sys, threading
        for name in [name for name in sys.modules if name.startswith("numbact")]:
            del sys.modules[name]
        import numbact
        print(len(passes.buffer), threading.active_count(), {"torch", "mpmath"} & set(sys.modules))
    """
    assert run_python(COUNTING + code, NUMBACT_CACHE_DIR=tmp_path) == "0 1 set()"
    assert list(tmp_path.iterdir()) == []


def test_a_second_process_compiles_nothing(warm):
    assert work(warm) == LOADED


@pytest.mark.skipif(sys.platform != "linux", reason="the place depends on the system")
def test_the_default_place_is_private_to_the_user(tmp_path):
    assert work("", XDG_CACHE_HOME=tmp_path) == COMPILED
    assert list((tmp_path / "numbact").rglob("*.kernel"))
    assert (tmp_path / "numbact").stat().st_mode & 0o077 == 0


DAMAGE = {
    "emptied": lambda content, other: b"",
    "truncated": lambda content, other: content[: len(content) // 2],
    "zeroed": lambda content, other: content[:1000] + bytes(512) + content[1512:],
    "swapped": lambda content, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_repaired(warm, damage):
    entries = sorted(warm.rglob("*.kernel"))
    contents = [entry.read_bytes() for entry in entries]
    for position, entry in enumerate(entries):
        entry.write_bytes(DAMAGE[damage](contents[position], contents[position - 1]))
    assert work(warm) == COMPILED
    assert work(warm) == LOADED


def test_a_place_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert work(tmp_path / "file" / "cache") == COMPILED


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_leaves_nothing_behind(tmp_path):
    limit = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    """
    assert work(tmp_path, limit, PYTHONDONTWRITEBYTECODE=1) == COMPILED
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_racing_processes(tmp_path):
    racers = [start_python(COUNTING + WORK, NUMBACT_CACHE_DIR=tmp_path) for _ in range(5)]
    assert all(finish(racer).startswith(RIGHT) for racer in racers)
    assert work(tmp_path) == LOADED


def test_kernels_cached_by_different_processes_do_not_collide(tmp_path):
    for name in ("relu", "relu6"):
        run_python(f"numbact.{name}(np.float32([1]))", NUMBACT_CACHE_DIR=tmp_path)
    assert work(tmp_path) == COMPILED


def test_an_edited_source_is_never_served_old_code(warm, tmp_path):
    package = shutil.copytree(ROOT / "numbact", tmp_path / "edited" / "numbact")
    source = package / "activations" / "clamps.py"
    source.write_bytes(source.read_bytes().replace(b"ZERO, SIX", b"ZERO, SIX + SIX"))
    assert work(warm, PYTHONPATH=package.parent) == COMPILED.replace("[0. 6.]", "[0. 7.]")
    assert work(warm) == LOADED


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("maths/primitives.py", "operator.lt", "operator.le"),
        ("cpu/scheduler.py", "_ALIGNMENT = 4096, 256", "_ALIGNMENT = 4096, 512"),
        ("cpu/map_loops.py", "vector_bytes() if streams else", "8 if streams else"),
    ],
)
def test_a_changed_helper_constant_or_hint_is_compiled(warm, tmp_path, path, old, new):
    package = shutil.copytree(ROOT / "numbact", tmp_path / "edited" / "numbact")
    text = (package / path).read_text(encoding="utf-8")
    (package / path).write_text(text.replace(old, new), encoding="utf-8")
    assert work(warm, PYTHONPATH=package.parent) == COMPILED


def test_an_edit_that_changes_no_kernel_compiles_nothing(warm, tmp_path):
    package = shutil.copytree(ROOT / "numbact", tmp_path / "edited" / "numbact")
    for source in package.rglob("*.py"):
        text = source.read_text(encoding="utf-8").replace('."""', '. Edited."""')
        source.write_text(f"# Every line moves.\n{text}\nEDITED = True\n", encoding="utf-8")
    assert work(warm, PYTHONPATH=package.parent) == LOADED


def test_another_processor_has_its_own_entries(warm):
    assert work(warm, NUMBA_CPU_NAME="generic") == COMPILED


@pytest.mark.parametrize(
    "change",
    [
        "from numba.core.compiler import CompileResult as C; del C._rebuild, C._reduce",
        "from numbact.codegen.internals import CacheEntry; del CacheEntry.load_overload",
        "from numba.core.codegen import JITCPUCodegen as C; C.magic_tuple = None",
    ],
)
def test_a_changed_private_api_means_running_uncached(warm, change):
    assert work(warm, f"        {change}\n") == COMPILED
    assert re.search(r"Fallback +kernels are not cached", info(warm, change))


def test_no_private_api_has_changed(warm):
    assert "Fallback" not in info(warm)


def test_with_jit_disabled_for_the_users_own_code(tmp_path):
    assert work(tmp_path, NUMBA_DISABLE_JIT=1) == COMPILED


def test_with_numbas_debugging_switched_on_after_import(tmp_path):
    before = """
        import os, warnings, numba
        warnings.simplefilter("error")
        os.environ |= {"NUMBA_DISABLE_JIT": "1", "NUMBA_DEBUGINFO": "1"}
    """
    after = """
        numba.config.reload_config()
        print(numbact.tanh(0), numba.config.DISABLE_JIT, numba.config.DEBUGINFO_DEFAULT)
    """
    code = COUNTING + before + WORK + after
    assert run_python(code, NUMBACT_CACHE_DIR=tmp_path).splitlines() == [COMPILED, "0.0 1 1"]


def test_a_thread_count_that_numba_can_no_longer_change_stops_no_kernel(warm):
    before = """
        import os, numba
        os.environ["NUMBA_NUM_THREADS"] = str(numba.get_num_threads() + 1)
    """
    assert work(warm, before + "\n        numbact.tanh(0)") == COMPILED


def test_a_setting_that_changes_midway_spoils_no_later_process(tmp_path):
    before = """
        import numba
        numbact.tanh(np.float32([0]))
        numba.config.LOOP_VECTORIZE = 0
    """
    assert work(tmp_path, before) == COMPILED
    assert len(list(tmp_path.iterdir())) == 2


NO_HOME = """
        import os, pwd
        for name in ("HOME", "XDG_CACHE_HOME"):
            os.environ.pop(name, None)
        pwd.getpwuid = {}.__getitem__
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a password database")
@pytest.mark.parametrize("chosen", ["", "~/kernels"])
def test_a_user_without_a_home_goes_without_a_cache(tmp_path, chosen):
    code = f"""
        os.chdir({str(tmp_path)!r})
        from numbact.codegen import cache
        print(cache.writable_folder(), numbact.relu(np.float32([-1, 7])))
    """
    assert run_python(NO_HOME + code, NUMBACT_CACHE_DIR=chosen) == "None [0. 7.]"
    assert list(tmp_path.iterdir()) == []


def test_only_the_default_place_needs_platformdirs(warm):
    absent = "import sys; sys.modules['platformdirs'] = None"
    assert work(warm, f"        {absent}") == LOADED
    code = f"{absent}; print(numbact.relu([-1, 7]), numbact.codegen.cache.writable_folder())"
    assert run_python(code, NUMBACT_CACHE_DIR="") == "[0. 7.] None"


def generation(root, stamp, idle_seconds):
    made = store.Store(root, stamp)
    made.write("entry", b"code")
    os.utime(made.folder, (time.time() - idle_seconds,) * 2)
    return made.folder


def test_idle_generations_are_pruned_and_other_files_are_not(tmp_path):
    (tmp_path / "kernels-of-mine").mkdir()
    os.utime(tmp_path / "kernels-of-mine", (0, 0))
    recent = generation(tmp_path, "recent", 3600)
    generation(tmp_path, "used again", store.MAX_IDLE_SECONDS + 1)
    used_again = store.Store(tmp_path, "used again").folder
    generation(tmp_path, "idle", store.MAX_IDLE_SECONDS + 1)
    current = generation(tmp_path, "current", 0)
    assert set(tmp_path.iterdir()) == {recent, used_again, current, tmp_path / "kernels-of-mine"}


def test_only_the_latest_generations_are_kept(tmp_path):
    folders = [generation(tmp_path, str(n), 1000 - n) for n in range(store.MAX_GENERATIONS + 5)]
    assert set(tmp_path.iterdir()) == set(folders[5:])
