"""The groups `steps` and `stencils`, and Devito beside them."""

import jax
import numpy as np
import pytest
from cli_support import hlotool_cli  # noqa: F401

from hlotool.bench.measuring import arrays
from hlotool.bench.measuring.isolation import ChildFailed
from hlotool.bench.peers import devito_peer
from hlotool.bench.workloads import catalog

ONCE = ("--target", "cpu", "--size", 10, "--runs", 1, "--brief")
SOLVERS = pytest.mark.parametrize("workload", [*catalog.STEPS, *catalog.STENCILS[::2]], ids=lambda each: each.name)


@SOLVERS
def test_each_stays_finite_and_in_single_precision_at_an_odd_size(workload):
    job = workload.job(11, "cpu", jax.devices("cpu"))
    inputs = arrays.random_inputs(job, job.shapes)
    results = jax.tree.leaves(jax.jit(job.function)(*inputs))
    for result in map(np.asarray, results):
        assert result.dtype in (np.float32, np.complex64) and np.isfinite(result).all() and result.any()
    if workload in catalog.STENCILS:
        assert [x.shape for x in results] == [x.shape for x in inputs[: workload.fields]]


def test_stencils_have_states_inside_the_cache_and_far_beyond_it():
    for solver in catalog.STENCILS:
        state = sum(4 * np.prod(each.shape) for each in solver.arguments(solver.cpu_size, "cpu")[: solver.fields])
        assert state <= 1 << 19 if solver.name.endswith("small") else state >= 1 << 27


def test_a_stencil_is_timed_beside_a_copy_and_a_failure_of_devito_fails_nothing(hlotool_cli, monkeypatch):
    def crash(*_, **__):
        raise ChildFailed("no compiler")

    monkeypatch.setattr(devito_peer, "takes_part", lambda _: True)
    monkeypatch.setattr(devito_peer, "in_fresh_process", crash)
    ran = hlotool_cli("bench", "reaction_large", *ONCE, "--no-peer", "--chart", "gains.svg")
    assert ran.code == 0 and "Wrote gains.svg" in ran.err
    for part in ("of a copy's speed", "cannot run", "Devito: no compiler", "One CPU device"):
        assert part in ran.out


@pytest.mark.slow
def test_devito_gives_the_same_wave(hlotool_cli):
    pytest.importorskip("devito")
    (result,) = hlotool_cli("bench", "acoustic_large", *ONCE, "--format", "json").json["workloads"]
    assert result["contenders"]["Devito"]["relative_error"] < 1e-5 and result["contenders"]["Devito"]["timed"]
