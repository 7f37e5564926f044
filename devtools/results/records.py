"""Results on disk: a CSV, and beside it a line of text on the machine that it came from."""

import csv
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numbact

Row = dict[str, str]

RESULTS = Path(__file__).parents[2] / "bench" / "results"
PEERS = {"torch": "PyTorch", "jax": "JAX", "onnxruntime": "ONNX Runtime"}


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model, family = (re.search(rf"{key}\s*: (.*)", text) for key in ("model name", "cpu family"))
    vectors = [name for name in ("avx512f", "avx2", "asimd") if f" {name} " in text][:1]
    name = f"{model[1]} (family {family[1]})" if model and family else platform.processor()
    threads = f"{numbact.get_num_threads()} threads"
    return ", ".join([name, *vectors, threads, f"{platform.system()} {platform.machine()}"])


def write(path: Path, rows: Iterable[Row], peers: Sequence[str], hardware: str = "") -> None:
    """Each row is stored as it comes, so that a run cut short keeps what it has."""
    versions = [f"numbact {numbact.__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in ("numba", "numpy", *peers)]
    machine = f"Measured on {hardware or _processor()}, with {', '.join(versions)}.\n"
    path.with_suffix(".txt").write_text(machine, encoding="utf-8")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, row in enumerate(rows):
            writer.writerows([row.values()] if number else [row.keys(), row.values()])
            file.flush()


def microseconds(seconds: Mapping[str, float], names: Iterable[str]) -> Row:
    """A column for each name, which is empty if that contestant did not run."""
    return {f"{n}_us": f"{seconds[n] * 1e6:.3f}" if n in seconds else "" for n in names}


def read(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def ratio(row: Row, *rivals: str, race: str = "") -> float:
    """How many times faster numbact is than the fastest of those that ran."""
    times = filter(None, (row[f"{race}{name}_us"] for name in rivals))
    return min(map(float, times)) / float(row[f"{race}numbact_us"])


def machine_of(path: Path) -> str:
    return path.with_suffix(".txt").read_text(encoding="utf-8").strip()


def distinct(rows: Iterable[Row], column: str) -> list[str]:
    return list(dict.fromkeys(row[column] for row in rows))


def where(rows: Iterable[Row], **wanted: str) -> list[Row]:
    return [row for row in rows if all(row[column] == wanted[column] for column in wanted)]
