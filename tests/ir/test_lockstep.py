"""A permutation that a pass adds must not wait for devices that never come."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from spectral import slab_fft, slab_ifft
from support import P, assert_close, exchange, grid, noise, placed, plan_with, sharded

from hlotool.ir import query
from hlotool.ir.builder import rebuild
from hlotool.ir.emit import emit
from hlotool.ir.graph import Kind, in_every_block
from hlotool.ir.lift import lift
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_plan
from hlotool.xla.compiling.lowered import LoweredCompiler

EVERYONE = P(("z", "y"))


def on_all_devices(body):
    return sharded(body, grid(), EVERYONE, EVERYONE)


def blocks(shape, seed=0):
    return placed(noise((6 * shape[0], *shape[1:]), seed=seed), grid(), EVERYONE)


def run_rewritten(program, rewrite, args, permutations):
    """Counts first, because a permutation in the wrong place would hang."""
    compiler = LoweredCompiler(jax.jit(program).lower(*args))
    with compiler.module.context:
        graph = rewrite(lift(compiler.module))
        module = emit(graph, compiler.module)
    assert graph.has(Kind.PERMUTE)
    written = [query.name_of(operation) for operation in query.nested(module.operation)]
    assert written.count("stablehlo.collective_permute") == permutations
    return compiler.compile(module)(*args)


def test_real_ffts_in_a_branch_that_one_group_takes():
    def body(x, kernel):
        return lax.cond(lax.axis_index("y") == 0, lambda: slab_ifft(slab_fft(x.real) * kernel).real, lambda: x.real)

    program, args = on_all_devices(body), (blocks((5, 12, 14)), blocks((15, 4, 14), 1))
    result = run_rewritten(program, lambda graph: apply_plan(graph, plan_with(simplify=True), Log()), args, 0)
    assert_close(result, jax.jit(program)(*args))


def repeat(trips, step, x):
    return lax.fori_loop(0, trips, lambda index, x: step(x), x)


def when(predicate, step, x):
    return lax.cond(predicate, step, lambda x: x, x)


def with_uneven_steps(step, x):
    return lax.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + s[1], 1 + lax.axis_index("y"), step(s[2])), (0, 1, x))[
        2
    ]


# Each with the permutations that may stay.
CONTROL_FLOW = {
    "fixed trips": (lambda step, x: repeat(2, step, x), 1),
    "branch on a fixed counter": (lambda step, x: lax.fori_loop(0, 3, lambda i, x: when(i > 0, step, x), x), 1),
    "trips that differ": (lambda step, x: repeat(1 + lax.axis_index("y"), step, x), 0),
    "counter whose step comes to differ": (with_uneven_steps, 0),
    "fixed trips in a branch": (lambda step, x: when(lax.axis_index("y") > 0, lambda x: repeat(2, step, x), x), 0),
}


def exchanges_as_shifts(graph):
    def shift(build, node, new):
        return build.permute(new(node.operands[0]), node.groups, (1, 2, 0)) if node.kind is Kind.EXCHANGE else None

    return in_every_block(graph, lambda block: rebuild(block, shift))


def shifted(x):
    return jnp.roll(lax.all_gather(x, "z"), 1, 0)[lax.axis_index("z")]


@pytest.mark.parametrize("case", CONTROL_FLOW)
def test_a_permutation_stays_one_only_where_all_devices_run_it(case):
    (around, permutations), x = CONTROL_FLOW[case], blocks((3, 5))
    result = run_rewritten(on_all_devices(lambda x: around(exchange, x)), exchanges_as_shifts, (x,), permutations)
    assert_close(result, jax.jit(on_all_devices(lambda x: around(shifted, x)))(x), 0)


def test_a_loop_around_the_manual_computation_is_the_same_for_all():
    args = (blocks((3, 5)), jnp.int32(2))
    result = run_rewritten(lambda x, trips: repeat(trips, on_all_devices(exchange), x), exchanges_as_shifts, args, 1)
    assert_close(result, jax.jit(lambda x, trips: repeat(trips, on_all_devices(shifted), x))(*args), 0)
