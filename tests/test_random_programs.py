import os

import pytest
from random_programs import Program
from support import TINY_CACHE, check_per_device

from hlotool.rewrite.plan import Plan

PLANS = [
    Plan(cache_bytes=TINY_CACHE),
    Plan(unscale=True, flat_payloads=True),
    Plan(cache_bytes=2 * TINY_CACHE, unscale=True),
]
SEEDS = range(*map(int, os.environ.get("HLOTOOL_TEST_SEEDS", "0:45").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_forced_tactics_match_jax_jit(seed):
    program = Program(seed)
    check_per_device(program, program.shape, program.shape, using=PLANS[seed % len(PLANS)], tolerance=1e-4)
