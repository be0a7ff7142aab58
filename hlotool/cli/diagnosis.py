"""The checks of `hlotool doctor`. Each must survive what it looks for, a JAX that cannot be imported included."""

import importlib
import os
import platform
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from unittest import mock

import hlotool
from hlotool.cache.store import Store, total_of
from hlotool.errors import HlotoolError, first_line
from hlotool.settings import is_set
from hlotool.target import cores
from hlotool.units import format_bytes
from hlotool.xla.devices import plugin

FINE, NOTE, BROKEN = "ok", "note", "BROKEN"
OLDEST_JAX, NEWEST_JAX = "0.10.2", "0.12.2"  # that the tests have passed on

_WITH_SEAMS = (
    "intercepting.hook intercepting.dispatch intercepting.calls compiling.compiler "
    "devices.environment devices.peers compiling.serialization internals.frames hlo.importing"
)

_traces: list[int] = []  # a global, because a closure is part of the key of a warm start


@dataclass(frozen=True)
class Check:
    status: str
    text: str
    remedy: str = ""


def sections() -> Iterator[tuple[str, list[Check]]]:
    yield "Versions", _guarded(_versions)
    yield "Devices", (devices := _guarded(_devices))
    if devices[0].status != BROKEN:
        yield "Seams into JAX", _guarded(_seams)
        yield "Generated kernels", _guarded(_kernels) + _guarded(_gpu_kernels)
        yield "A trial", _guarded(_trial)
    yield "Cache", _guarded(_cache)


def _guarded(checks: Callable[[], Iterator[Check]]) -> list[Check]:
    found: list[Check] = []
    try:
        found.extend(checks())
    except Exception as error:
        remedy = "Run: pip install --upgrade jax" if isinstance(error, ImportError) else ""
        found.append(Check(BROKEN, f"{type(error).__name__}: {first_line(error)}", remedy))
    return found


def _versions() -> Iterator[Check]:
    yield Check(FINE, f"hlotool {hlotool.__version__}, Python {platform.python_version()}, {platform.platform()}")
    jax, jaxlib = metadata.version("jax"), metadata.version("jaxlib")
    text = f"jax {jax}, jaxlib {jaxlib}, numpy {metadata.version('numpy')}"
    if _release(jax) < _release(OLDEST_JAX):
        yield Check(BROKEN, f"{text}: hlotool needs jax {OLDEST_JAX} or later", "Run: pip install --upgrade jax")
    elif _release(jax) > _release(NEWEST_JAX):
        yield Check(NOTE, f"{text}: newer than {NEWEST_JAX}, the last that hlotool was tested on")
    else:
        yield Check(FINE, text)
    if fault := plugin.mismatch(jaxlib):
        yield Check(BROKEN, fault, f"Run: {plugin.install_command(runs_on_gpu=plugin.sees_gpu())}")
    elif packages := plugin.versions():
        yield Check(FINE, ", ".join(f"{name} {version}" for name, version in packages.items()))
    if is_set("HLOTOOL_DISABLE"):
        yield Check(NOTE, "HLOTOOL_DISABLE is set, so no program is rewritten")


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _devices() -> Iterator[Check]:
    import jax

    from hlotool.xla.devices import gpus, targets

    kinds = Counter(device.device_kind for device in dict.fromkeys([*jax.devices(), *targets.attached("cpu")]))
    yield Check(FINE, ", ".join(f"{count} × {kind}" for kind, count in kinds.items()) + f"; {cores()} cores")
    if plugin.sees_gpu() and not targets.attached("gpu"):
        if chosen := os.environ.get("JAX_PLATFORMS"):
            yield Check(NOTE, f"an NVIDIA GPU is present, but JAX_PLATFORMS is {chosen}")
        else:
            remedy = f"Run: {plugin.install_command(runs_on_gpu=True)}"
            yield Check(BROKEN, "an NVIDIA GPU is present, but JAX cannot use it", remedy)
    if not plugin.installed():
        remedy = f"To get them, run: {plugin.install_command(False)}" if platform.system() == "Linux" else ""
        yield Check(NOTE, "the targets h100, a100 and t4 need JAX's CUDA plugin, which is not installed", remedy)
    elif not plugin.mismatch(metadata.version("jaxlib")):
        try:
            place = jax.sharding.make_single_device_sharding(gpus.compile_only_devices("h100", 1)[0])
            jax.jit(jax.numpy.sin).lower(jax.ShapeDtypeStruct((8,), "float32", sharding=place)).compile()
        except (HlotoolError, RuntimeError) as error:
            remedy = f"Run: {plugin.install_command(runs_on_gpu=False)}"
            yield Check(BROKEN, f"XLA cannot compile for h100: {first_line(error)}", remedy)
        else:
            yield Check(FINE, "XLA compiles for the targets h100, a100 and t4")


