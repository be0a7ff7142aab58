import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support import check_per_device, exchange, grid, optimized, plan_with, shaped

from hlotool.ir.graph import Kind

SHARING = plan_with(shared_pack_peers=8)


def transform(x):
    return jnp.fft.fft(exchange(jnp.fft.fft(x), "z", 2, 0))


def test_each_of_many_peers_is_packed_by_index():
    result = check_per_device(transform, (3, 5, 16), mesh=grid(8, 1), using=SHARING)
    assert result.count(Kind.READ_WINDOW) == 8


def test_it_holds_inside_a_loop_and_over_two_mesh_axes():
    def body(x):
        return lax.fori_loop(0, 3, lambda _, x: exchange(x * 2, ("y", "z"), 1, 1), x)

    assert check_per_device(body, (3, 24), mesh=grid(4, 2), using=SHARING).count(Kind.READ_WINDOW) == 8


def test_few_peers_keep_their_own_kernels():
    assert check_per_device(transform, (3, 5, 12), using=SHARING).count(Kind.READ_WINDOW) == 0


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="older XLA drops the barriers before it fuses")
def test_xla_keeps_the_index_out_of_the_kernels():
    x = shaped((16, 24, 40), "complex64", grid(8, 1), jax.P("z"))
    text = optimized(jnp.fft.fftn, x).chosen.text
    assert len(re.findall(r"= s32\[\] parameter\(", text)) >= 8
