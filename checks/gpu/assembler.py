"""Assembles PTX with NVIDIA's `ptxas`, for what only that can tell: whether it is valid, and its registers."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from hlotool.kernels.gpu.ptx import Launch

SHARED_BYTES = {"sm_80": 164 << 10, "sm_90": 228 << 10}  # of a multiprocessor
_REGISTERS, _THREADS, _BLOCKS, _RESERVED_BYTES = 1 << 16, 2048, 32, 1 << 10


@dataclass(frozen=True)
class Assembly:
    registers: int
    spilled_bytes: int
    occupancy: float  # the share of a multiprocessor's threads that can be resident


def ptxas() -> Path | None:
    packages = (x for name in ("nvidia-cuda-nvcc-cu12", "nvidia-cuda-nvcc") for x in metadata.distributions(name=name))
    return next((Path(file.locate()) for x in packages for file in x.files or () if file.name == "ptxas"), None)


def assembled(launch: Launch, architecture: str) -> Assembly:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(launch.ptx)
        command = [str(ptxas()), "-v", f"-arch={architecture}", "kernel.ptx"]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
    if not (used := re.search(r"Used (\d+) registers", log)):
        raise ValueError(log)
    registers, spilled = int(used[1]), sum(map(int, re.findall(r"(\d+) bytes (?:spill stores|stack frame)", log)))
    blocks = min(
        _REGISTERS // (-(-registers // 8) * 8 * launch.threads),
        SHARED_BYTES[architecture] // (launch.shared_bytes + _RESERVED_BYTES),
        _THREADS // launch.threads,
        _BLOCKS,
    )
    return Assembly(registers, spilled, blocks * launch.threads / _THREADS)
