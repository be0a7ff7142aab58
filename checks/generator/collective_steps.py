"""Exchanges, other collectives, and changes of sharding."""

import random
from math import prod

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from checks.generator import array_steps
from checks.generator.array_steps import combine, iota, pointwise, reverse, vector
from checks.generator.draw import Draw, MeshAxes, divided, is_integer, listed, same


def exchanged(x: Array, name: MeshAxes, split: int, join: int) -> Array:
    return lax.all_to_all(x, name, split, join, tiled=True)


def route(draw: Draw, x: Array) -> tuple[MeshAxes, int, int] | None:
    if not draw.peers:
        return None
    name = draw.mesh_axes()
    divisible = [axis for axis, size in enumerate(x.shape) if size % draw.peers[name] == 0]
    return (name, draw.rng.choice(divisible), draw.axis(x)) if divisible else None


def random_spec(rng: random.Random, mesh: Mesh, rank: int) -> list[tuple[str, ...]]:
    places = {name: rng.randrange(-(rng.random() < 0.2), rank) for name in mesh.axis_names}
    names = rng.sample(mesh.axis_names, len(places))
    return [tuple(name for name in names if places[name] == axis) for axis in range(rank)]


@listed(7, any_type=True)
def exchange(draw: Draw, x: Array) -> Array | None:
    if draw.mesh is not None:
        spec = random_spec(draw.rng, draw.mesh, x.ndim)
        if x.shape[-1] % prod(draw.mesh.shape[name] for name in spec[-1]):
            return None  # XLA's partitioner aborts on an FFT along that axis
        return lax.with_sharding_constraint(x, NamedSharding(draw.mesh, PartitionSpec(*spec)))
    chosen = route(draw, x)
    return exchanged(x, *chosen) if chosen else None


@listed(3, any_type=True, needs_peers=True)
def there_and_back(draw: Draw, x: Array) -> Array | None:
    if not (chosen := route(draw, x)):
        return None
    name, split, join = chosen
    x = exchanged(x, name, split, join)
    inner = draw.one_of(x, pointwise, vector, iota, combine, reverse, array_steps.along_axis)
    return exchanged(inner, name, join, split) if inner.shape == x.shape else inner


@listed(2, any_type=True, needs_peers=True)
def around_exchange(draw: Draw, x: Array) -> Array | None:
    """Data grows before it is sent, or shrinks after."""
    x = draw.one_of(x, same, same, array_steps.pad, array_steps.broadcast)
    if (sent := exchange(draw, x)) is None:
        return None
    return draw.one_of(sent, same, array_steps.reduce, array_steps.cut, array_steps.dot, exchange)


@listed(2, any_type=True, needs_peers=True)
def uneven(draw: Draw, x: Array) -> Array | None:
    """Pads an axis that the peers do not divide, as the partitioner does."""
    if not (chosen := route(draw, x)) or chosen[1] == chosen[2]:
        return None
    name, split, join = chosen
    x = exchanged(x, name, split, join)
    x = draw.one_of(lax.slice_in_dim(x, 0, x.shape[join] - 1, axis=join), vector, iota)
    return exchanged(jnp.pad(x, [(0, int(axis == join)) for axis in range(x.ndim)]), name, join, split)


@listed(2, any_type=True, needs_peers=True)
def side_by_side(draw: Draw, x: Array) -> Array | None:
    """Independent exchanges among the same devices."""
    if not (chosen := route(draw, x)):
        return None
    first, second = (exchanged(value, *chosen) for value in (x, draw.one_of(x, vector, iota, reverse)))
    if is_integer(x) and draw.chance(0.5):
        flags = exchanged(x % 3 == 0, *chosen)
        return jnp.where(draw.rng.choice([flags & (first > 9), flags | (first > 9), ~flags]), first, second)
    return jnp.concatenate([first, draw.one_of(second, vector, iota)], draw.axis(first))


@listed(1, any_type=True, needs_peers=True)
def in_subgroups(draw: Draw, x: Array) -> Array | None:
    """Peers that no mesh axis describes, in any order."""
    name = draw.mesh_axes()
    count, split = draw.peers[name], draw.axis(x)
    sizes = [size for size in range(2, count + 1) if count % size == 0 and x.shape[split] % size == 0]
    if not sizes:
        return None
    size, order = draw.rng.choice(sizes), draw.rng.sample(range(count), count)
    groups = [order[start : start + size] for start in range(0, count, size)]
    return lax.all_to_all(x, name, split, draw.axis(x), axis_index_groups=groups, tiled=True)


@listed(2, any_type=True, needs_peers=True)
def other_collective(draw: Draw, x: Array) -> Array:
    name, axis = draw.mesh_axes(), draw.axis(x)
    count, in_mesh_order = draw.peers[name], tuple(axis for axis in "zyx" if axis in name)
    forms = [
        lambda: x + divided(lax.psum(x, name), count),
        lambda: x + lax.pmax(x.real, name),
        lambda: lax.all_gather(x, name, axis=axis, tiled=True),
        lambda: lax.ppermute(x, in_mesh_order, list(enumerate(draw.rng.sample(range(count), count)))),
    ]
    if x.shape[axis] % count == 0:
        forms.append(lambda: lax.psum_scatter(x, name, scatter_dimension=axis, tiled=True))
    return draw.rng.choice(forms)()
