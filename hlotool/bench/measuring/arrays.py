"""Seeded inputs, and the check of results. Both go shard by shard."""

from collections.abc import Sequence

import jax
import numpy as np

from hlotool.bench.workloads.workload import Argument, Job
from hlotool.driver.verification import deviation

TOLERANCES = {"bfloat16": 2e-2, "float32": 1e-4, "complex64": 1e-4, "float64": 1e-11, "complex128": 1e-11}


def random_inputs(job: Job, shapes: Sequence[jax.ShapeDtypeStruct]) -> list[jax.Array]:
    return [_input(shape, job.arguments[seed], seed) for seed, shape in enumerate(shapes)]


def _input(like: jax.ShapeDtypeStruct, argument: Argument, seed: int) -> jax.Array:
    if argument.values is not None:
        return jax.device_put(argument.values, like.sharding)
    return _random(like, argument.scale, seed)


def _random(like: jax.ShapeDtypeStruct, scale: float, seed: int) -> jax.Array:
    def shard(index: tuple[slice, ...] | None) -> np.ndarray:
        generator = np.random.default_rng([seed, *(part.start or 0 for part in index or ())])
        parts = 2 if like.dtype.kind == "c" else 1
        values = generator.standard_normal((*like.sharding.shard_shape(like.shape), parts), np.float32)
        values *= scale
        return (values.view(np.complex64) if parts == 2 else values)[..., 0].astype(like.dtype, copy=False)

    return jax.make_array_from_callback(like.shape, like.sharding, shard)


def relative_error(actual: jax.Array, expected: jax.Array) -> float:
    """In the 2-norm. It is infinite for another shape or type, or for a value that is not finite."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    shards = {shard.device: shard.data for shard in jax.device_put(actual, expected.sharding).addressable_shards}
    pairs = [(np.asarray(shard.data), np.asarray(shards[shard.device])) for shard in expected.addressable_shards]
    found = deviation.between_blocks([wanted for wanted, _ in pairs], [got for _, got in pairs])
    return found.in_two_norm if found.finite == sum(wanted.size for wanted, _ in pairs) else np.inf
