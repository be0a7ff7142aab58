"""What `Target.of` makes of devices."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from hlotool import target
from hlotool.rewrite.passes import plans_for
from hlotool.settings import Settings
from hlotool.target import CPU, GPU, Target


def devices(platform, kind, version="", hosts=(0, 0)):
    client = SimpleNamespace(platform_version=version, process_index=lambda: 0)
    return tuple(
        SimpleNamespace(compute_capability="9.0", platform=platform, device_kind=kind, client=client, process_index=x)
        for x in hosts
    )


@pytest.mark.parametrize(("cores", "cache_bytes"), [(1, 1000), (2, 1000), (6, 12_000)])
def test_a_cpus_tiles_grow_with_the_cores_of_a_device(monkeypatch, cores, cache_bytes):
    monkeypatch.setattr(target, "cores", lambda: cores)
    monkeypatch.setattr(target, "l2_bytes", lambda: 1000)
    two = devices("cpu", "cpu")
    assert Target.of(two) == replace(CPU, devices=two, cache_bytes=cache_bytes)


def test_cpus_on_several_hosts_are_not_tiled():
    found = Target.of(three := devices("cpu", "cpu", hosts=(0, 0, 1)))
    assert found.spans_hosts and not found.has_cache and found.local_devices == list(three[:2])


@pytest.mark.parametrize("platform", ["gpu", "cuda"])
def test_cuda_is_the_gpu(platform):
    found = Target.of(two := devices(platform, "NVIDIA H100"))
    assert found == replace(GPU, devices=two, architecture="sm_90") and found.description == "2 × NVIDIA H100"
    assert plans_for(found, Settings())


@pytest.mark.parametrize("device", [("gpu", "AMD Instinct", "rocm 6"), ("gpu", "Intel Max"), ("tpu", "TPU v5")])
def test_other_machines_get_no_plan(device):
    found = Target.of(devices(*device))
    assert found.platform not in ("cpu", "gpu") and plans_for(found, Settings()) == []
