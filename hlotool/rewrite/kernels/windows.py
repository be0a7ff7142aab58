"""Lets a kernel read and write a dynamic slice where it lies, as the trips of a tile loop or a scan do."""

from dataclasses import replace

from hlotool.ir import Kind, Node
from hlotool.kernels.description import Shift
from hlotool.layout import view as views
from hlotool.layout.index_map import AxisMap
from hlotool.rewrite.kernels.drafts import Array, Draft

Bound = tuple[Draft, tuple[Node, ...]]
"""With an operand for each load."""


def reading(bound: Bound, port: int) -> Bound | None:
    """The operand at that port must be a dynamic slice."""
    (draft, operands), window = bound, bound[1][port]
    if (found := _in_whole(draft.loads[port], window, window, draft)) is None:
        return None
    array, scalars = found
    draft = replace(draft, loads=(*draft.loads[:port], array, *draft.loads[port + 1 :], *scalars))
    return _checked(draft, (*operands[:port], window.operands[0], *operands[port + 1 :], *window.operands[1:]))


def writing(bound: Bound, write: Node) -> Bound | None:
    """The kernel's result must be the update. The whole array becomes its last load, which it overwrites."""
    (draft, operands), (whole, update, *starts) = bound, write.operands
    is_read = any(_unviewed(operand) is _unviewed(whole) for operand in operands)
    if is_read or (found := _in_whole(draft.store, write, update, draft)) is None:
        return None
    array, scalars = found
    return _checked(replace(draft, loads=(*draft.loads, *scalars, array), store=array), (*operands, *starts, whole))


def _in_whole(array: Array, op: Node, part: Node, draft: Draft) -> tuple[Array, list[Array]] | None:
    """The array in the op's first operand, and the scalars that say where, which will follow the draft's loads."""
    whole, starts = op.operands[0], op.operands[-len(op.axes) :]
    at = array.at.through(part.shape, whole.shape, [AxisMap(axis) for axis in range(len(part.shape))])
    if at is None or any(start.type.element not in ("i32", "i64") for start in starts):
        return None
    strides = views.strides_of(whole.shape)
    shifts = tuple(
        Shift(number, strides[axis], whole.shape[axis] - part.shape[axis])
        for number, axis in enumerate(op.axes, len(draft.loads))
    )
    return Array(whole.type, at, shifts=shifts), [Array(start.type, at.over_scalar()) for start in starts]


def _checked(draft: Draft, operands: tuple[Node, ...]) -> Bound | None:
    return None if draft.cuts is None else (draft, operands)


def _unviewed(node: Node) -> Node:
    return _unviewed(node.operands[0]) if node.is_view or node.kind is Kind.READ_WINDOW else node
