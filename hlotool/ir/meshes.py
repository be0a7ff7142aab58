"""Shardy's meshes and shardings, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import sdy

from hlotool.ir import query
from hlotool.layout.decomposition import Spec


@dataclass(frozen=True)
class Mesh:
    name: str
    sizes: dict[str, int]
    devices: np.ndarray  # ids, in the mesh's shape

    def count(self, axes: Sequence[str]) -> int:
        return prod(self.sizes[axis] for axis in axes)

    def groups(self, axes: Sequence[str]) -> tuple[tuple[int, ...], ...]:
        along = [list(self.sizes).index(axis) for axis in axes]
        across = [axis for axis in range(len(self.sizes)) if axis not in along]
        rows = self.devices.transpose(across + along).reshape(-1, self.count(axes))
        return tuple(sorted(map(tuple, rows.tolist())))

    def spec_of(self, tiles: np.ndarray, rank: int) -> Spec | None:
        """The spec under which each device holds the tile that `tiles[device]` names, if there is one."""
        coordinates = dict(zip(self.sizes, np.indices(self.devices.shape), strict=True))
        spec = []
        for axis in range(tiles.shape[1]):
            held = tiles[self.devices, axis]
            steps = {name: held[at == 1].flat[0] for name, at in coordinates.items() if self.sizes[name] > 1}
            names = sorted((name for name in steps if steps[name]), key=lambda name: -steps[name])
            expected = np.zeros_like(held)
            for name in names:
                expected = expected * self.sizes[name] + coordinates[name]
            if (expected != held).any():
                return None
            spec.append(tuple(names))
        return tuple(spec) or ((),) * rank

    def manual_attributes(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> dict[str, ir.Attribute]:
        """The attributes of a computation that is manual over every axis."""
        return {
            "in_shardings": sdy.TensorShardingPerValueAttr.get([self._sharding(spec) for spec in inputs]),
            "out_shardings": sdy.TensorShardingPerValueAttr.get([self._sharding(spec) for spec in outputs]),
            "manual_axes": sdy.ManualAxesAttr.get([ir.StringAttr.get(name) for name in self.sizes]),
        }

    def _sharding(self, spec: Spec) -> ir.Attribute:
        axes = [sdy.DimensionShardingAttr.get([sdy.AxisRefAttr.get(name) for name in names], True) for names in spec]
        return sdy.TensorShardingAttr.get(self.name, axes)


def meshes_of(module: ir.Module) -> dict[str, Mesh]:
    meshes = {}
    for name, operation in query.symbols(module, "sdy.mesh").items():
        if sizes := query.mesh_axes(operation):
            ids = list(sdy.MeshAttr(operation.attributes["mesh"]).device_ids) or range(prod(sizes.values()))
            meshes[name] = Mesh(name, sizes, np.reshape(ids, list(sizes.values())))
    return meshes


def propagate_shardings(module: ir.Module) -> None:
    """Gives every op of the module the sharding that XLA would give it."""
    passmanager.PassManager.parse("builtin.module(sdy-propagation-pipeline)").run(module.operation)


def read_sharding(attribute: ir.Attribute, meshes: dict[str, Mesh]) -> tuple[Mesh, Spec] | None:
    """None for an inline mesh, or for part of a mesh axis. Mesh axes of size 1 are left out."""
    sharding = sdy.TensorShardingAttr(attribute)
    reference = sharding.mesh_or_ref
    if not isinstance(reference, ir.FlatSymbolRefAttr) or reference.value not in meshes:
        return None
    mesh = meshes[reference.value]
    axes = [
        [sdy.AxisRefAttr(axis) for axis in sdy.DimensionShardingAttr(dimension).axes]
        for dimension in sharding.dimension_shardings
    ]
    if any(axis.sub_axis_info is not None for names in axes for axis in names):
        return None
    return mesh, tuple(tuple(axis.name for axis in names if mesh.sizes[axis.name] > 1) for names in axes)
