"""Random programs of stencils, scans, windows and loops on sharded arrays: `python -m checks.sharded_programs 0 500`.

Each is rewritten whatever its size, and compared with `jax.jit` on one device, since XLA's partitioner has faults too.
"""

import multiprocessing
import os
import random
import sys
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from math import lcm, prod
from typing import Any

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import signal
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from checks.forcing import FAILED, XLA_FAILS, verify_result
from hlotool.driver import cost, source
from hlotool.driver.cost import Candidate
from hlotool.errors import Declined
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.pass_type import watching
from hlotool.rewrite.partition.pad_blocks import pad_blocks
from hlotool.rewrite.passes import apply_plan
from hlotool.target import Target
from hlotool.xla.compiling.lowered import LoweredCompiler

Step = Callable[[random.Random, Array, int, Array], Array]
"""Takes an array, an axis and a traced index, and gives an array of the same shape."""

_MESHES = [(8,), (3,), (5,), (4, 2), (2, 2), (3, 2), (2, 2, 2)]
_QUICK_BUILD = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def _along(axis: int, part: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, part)


def _padded(rng: random.Random, x: Array, margins: list[tuple[int, int]], is_odd: bool = False) -> Array:
    mode = rng.choice(["wrap", "wrap", "constant", "reflect", "symmetric", "edge"])
    if mode in ("reflect", "symmetric") and is_odd:
        return jnp.pad(x, margins, mode, reflect_type="odd")
    return jnp.pad(x, margins, mode, **({"constant_values": rng.choice([0, 2])} if mode == "constant" else {}))


def _margins(rng: random.Random, x: Array, widest: int = 3) -> list[tuple[int, int]]:
    """A halo may be wider than a shard."""
    return [(rng.randint(0, min(widest, n - 1)), rng.randint(0, min(widest, n - 1))) for n in x.shape]


