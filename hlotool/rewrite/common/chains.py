"""Chains: ops that each carry one array on to the next, such as views, products with a scalar, and FFTs."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from hlotool.ir import Builder, Kind, New, Node, forward
from hlotool.layout import Digit, digits
from hlotool.rewrite.common.scaling import Scale, as_scaled

Users = Mapping[Node, list[Node | None]]


def main_operand(node: Node) -> Node:
    """The array that a scalar multiplies, or else the first operand."""
    return scaled[0] if (scaled := as_scaled(node)) else node.operands[0]


def is_view_or_scale(node: Node) -> bool:
    return node.is_view or as_scaled(node) is not None


def chain_before(value: Node, follows: Callable[[Node], object]) -> tuple[Node, list[Node]]:
    """The longest chain that ends in a value, in program order, with the array that it starts from."""
    ops: list[Node] = []
    while follows(value):
        ops.append(value)
        value = main_operand(value)
    return value, ops[::-1]


def chain_after(value: Node, users: Users, follows: Callable[[Node], object]) -> list[Node]:
    """The longest chain from a value in which each op is the only consumer of the one before."""
    ops = []
    while len(users[value]) == 1 and (user := users[value][0]) and follows(user) and main_operand(user) is value:
        ops.append(value := user)
    return ops


def views_after(value: Node, users: Users) -> list[Node]:
    return chain_after(value, users, lambda node: node.is_view)


def scales_in(ops: Iterable[Node]) -> tuple[Scale, ...]:
    return tuple(scaled[1] for scaled in map(as_scaled, ops) if scaled)


def followed(ops: Iterable[Node], digit: Digit) -> list[Digit]:
    """The digit before the chain, and after each op for as long as they leave it alone."""
    places = [digit]
    for op in ops:
        if (moved := places[-1] if as_scaled(op) else forward(op, 0, places[-1])) is None:
            break
        places.append(moved)
    return places


def digit_after(ops: Sequence[Node], digit: Digit) -> Digit | None:
    places = followed(ops, digit)
    return places[-1] if len(places) > len(ops) else None


def digits_before(views: list[Node], after: list[Digit]) -> list[Digit] | None:
    """The digits of a chain's operand that become these digits of its result."""
    for view in reversed(views):
        before: list[Digit] = []
        for digit in after:
            if view.kind is Kind.TRANSPOSE:
                before.append(digit.on(view.axes[digit.axis]))
            elif (parts := digits.split_by_reshape(digit, view.shape, view.operands[0].shape)) is not None:
                before += parts
            else:
                return None
        after = before
    return after


def replayed(build: Builder, steps: Iterable[Node | Scale], x: Node, new: New) -> Node:
    """The chain, applied to another array."""
    for step in steps:
        if isinstance(step, Node) and (scaled := as_scaled(step)):
            step = scaled[1]
        x = step.apply(build, x, new) if isinstance(step, Scale) else build.copy(step, [x])
    return x
