"""Each kernel's schedule is a site. Every time here is made up."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_support import check_alone
from support import assert_close, noise
from typer.testing import CliRunner

import hlotool
from checks.gpu import kernels as gpu_kernels
from hlotool import target
from hlotool.cli import app
from hlotool.driver.search import Verdict
from hlotool.errors import TacticError
from hlotool.kernels import calls
from hlotool.kernels.cpu.backend import CpuBackend
from hlotool.kernels.cpu.host import host
from hlotool.kernels.cpu.schedule import schedule
from hlotool.kernels.gpu import assembler
from hlotool.kernels.gpu.backend import GpuBackend
from hlotool.rewrite.kernels import scheduling
from hlotool.tune import timing
from hlotool.tune.tactic_file import TacticFile
from hlotool.xla.custom_calls import kernel_trial
from hlotool.xla.execution.trial import Trial

X = noise((96, 120))
H100 = GpuBackend(target.GPU.shared_bytes, "sm_90")


def columns(x):
    return jnp.fft.ifft(jnp.fft.fft(x, axis=0) * x, axis=0)


def power(x):
    return (jnp.abs(jnp.fft.rfft(x.real)) ** 2).sum(1)


def smoothed(x):
    for axis in (0, 1):
        x = jnp.sqrt(jnp.roll(x.real, 1, axis) ** 2 + jnp.roll(x.real, -1, axis) ** 2 + 1) / 3
    return x


@pytest.fixture
def clock(monkeypatch, tmp_path):
    """Kernels are faster than XLA, and faster still with a radix of 8 or 16, whichever is not the default."""

    def race(trial, rivals, seconds, peers):
        found = [[kernel.knobs for kernel in calls.declared_in(rival.module)] for rival in rivals]
        raced.update(knobs for each in found for knobs in each if knobs)
        costs = [3.0 if not each else 1.0 if "radix" in each[0] else 2.0 for each in found]
        return Verdict(costs, int(np.argmin(costs)))

    raced = set()
    monkeypatch.setattr(timing, "race", race)
    monkeypatch.setattr(scheduling, "_LARGE_BYTES", 0)
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path / "cache"))
    return raced


def pinned(function, **options):
    jitted = hlotool.jit(function, **options)
    assert_close(jitted(X), jax.jit(function)(X))
    return [line for line in str(jitted.report(X)).splitlines() if line.endswith("chosen") and "=" in line]


def test_a_winner_is_timed_once_and_serves_other_programs(clock):
    assert not pinned(columns) and not clock
    assert "radix" in pinned(columns, tune=True)[0] and len(clock) > 2
    clock.clear()
    assert "radix" in pinned(lambda x: jnp.cumsum(columns(x), 0))[0] and not clock


def test_a_gpus_first_build_times_them(clock, monkeypatch):
    monkeypatch.setenv("HLOTOOL_DEVICE_CHECK", "1")
    monkeypatch.setattr(target, "CPU", replace(target.CPU, is_checked=True))
    monkeypatch.setattr(kernel_trial, "tried", lambda *_: kernel_trial.Finding(True, 0, 1, 0.3))
    monkeypatch.setattr(
        Trial, "_run", lambda trial, x, real=Trial._run: (0.02 if " fft(" in x.as_text() else 0.01, real(trial, x)[1])
    )
    assert "radix" in pinned(columns)[0]


def test_the_file_pins_a_schedule_that_a_user_can_change(clock, tmp_path):
    path = tmp_path / "tactics.toml"
    hlotool.jit(columns, tune=True, tactics=path)(X)
    (record,) = TacticFile.load(path).records().values()
    ((key, pin),) = ((key, pin) for key, pin in record.sites.items() if key.startswith("schedule"))
    assert "radix" in pin.tactic and pin.timed and set(pin.costs) == set(pin.choices)

    def following(knobs):
        assert CliRunner().invoke(app, ["tactics", "set", str(path), key, knobs]).exit_code == 0
        return pinned(columns, tactics=path, strict_tactics=True)

    assert "groups=3 bits=128" in following("groups=3 bits=128")[0]
    assert not following("none")
    with pytest.raises(TacticError, match=r"tactics\.toml.*groups must be from 1 to \d+"):
        following("groups=999")


@pytest.mark.parametrize(
    ("backend", "function", "knobs", "limit"),
    [
        (CpuBackend(), columns, "bits=100", "bits must be one of 128, 256, 512"),
        (CpuBackend(), columns, "radix=²", "radix must be one of"),
        (CpuBackend(), columns, "prefetch=yes", "prefetch must be on or off"),
        (CpuBackend(), columns, "threads=64", "threads is no knob of this kernel. Choose from: lanes, bits"),
        (CpuBackend(), smoothed, "tile=4x64", "must hold whole rows of 120"),
        (H100, columns, "threads=100", "threads must be a multiple of 32 from 32 to 1024"),
        (H100, columns, "tile=1x121", "tile must lie from 1x1 to 1x120"),
        (H100, columns, "tile=1x120 threads=32", "each thread would hold"),
        (replace(H100, shared_bytes=16 << 10), columns, "tile=1x64", "shared memory, and a block may have 16384"),
    ],
)
def test_a_schedule_that_cannot_be_built_names_the_limit(backend, function, knobs, limit):
    (kernel,) = gpu_kernels.kernels_of(function, X)
    with pytest.raises(TacticError, match=limit):
        next(backend.candidates(kernel.with_knobs(knobs)))


def offered(backend, function, shape):
    (kernel,) = gpu_kernels.kernels_of(function, noise(shape))
    offers = backend.offers(kernel)
    assert len(offers) >= 2
    return [kernel.with_knobs(knobs) for knobs in offers]


@pytest.mark.parametrize("function", [columns, power, smoothed])
def test_every_offer_on_a_cpu_gives_the_interpreters_results(function):
    for kernel in offered(CpuBackend(), function, (100, 70)):
        check_alone(kernel)


@pytest.mark.parametrize("function", [columns, power, smoothed])
def test_every_offer_on_a_gpu_passes_the_simulator_and_the_assembler(function):
    for kernel in offered(H100, function, (48, 70)):
        gpu_kernels.simulated(kernel)
        assert not assembler.ptxas("sm_90") or gpu_kernels.assembled(kernel).registers


def test_the_default_fits_the_cache_and_the_vectors():
    (kernel,) = gpu_kernels.kernels_of(
        lambda x: jnp.fft.fft(x, axis=0), jax.ShapeDtypeStruct((1024, 4096), "complex64")
    )
    wide, narrow, small = (
        schedule(kernel, replace(host(), vector_bytes=vector, cache_bytes=cache))
        for vector, cache in ((64, 2 << 20), (32, 2 << 20), (32, 512 << 10))
    )
    assert (wide.vector_bytes, wide.radix, narrow.vector_bytes, narrow.radix) == (64, 16, 32, 8)
    assert small.groups < narrow.groups
