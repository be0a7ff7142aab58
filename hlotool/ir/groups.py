"""Replica groups: which devices take part in an exchange together."""

from dataclasses import dataclass, field

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy, stablehlo

from hlotool.ir import query


@dataclass(frozen=True)
class Groups:
    """Rows of device ids. A device's place in its row is its peer index."""

    rows: tuple[tuple[int, ...], ...]
    across_partitions: bool  # else the ids name replicas
    spelling: ir.Attribute | None = field(default=None, compare=False)  # as the module wrote them

    @property
    def peers(self) -> int:
        return len(self.rows[0])

    def attribute(self) -> ir.Attribute:
        if self.spelling is not None:
            return self.spelling
        return ir.DenseIntElementsAttr.get(np.array(self.rows, np.int64))


def read_groups(attributes: dict[str, ir.Attribute], meshes: dict[str, ir.OpView]) -> Groups | None:
    """The groups of a collective, or None if they are spelled in a way that is not understood."""
    spelling = attributes["replica_groups"]
    if isinstance(spelling, ir.DenseIntElementsAttr):
        table = np.array(spelling)
    elif stablehlo.ReplicaGroupMeshAxesAttr.isinstance(spelling):
        table = _along_mesh_axes(stablehlo.ReplicaGroupMeshAxesAttr(spelling), meshes)
    else:
        return None
    if table.ndim != 2 or not table.size or table.min() < 0:
        return None
    channel = attributes.get("channel_handle")
    across_partitions = channel is not None and stablehlo.ChannelHandle(channel).handle > 0
    return Groups(tuple(map(tuple, table.tolist())), across_partitions, spelling)


def _along_mesh_axes(spelling: ir.Attribute, meshes: dict[str, ir.OpView]) -> np.ndarray:
    unreadable = np.zeros(0, np.int64)
    if not isinstance(spelling.mesh, ir.FlatSymbolRefAttr) or spelling.mesh.value not in meshes:
        return unreadable
    mesh = meshes[spelling.mesh.value]
    sizes = query.mesh_axes(mesh)
    references = [stablehlo.AxisRefAttr(axis) for axis in spelling.axes]
    if any(reference.sub_axis_info is not None for reference in references):
        return unreadable
    ids = list(sdy.MeshAttr(mesh.attributes["mesh"]).device_ids) or range(query.mesh_size(mesh))
    along = [list(sizes).index(reference.name) for reference in references]
    across = [axis for axis in range(len(sizes)) if axis not in along]
    grid = np.reshape(ids, list(sizes.values())).transpose(across + along)
    return grid.reshape(int(np.prod(grid.shape[: len(across)])), -1)
