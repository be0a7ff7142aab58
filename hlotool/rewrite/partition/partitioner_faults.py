"""Detects programs that would hit a known bug in XLA's partitioner once their FFTs are distributed.

After a gathered FFT the data is replicated, so `jax.jit` never partitions the ops that consume it. After a distributed
FFT it is sharded, and those ops reach partitioner code that they otherwise skip.
"""

from collections.abc import Iterator
from itertools import combinations

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from hlotool.ir import Graph, query
from hlotool.ir.emit import emit
from hlotool.ir.meshes import Spec, meshes_of, propagate_shardings, read_sharding
from hlotool.xla.hlo.defects import PARTITIONS_SCATTERS


def fault_in(graph: Graph, module: ir.Module) -> str | None:
    """`graph` is the module with its FFTs distributed."""
    op_names = map(query.name_of, query.nested(module.operation))
    if not PARTITIONS_SCATTERS and "stablehlo.scatter" in op_names:
        return "this XLA can misplace an update such as x.at[0, 0].set(y) in a sharded array. JAX 0.12.1 does not"
    return regrouping_fault(graph, module)


def regrouping_fault(graph: Graph, module: ir.Module) -> str | None:
    if _regroups_unequal_axes(graph, module):
        return "XLA can abort on regrouping mesh axes whose sizes do not divide each other"
    return None


def _regroups_unequal_axes(graph: Graph, module: ir.Module) -> bool:
    """Whether mesh axes such as 3 and 2 share an array's axis in one place, and are used otherwise elsewhere."""
    pairs = [
        {first, second}
        for mesh in meshes_of(module).values()
        for (first, a), (second, b) in combinations(mesh.sizes.items(), 2)
        if max(a, b) % min(a, b)
    ]
    if not pairs:
        return False
    propagate_shardings(propagated := emit(graph, module))
    meshes = meshes_of(propagated)
    specs = {read and read[1] for read in (read_sharding(sharding, meshes) for sharding in _shardings(propagated))}
    for pair in pairs:
        uses = {spec and _use(spec, pair) for spec in specs} - {()}
        if len(uses) > 1 and any(len(names) > 1 for use in uses for names in use or ()):
            return True
    return False


def _use(spec: Spec, pair: set[str]) -> Spec:
    """The groups of mesh axes that hold either of the pair, whichever axes of the array they lie on."""
    return tuple(sorted(filter(None, (tuple(name for name in names if name in pair) for names in spec))))


def _shardings(module: ir.Module) -> Iterator[ir.Attribute]:
    pending = [attribute for op in query.nested(module.operation) for attribute in query.attributes_of(op).values()]
    for attribute in pending:
        if isinstance(attribute, ir.ArrayAttr):
            pending += attribute
        elif isinstance(attribute, ir.DictAttr):
            pending += (entry.attr for entry in attribute)
        elif sdy.TensorShardingPerValueAttr.isinstance(attribute):
            yield from sdy.TensorShardingPerValueAttr(attribute).shardings
        elif sdy.TensorShardingAttr.isinstance(attribute):
            yield attribute