def _seams() -> Iterator[Check]:
    remedy = f'Upgrade hlotool, or run: pip install "jax<={NEWEST_JAX}"'
    for seam in (importlib.import_module(f"hlotool.xla.{name}").SEAM for name in _WITH_SEAMS.split()):
        if seam.fault is None:
            yield Check(FINE, seam.name)
        else:
            yield Check(BROKEN, f"{seam.name}: {first_line(seam.fault)}. {seam.loss}", remedy)


def _kernels() -> Iterator[Check]:
    """Runs one, since a fault in generated code would show only then."""
    import jax
    import numpy as np

    from hlotool.xla.custom_calls import generated
    from hlotool.xla.devices import targets

    if fault := generated.fault(targets.by_name("cpu", 1)):
        yield Check(NOTE, f"{first_line(fault)}. {generated.LOSS}", "Run: pip install --upgrade llvmlite")
        return
    from hlotool.kernels.cpu.host import host

    x = np.random.default_rng(0).random((50, 60)).astype("complex64")
    with mock.patch.dict(os.environ, HLOTOOL_STRICT="1"), jax.default_device(targets.attached("cpu")[0]):
        np.testing.assert_allclose(
            hlotool.jit(jax.numpy.fft.ifft2, kernels=True, cache=False)(x), np.fft.ifft2(x), atol=1e-5
        )
    yield Check(
        FINE, f"llvmlite {metadata.version('llvmlite')}, {host().processor}, vectors of {8 * host().vector_bytes} bits"
    )


def _gpu_kernels() -> Iterator[Check]:
    from hlotool.bench import cases
    from hlotool.bench.measuring.machine import machine_for
    from hlotool.target import Target
    from hlotool.xla.devices import targets

    if not (devices := targets.attached("gpu")):
        return
    if not Target.of(devices[:1]).smallest_kernel_bytes:
        yield Check(NOTE, f"there are none for {devices[0].device_kind}")
    elif reason := cases.checked(cases.CASES[0], machine_for("gpu")).result.reason:
        yield Check(BROKEN, f"on the GPU: {reason}", "Pass kernels=False, or --no-kernels.")
    else:
        yield Check(FINE, f"they match cuFFT on {devices[0].device_kind}. For more, run: hlotool bench --check")


def _trial() -> Iterator[Check]:
    """Runs a rewrite and a warm start from end to end, which finds faults that the seams' quick probes miss."""
    import jax.numpy as jnp
    import numpy as np

    from hlotool.xla.intercepting import dispatch

    def by_axis(x: jnp.ndarray) -> jnp.ndarray:
        _traces.append(1)
        return jnp.fft.ifft(jnp.fft.ifft(x, axis=0), axis=1)

    if is_set("HLOTOOL_DISABLE") or dispatch.debugging_mode():
        yield Check(NOTE, f"skipped, because {dispatch.debugging_mode() or 'HLOTOOL_DISABLE'} is set")
        return
    x = np.random.default_rng(0).random((600, 500)).astype("complex64")
    _traces.clear()
    strictly = mock.patch.dict(os.environ, HLOTOOL_STRICT="1", HLOTOOL_CACHE="1", HLOTOOL_CHECK_VERSION="0")
    with strictly, tempfile.TemporaryDirectory(prefix="hlotool-") as folder:
        for _ in range(2):  # the second is a warm start
            function = hlotool.jit(by_axis, kernels=False, cache_dir=folder, version="1")
            np.testing.assert_allclose(function(x), np.fft.ifft2(x), atol=1e-5)
        is_warm = len(_traces) == 1
        ffts = hlotool.counts(function.lower(x).compile()).ffts
    yield Check(FINE if ffts == 1 else BROKEN, f"two FFTs were compiled as {ffts}, and gave NumPy's result")
    yield Check(FINE, "a second start needed no trace") if is_warm else Check(BROKEN, "version= gave no warm start")


def _cache() -> Iterator[Check]:
    store = Store.at(None)
    if not is_set("HLOTOOL_CACHE", default=True):
        yield Check(NOTE, f"{store.folder} is not used, because HLOTOOL_CACHE is off")
        return
    nearest = next(folder for folder in (store.folder, *store.folder.parents) if os.path.exists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield Check(BROKEN, f"{store.folder} cannot be written", "Set HLOTOOL_CACHE_DIR to a folder that can.")
        return
    yield Check(FINE, f"{store.folder}: {total_of(store.files())} of {format_bytes(store.cap)}")
