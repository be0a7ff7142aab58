"""The gradient of a deep, narrow transformer: many ops, and little arithmetic."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

from hlotool.bench.workloads.pencils import ROWS
from hlotool.bench.workloads.programs import attention

_BATCH, _TOKENS, _WIDTH, _HEADS = 2, 32, 64, 8
_SEQUENCE = P(None, ROWS)
_MATRICES = dict.fromkeys(("query", "key", "value", "output"), (_WIDTH, _WIDTH)) | {
    "widen": (_WIDTH, 4 * _WIDTH),
    "narrow": (4 * _WIDTH, _WIDTH),
}

Affine = tuple[jax.Array, jax.Array]
Layer = dict[str, Affine]


def gradient(layers: int, devices: Sequence[Any]) -> tuple[Callable[..., Any], Any]:
    """The function, and the shapes of its arguments. On several devices, attention exchanges tokens for heads."""
    mesh = Mesh(np.array(devices), (ROWS,))

    def shaped(shape: tuple[int, ...], spec: P) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, np.float32, sharding=NamedSharding(mesh, spec))

    shapes = _MATRICES | dict.fromkeys(("attention_norm", "feed_norm"), (_WIDTH,))
    weights = [
        {name: (shaped(shape, P()), shaped(shape[-1:], P())) for name, shape in shapes.items()} for _ in range(layers)
    ]
    model: Callable[..., jax.Array] = partial(_model, attention)
    if len(devices) > 1:
        model = partial(_model, _exchanged_attention)
        model = jax.shard_map(model, mesh=mesh, in_specs=(P(), _SEQUENCE), out_specs=_SEQUENCE, check_vma=False)

    def loss(weights: list[Layer], tokens: jax.Array) -> jax.Array:
        return jnp.mean(model(weights, tokens) ** 2)

    return jax.grad(loss), (weights, shaped((_BATCH, _TOKENS, _WIDTH), _SEQUENCE))


def _model(attend: Callable[..., jax.Array], weights: list[Layer], x: jax.Array) -> jax.Array:
    for layer in weights:
        normal = _normalized(x, layer["attention_norm"])
        heads = [_dense(normal, layer[name]).reshape(*x.shape[:2], _HEADS, -1) for name in ("query", "key", "value")]
        x = x + _dense(attend(*heads).reshape(x.shape), layer["output"])
        hidden = jax.nn.gelu(_dense(_normalized(x, layer["feed_norm"]), layer["widen"]))
        x = x + _dense(hidden, layer["narrow"])
    return x


def _exchanged_attention(*heads: jax.Array) -> jax.Array:
    attended = attention(*(lax.all_to_all(each, ROWS, split_axis=2, concat_axis=1, tiled=True) for each in heads))
    return lax.all_to_all(attended, ROWS, split_axis=1, concat_axis=2, tiled=True)


def _dense(x: jax.Array, weights: Affine) -> jax.Array:
    return x @ weights[0] + weights[1]


def _normalized(x: jax.Array, weights: Affine) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred / jnp.sqrt(jnp.mean(centred**2, -1, keepdims=True) + 1e-5) * weights[0] + weights[1]
