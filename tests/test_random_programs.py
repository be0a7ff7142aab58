"""A quick run of the generator. `python -m checks.random_programs` makes long ones."""

import pytest

from checks import forcing, random_programs


@pytest.mark.parametrize("seed", range(80))
def test_forced_tactics_match_jax_jit(seed):
    result = forcing.check(seed)
    assert not result.is_fault, result.detail


def test_the_runner_counts_what_other_processes_find():
    results = random_programs.run(range(3))
    assert results == [forcing.check(seed) for seed in range(3)]
    assert "3 programs" in random_programs.summary(results)
