"""All that decides an executable besides its module, as named parts of a key."""

import hashlib
import os
import platform
import re
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.extend
import jaxlib
import numpy as np

from hlotool.target import Target
from hlotool.xla.internals import private
from hlotool.xla.internals.seams import Seam

_AUTOTUNE_FOLDER = "xla_gpu_per_fusion_autotune_cache_dir"
_WITHOUT_EFFECT = ("--xla_dump", "--xla_force_host_platform_device_count", "--xla_gpu_cuda_data_dir")


def parts(target: Target, options: Mapping[str, Any]) -> dict[str, str]:
    devices, backend = target.devices, target.devices[0].client
    flags = [flag for flag in shlex.split(os.environ.get("XLA_FLAGS", "")) if not flag.startswith(_WITHOUT_EFFECT)]
    return {
        **job_parts(),
        "backend": f"{backend.platform} {backend.platform_version}",
        "XLA flags": " ".join(flags),
        **_files_named([*(flag.partition("=")[::2] for flag in flags), *options.items()]),
        **{name: os.environ[name] for name in ["LIBTPU_INIT_ARGS"] if os.environ.get(name)},
        "compile options": repr(sorted(options.items())),
        "compile settings": digest_of_options(jax.extend.backend.get_compile_options(1, 1, backend=backend)),
        "device order": " ".join(f"{device.id}" for device in devices),
        "topology": f"{target.description}, {_topology(devices)}",
        "CPU features": cpu_features() if target.platform == "cpu" else "",
    }


def digest_of_options(options: Any) -> str:
    """Of XLA's `CompileOptions`, less those that JAX knows to have no effect."""
    state = hashlib.sha256()
    private.HASH_OPTIONS.get()(state, options)
    return state.hexdigest()


def job_parts() -> dict[str, str]:
    """What a trace can see before any devices are chosen."""
    return {
        "JAX": f"jax {jax.__version__}, jaxlib {jaxlib.__version__}, numpy {np.__version__}",
        "process": f"{jax.process_index()} of {jax.process_count()}",
        "attached devices": f"{jax.device_count()} × {jax.default_backend()}",
    }


def autotune_options(folder: Path, may_add: bool) -> dict[str, str]:
    """Makes XLA's GPU autotuner keep its results in a folder, and take those that are there."""
    mode = "AUTOTUNE_CACHE_MODE_UPDATE" if may_add else "AUTOTUNE_CACHE_MODE_READ"
    return {_AUTOTUNE_FOLDER: str(folder), "xla_gpu_experimental_autotune_cache_mode": mode}


def _files_named(settings: list[tuple[str, Any]]) -> dict[str, str]:
    """XLA reads autotuning results, profiles and further flags from files. XLA_FLAGS may be just such a path."""
    named = {name: str(value or name) for name, value in settings if not re.search("dump|cache", name.split("/")[0])}
    files = {name: Path(path) for name, path in named.items() if os.path.isfile(path) and os.access(path, os.R_OK)}
    return {f"file of {name}": hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}


def _topology(devices: tuple[Any, ...]) -> str:
    try:
        return f"{private.TOPOLOGY.get()(list(devices)).fingerprint():x}"
    except RuntimeError:
        return ""


@cache
def cpu_features() -> str:
    """An executable holds machine code for the CPU that compiled it."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return f"{platform.machine()} {platform.processor()} {platform.node()}"
    wanted = ("flags", "Features", "model name", "CPU part")
    return " ".join([platform.machine(), *sorted({line for line in lines if line.startswith(wanted)})])


def _probe() -> None:
    digest_of_options(jax.extend.backend.get_compile_options(1, 1))
    private.TOPOLOGY.get()


SEAM = Seam("cache keys", "Nothing is cached on disk.", _probe)
