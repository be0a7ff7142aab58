"""A quick run of the generator. `python -m checks.random_programs` makes long ones."""

import jax
import pytest

from checks import forcing, random_programs
from checks.catch_faults import first_catches
from checks.planted_faults import FAULTS, function_of, planted


@pytest.mark.parametrize("seed", range(80))
def test_forced_tactics_match_jax_jit(seed):
    if seed == 71 and jax.__version_info__ < (0, 11):
        pytest.skip("jax.jit itself aborts on it, where its simplifier meets the reversal of a scatter")
    result = forcing.check(seed)
    assert not result.is_fault, result.detail


def test_the_runner_counts_what_other_processes_find():
    results = random_programs.run(range(3))
    assert results == [forcing.check(seed) for seed in range(3)]
    assert "3 programs" in random_programs.summary(results)


@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_a_planted_fault_still_fits_its_pass(fault):
    function = function_of(fault)
    own = function.__code__
    with planted(fault):
        assert function.__code__ is not own
    assert function.__code__ is own


def test_planted_faults_are_caught():
    """The common ones. `python -m checks.catch_faults` tries them all."""
    faults = [fault for fault in FAULTS if fault.module.endswith(("axis_order", "payloads", "unscale", "views"))]
    assert {fault for fault, _ in first_catches(faults, range(40))} == set(faults)
