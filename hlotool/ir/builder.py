"""Builds graphs. Equal pure ops are merged, trivial ones are skipped, and unused ones are dropped."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from math import prod

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from numpy.typing import NDArray

from hlotool import background
from hlotool.ir import effects, names
from hlotool.ir.graph import Attributes, Effect, Graph, Kind, Node, Permutation, Transform, Window
from hlotool.ir.groups import Groups
from hlotool.ir.types import ValueType
from hlotool.layout import Digit, Shape, View, digits, view as views


class Builder:
    def __init__(self, location: ir.Location | None = None) -> None:
        self.location = location  # given to new ops
        self._nodes: list[Node] = []
        self._in_span: dict[Hashable, Node] = {}
        self._since_fence: set[Node] = set()

    def add(self, node: Node) -> Node:
        if node.location is None:
            node.location = self.location
        if effects.is_fence(node):
            self._in_span.clear()
            self._since_fence.clear()
        elif effects.is_pure(node) and not node.regions:
            # 0.0 == -0.0, but they are different constants.
            payload = repr(node.payload) if node.kind is Kind.CONSTANT else node.payload
            types = node.type if node.result_types is None else node.result_types
            key = (node.kind, node.operands, types, node.axes, payload, node.name, node.attributes, node.literal)
            known = self._in_span.setdefault(key, node)
            if known in self._since_fence:
                return known
            self._since_fence.add(node)
        self._nodes.append(node)
        return node

    def may_repeat(self, node: Node) -> bool:
        """Whether it is a pure op with no region, and no fence has been added since."""
        return node in self._since_fence

    def copy(self, node: Node, operands: Sequence[Node]) -> Node:
        """A view may also be applied to another element type."""
        if node.kind is Kind.RESHAPE:
            return self.reshape(operands[0], node.shape)
        if node.kind is Kind.TRANSPOSE:
            return self.transpose(operands[0], node.axes)
        return self.add(node.on(tuple(operands)))

    def keep(self, node: Node, operands: tuple[Node, ...]) -> Node:
        """Like `copy`, for a node of the block that is being rebuilt."""
        return self.add(node) if operands == node.operands else self.copy(node, operands)

    def finish(self, parameters: Sequence[Node], results: Sequence[Node], like: Graph | None = None) -> Graph:
        live = set(results)
        kept = []
        for node in reversed(self._nodes):
            if node in live or not effects.is_pure(node):
                live.update(node.operands)
                kept.append(node)
        graph = Graph(tuple(parameters), tuple(reversed(kept)), tuple(results))
        return replace(graph, captures=like.captures, terminator=like.terminator) if like else graph

    def result(self, of: Node, index: int) -> Node:
        assert of.result_types is not None
        return self.add(Node(Kind.RESULT, (of,), of.result_types[index], payload=index))

    def scalar(self, value: complex, element: str) -> Node:
        return self.add(Node(Kind.CONSTANT, (), ValueType((), element), payload=value))

    def full(self, value: complex, like: ValueType) -> Node:
        return self.broadcast(self.scalar(value, like.element), like.shape, ())

    def array(self, values: np.ndarray, element: str) -> Node:
        attributes = (("value", ir.DenseElementsAttr.get(np.ascontiguousarray(values))),)
        return self.add(Node(Kind.CONSTANT, (), ValueType(values.shape, element), attributes=attributes))

    def integers(self, values: NDArray[np.int32]) -> Node:
        return self.array(values, "i32")

    def iota(self, length: int, element: str) -> Node:
        return self.add(Node(Kind.IOTA, (), ValueType((length,), element)))

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        """One size may be -1."""
        shape = [x.type.size // -prod(shape) if size == -1 else size for size in shape]
        if x.shape == tuple(shape):
            return x
        return self.add(Node(Kind.RESHAPE, (x,), x.type.reshaped(tuple(shape))))

    def transpose(self, x: Node, permutation: Sequence[int]) -> Node:
        if list(permutation) == sorted(permutation):
            return x
        shape = tuple(x.shape[axis] for axis in permutation)
        return self.add(Node(Kind.TRANSPOSE, (x,), x.type.reshaped(shape), tuple(permutation)))

    def move_axis(self, x: Node, source: int, destination: int) -> Node:
        permutation = [axis for axis in range(len(x.shape)) if axis != source]
        permutation.insert(destination, source)
        return self.transpose(x, permutation)

    def digit_first(self, x: Node, digit: Digit) -> Node:
        """Makes the digit axis 0."""
        split, axis = digits.isolated(x.shape, digit)
        return self.move_axis(self.reshape(x, split), axis, 0)

    def digit_back(self, x: Node, shape: Shape, digit: Digit) -> Node:
        """Undoes `digit_first` of an array of this shape."""
        _, axis = digits.isolated(shape, digit)
        return self.reshape(self.move_axis(x, 0, axis), shape)

    def view(self, buffer: Node, view: View) -> Node:
        """At most a reshape, a transpose and a reshape."""
        if not view.is_dense:
            shape, permutation = views.as_transpose(view)
            buffer = self.transpose(self.reshape(buffer, shape), permutation)
        return self.reshape(buffer, view.shape)

    def broadcast(self, x: Node, shape: Shape, axes: Sequence[int]) -> Node:
        """Axis i of `x` becomes axis `axes[i]`. Axes of size 1 may grow."""
        kept = [(size, axis) for size, axis in zip(x.shape, axes, strict=True) if size != 1]
        if len(kept) != len(x.shape):
            x = self.reshape(x, [size for size, _ in kept])
        axes = tuple(axis for _, axis in kept)
        if x.type.size == ValueType(shape).size:
            return self.reshape(self.transpose(x, views.inverse_permutation(axes)), shape)
        return self.add(Node(Kind.BROADCAST, (x,), x.type.reshaped(shape), axes))

    def pointwise(self, name: str, *operands: Node, element: str = "", attributes: Attributes = ()) -> Node:
        value_type = ValueType(operands[-1].shape, element or operands[-1].type.element)
        return self.add(Node(Kind.POINTWISE, operands, value_type, name=f"stablehlo.{name}", attributes=attributes))

    def product(self, op: str, x: Node, factor: Node) -> Node:
        """Multiplies, divides or masks. The factor of a complex array may be real, and a mask always is."""
        if op == "mask":
            return self.add(Node(Kind.POINTWISE, (x, factor), x.type, name=names.MASK))
        if x.type == factor.type:
            return self.pointwise(op, x, factor)
        (scaling,) = (name for name, real_op in names.SCALINGS.items() if real_op == f"stablehlo.{op}")
        return self.add(Node(Kind.POINTWISE, (x, factor), x.type, name=scaling))

    def real(self, z: Node) -> Node:
        return self.pointwise("real", z, element=z.type.real_element)

    def conjugate(self, z: Node) -> Node:
        imaginary = self.pointwise("negate", self.pointwise("imag", z, element=z.type.real_element))
        return self.pointwise("complex", self.real(z), imaginary, element=z.type.element)

    def is_less(self, left: Node, right: Node) -> Node:
        return self.compare("LT", left, right)

    def compare(self, comparison: str, left: Node, right: Node) -> Node:
        direction = ("comparison_direction", stablehlo.ComparisonDirectionAttr.get(comparison))
        return self.pointwise("compare", left, right, element="i1", attributes=(direction,))

    def slice(self, x: Node, windows: dict[int, Window]) -> Node:
        """`windows` gives (start, limit, stride) by axis."""
        windows = {axis: window for axis, window in windows.items() if window != (0, x.shape[axis], 1)}
        shape = tuple(len(range(*windows.get(axis, (0, size, 1)))) for axis, size in enumerate(x.shape))
        node = Node(Kind.SLICE, (x,), x.type.reshaped(shape), tuple(windows), tuple(windows.values()))
        return self.add(node) if windows else x

    def pad(self, x: Node, value: Node, margins: dict[int, Window]) -> Node:
        """`margins` gives (low, high, interior) by axis."""
        margins = {axis: margin for axis, margin in margins.items() if any(margin)}
        shape = list(x.shape)
        for axis, (low, high, interior) in margins.items():
            shape[axis] += low + high + interior * (shape[axis] - 1)
        node = Node(Kind.PAD, (x, value), x.type.reshaped(tuple(shape)), tuple(margins), tuple(margins.values()))
        return self.add(node) if margins else x

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        if len(parts) == 2 and _are_swapped_ends(parts[0], parts[1], axis):
            return self.roll(parts[0].operands[0], axis, parts[1].shape[axis])
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        node = Node(Kind.CONCATENATE, tuple(parts), parts[0].type.reshaped(tuple(shape)), (axis,))
        return self.add(node) if len(parts) > 1 else parts[0]

    def roll(self, x: Node, axis: int, first: int) -> Node:
        first %= x.shape[axis]
        return self.add(Node(Kind.ROLL, (x,), x.type, (axis,), first)) if first else x

    def reverse(self, x: Node, axes: Sequence[int]) -> Node:
        return self.add(Node(Kind.REVERSE, (x,), x.type, tuple(axes))) if axes else x

    def read_window(self, x: Node, starts: dict[int, Node], shape: Shape) -> Node:
        starts = {axis: start for axis, start in starts.items() if shape[axis] != x.shape[axis]}
        node = Node(Kind.READ_WINDOW, (x, *starts.values()), x.type.reshaped(shape), tuple(starts))
        return self.add(node) if starts else x

    def write_window(self, x: Node, update: Node, starts: dict[int, Node]) -> Node:
        starts = {axis: start for axis, start in starts.items() if update.shape[axis] != x.shape[axis]}
        node = Node(Kind.WRITE_WINDOW, (x, update, *starts.values()), x.type, tuple(starts))
        return self.add(node) if starts else update

    def fft(self, x: Node, transform: Transform) -> Node:
        rank, length = len(x.shape), transform.lengths[-1]
        if transform.type == "RFFT":
            value_type = ValueType((*x.shape[:-1], length // 2 + 1), f"complex<{x.type.element}>")
        elif transform.type == "IRFFT":
            value_type = ValueType((*x.shape[:-1], length), x.type.real_element)
        else:
            value_type = x.type
        return self.add(Node(Kind.FFT, (x,), value_type, tuple(range(rank - len(transform.lengths), rank)), transform))

    def fft_along(self, x: Node, axes: Sequence[int], transform: Transform) -> Node:
        order = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
        return self.transpose(self.fft(self.transpose(x, order), transform), views.inverse_permutation(order))

    def exchange(self, x: Node, groups: Groups) -> Node:
        """Index i of axis 0 goes to peer i, and what peer i sent takes its place."""
        return self.add(Node(Kind.EXCHANGE, (x,), x.type, (0,), groups, effect=Effect.EXCHANGE))

    def permute(self, x: Node, groups: Groups, places: Sequence[int]) -> Node:
        """The peer at place i of each group sends the whole value to the one at `places[i]`."""
        if list(places) == sorted(places):
            return x
        permutation = Permutation(groups, tuple(places))
        return self.add(Node(Kind.PERMUTE, (x,), x.type, (), permutation, effect=Effect.EXCHANGE))

    def barrier(self, x: Node) -> Node:
        """XLA folds nothing across it."""
        return self.add(Node(Kind.OPAQUE, (x,), x.type, name="stablehlo.optimization_barrier", effect=Effect.BARRIER))

    def by_place(self, groups: Groups, values: Sequence[int]) -> Node:
        """A scalar that is `values[i]` on the peer at place i of each group."""
        rows = np.array(groups.rows)
        by_device = np.zeros(rows.max() + 1, np.int32)
        by_device[rows] = values
        name = names.DEVICE_IDS[groups.across_partitions]
        device = self.add(Node(Kind.OPAQUE, (), ValueType((), "ui32"), name=name))
        return self.reshape(self.read_window(self.integers(by_device), {0: device}, (1,)), ())

    def all_to_all(self, x: Node, groups: Groups, split: int, join: int) -> Node:
        """A general exchange in normal form: pack, exchange along axis 0, unpack."""
        block = list(x.shape)
        block[split] //= groups.peers
        packed = self.move_axis(self.reshape(x, [*block[:split], groups.peers, *block[split:]]), split, 0)
        block[join] *= groups.peers
        return self.reshape(self.move_axis(self.exchange(packed, groups), 0, join), block)


def _are_swapped_ends(tail: Node, head: Node, axis: int) -> bool:
    if any(part.kind is not Kind.SLICE or part.axes != (axis,) for part in (tail, head)):
        return False
    cut, length = head.shape[axis], head.operands[0].shape[axis]
    return tail.operands == head.operands and (head.payload, tail.payload) == (((0, cut, 1),), ((cut, length, 1),))


def parameter(value_type: ValueType, overwritable: bool = False) -> Node:
    return Node(Kind.PARAMETER, (), value_type, payload=overwritable)


New = Callable[[Node], Node]  # gives the new version of an earlier node
Rule = Callable[[Builder, Node, New], Node | None]  # builds a node's replacement, or declines


def rebuild(graph: Graph, rule: Rule, roots: Iterable[Node] | None = None) -> Graph:
    """One sweep that tries the rule on the `roots`, or on every op. Returns `graph` itself if it declines them all."""
    background.checkpoint()
    builder, roots = Builder(), set(graph.nodes if roots is None else roots)
    new = {node: node for node in graph.parameters}
    changed = False
    for node in graph.nodes:
        builder.location = node.location
        replacement = rule(builder, node, new.__getitem__) if node in roots else None
        if replacement is not None:
            assert replacement.type.element == node.type.element or node.result_types, f"{node} became {replacement}"
            changed = True
        new[node] = replacement or builder.keep(node, tuple(map(new.__getitem__, node.operands)))
    return builder.finish(graph.parameters, [new[node] for node in graph.results], graph) if changed else graph
