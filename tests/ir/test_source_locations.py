import inspect
import re

import jax
import jax.numpy as jnp
import pytest
from support import check_per_device, exchange, grid, noise, partition_first, placed, plan_with, rewrite_module

from hlotool.ir import query
from hlotool.ir.graph import Kind
from hlotool.xla.compiling.lowered import LoweredCompiler


def program(x):
    x = jnp.fft.fft(x)
    x = exchange(x, "z", 2, 1)
    return jnp.fft.ifft(x, axis=1)


def automatic(x):
    return jnp.fft.fftn(x)


def line_of(function, offset):
    return f'"{__file__}":{inspect.getsourcelines(function)[1] + offset}:'


PLANS = [
    plan_with(simplify=True, cache_bytes=16 << 10),
    plan_with(scales_inverse_fft=True, picks_payload_layouts=True),
    plan_with(overlaps_exchanges=True),
]


@pytest.mark.parametrize("plan", PLANS, ids=["tiling", "unscale", "overlap"])
def test_rewritten_ops_keep_the_lines_that_they_came_from(plan):
    rewritten = check_per_device(program, (30, 10, 18), using=plan)
    ffts, exchanges = rewritten.nodes(Kind.FFT), rewritten.nodes(Kind.EXCHANGE)
    assert all(line_of(program, 2) in str(node.location) for node in exchanges)
    assert all(line_of(program, 1 if node.transform.lengths == (18,) else 3) in str(node.location) for node in ffts)
    assert all(query.source_line(node.location) for node in rewritten.after.walk() if node.type.size > 1)


def test_inlined_op_has_the_name_and_line_that_xla_would_give_it():
    compiler = LoweredCompiler(jax.jit(automatic).lower(noise((5, 6))))
    text = compiler.compile(rewrite_module(compiler.module, plan_with())[1]).as_text()
    assert re.findall(r' fft\(.*op_name="([^"]*)" stack_frame_id', text) == ["jit(automatic)/jit(fft)/fft"]


def test_lines_reach_the_compiled_program_through_partitioning():
    rewritten, executable = partition_first(automatic, placed(noise((6, 12, 10)), grid()))
    assert all(line_of(automatic, 1) in str(node.location) for node in rewritten.nodes(Kind.FFT))
    assert __file__ in executable.as_text()
