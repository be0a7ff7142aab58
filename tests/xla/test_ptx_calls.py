"""Generated kernels in XLA's H100 compilation, with no GPU present."""

import re
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cli_support import assert_refused, hlotool_cli  # noqa: F401
from jaxlib.mlir import ir
from programs import pencils
from support import assert_close, check, grid, noise, optimized, placed, shaped, sharded

import hlotool
from checks.gpu import kernels, simulator
from hlotool.ir import Kind, query
from hlotool.kernels.calls import declared_in
from hlotool.kernels.gpu.ptx import Launch
from hlotool.settings import Settings
from hlotool.target import GPU, Target
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.custom_calls import generated, kernel_trial, ptx_calls

KERNELS = Settings(kernels=True)


def test_a_cube_of_2048_is_three_kernels_and_two_exchanges(h100s):
    mesh = grid(4, 2, h100s)
    outcome = optimized(sharded(pencils, mesh), shaped((2048,) * 3, "complex64", mesh), options=KERNELS)
    before, after = outcome.original.traffic, outcome.chosen.traffic
    assert [bool(launch.generated) for launch in after.launches] == [True, False, True, False, True]
    assert (after.memory, after.wire) == (0.3 * before.memory, before.wire) and after.scratch <= before.scratch
    assert all(len(launch.op.attributes) < 2000 for launch in after.launches)  # reports show no PTX
    for counts in map(kernels.sampled, declared_in(outcome.chosen.module)):
        assert (counts.useful_share, counts.conflicts) == (1, 0)


def test_without_a_device_they_are_used_only_on_request(h100s):
    x = shaped((1024, 2048), "complex64", grid(1, 1, h100s))
    for asked, calls in ((None, 0), (True, 2)):
        compiled = hlotool.jit(jnp.fft.ifft2, kernels=asked).lower(x).compile()
        assert compiled.as_text().count(ptx_calls.TARGET) == calls


def test_the_gpus_plan_is_right_on_several_devices():
    mesh, plan = grid(), replace(kernels.PLAN, only=None, idle=frozenset(["overlap"]))
    rewritten = check(sharded(pencils, mesh), placed(noise((12, 18, 30)), mesh), using=plan)
    assert [len(node.operands) for node in rewritten.nodes(Kind.KERNEL)] == [1, 1, 1]


def test_the_call_launches_what_was_generated():
    x, h = noise((35, 48)), noise((48,))
    (kernel,) = kernels.kernels_of(lambda x, h: jnp.fft.fft(x) * h, x, h)
    module = ExitStack().enter_context(generated.prepared(kernel_trial.calling(kernel), GPU))
    (call,) = (op for op in query.nested(module.operation) if query.call_target(op) == ptx_calls.TARGET)
    found = ir.Attribute.parse(call.attributes["backend_config"].value, module.context)
    launch = Launch(*(found[name].value for name in ("kernel_data", "grid_x", "block_x", "shared_mem_bytes")))
    assert re.search(rf"\.entry {found['name'].value}\(", launch.ptx)
    simulator.run(launch, [x, h, result := np.zeros_like(x)])
    assert_close(result, np.fft.fft(x) * h)


def test_a_kernel_on_trial_works_in_place_with_no_copy(h100s):
    *_, kernel = kernels.kernels_of(jnp.fft.fft2, jax.ShapeDtypeStruct((1 << 20, 64, 48), "complex64"))
    executable = ModuleCompiler(Target.of(h100s[:1])).compile(kernel_trial.calling(kernel))
    sizes = executable.memory_analysis()
    assert kernel.binding.aliases == ((1, 0),)
    assert (sizes.alias_size_in_bytes, sizes.temp_size_in_bytes) == (kernel.results[0].bytes, 0)
    assert not re.search(r" (copy|fusion)\(", executable.as_text())


def test_kernels_with_a_buffer_for_each_peer_are_refused(h100s, hlotool_cli, tmp_path):
    lowered = hlotool.jit(sharded(pencils, grid())).lower(shaped((12, 18, 30), "complex64", grid()))
    (tmp_path / "model.mlir").write_text(lowered.as_text())
    assert hlotool_cli("optimize", "model.mlir", "--target", "cpu", "--kernels", "-o", "cpu.mlir").code == 0
    assert_refused(hlotool_cli("optimize", "cpu.mlir", "--target", "h100"), "made for another device")


@pytest.mark.parametrize(
    ("capability", "kib"), [("7.0", None), ("7.5", 64), ("8.0", 163), ("8.9", 99), ("10.0", 163), ("12.0", 99)]
)
def test_each_generation_has_its_shared_memory(capability, kib):
    client = SimpleNamespace(platform_version="cuda")
    device = SimpleNamespace(platform="gpu", client=client, device_kind="", process_index=0)
    device.compute_capability = capability
    target = Target.of([device])
    assert (target.smallest_kernel_bytes and target.shared_bytes >> 10) == kib
