"""Execute a kernel's PTX on the CPU, as C, one thread after another.

Every access to memory is checked for alignment and against the regions given. Barriers, shuffles
and shared memory are unknown, and so refused.
"""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

from tests.cuda.emulator.instructions import raw, statement

HERE = Path(__file__).parent
FAULTS = {1: "a misaligned access", 2: "an access out of bounds"}


def built(source, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "built.so"
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", f"-I{HERE}", "-o", path, *options]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(path))


def _lines(body, parameters):
    declared = set()
    # A scope of its own only ever holds a scratch register.
    body = re.sub(r"\{\s*(\.reg \.b\d+ tmp;[^;]+;)\s*\}", r"\1", body)
    for text in map(str.strip, re.sub(r"^(\$\w+:)", r"\1;", body, flags=re.MULTILINE).split(";")):
        if label := re.fullmatch(r"\$(\w+):", text):
            yield f"{label[1]}:;"
        elif registers := re.fullmatch(r"\.reg \.\w+\s+(?:(%\w+)<(\d+)>|tmp)", text):
            names = {f"{registers[1]}{n}" for n in range(int(registers[2] or 0))} or {"tmp"}
            yield from (f"u64 {raw(name)} = 0;" for name in sorted(names - declared))
            declared |= names
        elif parts := re.fullmatch(r"(?:@(!?)(%\w+)\s+)?([a-z][\w.]*)\s*(.*)", text, re.DOTALL):
            guard = f"if ({parts[1]}{raw(parts[2])}) " if parts[2] else ""
            yield f"{guard}{{ {statement(parts[3], parts[4], parameters)} }}"
        elif text and text != '.pragma "nounroll"':
            raise NotImplementedError(f"unknown directive {text}")


class Kernel:
    def __init__(self, ptx):
        entry = re.search(
            r"\.entry \S+\((.*?)\)[^{]*\{(.*)\}", re.sub("//.*", "", ptx), flags=re.DOTALL
        )
        declared = re.findall(r"\.param \.[usbf](\d+) ([\w$]+)", entry[1])
        if len(declared) != entry[1].count(".param"):
            raise NotImplementedError(f"unknown parameters {entry[1]}")
        self.argument_sizes = [int(bits) // 8 for bits, _ in declared]
        lines = _lines(entry[2], [name for _, name in declared])
        source = (
            '#include "runtime.h"\nstatic int thread(u64 tid, u64 ntid, u64 ctaid, '
            "const u64 *arguments, const u64 *regions) {\n" + "\n".join(lines) + "\nreturn DONE; }"
        )
        exact = ("-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing")
        self._run = built(source, "-O1", "-march=native", *exact, "-lm").run_blocks

    def run(self, blocks, threads, arguments, regions):
        """`arguments` are raw bits, and `regions` the (start, end) that may be touched."""

        def words(values):
            return (ctypes.c_uint64 * len(values))(*values)

        bounds = [*(end for region in regions for end in region), 0, 0]
        counts = map(ctypes.c_uint64, (blocks.start, blocks.stop, threads))
        if status := self._run(*counts, words(arguments), words(bounds)):
            raise MemoryError(FAULTS[status])
