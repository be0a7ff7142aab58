"""An op on a sharded array, as the rules that keep it local see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hlotool.ir import Builder, New, Node
from hlotool.rewrite.common import Context
from hlotool.rewrite.partition.placement import Placement, Placements


@dataclass(frozen=True)
class Site:
    """An op, and how its first operand is sharded."""

    build: Builder
    node: Node
    new: New
    at: Placement
    placements: Placements
    users: Mapping[Node, list[Node | None]]
    context: Context

    @property
    def is_exact(self) -> bool:
        return self.context.exact

    @property
    def x(self) -> Node:
        return self.node.operands[0]

    @property
    def axis(self) -> int | None:
        """The sharded axis that it acts along, if there is just one."""
        axes = [axis for axis in self.node.axes if self.at.spec[axis]]
        return axes[0] if len(axes) == 1 else None

    def scalars(self, *nodes: Node) -> list[tuple[Node, Placement]]:
        return [(self.new(node), self.at.whole(0)) for node in nodes]


Rule = Callable[[Site], list[Node] | None]
"""Gives the op's results."""
