"""Helpers that run a program with and without rewrites."""

from dataclasses import dataclass, replace
from math import prod

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from jaxlib.mlir import ir

from checks.forcing import LAYOUT_REWRITES
from hlotool.driver import pipeline
from hlotool.driver.partitioning import partitioned
from hlotool.ir.emit import emit
from hlotool.ir.graph import Graph, Kind
from hlotool.ir.lift import lift
from hlotool.rewrite.common.context import Context, Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_before_partitioning, apply_plan, plans_for
from hlotool.settings import Settings
from hlotool.target import CPU, GPU, Target
from hlotool.xla.compiling.compiler import ModuleCompiler, new_context
from hlotool.xla.compiling.lowered import LoweredCompiler

PENCIL = P("z", "y")
TINY_CACHE = 1024


def grid(z=3, y=2, devices=None):
    devices = jax.devices("cpu") if devices is None else devices
    return Mesh(np.reshape(devices[: z * y], (z, y)), ("z", "y"))


def noise(shape, dtype="complex64", seed=0):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        return (values + 1j * rng.standard_normal(shape)).astype(dtype)
    return (values * (1 if np.dtype(dtype).kind in "fV" else 100)).astype(dtype)


def placed(values, mesh, spec=PENCIL):
    return jax.device_put(values, NamedSharding(mesh, spec))


def shaped(shape, dtype, mesh, spec=PENCIL):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))


def sharded(body, mesh, inputs=PENCIL, outputs=PENCIL):
    return jax.shard_map(body, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def exchange(x, axis="z", split=0, join=0):
    return lax.all_to_all(x, axis, split, join, tiled=True)


def assert_close(actual, expected, tolerance=2e-5, where_finite=False):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert got.shape == wanted.shape
        if tolerance == 0 or wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            got, wanted = (x[np.isfinite(wanted)] if where_finite else x for x in (got, wanted))
            assert np.isfinite(wanted).all()
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(initial=1e-30))


def plan_with(simplify=False, exact=False, **machine):
    """For a machine with these traits. Without `simplify`, the rewrites that remove work are left out."""
    return Plan(Target(**machine), exact, only=None if simplify else LAYOUT_REWRITES)


def plans_on(platform, cache_bytes=None, **settings):
    return plans_for(replace(CPU, cache_bytes=cache_bytes) if platform == "cpu" else GPU, Settings(**settings))


def alone(one_pass, **machine):
    return lambda graph, log: one_pass.apply(graph, Context(Plan(Target(**machine)), log, graph))


@dataclass
class Rewritten:
    before: Graph
    after: Graph
    log: Log

    def nodes(self, kind):
        return [node for node in self.after.walk() if node.kind is kind]

    def count(self, kind):
        return len(self.nodes(kind))

    def fired(self, rewrite):
        return [event.text for event in self.log.fired if event.rewrite == rewrite]

    def declined(self, rewrite):
        return [event.text for event in self.log.declined if event.rewrite == rewrite]

    @property
    def sent(self):
        """Elements that one device hands to exchanges, not counting loop trips."""
        return sum(node.type.size for node in self.nodes(Kind.EXCHANGE))


def check(function, *args, using=None, tolerance=2e-5, where_finite=False):
    """Forces a plan or a pass on a program, runs it, and compares with jax.jit."""
    compiler = LoweredCompiler(jax.jit(function).lower(*args))
    using = using or plan_with()
    with compiler.module.context:
        before, log = lift(compiler.module), Log()
        after = apply_plan(before, using, log) if isinstance(using, Plan) else using(before, log)
        module = emit(after, compiler.module)
    assert_close(compiler.compile(module)(*args), compiler.compile(compiler.module)(*args), tolerance, where_finite)
    return Rewritten(before, after, log)


def check_per_device(body, *shapes, dtype="complex64", mesh=None, **options):
    """Like `check`, for a body whose arguments have these shapes, and differ, on each device."""
    mesh = mesh or grid()
    everyone = P(mesh.axis_names)

    def on_device(*blocks):
        return jax.tree.map(lambda result: result[None], body(*(block[0] for block in blocks)))

    count = prod(mesh.devices.shape)
    args = [placed(noise((count, *shape), dtype, seed), mesh, everyone) for seed, shape in enumerate(shapes)]
    return check(sharded(on_device, mesh, everyone, everyone), *args, **options)


def optimized(function, *args, options=None, **jit_options):
    """What the whole pipeline makes of a program."""
    compiler = LoweredCompiler(jax.jit(function, **jit_options).lower(*args))
    return pipeline.optimize(compiler.module, compiler, options or Settings())


def partition_first(function, *args, using=None, exact=False, **jit_options):
    """Distributes FFTs, partitions and applies a plan, whatever that costs. Gives the rewriting and its executable."""
    compiler = LoweredCompiler(jax.jit(function, **jit_options).lower(*args))
    with compiler.module.context:
        log = Log()
        whole = apply_before_partitioning(lift(compiler.module), Plan(Target(), exact), log, compiler.module)
        distributed = emit(whole, compiler.module)
        per_device = partitioned(distributed, compiler)
        before = lift(per_device)
        after = apply_plan(before, using or Plan(Target(), exact), log)
        module = emit(after, per_device)
    return Rewritten(before, after, log), compiler.compile(module)


def parsed(text):
    return ir.Module.parse(text, new_context())


def rewrite_module(module, plan):
    """Gives the rewriting and the module that it makes."""
    with module.context:
        before, log = lift(module), Log()
        after = apply_plan(before, plan, log)
        return Rewritten(before, after, log), emit(after, module)


def run_module(module, mesh, *args):
    """Each result of a module with no JAX program behind it, as an array with one row for each device."""
    executable = ModuleCompiler(Target.of(mesh.devices.flat)).compile(module)
    return [np.stack(shards) for shards in executable(*args)]


def respelling(*rewrites, **machine):
    """A plan with only these rewrites, or else with all, for a CPU on which every array is worth respelling."""
    traits = {"smallest_respelled_bytes": 1, "longest_short_axis": 8, "product_speedup": 4}
    traits |= {"multiplies_inserted_zeros": True}
    traits |= {"stores_shifts": True, "transposes_for_convolutions": True, "recomputes_broadcasts": True}
    return Plan(Target(**traits | machine), False, only=frozenset(rewrites) or None)
