"""Check numbact on a GPU, in two steps that each end on time and record results as they come.

Exit status: 0 all went well, 1 something failed, 2 it could not start, 3 it was cut short.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from bench.device import speed, suite  # noqa: E402
from devtools.cuda.machine import EMULATOR  # noqa: E402
from devtools.results import records  # noqa: E402
from numbact.cuda import toolkit  # noqa: E402

STEPS = {"tests": suite, "benchmark": speed}
FAILED, CUT_SHORT = 1, 3


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(description=__doc__)
    steps = whole.add_subparsers(dest="step", required=True)
    for name, step in STEPS.items():
        own = steps.add_parser(name, help=step.__doc__.splitlines()[0])
        own.add_argument("folder", type=Path, help=f"for {name}.csv, {name}.log and {name}.txt")
        own.add_argument("--minutes", type=float, default=8, help="default: %(default)s")
        own.add_argument("--emulator", action="store_true", help="rehearse without a GPU")
        step.add_arguments(own)
    return whole


def check_device(is_rehearsal: bool) -> None:
    """A rehearsal must be asked for, so that it is never taken for a run on a GPU."""
    if is_rehearsal and not EMULATOR:
        raise toolkit.CudaUnavailableError("the emulator is for Linux without NVIDIA's driver")
    if EMULATOR and not is_rehearsal:
        raise toolkit.CudaUnavailableError("found no NVIDIA driver; --emulator rehearses without")
    toolkit.runtime()


def run(arguments: list[str], log: Path, seconds: float) -> int | None:
    """Python's exit status, or None if it was stopped. A hung kernel cannot stop itself."""
    with tempfile.TemporaryDirectory() as cache, log.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=ROOT,
            # Other installed plugins may warn, and the tests take any warning for an error.
            env={"NUMBACT_CACHE_DIR": cache, **os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            process_group=0,
        )
        try:
            return process.wait(seconds)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            return None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def main() -> int:
    arguments = parser().parse_args()
    step, folder = STEPS[arguments.step], arguments.folder.resolve()
    table, log, text = (folder / f"{arguments.step}.{end}" for end in ("csv", "log", "txt"))
    try:
        check_device(arguments.emulator)
        folder.mkdir(parents=True, exist_ok=True)
        records.write(table, [], ["llvmlite", "ml_dtypes"], toolkit.state())
    except (toolkit.CudaUnavailableError, OSError) as error:
        parser().error(str(error))
    print(records.machine_of(table), f"The progress is in {log}.", sep="\n", flush=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = run(step.command(arguments, table), log, 60 * arguments.minutes)

    outcomes, details = step.report(arguments, records.read(table))
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).items())
    if status or "failed" in outcomes:
        verdict, status = f"Failed, as {log.name} shows", FAILED
    elif status is None:
        verdict, status = "Cut short", CUT_SHORT
    else:
        verdict = "Finished"
    place = " (a rehearsal, which says nothing about a GPU)" if EMULATOR else ""
    report = f"\n{verdict}{place}: {counts or 'no results'}.\n\n{details}".rstrip()
    with text.open("a", encoding="utf-8") as file:
        print(report, file=file)
    print(report)
    return status


if __name__ == "__main__":
    sys.exit(main())
