import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import pencils
from support import assert_close, check_per_device, exchange, grid, noise, partition_first, placed, plans_on, sharded

import hlotool
from hlotool.ir.graph import Kind

SHAPE = (10, 21, 48)
PLANS = {platform: plans_on(platform, 16 << 10, exact=True)[-1] for platform in ("cpu", "gpu")}
ARITHMETIC = (Kind.FFT, Kind.REDUCE)

REORDERING = {
    "sum of transforms": lambda a, b: jnp.fft.fft(a) + jnp.fft.fft(b),
    "siblings": lambda a, b: (jnp.fft.fft(a), jnp.fft.fft(a * jnp.arange(21.0)[:, None])),
    "transform and its inverse": lambda a, b: jnp.fft.ifft(jnp.fft.fft(a)),
    "sum over the joined axis and another": lambda a, b: exchange(a, "z", 2, 0).sum((0, 1)),
    "inverse transforms": lambda a, b: pencils(a),
}


def arithmetic(graph):
    return [(node.kind, node.name, node.payload) for node in graph.walk() if node.kind in ARITHMETIC]


@pytest.mark.parametrize("platform", PLANS)
@pytest.mark.parametrize("case", REORDERING)
def test_arithmetic_is_kept(case, platform):
    # Bits may differ: XLA orders a reduction by its layout, and its FFT rounds a row by its place in the batch.
    rewritten = check_per_device(REORDERING[case], SHAPE, SHAPE, using=PLANS[platform])
    assert arithmetic(rewritten.after) == arithmetic(rewritten.before)


def test_exchanges_still_cancel_and_carry_nan_infinity_and_negative_zero():
    x = noise((12, 10, 18), "float32")
    x[0, 0, :4] = np.nan, np.inf, -np.inf, -0.0
    program = sharded(lambda x: exchange(jnp.arcsinh(exchange(x, "z", 2, 0)), "z", 0, 2), grid())
    compiled = hlotool.jit(program, exact=True).lower(x := placed(x, grid())).compile()
    assert " all-to-all(" not in compiled.as_text()
    assert np.asarray(compiled(x)).tobytes() == np.asarray(jax.jit(program)(x)).tobytes()


def test_transform_is_distributed_only_if_its_axes_stay_together():
    x = placed(noise((6, 12, 18)), grid())
    rewritten, executable = partition_first(jnp.fft.fft2, x, exact=True)
    assert rewritten.fired("distributed FFT")
    assert_close(executable(x), np.fft.fft2(x))
    assert [node.transform.lengths for node in rewritten.nodes(Kind.FFT)] == [(12, 18)]
    rewritten, _ = partition_first(jnp.fft.fftn, x, exact=True)
    assert rewritten.declined("distributed FFT") == ["transforming the axes one by one would change the rounding"]
