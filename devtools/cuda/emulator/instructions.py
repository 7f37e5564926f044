"""One PTX instruction as C. An opcode must match in full, with all its modifiers, or is refused."""

import re

REAL, INTEGER = "(?P<t>f32|f64)", "(?P<t>[usb](?:16|32|64))"
LOGICAL, ANY = "(?P<t>pred|b(?:16|32|64))", "(?P<t>pred|f32|f64|[usb](?:8|16|32|64))"
NUMBER, RESULT = "(?P<t>f32|f64|[usb](?:8|16|32|64))", "(?P<result>[us](?:8|16|32|64))"
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNORDERED = "__builtin_isunordered({a}, {b})"

# opcode: (the C expression, the result's type if it is not the opcode's t).
# a, b and c are the operands as t, and A, B and C their raw bits.
EXPRESSIONS = {
    rf"add(\.rn)?\.{REAL}": ("{a} + {b}", None),
    rf"sub(\.rn)?\.{REAL}": ("{a} - {b}", None),
    rf"mul(\.rn)?\.{REAL}": ("{a} * {b}", None),  # the lint keeps .rn on numbact's own
    rf"div\.rn\.{REAL}": ("{a} / {b}", None),
    rf"rcp\.rn\.{REAL}": ("1 / {a}", None),
    rf"fma\.rn\.{REAL}": ("__builtin_fma{f}({a}, {b}, {c})", None),
    rf"sqrt\.rn\.{REAL}": ("__builtin_sqrt{f}({a})", None),
    r"ex2\.approx\.ftz\.(?P<t>f32)": ("flushed(ex2(flushed({a})))", None),
    r"lg2\.approx\.ftz\.(?P<t>f32)": ("lg2(flushed({a}))", None),
    r"lg2\.approx\.(?P<t>f32)": ("lg2({a})", None),
    r"rcp\.approx\.ftz\.(?P<t>f32)": ("flushed(rcp(flushed({a})))", None),
    r"sqrt\.approx\.ftz\.(?P<t>f32)": ("root(flushed({a}))", None),
    r"rsqrt\.approx\.ftz\.(?P<t>f32)": ("rsqrt(flushed({a}))", None),
    r"rsqrt\.approx\.(?P<t>f32)": ("rsqrt({a})", None),
    r"div\.full\.(?P<t>f32)": ("quotient({a}, {b})", None),
    rf"max\.{REAL}": ("__builtin_fmax{f}({a}, {b})", None),
    rf"abs\.{REAL}": ("__builtin_fabs{f}({a})", None),
    rf"neg\.{NUMBER}": ("-{a}", None),
    rf"add\.{INTEGER}": ("{A} + {B}", None),
    rf"sub\.{INTEGER}": ("{A} - {B}", None),
    rf"mul\.lo\.{INTEGER}": ("{A} * {B}", None),
    rf"div\.{INTEGER}": ("{a} / {b}", None),
    rf"mad\.lo\.{INTEGER}": ("{A} * {B} + {C}", None),
    r"mul\.wide\.(?P<t>[us]32)": ("(u64){a} * (u64){b}", "u64"),
    r"mul\.wide\.(?P<t>[us]16)": ("(u64){a} * (u64){b}", "u32"),
    r"mul\.hi\.(?P<t>u64)": ("(unsigned __int128){a} * {b} >> 64", None),
    r"mul\.hi\.(?P<t>u32)": ("(u64){a} * {b} >> 32", None),
    rf"and\.{LOGICAL}": ("{a} & {b}", None),
    rf"or\.{LOGICAL}": ("{a} | {b}", None),
    rf"xor\.{LOGICAL}": ("{a} ^ {b}", None),
    rf"not\.{INTEGER}": ("~{A}", None),
    r"not\.(?P<t>pred)": ("!{a}", None),
    rf"shl\.{INTEGER}": ("(u32){B} < 64 ? {A} << (u32){B} : 0", None),
    r"shr\.(?P<t>[ub](16|32|64))": ("(u32){B} < 64 ? (u64){a} >> (u32){B} : 0", None),
    r"shr\.(?P<t>s(32|64))": ("(s64){a} >> ((u32){B} < 64 ? (u32){B} : 63)", None),
    r"max\.(?P<t>[us](16|32|64))": ("{a} > {b} ? {a} : {b}", None),
    r"min\.(?P<t>[us](16|32|64))": ("{a} < {b} ? {a} : {b}", None),
    r"bfe\.(?P<t>u32)": ("{a} >> {b} & (1ull << {c}) - 1", None),
    r"bfi\.(?P<t>b32|b64)": (
        "{b} & ~((1ull << {D}) - 1 << {C}) | ({a} & (1ull << {D}) - 1) << {C}",
        None,
    ),
    r"prmt\.(?P<t>b32)": ("permuted({a}, {b}, {c})", None),
    rf"mov\.{ANY}": ("{A}", "u64"),
    rf"selp\.{NUMBER}": ("{C} ? {A} : {B}", "u64"),
    rf"setp\.nan\.{REAL}": (UNORDERED, "pred"),
    rf"setp\.num\.{REAL}": (f"!{UNORDERED}", "pred"),
    rf"cvt\.{RESULT}\.(?P<t>[us](8|16|32|64))": ("{a}", None),
    r"cvt\.rn\.(?P<result>f32|f64)\.(?P<t>f64|[us](8|16|32|64))": ("{a}", None),
    rf"cvt\.rni\.f(32|64)\.{REAL}": ("__builtin_rint{f}({a})", None),
    rf"cvt\.rzi\.{RESULT}\.{REAL}": ("{a}", None),
    r"abs\.(?P<t>s(16|32|64))": ("{a} < 0 ? -{A} : {A}", None),
    r"cvt\.f64\.(?P<t>f32)": ("{a}", "f64"),
    r"cvt\.f32\.(?P<t>f16)": ("from_f16({A})", "f32"),
    r"cvt\.rn\.f16\.(?P<t>f32)": ("to_f16({a})", "u16"),
    r"cvt\.rn\.f16x2\.(?P<t>f32)": ("to_f16({a}) << 16 | to_f16({b})", "u32"),
    r"cvt\.rn\.bf16x2\.(?P<t>f32)": ("to_bf16({a}) << 16 | to_bf16({b})", "u32"),
}
for name, symbol in COMPARISONS.items():
    EXPRESSIONS[rf"setp\.{name}\.{INTEGER}"] = (f"{{a}} {symbol} {{b}}", "pred")
    EXPRESSIONS[rf"setp\.{name}\.{REAL}"] = (f"!{UNORDERED} && {{a}} {symbol} {{b}}", "pred")
    EXPRESSIONS[rf"setp\.{name}u\.{REAL}"] = (f"{UNORDERED} || {{a}} {symbol} {{b}}", "pred")


