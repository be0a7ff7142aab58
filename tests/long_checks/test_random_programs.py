"""A quick run of the generator. `python -m checks.random_programs` makes long ones."""

import pytest

from checks import forcing, random_programs, timed_programs
from checks.catch_faults import first_catches
from checks.planted_faults import FAULTS, function_of, planted

FIRING = [0, 3, 4, 6, 9, 10, 11, 12, 13, 15, 16, 18, 19, 20, 21, 22, 24, 27, 28, 30, 31, 34, 36, 37, 38, 39, 41]
FIRING += [42, 43, 44, 45, 46, 47, 48, 49, 51, 52, 54, 55, 57, 58, 60, 61, 63, 64, 65, 66, 74]


@pytest.mark.parametrize("seed", FIRING)
def test_forced_tactics_fire_and_match_jax_jit(seed):
    result = forcing.check(seed)
    assert result.verdict == forcing.MATCHES and result.rewrites, result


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


def test_a_mask_that_a_kernel_multiplies_by_is_caught():
    faults = [fault for fault in FAULTS if fault.module == "common.finite"]
    assert [result.verdict for _, result in first_catches(faults, [15])] == [forcing.WRONG]


def test_planted_faults_are_caught():
    """The common ones. `python -m checks.catch_faults` tries them all."""
    faults = [fault for fault in FAULTS if fault.module.endswith(("axis_order", "payloads", "unscale", "views"))]
    assert {fault for fault, _ in first_catches(faults, [0, 4, 16, 27])} == set(faults)


def test_a_large_program_is_timed_with_the_race_and_without(monkeypatch):
    monkeypatch.setenv("HLOTOOL_DEVICE_CHECK", "0")  # restored afterwards
    monkeypatch.setattr(timed_programs, "_ELEMENTS", 1 << 15)
    monkeypatch.setattr(timed_programs, "_ROUNDS", 5)
    found = timed_programs.timed(15)
    assert not found.alarm and timed_programs.summary([found]).startswith(
        "1 programs that the counts rewrite, 0 alarms"
    )
