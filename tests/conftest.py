import importlib.metadata
import os
import tempfile
from dataclasses import replace

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
os.environ["HLOTOOL_CACHE"] = "0"  # tests of the cache turn it on, in a folder of their own
os.environ["HLOTOOL_STRICT"] = "1"  # a fallback gives the right answer, so it would hide a broken pass
os.environ["HLOTOOL_DEVICE_CHECK"] = "0"  # so would the race, and no test may depend on a clock
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each child process would compile hlotool again
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# LLVM's passes take much of the time, and come after all that a rewrite can affect.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true")
if importlib.metadata.version("jaxlib").startswith("0.11."):
    os.environ.setdefault("PJRT_NPROC", "32")  # its CPU FFT deadlocks with fewer threads than it wants

import jax
import pytest
from hypothesis import settings

from checks.forcing import verify_result
from hlotool import target
from hlotool.rewrite.common.pass_type import watching
from hlotool.xla.devices import gpus, targets

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
jax.config.update("jax_default_device", jax.devices("cpu")[0])


@pytest.fixture(autouse=True, scope="session")
def verified_passes():
    with watching(verify_result):
        yield


@pytest.fixture(scope="session")
def h100s():
    if not gpus.has_cuda_plugin():
        pytest.skip("needs the CUDA plugin")
    return gpus.compile_only_devices("h100", 8)


@pytest.fixture
def gpu():
    if not targets.attached("gpu"):
        pytest.skip("needs a GPU")
    return targets.attached("gpu")[0]


@pytest.fixture
def small_cache(monkeypatch):
    """Lets arrays of a few hundred KiB be worth tiling."""
    costs = replace(target.CPU.costs, collective=target.CPU.costs.first_collective)
    monkeypatch.setattr(target, "_tile_cache_bytes", lambda devices: 64 << 10)
    monkeypatch.setattr(target, "CPU", replace(target.CPU, costs=costs))


@pytest.fixture
def only_large_kernels(monkeypatch):
    """Leaves FFTs of a few hundred KiB to XLA, where they can be counted."""
    monkeypatch.setattr(target, "CPU", replace(target.CPU, smallest_kernel_bytes=16 << 20))


@pytest.fixture
def lenient(monkeypatch, tmp_path):
    """Allows fallbacks, and gives the folder that their reproducers go to."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.delenv("HLOTOOL_STRICT")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
