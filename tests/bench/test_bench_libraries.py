"""The group `libraries`. Programs that need the extra are only traced here. `.ci/run` checks their results."""

import sys

import jax
import jax.numpy as jnp
import pytest
from cli_support import assert_refused, hlotool_cli  # noqa: F401

from hlotool.bench.measuring.contest import judged
from hlotool.bench.output import tables
from hlotool.bench.results import Contender, Mean, WorkloadResult
from hlotool.bench.workloads import catalog

ONCE = ("--target", "cpu", "--runs", 1, "--no-peer")


@pytest.mark.parametrize("workload", catalog.LIBRARIES, ids=lambda workload: workload.name)
def test_each_traces_to_single_precision_at_its_least_size(workload):
    if "is not installed" in (obstacle := workload.obstacle() or ""):
        pytest.skip(obstacle)

    def set_up_and_call(noise):
        function, inputs = workload.program(noise)
        return function(*inputs)

    (noise,) = workload.arguments(workload.least_size, "cpu")
    results = jax.eval_shape(set_up_and_call, jax.ShapeDtypeStruct(noise.shape, noise.dtype))
    assert {each.dtype.name for each in jax.tree.leaves(results)} - {"int32"} == {"float32"}


def test_a_program_is_checked_and_timed_like_any_workload(hlotool_cli):
    document = hlotool_cli("bench", "scipy_deblur", "--size", 24, *ONCE, "--format", "json").json
    (result,) = document["workloads"]
    ours = result["contenders"]["hlotool"]
    assert (document["schema_version"], result["devices"], ours["status"]) == (1, 1, "ok")
    assert ours["counted"]["argument_bytes"] == 4 * (24**2 + 21**2)  # the photo and the blur, not the noise
    assert ours["timed"]["compile_ratio"] > 0


def test_a_missing_library_names_the_extra(hlotool_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "exponax", None)
    monkeypatch.delitem(sys.modules, "hlotool.bench.libraries.on_exponax", raising=False)
    ran = hlotool_cli("bench", "exponax_ks", *ONCE)
    assert "exponax_ks is skipped: exponax is not installed; run pip install 'hlotool[libraries]'" in ran.out


def test_a_set_up_too_large_for_the_host_is_refused(hlotool_cli):
    assert_refused(hlotool_cli("bench", "scipy_dct", "--size", 1_000_000, *ONCE), "smaller --size")


def test_the_group_runs_only_when_named_and_has_a_mean_of_its_own():
    assert not set(catalog.select([])[0]) & set(catalog.LIBRARIES)
    results = [WorkloadResult(each.name, 16, 1) for each in catalog.select(["core", "libraries"])[0]]
    core = {each.name for each in catalog.CORE}
    means = tables.means(results, lambda result: 4.0 if result.workload in core else 2.0)
    assert means["core"] == Mean(pytest.approx(4), len(core))
    assert means["libraries"] == Mean(pytest.approx(2), len(catalog.LIBRARIES))


@pytest.mark.parametrize(
    ("small", "count", "status"), [(1.0, 100_000, "ok"), (1.01, 100_000, "wrong"), (1.0, 100_001, "wrong")]
)
def test_each_array_of_a_tree_is_checked(small, count, status):
    def tree(small, count):
        return {"large": jnp.float32(1e9), "small": jnp.float32(small), "count": jnp.int32(count)}

    assert judged(Contender(), tree(small, count), tree(1.0, 100_000)).status == status
