"""A quick run of random grid solvers. `python -m checks.stencil_programs` makes long ones."""

import pytest

from checks import forcing, stencil_programs
from checks.planted_faults import STENCIL_FAULTS, planted


def result_of(seed):
    return [*stencil_programs.stages(seed)][-1]


@pytest.mark.parametrize("seed", [3, 4, 5, 7, 8, 9, 10, 13, 14, 16])
def test_kernels_are_generated_and_match_jax_jit(seed):
    result = result_of(seed)
    assert result.verdict == forcing.MATCHES and result.rewrites, result


@pytest.mark.parametrize(("fault", "seed"), list(zip(STENCIL_FAULTS, [3, 39], strict=True)), ids=str)
def test_planted_faults_are_caught(fault, seed):
    with planted(fault):
        assert result_of(seed).verdict == forcing.WRONG
