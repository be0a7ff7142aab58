"""What a fresh process does for `warm_start`. It leaves hlotool's own imports to the timed part."""

import time
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

import hlotool
from hlotool.bench.overheads import transformer
from hlotool.xla.compiling import meter


@dataclass(frozen=True)
class FirstResult:
    seconds: float
    import_seconds: float  # a part of them
    compiles: int
    norm: float  # of the result


def first_result(platform: str, layers: int, options: dict[str, Any] | None) -> FirstResult:
    """With no options it uses jax.jit."""
    function, shapes = transformer.gradient(layers, jax.devices(platform)[:1])
    generator = np.random.default_rng(0)
    arguments = jax.tree.map(
        lambda like: jax.device_put(generator.standard_normal(like.shape, np.float32) / 8, like.sharding), shapes
    )
    jax.block_until_ready(arguments)
    with meter.compilations() as compiles:
        start = time.perf_counter()
        jit = jax.jit if options is None else hlotool.jit
        imported = time.perf_counter()
        result = jax.block_until_ready(jit(function, **(options or {}))(*arguments))
        end = time.perf_counter()
    norm = np.linalg.norm([np.linalg.norm(np.asarray(leaf)) for leaf in jax.tree.leaves(result)])
    return FirstResult(end - start, imported - start, len(compiles), float(norm))