def raw(operand):
    """A register or a literal, as a C expression of type u64."""
    if operand in ("%tid.x", "%ntid.x", "%ctaid.x"):
        return operand[1:-2]
    if re.fullmatch(r"%[a-z]+\d+|tmp", operand):
        return operand.replace("%", "register_")
    if re.fullmatch(r"0[fd][0-9A-F]+", operand):
        return f"0x{operand[2:]}ull"
    if re.fullmatch(r"-?\d+|0x[0-9A-Fa-f]+U?", operand):
        return f"{int(operand.removesuffix('U'), 0) % 2**64}ull"
    raise NotImplementedError(f"unknown operand {operand}")


def assignment(target, kind, expression):
    bits = f"{kind}_bits({expression})" if kind[0] == "f" else f"({kind})({expression})"
    return f"{raw(target)} = {bits};"


def _computation(opcode, operands):
    for pattern, (template, result) in EXPRESSIONS.items():
        if match := re.fullmatch(pattern, opcode):
            kind, values = match["t"], {}
            for letter, bits in zip("abcd", map(raw, operands[1:]), strict=False):
                values[letter] = f"{kind}({bits})" if kind[0] == "f" else f"(({kind}){bits})"
                values[letter.upper()] = bits
            if len(operands) - 1 != len(set(re.findall(r"\{([a-d])\}", template.lower()))):
                break
            expression = template.format(f="f" * (kind == "f32"), **values)
            return assignment(
                operands[0], result or match.groupdict().get("result", kind), expression
            )
    raise NotImplementedError(f"unknown instruction {opcode} {', '.join(operands)}")


def _access(is_load, space, kind, place, registers):
    base, _, offset = place.partition("+")
    cell, size = kind.replace("f", "u"), int(kind[1:]) // 8 * len(registers)
    moves = [
        f"{raw(each)} = cells[{lane}];" if is_load else f"cells[{lane}] = {raw(each)};"
        for lane, each in enumerate(registers)
    ]
    origin, regions = ("shared[0]", "shared") if space == "shared" else (0, "regions")
    return (
        f"{cell} *cells = (void *)({origin} + {raw(base)} + {raw(offset or '0')});"
        f"int status = refusal((u64)cells, {size}, {regions}); if (status) return status;"
        + "".join(moves)
    )


def _packing(width, text, operands):
    """`mov` between one register and two halves."""
    if text.startswith("{"):
        *halves, whole = operands
        return "".join(
            assignment(half, f"u{width}", f"{raw(whole)} >> {width * number}")
            for number, half in enumerate(halves)
            if half != "_"
        )
    whole, low, high = map(raw, operands)
    return f"{whole} = (u{width}){low} | (u64)(u{width}){high} << {width};"


def statement(opcode, text, parameters):
    operands = re.findall(r"[^\s,{}\[\]]+", text)
    if opcode == "ret":
        return "return DONE;"
    if (opcode, operands) == ("bar.sync", ["0"]):
        return "WAIT(AT_BARRIER)"
    if opcode == "bar.red.or":
        target, vote = map(raw, operands)
        return f"self->offered = {vote}; WAIT(AT_BARRIER) {target} = block->votes != 0;"
    if opcode == "shfl.sync.bfly.b32":
        (target, is_valid), (value, distance, last, lanes) = operands[0].split("|"), operands[1:]
        return (
            f"if ((u32){raw(last)} != 31 || (s32){raw(lanes)} != -1) return DIVERGED;"
            f"self->offered = {raw(value)}; self->distance = {raw(distance)}; WAIT(AT_SHUFFLE)"
            f"{raw(target)} = self->received; {raw(is_valid)} = 1;"
        )
    if opcode in ("bra", "bra.uni"):
        return f"goto {operands[0].lstrip('$')};"
    if re.fullmatch(rf"ld\.param\.{NUMBER}", opcode):
        kind = opcode.rpartition(".")[2].replace("f", "u")
        return assignment(operands[0], kind, f"arguments[{parameters.index(operands[1])}]")
    if match := re.fullmatch(rf"(ld|st)\.(global|shared)(\.v[24])?\.{NUMBER}", opcode):
        if match[1] == "ld":
            return _access(True, match[2], match["t"], operands[-1], operands[:-1])
        return _access(False, match[2], match["t"], operands[0], operands[1:])
    if opcode in ("mov.b32", "mov.b64") and len(operands) == 3:
        return _packing(int(opcode[-2:]) // 2, text, operands)
    return _computation(opcode, operands)
