import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, strategies as st
from support import plan_with, rewrite_module

from hlotool.layout.intervals import Intervals


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=12))
def test_they_behave_as_dense_masks(pairs):
    left, right = np.array(pairs).T
    a, b = Intervals.where(left), Intervals.where(right)
    assert ((a | b).ranges, (a & b).ranges) == (
        Intervals.where(left | right).ranges,
        Intervals.where(left & right).ranges,
    )
    assert a.count == left.sum()
    assert [index for start, limit in a.shifted(3).ranges for index in range(start, limit)] == list(
        np.flatnonzero(left) + 3
    )


def test_the_masks_of_a_long_axis_take_no_memory():
    def program(x):
        return jnp.diff(jnp.abs(jnp.fft.ifft(jnp.pad(x, (0, len(x))))))[::2]

    module = jax.jit(program).lower(jax.ShapeDtypeStruct((1 << 26,), "complex64")).compiler_ir()
    tracemalloc.start()
    rewrite_module(module, plan_with(simplify=True))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 23
