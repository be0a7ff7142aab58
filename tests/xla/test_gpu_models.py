"""What differs between GPUs, on compile-only ones."""

import re

import jax
import jax.numpy as jnp
import pytest
from programs import pencils
from support import grid, noise, optimized, shaped, sharded

import hlotool
from checks.gpu.kernels import assembled, kernels_of, launch_of, simulated
from hlotool.kernels.gpu import assembler
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.xla.compiling import module_options
from hlotool.xla.devices import gpus


@pytest.mark.parametrize(
    ("model", "architecture", "shared_kib"), [("t4", "sm_75", 64), ("a100", "sm_80", 163), ("h100", "sm_90", 163)]
)
def test_each_model_gets_kernels_that_are_assembled_for_it_alone(h100s, monkeypatch, model, architecture, shared_kib):
    asked, real = set(), assembler.assembled
    monkeypatch.setattr(assembler, "assembled", lambda text, name: asked.add(name) or real(text, name))
    x = shaped((4096, 90), "complex64", grid(1, 1, gpus.compile_only_devices(model, 1)))
    text = hlotool.jit(lambda x: jnp.fft.fft(x * x, axis=0), kernels=True).lower(x).compile().as_text()
    assert asked == {architecture} and 0 < int(re.search(r"shared_mem_bytes = (\d+)", text)[1]) <= shared_kib << 10


@pytest.mark.parametrize(("dtype", "axis"), [("complex128", 1), ("complex64", 0)])
def test_the_longest_rows_fit_a_t4(x64, dtype, axis):
    (kernel,) = kernels_of(lambda x: jnp.fft.fft(x, axis=axis), noise((4, 4096)[:: 1 if axis else -1], dtype))
    launch = launch_of(kernel, "sm_75")
    assert launch.shared_bytes <= 64 << 10
    simulated(kernel, launch)
    assert not assembler.ptxas("sm_75") or assembled(kernel, "sm_75").occupancy


def test_ptxas_is_looked_for_in_cuda_root_first_and_one_too_old_is_passed_over(monkeypatch, tmp_path):
    (path := tmp_path / "bin" / "ptxas").parent.mkdir()
    path.write_text('#!/bin/sh\n[ "$2" = -arch=sm_80 ] && echo "Used 4 registers" >&2\n')
    path.chmod(0o755)
    monkeypatch.setenv("CUDA_ROOT", str(tmp_path))
    assert assembler.ptxas.__wrapped__("sm_80") == str(path) != assembler.ptxas.__wrapped__("sm_90")


@pytest.mark.parametrize("model", ["t4", "a100"])
def test_overlapped_exchanges_are_asynchronous_before_the_h100_too(h100s, model):
    def overlapped(**options):
        function = hlotool.jit(sharded(pencils, mesh), overlap=True, compiler_options=options)
        text = function.lower(shaped((256, 256, 256), "complex64", mesh)).compile().as_text()
        return len(re.findall(r"all-to-all-start\(|async-start\(", text)) - text.count('"is_sync":true')

    mesh = grid(2, 2, gpus.compile_only_devices(model, 4))
    assert overlapped() > 0 >= overlapped(xla_gpu_enable_latency_hiding_scheduler=False)


def test_local_copies_are_an_option_that_the_module_carries(h100s):
    mesh, name = grid(2, 1, h100s), "xla_gpu_use_memcpy_local_p2p"
    function, x = sharded(pencils, mesh), shaped((64, 48, 32), "complex64", mesh)
    module = optimized(function, x, options=Settings(only=frozenset(["local copies"]))).chosen.module
    assert module_options.added_to({}, module, Target.of(h100s)) == {name: True}
    assert module_options.added_to({name: False}, module, Target.of(h100s)) == {name: False}
    assert not module_options.added_to({}, module, Target.of(jax.devices("cpu")))
    assert not optimized(function, x).chosen.log.has("local copies")
