"""What glibc's library of vector functions has on this machine. Asking does not load LLVM."""

import ctypes
import platform
from functools import cache

PREFIX = "library."  # of the functions that kernels call, before it is known which library has them
ARITIES = {"exp": 1, "log": 1, "sin": 1, "cos": 1, "tanh": 1, "pow": 2, "atan2": 2, "log1p": 1, "expm1": 1}
_SETS = {"e": ("+avx512f", 64), "d": ("+avx2", 32), "c": ("+avx", 32), "b": ("", 16)}  # of x86-64's vector ABI
_BYTES = {"f32": 4, "f64": 8}


@cache
def functions() -> frozenset[str]:
    """Those that it has in both precisions."""
    return frozenset(name for name in ARITIES if _symbols(name) <= _addresses().keys())


def addresses_for(code: bytes) -> dict[str, int]:
    """Of the symbols that this object code names."""
    return {symbol: address for symbol, address in _addresses().items() if symbol.encode() in code}


def variant(name: str, element: str, lanes: int, features: str) -> tuple[str, int]:
    """The symbol that suits so many lanes on a processor with those features, and the lanes that it takes."""
    present, most = {"", *features.split(",")}, max(lanes * _BYTES[element], 16)
    letter = next(letter for letter, (feature, size) in _SETS.items() if feature in present and size <= most)
    return _symbol(name, element, letter), _SETS[letter][1] // _BYTES[element]


def scalar_symbol(name: str, element: str) -> str:
    return name + "f" * (element == "f32")


def _symbol(name: str, element: str, letter: str) -> str:
    return f"_ZGV{letter}N{_SETS[letter][1] // _BYTES[element]}{'v' * ARITIES[name]}_{scalar_symbol(name, element)}"


def _symbols(name: str) -> set[str]:
    return {_symbol(name, element, letter) for element in _BYTES for letter in _SETS}


@cache
def _addresses() -> dict[str, int]:
    if platform.machine() != "x86_64":
        return {}
    try:
        library = ctypes.CDLL("libmvec.so.1")  # ctypes never unloads it
    except OSError:
        return {}
    found = (symbol for name in ARITIES for symbol in _symbols(name) if hasattr(library, symbol))
    return {symbol: ctypes.cast(library[symbol], ctypes.c_void_p).value or 0 for symbol in found}
