import jax.numpy as jnp
import pytest
from support import check_per_device, respelling

from hlotool.ir import Kind

NAME = "before broadcast"


def shrunk(body, *shapes):
    return check_per_device(body, *shapes, dtype="float32", using=respelling(NAME))


def test_functions_of_a_mesh_grid_are_computed_on_its_vectors():
    def body(field, x, y, z):
        x, y, z = jnp.meshgrid(x, y, z)
        return field * jnp.exp(-x * x) * jnp.cos(y - 2 * z) / (2 + jnp.sin(z))

    rewritten = shrunk(body, (10, 9, 11), (9,), (10,), (11,))
    sizes = {node.name: node.type.size for node in rewritten.nodes(Kind.POINTWISE)}
    assert [sizes[f"stablehlo.{name}"] for name in ("exponential", "cosine", "sine")] == [9, 110, 11]
    assert sum(node.name.endswith("optimization_barrier") for node in rewritten.after.walk()) == 3


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        (lambda f, x: f * (jnp.broadcast_to(x, f.shape) ** 2 + 1), 12),
        (lambda f, x: jnp.exp(jnp.broadcast_to(x, f.shape) * f), 12),
        (lambda f, x: f * jnp.exp(jnp.broadcast_to(x, f.shape)), 3),
    ],
    ids=["cheap", "it varies everywhere", "few repeats"],
)
def test_near_misses(body, rows):
    assert not shrunk(body, (rows, 10), (10,)).fired(NAME)
