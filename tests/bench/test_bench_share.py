"""One device's share runs the kernels that the device runs among its peers."""

from dataclasses import replace

import jax
import pytest

from hlotool.bench.measuring import builds, contest
from hlotool.bench.measuring.harness import BenchSettings, Harness
from hlotool.bench.measuring.machine import Machine, machine_for
from hlotool.bench.workloads import catalog
from hlotool.bench.workloads.workload import Job
from hlotool.settings import Settings


def wholes_and_shares(name, devices, size, platform, kernels=False):
    """Counts, for jax.jit's program and for hlotool's."""
    workload = catalog.WORKLOADS[name]
    job = Job(workload, workload.arguments(workload.size_on(platform, size), platform), devices)
    rewritten = builds.with_hlotool(job, Settings(kernels=kernels))
    untouched = rewritten.outcome.original
    original = replace(rewritten, module=untouched.module, executable=untouched.executable)
    return [(build.counts(), build.as_share(devices[0]).counts()) for build in (original, rewritten)]


@pytest.mark.parametrize(
    ("name", "kernels"),
    [("pencil_ifft", False), ("pencil_fft", True), ("round_trip", False), ("exchange_then_sum", False)],
)
def test_a_share_has_the_same_kernels_on_the_h100(h100s, name, kernels):
    pairs = wholes_and_shares(name, h100s, None, "gpu", kernels)
    assert pairs[1][0].memory_bytes < pairs[0][0].memory_bytes
    for whole, share in pairs:
        assert replace(share, scratch_bytes=0, wire_bytes=0) == replace(whole, scratch_bytes=0, wire_bytes=0)
        assert share.wire_bytes // 2 <= whole.wire_bytes <= share.wire_bytes  # a share sends its own part too


def test_a_gather_adds_the_kernel_that_writes_what_would_arrive(h100s):
    (gathering, its_share), (exchanging, share) = wholes_and_shares("sharded_fftn", h100s, None, "gpu")
    assert its_share.kernels == gathering.kernels + 1
    assert (share.kernels, share.memory_bytes) == (exchanging.kernels, exchanging.memory_bytes)


def test_a_tiled_share_has_the_same_kernels_on_the_cpu(small_cache):
    pairs = wholes_and_shares("pencil_ifft", jax.devices("cpu"), 64, "cpu")
    assert pairs[1][0].kernels > pairs[0][0].kernels
    for whole, share in pairs:
        assert share.kernels == whole.kernels


@pytest.mark.parametrize(("name", "size"), [("exchange_then_sum", 128), ("pencil_ifft", 48)])
def test_a_program_rewritten_for_gpus_is_checked_on_the_cpu(h100s, name, size):
    workload = catalog.WORKLOADS[name]
    job = Job(workload, workload.arguments(size, "gpu"), h100s)
    build = builds.with_hlotool(job, Settings(kernels=True))
    assert build.outcome.is_rewritten
    assert contest.check_on_cpu(job, build).status == "ok"


def test_one_gpu_plans_for_eight_of_its_kind(h100s):
    devices = Machine("gpu", h100s[:1]).planning_devices(8)
    assert [device.device_kind for device in devices] == [h100s[0].device_kind] * 8


def test_one_gpu_times_a_share(gpu):
    machine = replace(machine_for("gpu"), devices=[gpu])
    harness = Harness(machine, BenchSettings(size=128, runs=2), "test")
    result = contest.Contest(catalog.WORKLOADS["pencil_ifft"], harness).measure()
    assert result.one_share
    assert all(contender.timed for contender in result.contenders.values())
