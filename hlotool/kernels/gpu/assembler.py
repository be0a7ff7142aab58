"""Assembles PTX with NVIDIA's `ptxas`, for what only that can tell: whether it is valid, and its registers."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path

from hlotool import background

ARCHITECTURES = ("sm_80", "sm_90")
_PACKAGES = ("nvidia-cuda-nvcc-cu12", "nvidia-cuda-nvcc")  # that JAX's CUDA extras install


@dataclass(frozen=True)
class Assembly:
    registers: int
    spilled_bytes: int


@cache
def ptxas() -> str | None:
    files = (file for name in _PACKAGES for x in metadata.distributions(name=name) for file in x.files or ())
    return next((str(file.locate()) for file in files if file.name == "ptxas"), None) or shutil.which("ptxas")


def assembled(ptx: str) -> dict[str, Assembly]:
    """For each architecture. Raises `ValueError` if it is not valid, and `ChildProcessError` if ptxas crashes."""
    with tempfile.TemporaryDirectory(prefix="hlotool-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        tasks = {name: background.Task(partial(_assembled, folder, name)) for name in ARCHITECTURES}
        for task in tasks.values():
            task.wait()
        return {name: task.result() for name, task in tasks.items()}


def _assembled(folder: str, architecture: str) -> Assembly:
    command = [str(ptxas()), "-v", f"-arch={architecture}", "kernel.ptx", "-o", f"{architecture}.cubin"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ran.returncode < 0:
        raise ChildProcessError(f"ptxas crashed for {architecture}")
    log = ran.stderr
    if not (used := re.search(r"Used (\d+) registers", log)):
        raise ValueError(log)
    return Assembly(
        int(used[1]), max(map(int, re.findall(r"(\d+) bytes (?:spill stores|stack frame)", log)), default=0)
    )
