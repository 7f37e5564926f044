"""Execute a kernel's PTX on the CPU, as C, with a block's threads as coroutines.

Every access to memory is checked for alignment and against the regions given. All of a warp must
reach the same shuffle, and all of a block the same barrier.
"""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

from devtools.cuda.emulator.instructions import raw, statement

HERE = Path(__file__).parent
FAULTS = {1: "a misaligned access", 2: "an access out of bounds", 3: "threads that diverge"}
# A leaning has −1, 0 or 1 for each: the end of its documented error that the instruction gives.
APPROXIMATE = "ex2", "lg2", "rcp", "sqrt", "div", "rsqrt"
UPWARDS = (1,) * len(APPROXIMATE)
SOURCE = """
#define KEPT_REGISTERS {kept}
#define SHARED_BYTES {shared_bytes}
#include "scheduler.h"
#if KEPT_REGISTERS
#define RESUME if (self->resume) goto *self->resume;
#else
#define RESUME
#endif
#define WAIT(status) {{ __label__ next; self->resume = &&next; return status; next:; }}
{macros}
static int thread(u64 tid, Thread *self, Block *block) {{
    u64 ntid = block->ntid, ctaid = block->ctaid;
    const u64 *arguments = block->arguments, *regions = block->regions;
    const u64 shared[] = {{(u64)block->shared, (u64)block->shared + SHARED_BYTES, 0, 0}};
    {variables}
    RESUME
    {body}
    return DONE;
}}
"""


def built(source, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "built.so"
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", f"-I{HERE}", "-o", path, *options]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(path))


def _lines(body, parameters, declared):
    """Adds the registers' names to `declared`."""
    # A scope of its own only ever holds a scratch register, or the predicates of a vote.
    body = re.sub(r"\{\s*(\.reg \.b\d+ tmp;[^;]+;)\s*\}", r"\1", body)
    vote = r"\{[^{}]*setp\.ne\.u32\s+%p1, ([^,]+), 0;\s*"
    vote += r"bar\.red\.or\.pred[^;]+;\s*selp\.u32\s+([^,]+),[^{}]*\}"
    body = re.sub(vote, r"bar.red.or \2, \1;", body)
    for text in map(str.strip, re.sub(r"^(\$\w+:)", r"\1;", body, flags=re.MULTILINE).split(";")):
        if label := re.fullmatch(r"\$(\w+):", text):
            yield f"{label[1]}:;"
        elif registers := re.fullmatch(r"\.reg \.\w+\s+(?:(%\w+)<(\d+)>|tmp)", text):
            names = {f"{registers[1]}{n}" for n in range(int(registers[2] or 0))} or {"tmp"}
            declared |= set(map(raw, names))
        elif parts := re.fullmatch(r"(?:@(!?)(%\w+)\s+)?([a-z][\w.]*)\s*(.*)", text, re.DOTALL):
            guard = f"if ({parts[1]}{raw(parts[2])}) " if parts[2] else ""
            yield f"{guard}{{ {statement(parts[3], parts[4], parameters)} }}"
        elif text and text != '.pragma "nounroll"':
            raise NotImplementedError(f"unknown directive {text}")


class Kernel:
    def __init__(self, ptx):
        ptx, shared_bytes = re.sub("//.*", "", ptx), 0
        while shared := re.search(r"(?:\.weak )?\.shared \.align \d+ \.b8 (\w+)\[(\d+)\];", ptx):
            ptx = re.sub(rf"\b{shared[1]}\b", str(shared_bytes), ptx.replace(shared[0], ""))
            shared_bytes += int(shared[2])
        entry = re.search(r"\.entry \S+\((.*?)\)[^{]*\{(.*)\}", ptx, flags=re.DOTALL)
        declared = re.findall(r"\.param \.[usbf](\d+) ([\w$]+)", entry[1])
        if len(declared) != entry[1].count(".param"):
            raise NotImplementedError(f"unknown parameters {entry[1]}")
        self.argument_sizes = [int(bits) // 8 for bits, _ in declared]
        registers = set()
        body = "\n".join(_lines(entry[2], [name for _, name in declared], registers))
        kept = sorted(registers) if "WAIT(" in body else []
        source = SOURCE.format(
            kept=len(kept),
            shared_bytes=shared_bytes,
            macros="".join(f"#define {name} self->registers[{n}]\n" for n, name in enumerate(kept)),
            variables="".join(f"u64 {name} = 0;" for name in sorted(registers - set(kept))),
            body=body,
        )
        exact = ("-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing")
        library = built(source, "-O1", "-w", "-march=native", *exact, "-lm")
        self.approximates = [bool(re.search(rf"\b{n}\.(approx|full)", ptx)) for n in APPROXIMATE]
        self._run = library.run_blocks
        self._leaning = (ctypes.c_int * len(APPROXIMATE)).in_dll(library, "leaning")

    def run(self, blocks, threads, arguments, regions, leaning=UPWARDS):
        """`arguments` are raw bits, and `regions` the (start, end) that may be touched."""
        self._leaning[:] = leaning

        def words(values):
            return (ctypes.c_uint64 * len(values))(*values)

        bounds = [*(end for region in regions for end in region), 0, 0]
        assert threads % 32 == 0
        counts = map(ctypes.c_uint64, (blocks.start, blocks.stop, threads))
        if status := self._run(*counts, words(arguments), words(bounds)):
            raise MemoryError(FAULTS[status])
