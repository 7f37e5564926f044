"""What the processor that Numba compiles for can do."""

from functools import cache

from numbact.codegen import internals
from numbact.codegen.compilation import compiling


@cache
def description() -> tuple[str, str, str] | None:
    """LLVM's (triple, processor, features), or None where Numba no longer tells."""
    with compiling():  # the first use starts LLVM
        return internals.describe_processor()


def has_features(*wanted: str) -> bool:
    features = (description() or ("", "", ""))[2].split(",")
    return all(f"+{feature}" in features for feature in wanted)


def is_slow_over_subnormals() -> bool:
    """Intel's processors are. AMD's Zen and Arm's take a few cycles more at most."""
    triple, name, _ = description() or ("", "", "")
    return triple.startswith("x86_64") and not name.startswith("znver")


@cache
def vector_bytes() -> int:
    return 64 if has_features("avx512f", "avx512bw") else 32 if has_features("avx") else 16


def has_four_wide_units() -> bool:
    """A Zen 5 starts four 512-bit operations in a cycle, where a Zen 4 or Intel's start two."""
    name = (description() or ("", "", ""))[1]
    return vector_bytes() == 64 and name.startswith("znver") and name >= "znver5"
