"""Converts between element types as XLA does, with instructions that every target has."""

import numpy as np

from hlotool.kernels.code import TYPES, Value

_FLOATS, _SHORT_FLOATS, _UNSIGNED = ("f32", "f64"), ("f16", "bf16"), ("i1", "ui8", "ui16")
_INFINITY, _REBIAS = 0x7F80_0000, (127 - 15) << 23  # as bits of f32. The second is what f16's exponents lack


def converted(value: Value, source: str, result: str) -> Value:
    code, result_type = value.code, value.code.type_of(result)
    if source == result:
        return value
    if source in _SHORT_FLOATS:
        return converted(_from_f16(value) if source == "f16" else _from_bf16(value), "f32", result)
    if result in _SHORT_FLOATS:
        if source in ("i32", "i64", "f64"):
            raise ValueError(f"no conversion from {source} to {result}")
        return (_to_f16 if result == "f16" else _to_bf16)(converted(value, source, "f32"))
    if result == "i1":
        return code.op("fcmp_unordered" if source in _FLOATS else "icmp_signed", "!=", value, code.constant(source, 0))
    if source in _FLOATS:
        if result in _FLOATS:
            return code.op("fpext" if result == "f64" else "fptrunc", value, result_type)
        return _saturated(value, result)
    if result in _FLOATS:
        return code.op("uitofp" if source in _UNSIGNED else "sitofp", value, result_type)
    if TYPES[result].width <= TYPES[source].width:
        return code.op("trunc", value, result_type)
    return code.op("zext" if source in _UNSIGNED else "sext", value, result_type)


def _saturated(x: Value, result: str) -> Value:
    """LLVM's own saturating conversion goes lane by lane on x86."""
    code, limits = x.code, np.iinfo(result.replace("i", "int"))
    whole = "i64" if result == "i64" else "i32"
    number = code.op("fptosi", x, code.type_of(whole))
    number = code.choose(code.compare("<=", x, float(limits.min)), limits.min, number)
    number = code.choose(code.compare(">=", x, float(limits.max + 1)), limits.max, number)
    return converted(code.choose(code.compare("uno", x, x), 0, number), whole, result)


def _from_bf16(bits: Value) -> Value:
    return _as("f32", _shifted("shl", converted(bits, "ui16", "i32"), 16))


def _to_bf16(x: Value) -> Value:
    code, bits = x.code, _as("i32", x)
    quiet = _shifted("lshr", bits, 16) | 0x40
    return converted(code.choose(code.compare("uno", x, x), quiet, _rounded(bits, 16)), "i32", "i16")


def _from_f16(bits: Value) -> Value:
    """No step has a subnormal f32, which the processor may be set to flush."""
    code = bits.code
    if code.half_type:
        return code.op("fpext", code.op("bitcast", bits, code.half_type), code.type_of("f32"))
    bits = converted(bits, "ui16", "i32")
    size = bits & 0x7FFF
    moved = _shifted("shl", size, 13)
    wide = code.choose(size < 0x7C00, _plus(moved, _REBIAS), moved | _INFINITY)
    wide = code.choose(size < 0x400, _as("i32", converted(size, "i32", "f32") * 2.0**-24), wide)
    return _as("f32", wide | _shifted("shl", bits & 0x8000, 16))


def _to_f16(x: Value) -> Value:
    code = x.code
    if code.half_type:
        return _as("f16", code.op("fptrunc", x, code.half_type))
    bits = _as("i32", x)
    size = bits & 0x7FFF_FFFF
    # Above one half, f32 is spaced as f16's subnormal numbers are, so the sum does the rounding.
    subnormal = _as("i32", code.op("fadd", _as("f32", size), code.constant("f32", 0.5))) & 0x7FF
    short = code.choose(size < _REBIAS + (1 << 23), subnormal, _rounded(_plus(size, -_REBIAS), 13).at_most(0x7C00))
    short = code.choose(code.compare("uno", x, x), 0x7E00, short)
    return converted(short | _shifted("lshr", bits, 16) & 0x8000, "i32", "i16")


def _rounded(bits: Value, dropped: int) -> Value:
    """Without its last bits, to the nearest and at a tie to even."""
    is_odd = _shifted("lshr", bits, dropped) & 1
    return _shifted("lshr", bits.code.op("add", _plus(bits, (1 << dropped - 1) - 1), is_odd), dropped)


def _plus(bits: Value, number: int) -> Value:
    return bits.code.op("add", bits, bits.code.constant("i32", number))


def _shifted(how: str, bits: Value, places: int) -> Value:
    return bits.code.op(how, bits, bits.code.constant("i32", places))


def _as(element: str, value: Value) -> Value:
    return value.code.op("bitcast", value, value.code.type_of(element))
