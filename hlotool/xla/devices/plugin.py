"""JAX's CUDA plugin, as it is installed. Nothing here imports JAX."""

import importlib.util
import os

CUDA_VERSIONS = (12, 13)
_DEVICE_FILES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")  # by which JAX knows that there is a GPU


def installed() -> list[int]:
    """The major versions of CUDA that there is a plugin for."""
    return [version for version in CUDA_VERSIONS if importlib.util.find_spec(f"jax_cuda{version}_plugin")]


def sees_gpu() -> bool:
    return any(map(os.path.exists, _DEVICE_FILES))


def allow_without_gpu() -> None:
    """With no GPU the plugin fails its check of the CUDA libraries, logs a traceback, and then cannot even compile."""
    if installed() and not sees_gpu():
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")


def versions() -> dict[str, str]:
    """Of each of its installed packages."""
    from importlib import metadata  # it is slow to import

    names = [f"jax-cuda{version}-{part}" for version in CUDA_VERSIONS for part in ("plugin", "pjrt")]
    return {name: found.version for name in names for found in metadata.distributions(name=name)}


def mismatch(jaxlib: str) -> str | None:
    """JAX ignores the kernels of a plugin from another release."""
    others = [f"{name} {version}" for name, version in versions().items() if version != jaxlib]
    return f"{others[0]} does not match jaxlib {jaxlib}" if others else None


def install_command(runs_on_gpu: bool) -> str:
    """Through JAX's own extras, so that pip picks the newest JAX that has a plugin."""
    cuda = max(installed(), default=CUDA_VERSIONS[0])
    if runs_on_gpu:
        return f'pip install --upgrade "jax[cuda{cuda}]"'
    return f'pip install --upgrade "jax[cuda{cuda}-local]" nvidia-cuda-nvcc{"-cu12" if cuda == 12 else ""}'
