"""Pushes a change of one digit, such as a shift, a pad or an exchange, through the ops that leave that digit alone."""

from collections.abc import Callable
from dataclasses import dataclass, field

from hlotool.ir import Builder, New, Node, backward, resized
from hlotool.layout import Digit
from hlotool.rewrite.common.ops import Cut


def on_changed_operands(
    build: Builder, cut: Cut, changed: Callable[[Node, Digit], Node], unchanged: New, size: int | None = None
) -> Node:
    """Repeats an op. Operands that lack the digit are `unchanged`. `size` is the digit's new one, if it has any."""
    node, digit = cut
    pairs = zip(node.operands, backward(node, digit) or (), strict=True)
    operands = tuple(changed(operand, inner) if inner else unchanged(operand) for operand, inner in pairs)
    return build.copy(node, operands) if size is None else build.add(resized(node, operands, digit, size))


@dataclass
class Push:
    """Builds the changed value, by changing what it is computed from."""

    build: Builder
    new: New
    passes: Callable[[Node], bool]  # whether an op may be repeated
    absorb: Callable[[Node, Digit], Node | None]  # the changed value, if this op makes the change free
    apply: Callable[[Node, Digit], Node]  # makes the change where it can go no further
    most_ops: int
    size: int | None = None
    visited: dict[Cut, Node] = field(default_factory=dict)

    def __call__(self, node: Node, digit: Digit) -> Node:
        if (cut := (node, digit)) not in self.visited:
            self.visited[cut] = node  # counted at once, to bound the depth
            result = self.absorb(node, digit)
            may_go_on = result is None and len(self.visited) < self.most_ops
            if may_go_on and self.passes(node) and backward(node, digit) is not None:
                result = on_changed_operands(self.build, cut, self, self.new, self.size)
            self.visited[cut] = result or self.apply(node, digit)
        return self.visited[cut]
