import os

import pytest
from random_programs import Program
from support import TINY_CACHE, check_per_device

from hlotool.rewrite import fuse_reductions, hoist, unroll
from hlotool.rewrite.plan import Plan

PLANS = [
    Plan(simplify=True, cache_bytes=TINY_CACHE, fuse_sums=True),
    Plan(simplify=True, merged_bytes=1 << 20, unscale=True, flat_payloads=True),
    Plan(cache_bytes=2 * TINY_CACHE, unscale=True),
    Plan(simplify=True, overlap=True, flat_payloads=True, fuse_sums=True),
    Plan(exact=True, simplify=True, merged_bytes=1 << 20, cache_bytes=TINY_CACHE),
]
SEEDS = range(*map(int, os.environ.get("HLOTOOL_TEST_SEEDS", "0:35").split(":")))


@pytest.fixture(autouse=True)
def small_arrays_count(monkeypatch):
    monkeypatch.setattr(fuse_reductions, "SMALLEST_BYTES", 256)
    for module in (hoist, unroll):
        monkeypatch.setattr(module, "_SMALLEST_BYTES", 256)


@pytest.mark.parametrize("seed", SEEDS)
def test_forced_tactics_match_jax_jit(seed):
    program = Program(seed)
    check_per_device(program, program.shape, program.shape, using=PLANS[seed % len(PLANS)], tolerance=1e-4)
