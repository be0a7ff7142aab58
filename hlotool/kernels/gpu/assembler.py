"""Assembles PTX with NVIDIA's `ptxas`, for what only that can tell: whether it is valid, and its registers."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGES = ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-nvcc-cu12")  # that JAX's CUDA extras install
_EMPTY = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }\n"


@dataclass(frozen=True)
class Assembly:
    registers: int
    spilled_bytes: int


@cache
def ptxas(architecture: str) -> str | None:
    """The first that can assemble for it."""
    for path in installed("bin/ptxas"):
        with suppress(OSError, ValueError):
            _assembled(path, _EMPTY, architecture)
            return path
    return None


def assembled(ptx: str, architecture: str) -> Assembly:
    """Raises `ValueError` if it is not valid, and `ChildProcessError` if ptxas crashes."""
    return _assembled(str(ptxas(architecture)), ptx, architecture)


def installed(place: str) -> Iterator[str]:
    """Where a file with that place in CUDA's toolkit may be, in the order in which JAX and XLA look."""
    if root := os.environ.get("CUDA_ROOT"):
        yield str(Path(root, place))
    files = (file for name in _PACKAGES for x in metadata.distributions(name=name) for file in x.files or ())
    yield from (str(file.locate()) for file in files if file.name == Path(place).name)
    if on_path := shutil.which("ptxas"):
        yield on_path if place == "bin/ptxas" else str(Path(on_path).resolve().parent.parent / place)
    yield str(Path("/usr/local/cuda", place))


def _assembled(path: str, ptx: str, architecture: str) -> Assembly:
    with tempfile.TemporaryDirectory(prefix="hlotool-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [os.path.abspath(path), "-v", f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin"]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ran.returncode < 0:
        raise ChildProcessError(f"ptxas crashed for {architecture}")
    if not (used := re.search(r"Used (\d+) registers", ran.stderr)):
        raise ValueError(ran.stderr)
    spills = map(int, re.findall(r"(\d+) bytes spill stores", ran.stderr))
    frames = (int(size) - _reduction_bytes(ptx) for size in re.findall(r"(\d+) bytes stack frame", ran.stderr))
    return Assembly(int(used[1]), max([0, *spills, *frames]))


def _reduction_bytes(ptx: str) -> int:
    """Of the stack on which libdevice reduces a huge angle. Other arguments never touch it."""
    declared = re.search(r"__local_depot\d+\[(\d+)\]", ptx)
    return -(-int(declared[1]) // 16) * 16 if declared and "__cudart_i2opi" in ptx else 0
