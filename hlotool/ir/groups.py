"""Replica groups: which devices take part in an exchange together."""

from dataclasses import dataclass, field

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir.meshes import Mesh

Rows = tuple[tuple[int, ...], ...]
_DEVICE_TO_DEVICE = 1


@dataclass(frozen=True)
class Groups:
    """Rows of device ids, sorted so that equal groups compare equal. A device's place in its row is its peer index."""

    rows: Rows
    across_partitions: bool  # else the ids name replicas
    spelling: ir.Attribute | None = field(default=None, compare=False)  # as the module wrote them

    @property
    def peers(self) -> int:
        return len(self.rows[0])

    def attribute(self) -> ir.Attribute:
        if self.spelling is not None:
            return self.spelling
        return ir.DenseIntElementsAttr.get(np.array(self.rows, np.int64))

    def channel(self) -> dict[str, ir.Attribute]:
        """Only a handle's presence has meaning for a collective. JAX gives them all this one."""
        return {"channel_handle": stablehlo.ChannelHandle.get(1, _DEVICE_TO_DEVICE)} if self.across_partitions else {}

    def times(self, other: "Groups") -> "Groups | None":
        """Groups of both, if these are the columns and the others the rows of grids of devices."""
        row_from = {row[0]: row for row in other.rows}
        grids = [[row_from[device] for device in column] for column in self.rows if row_from.keys() >= set(column)]
        columns = {column for grid in grids for column in zip(*grid, strict=True)}
        rows = {row for grid in grids for row in grid}
        if self.across_partitions != other.across_partitions or (columns, rows) != (set(self.rows), set(other.rows)):
            return None
        return Groups(tuple(sorted(sum(grid, ()) for grid in grids)), self.across_partitions)


def read_groups(attributes: dict[str, ir.Attribute], meshes: dict[str, Mesh]) -> Groups | None:
    """The groups of a collective, or None if they are spelled in a way that is not understood."""
    spelling = attributes["replica_groups"]
    rows: Rows | None = None
    if isinstance(spelling, ir.DenseIntElementsAttr):
        table = np.array(spelling)
        if table.ndim == 2 and table.size and table.min() >= 0:
            rows = tuple(map(tuple, table.tolist()))
    elif stablehlo.ReplicaGroupMeshAxesAttr.isinstance(spelling):
        rows = _along_mesh_axes(stablehlo.ReplicaGroupMeshAxesAttr(spelling), meshes)
    channel = attributes.get("channel_handle")
    across_partitions = channel is not None and stablehlo.ChannelHandle(channel).handle > 0
    return Groups(tuple(sorted(rows)), across_partitions, spelling) if rows else None


def _along_mesh_axes(spelling: ir.Attribute, meshes: dict[str, Mesh]) -> Rows | None:
    if not isinstance(spelling.mesh, ir.FlatSymbolRefAttr) or spelling.mesh.value not in meshes:
        return None
    references = [stablehlo.AxisRefAttr(axis) for axis in spelling.axes]
    if any(reference.sub_axis_info is not None for reference in references):
        return None
    return meshes[spelling.mesh.value].groups([reference.name for reference in references])
