"""Seeded random programs on whole arrays, which only the partitioner turns into exchanges."""

import os
import random
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_close, noise, partition_first, placed

from hlotool.rewrite.plan import Plan
from hlotool.xla import defects, hlo

MESHES = [(6,), (3, 2), (2, 3), (2, 2, 2), (4, 2), (5, 1)]
PLANS = [
    Plan(simplify=True, cache_bytes=1024),
    Plan(simplify=True, merged_bytes=1 << 20, unscale=True, flat_payloads=True),
    Plan(exact=True, simplify=True, overlap=True),
]
SEEDS = range(*map(int, os.environ.get("HLOTOOL_TEST_SEEDS", "0:9").split(":")))


def random_spec(rng, mesh, rank):
    places = {name: rng.randrange(-(rng.random() < 0.2), rank) for name in mesh.axis_names}
    names = rng.sample(mesh.axis_names, len(places))
    return [tuple(name for name in names if places[name] == axis) for axis in range(rank)]


def random_step(rng, x, reshard):
    axes = rng.sample(range(x.ndim), rng.randint(1, min(3, x.ndim)))
    lengths = [x.shape[axis] for axis in axes]

    def filtered(spectrum):
        return spectrum / (1 + lax.broadcasted_iota("float32", spectrum.shape, rng.randrange(x.ndim)))

    steps = [
        lambda: jnp.fft.fftn(x, axes=axes, norm="ortho"),
        lambda: jnp.fft.ifftn(x, axes=axes),
        lambda: jnp.fft.rfftn(x.real, axes=axes),
        lambda: jnp.fft.irfftn(x, [length + rng.randrange(4) for length in lengths], axes),
        lambda: jnp.fft.irfftn(filtered(jnp.fft.rfftn(x.real, axes=axes)), lengths, axes),
        lambda: jnp.fft.ifftn(filtered(jnp.fft.fftn(x, axes=axes)), axes=axes).real,
        lambda: jnp.fft.ifftn(x, axes=axes) - 2 * jnp.fft.ifftn(filtered(x), axes=axes),
        lambda: x.transpose(rng.sample(range(x.ndim), x.ndim)),
        lambda: jnp.fft.fftshift(x, axes),
        lambda: x - x.mean(axes[0], keepdims=True) / 2,
        lambda: reshard(filtered(reshard(x))),
    ]
    return rng.choice(steps)()


@pytest.mark.parametrize("seed", SEEDS)
def test_matches_one_device(seed):
    rng = random.Random(seed)
    sizes = rng.choice(MESHES)
    mesh = Mesh(np.reshape(rng.sample(jax.devices("cpu"), prod(sizes)), sizes), tuple("zyx"[: len(sizes)]))
    spec = random_spec(rng, mesh, rng.randint(2, 4))
    shards = [prod(mesh.shape[name] for name in names) for names in spec]
    x = noise([count * rng.choice([1, 2, 3] if count > 1 else [3, 5, 6]) for count in shards])

    def program(x, constrain=lax.with_sharding_constraint):
        rng = random.Random(seed)
        for _ in range(rng.randint(1, 4)):
            x = random_step(rng, x, lambda x: constrain(x, NamedSharding(mesh, P(*random_spec(rng, mesh, x.ndim)))))
        return x

    given, plan = placed(x, mesh, P(*spec)), PLANS[seed % len(PLANS)]
    _, executable = partition_first(program, given, using=plan, exact=plan.exact)
    if defects.has_unrunnable_fft(hlo.parse(executable.as_text())):
        pytest.skip("XLA gave a gathered FFT a layout that it cannot run, so the pipeline would not choose this")
    assert_close(executable(given), jax.jit(lambda x: program(x, lambda x, _: x))(x), 1e-4)
