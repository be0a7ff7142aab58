"""Finds NVIDIA's library of transcendental functions, and links it into a kernel. Asking does not load LLVM."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from hlotool.errors import HlotoolError
from hlotool.kernels.gpu import assembler

_NAMES = frozenset(["exp", "log", "sin", "cos", "tanh", "pow", "atan2", "log1p", "expm1"])
_SETTINGS = {"__CUDA_FTZ": 0, "__CUDA_PREC_SQRT": 1, "__CUDA_PREC_DIV": 1, "__CUDA_ARCH": 750}  # that it asks for


@cache
def path() -> str | None:
    return next((x for x in assembler.installed("nvvm/libdevice/libdevice.10.bc") if Path(x).is_file()), None)


def functions() -> frozenset[str]:
    """Those that it has in both precisions."""
    return _NAMES if path() else frozenset()


def symbol(name: str, element: str) -> str:
    return f"__nv_{name}{'f' * (element == 'f32')}"


def linked(machine: Any, text: str) -> Any:
    """As `compiling.tidied`, with what the module calls inlined. The caller holds `compiling.lock`."""
    from hlotool.kernels import compiling  # it loads LLVM

    symbols = frozenset(re.findall(r'^declare .*@"(__nv_\w+)"', text, re.MULTILINE))
    if symbols and not path():
        raise HlotoolError(
            f"a GPU kernel needs {', '.join(sorted(symbols))} from CUDA's libdevice.10.bc, which was not found. "
            "Install hlotool[cuda12] or hlotool[cuda13], or set CUDA_ROOT to a CUDA toolkit."
        )
    return compiling.tidied(machine, text, _definitions(machine, str(path()), symbols) if symbols else "")


@cache
def _definitions(machine: Any, file: str, symbols: frozenset[str]) -> str:
    from hlotool.kernels import compiling

    text = compiling.extracted(machine, Path(file).read_bytes(), set(symbols))
    for name, setting in re.findall(r'^(@\S+) = .* c"(__CUDA_\w+)\\00"', text, re.MULTILINE):
        question = rf"(?:tail )?call i32 @__nvvm_reflect\(.*{re.escape(name)}\).*"
        text = re.sub(question, f"add i32 0, {_SETTINGS.get(setting, 0)}", text)
    # Around a call, ptxas would have to save the many values that a transform keeps in registers.
    return str(compiling.tidied(machine, text.replace("noinline", "alwaysinline")))