def _convolution(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    margins = _margins(rng, x, rng.choice([1, 2, 5]))
    weights = np.random.default_rng(rng.randrange(99)).uniform(-0.3, 0.3, [sum(each) + 1 for each in margins])
    if rng.random() < 0.4:
        return signal.convolve(_padded(rng, x, margins, rng.random() < 0.4), weights, "valid", "direct")
    outer = [each if rng.random() < 0.7 else (0, 0) for each in margins]
    own, stride = np.subtract(margins, outer).tolist(), 2 if x.shape[axis] % 2 == 0 and rng.random() < 0.4 else 1
    strides = [stride if other == axis else 1 for other in range(x.ndim)]
    images, weights = _padded(rng, x, outer)[None, None], weights.astype(x.dtype)[None, None]
    return jnp.repeat(lax.conv_general_dilated(images, weights, strides, own)[0, 0], stride, axis)


def _fluxes(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    padded = jnp.tanh(_padded(rng, x, [(1, 1) if other == axis else (0, 0) for other in range(x.ndim)]))
    return x - jnp.diff(jnp.diff(padded, axis=axis) * padded[_along(axis, slice(1, None))], axis=axis)


def _recurrence(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    def combine(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return a[0] * b[0], b[0] * a[1] + b[1]

    return lax.associative_scan(combine, (jnp.tanh(x), x), rng.random() < 0.3, axis)[1]


def _stencil(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    padded = _padded(rng, x, margins := _margins(rng, x))
    starts = ([rng.randint(0, sum(margin)) for margin in margins] for _ in range(rng.randint(1, 3)))
    return sum((rng.uniform(-1, 1) * lax.slice(padded, at, np.add(at, x.shape)) for at in starts), 0.5 * x)


def _interior(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    length = rng.randint(1, x.shape[axis] - 1)
    here, there, other = (
        _along(axis, slice(at, at + length)) for at in rng.choices(range(x.shape[axis] - length + 1), k=3)
    )
    return getattr(x.at[here], rng.choice(["set", "add", "multiply"]))(jnp.tanh(x[there]) - x[other])


def _ghost_cells(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    return jnp.concatenate(
        [x[_along(axis, slice(-2, -1))], 2 * x[_along(axis, slice(1, -1))], -x[_along(axis, slice(1, 2))]], axis
    )


def _difference(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    return jnp.gradient(x, axis=axis) + jnp.roll(x, rng.randint(-x.shape[axis], x.shape[axis]), axis)


def _scan(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    return rng.choice([lax.cumsum, lax.cumsum, lax.cummax, lax.cummin])(x, axis, reverse=rng.random() < 0.3)


def _window(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    if rng.random() < 0.3:
        return jnp.roll(x, index, axis)
    rows = lax.dynamic_slice_in_dim(x, index * rng.choice([-1, 1, 3]), rng.choice([1, 1, 2]), axis)
    return lax.dynamic_update_slice_in_dim(x, rows + 1, rng.choice([index + 1, 2 * index, 1]), axis)


def _largest(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    values, places = lax.top_k(jnp.round(4 * x), rng.randint(1, 2))
    return x + (values + places).sum(-1, keepdims=True)


def _walk(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    is_recurrent = rng.random() < 0.4

    def trip(carry: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        y = jnp.sin(row[0] + row[1] + index)
        return (jnp.tanh(carry + y), carry) if is_recurrent else (carry + y, 2 * y)

    total, rows = lax.scan(trip, jnp.ones(x.shape[1:]), (x, jnp.arange(len(x))))
    return rows + total


def _repeat(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    seed = rng.random()
    body = lambda y: _stencil(random.Random(seed), y, axis, index)  # noqa: E731
    return lax.cond(index > 2, body, jnp.negative, x) if seed < 0.3 else lax.fori_loop(0, 2, lambda _, y: body(y), x)


def _paint(rng: random.Random, x: Array, axis: int, index: Array) -> Array:
    weights = x.reshape(len(x), -1)[:, 0]
    places = tuple((jnp.arange(len(x)) * 5 + index + (weights > 0)) % (n + 1) for n in x.shape)
    return x.at[places].add(weights, mode="drop").at[places].add(1.0, mode="drop")


_STEPS: list[Step] = [
    _stencil,
    _stencil,
    _interior,
    _ghost_cells,
    _difference,
    _scan,
    _window,
    _largest,
    _walk,
    _repeat,
    _paint,
    _convolution,
    _fluxes,
    _recurrence,
]


def _spec(rng: random.Random, mesh: Mesh, rank: int) -> list[tuple[str, ...]]:
    places = {name: rng.choice([0, *range(rank)]) for name in rng.sample(mesh.axis_names, len(mesh.axis_names))}
    return [tuple(name for name in places if places[name] == axis) for axis in range(rank)]


def localized(
    function: Callable[..., Any],
    *arguments: Any,
    on_compiled: Callable[[], object] = bool,
    without: Collection[str] = (),
) -> tuple[set[str], Any]:
    """The rewrites of whole arrays that fire, and the executable. None if nothing fires, or it would be refused."""
    compiler = LoweredCompiler(jax.jit(function).lower(*arguments), _QUICK_BUILD)
    target = replace(compiler.target, smallest_respelled_bytes=1)
    original = Candidate(compiler.module, compiler.compile(compiler.module), target)
    on_compiled()
    plan = Plan(Target(smallest_respelled_bytes=1), unknown=frozenset(without))
    with compiler.module.context, watching(verify_result):
        written = source.as_written(original)
        try:
            start = source.localized(written, original, plan, {}) if written else None
        except Declined:
            start = None
        if start is None:
            return set(), None
        module = start.emit(apply_plan(start.graph, plan, start.log.fork({})))
    candidate = Candidate(module, compiler.compile(module), target)
    is_safe = not cost.why_unsafe(candidate, original, compiler)
    return {event.rewrite for event in start.log.fired}, candidate.executable if is_safe else None


def check(seed: int, on_compiled: Callable[[], object] = bool, kinds: int | None = None) -> set[str]:
    """Gives the rewrites that fired. Raises if the result differs. `on_compiled` is told when XLA has the original.

    With only the first `kinds` of steps, a seed keeps its program when more are added.
    """
    rng = random.Random(seed)
    sizes, rank = rng.choice(_MESHES), rng.randint(2, 3)
    mesh = Mesh(np.reshape(rng.sample(jax.devices("cpu"), prod(sizes)), sizes), tuple("zyx"[: len(sizes)]))
    spec = _spec(rng, mesh, rank)
    final = spec if rng.random() < 0.8 else _spec(rng, mesh, rank)
    counts = [lcm(*(prod(mesh.shape[name] for name in each[axis]) for each in (spec, final))) for axis in range(rank)]
    shape = [count * rng.choice([n for n in (1, 2, 3, 5, 8) if n * count > 3]) for count in counts]
    is_uneven, is_gradient = rng.random() < 0.15, rng.random() < 0.3

    def steps(x: Array, index: Array) -> Array:
        own = random.Random(f"steps {seed}")
        x = x[1:] if is_uneven else x
        for step in own.choices(_STEPS[:kinds], k=own.randint(1, 3)):
            x = step(own, x, own.choice([0, *range(rank)]), index)
        return jnp.concatenate([x[:1], x]) if is_uneven else x

    plain = jax.grad(lambda x, index: jnp.sin(steps(x, index) / 8).sum()) if is_gradient else steps
    values, index = np.random.default_rng(seed).standard_normal(shape, np.float32), np.int32(rng.randint(0, 9))
    arguments = jax.device_put([values, index], [NamedSharding(mesh, PartitionSpec(*each)) for each in (spec, ())])
    where = NamedSharding(mesh, PartitionSpec(*final))

    def sharded(x: Array, index: Array) -> Array:
        return lax.with_sharding_constraint(plain(x, index), where)

    without = [pad_blocks.name] if rng.random() < 0.25 else []  # which leaves its pads to `halo exchange`
    fired, executable = localized(sharded, *arguments, on_compiled=on_compiled, without=without)
    if executable is None:
        return set()
    wanted = np.asarray(jax.jit(plain, compiler_options=_QUICK_BUILD)(values, index))
    got = np.asarray(executable(*arguments))
    if np.abs(got - wanted).max() > (allowed := 1e-4 * np.abs(wanted).max()):
        wanted = np.asarray(jax.jit(sharded)(*arguments))  # a fault of XLA's partitioner remains in what is left to it
    np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed, err_msg=f"seed {seed}")
    return fired


def _work(seeds: range, seed: Any, is_ours: Any, verdicts: Any) -> None:
    for seed.value in seeds:
        is_ours.value = False
        try:
            verdicts.put(check(seed.value, lambda: setattr(is_ours, "value", True)) or ["nothing fired"])
        except Exception as error:
            print(f"seed {seed.value}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
            verdicts.put([FAILED if is_ours.value else XLA_FAILS])


def _tally(start: int, limit: int) -> Counter[str]:
    """XLA aborts on some programs, so they run in a process that is started again."""
    context, tally = multiprocessing.get_context("spawn"), Counter[str]()
    seed, is_ours, verdicts = context.Value("i"), context.Value("b"), context.SimpleQueue()
    while start < limit:
        worker = context.Process(target=_work, args=(range(start, limit), seed, is_ours, verdicts))
        worker.start()
        while worker.is_alive() or not verdicts.empty():
            worker.join(0.1) if verdicts.empty() else tally.update(verdicts.get())
        if worker.exitcode:
            print(f"seed {seed.value}: XLA aborted on {'the rewritten program' if is_ours.value else 'the original'}")
            tally[FAILED if is_ours.value else XLA_FAILS] += 1
        start = seed.value + 1
    return tally


if __name__ == "__main__":
    print(found := _tally(*map(int, sys.argv[1:])))
    sys.exit(found[FAILED] > 0)
