"""What the processor that Numba compiles for can do."""

from functools import cache

from numbact.codegen.compilation import compiling
from numbact.core.dtypes import BFLOAT16, FLOAT16, Format
from numbact.elements import Codec
from numbact.maths import conversions


@cache
def description() -> tuple[str, str, str] | None:
    """LLVM's (triple, processor, features), or None where Numba no longer tells."""
    with compiling():  # the first use starts LLVM
        try:
            from numba.core.registry import cpu_target

            triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
        except (ImportError, AttributeError, TypeError, ValueError):
            return None
    return str(triple), str(processor), str(features)


def has_features(*wanted: str) -> bool:
    features = (description() or ("", "", ""))[2].split(",")
    return all(f"+{feature}" in features for feature in wanted)


def vector_bytes() -> int:
    return 64 if has_features("avx512f", "avx512bw") else 32 if has_features("avx") else 16


# A processor passes a NaN's payload on, or makes an empty one. So where every NaN comes from
# bfloat16 data or is NumPy's own, narrowing needs no guard, which is a fifth of a piecewise loop.
_ALL_BFLOAT16 = Codec(
    "bfloat16_only", conversions.widen_bfloat16, conversions.narrow_bfloat16_unguarded
)


def loop_codec(grad_fmt: Format | None, fmt: Format) -> Codec:
    """The codec of x and the result in a loop, whose parameters hold no NaN but NumPy's own."""
    return _ALL_BFLOAT16 if fmt is BFLOAT16 and grad_fmt in (None, fmt) else codec_for(fmt)


@cache
def codec_for(fmt: Format) -> Codec:
    if fmt is BFLOAT16:
        return Codec(fmt.name, conversions.widen_bfloat16, conversions.narrow_bfloat16)
    if fmt is not FLOAT16:
        return Codec(fmt.name, conversions.unchanged, conversions.unchanged)
    # Without the instructions LLVM calls helpers that Numba does not link, and the process dies.
    if has_features("avx", "f16c"):
        return Codec(
            fmt.name, conversions.widen_float16_natively, conversions.narrow_float16_natively
        )
    return Codec(fmt.name, conversions.widen_float16, conversions.narrow_float16)
