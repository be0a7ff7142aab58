"""Takes the indices of a short axis one by one, so that XLA's loops run along the long axes.

XLA's CPU kernels vectorize their last axis, which does nothing for the 3 coordinates or the 8 corners of a particle.
In a column, a constant that varies along the short axis is a scalar, and equal columns are computed once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from math import prod

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild, walks
from hlotool.layout import Shape, view as views
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common import Context, is_wide, rewrite
from hlotool.rewrite.common.ops import is_transcendental
from hlotool.rewrite.indexing.composer import Composer
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.selection import KINDS, Maps, Selection
from hlotool.rewrite.indexing.unit_axes import without_unit_axes
from hlotool.xla.hlo.defects import FUSES_ACROSS_BARRIERS

_MOST_OPS = 1 << 12  # that a block's columns may come to
_MOST_GROWTH = 16  # times the ops that it had. Each sum of sums multiplies the columns
_FEW_OPS = 24  # worth repeating for a short axis that long ones follow
_SHORT_ROW = 32  # elements from a short axis on, below which XLA's vectors stay partly empty


@rewrite("short axes", suits="longest_short_axis", adds_views=True)
def split_short_axes(graph: Graph, context: Context) -> Graph:
    """Unrolls sums over a few elements, and splits the work before them into columns."""
    is_large, longest = context.target.is_worth_respelling, context.target.longest_short_axis or 0
    large = (node for node in graph.nodes if node.operands and is_large(*(x.type.bytes for x in node.operands)))
    if not (seeds := {node for node in large if _is_seed(node, longest)}):
        return graph
    private = _private(graph, seeds, longest)
    seeds = {seed for seed in seeds if _repays(seed, private)}
    private, columns = _private(graph, seeds, longest), dict[Builder, _Columns]()
    whole: set[Node] = set()  # large results that are stored anyway, so columns are cut from them

    def split(build: Builder, node: Node, new: New) -> Node | None:
        if build not in columns:
            columns[build] = _Columns(build, whole, longest, min(_MOST_OPS, _MOST_GROWTH * len(graph.nodes)))
        made = columns[build].split(node, [*map(new, node.operands)], context) if node in seeds else None
        if node not in private and _computes(node) and is_large(node.type.bytes):
            whole.add(made or build.keep(node, tuple(map(new, node.operands))))
        return made

    result = rebuild(graph, split)
    return graph if result is graph else without_unit_axes(result, lambda x: is_large(longest * x.type.bytes))


def _is_seed(node: Node, longest: int) -> bool:
    """Whether it consumes a short axis."""
    x = node.operands[0]
    if node.kind is Kind.REDUCE:
        return 1 < prod(x.shape[axis] for axis in node.axes) <= longest and _may_regroup(node)
    if node.kind is Kind.SLICE:
        return all(node.shape[axis] == 1 and x.shape[axis] <= longest and _is_minor(x, axis) for axis in node.axes)
    return (op := Indexed.of(node)) is not None and (_has_index_vectors(op, longest) or bool(_scattered(op, longest)))


def _may_regroup(node: Node) -> bool:
    return is_wide(node) or not node.type.is_inexact


def _is_minor(x: Node, axis: int) -> bool:
    return prod(x.shape[axis:]) <= _SHORT_ROW


def _has_index_vectors(op: Indexed, longest: int) -> bool:
    """Whether several indices pick one element, or one whole row, of an array that they could address as one."""
    count, shape = len(op.indexed), op.array.shape
    is_leading = set(op.indexed) == set(range(count)) <= set(op.dropped) and not op.paired
    fits = op.indices.type.element in ("i32", "i64") and prod(shape[:count]) < 1 << 31
    return 1 < count <= longest and is_leading and fits


def _scattered(op: Indexed, longest: int) -> list[int]:
    """The short last axis of a scatter's updates, if each of its indices can be scattered alone."""
    last = len(op.windows.shape) - 1
    is_short = last > 0 and 1 < op.windows.shape[last] <= longest
    is_unordered = not op.is_gather and op.combiner and _may_regroup(op.node)
    return [last] if is_short and is_unordered and op.is_free_along(last) else []


def _computes(node: Node) -> bool:
    return node.kind is Kind.POINTWISE or ((op := Indexed.of(node)) is not None and op.is_gather)


def _private(graph: Graph, seeds: set[Node], longest: int) -> set[Node]:
    """The ops that are needed only column by column."""
    users, private = graph.users(), set[Node]()
    for node in reversed(graph.nodes):
        # What is shifted along a long axis is stored. Otherwise each shift of a stencil would compute it again.
        picks_columns = node.kind in KINDS and all(node.operands[0].shape[axis] <= longest for axis in node.axes)
        can_split = node.is_view or node.kind is Kind.BROADCAST or picks_columns or _computes(node)
        if can_split and all(user in seeds or user in private for user in users[node]):
            private.add(node)
    return private


def _repays(seed: Node, private: set[Node]) -> bool:
    x = seed.operands[0]
    if seed.kind is Kind.REDUCE and FUSES_ACROSS_BARRIERS and _gathers(seed, private):
        return False  # `store columns` could not keep the columns out of a loop over a short axis
    if seed.kind is Kind.REDUCE and _would_turn_scalar(seed, private):
        return False
    if seed.kind is Kind.OPAQUE or (seed.kind is Kind.REDUCE and all(_is_minor(x, axis) for axis in seed.axes)):
        return True

    def split_with(node: Node) -> Iterator[Node]:
        return (op for op in node.operands if op in private and op.type.size >= x.type.size)

    ops = sum(map(_computes, walks.reachable(seed, split_with)))
    return ops > 0 if seed.kind is Kind.SLICE else ops <= _FEW_OPS


def _would_turn_scalar(seed: Node, private: set[Node]) -> bool:
    """XLA's library of reductions vectorizes the transcendental ops before a sum, unless a gather keeps it out.

    Its own loops do so only in single precision, and over columns only if those lie a power of two apart.
    """
    x = seed.operands[0]
    ops = [op for op in walks.reachable(seed, lambda op: private.intersection(op.operands)) if op is not seed]
    costly = [op for op in ops if is_transcendental(op) and op.type.size >= x.type.size]
    if not costly or any(map(Indexed.of, ops)):
        return False
    reads_columns = any(y not in private and y.type.size >= x.type.size for op in ops for y in op.operands)
    is_strided = reads_columns and _is_minor(x, seed.axes[0]) and (x.type.size // seed.type.size).bit_count() > 1
    return is_strided or any(op.type.real_element == "f64" for op in costly)


def _gathers(seed: Node, private: set[Node]) -> bool:
    return any(map(Indexed.of, walks.reachable(seed, lambda op: private.intersection(op.operands))))


class _Columns:
    def __init__(self, build: Builder, whole: set[Node], longest: int, most_ops: int) -> None:
        self._build, self._longest = build, longest
        self._composer = Composer(build, lambda wanted: wanted.source not in whole, most_ops)

    def split(self, node: Node, operands: Sequence[Node], context: Context) -> Node | None:
        x = operands[0]
        if node.kind is Kind.REDUCE:
            context.fire(f"a reduction of {x.type.size // node.type.size} elements is unrolled", node)
            return self._reduced(node, *operands)
        if node.kind is Kind.SLICE:
            column = Selection.of(x, _at({axis: start for axis, (start, _, _) in node.windows.items()}))
            if (resolved := self._composer.resolved(column)) == column:
                return None
            context.fire("a column is computed alone", node)
            return resolved.written(self._build)
        op = Indexed.of(replace(node, operands=tuple(operands)))
        assert op is not None
        context.fire(f"the indices of a {'gather' if op.is_gather else 'scatter'} are computed column by column", node)
        return self._build.reshape(self._indexed(self._flattened(op)), node.shape)

    def _reduced(self, node: Node, x: Node, initial: Node) -> Node:
        build, combine = self._build, partial(self._build.pointwise, node.name.removeprefix("stablehlo."))
        terms = [self._composer.taken(x, maps) for maps in _each_column(x.shape, node.axes)]
        if node.name not in ("stablehlo.add", "stablehlo.multiply"):  # those start from their identity
            terms.append(build.broadcast(initial, terms[0].shape, ()))
        return build.reshape(reduce(combine, terms), node.shape)

    def _flattened(self, op: Indexed) -> Indexed:
        """With one index in place of each vector, so that XLA need not store the vectors."""
        if not _has_index_vectors(op, self._longest):
            return op
        build, count, shape = self._build, len(op.indexed), op.array.shape
        terms, tests = [], []
        for place, axis in enumerate(op.indexed):
            index = self._composer.taken(op.indices, _at({op.vector_axis: place}))
            low, high, stride = (
                build.full(n, index.type) for n in (0, shape[axis] - 1, views.strides_of(shape[:count])[axis])
            )
            inside = build.pointwise("clamp", low, index, high)
            terms.append(build.pointwise("multiply", inside, stride))
            tests.append(build.compare("EQ", inside, index))
        flat = reduce(partial(build.pointwise, "add"), terms)
        if not op.is_gather:  # a gather clamps each index, but a scatter drops what lies outside along any axis
            is_inside = reduce(partial(build.pointwise, "and"), tests)
            flat = build.pointwise("select", is_inside, flat, build.full(prod(shape[:count]), flat.type))
        array = build.reshape(op.array, (-1, *shape[count:]))
        dropped = (0, *(axis - count + 1 for axis in op.dropped if axis >= count))
        result = op.node.type if op.is_gather else array.type
        operands, window = (array, flat, *op.node.operands[2:]), (1, *op.window_shape[count:])
        return replace(op, dropped=dropped, indexed=(0,)).on(operands, result, window)

    def _indexed(self, op: Indexed) -> Node:
        if not (axes := _scattered(op, self._longest)):
            return self._build.add(op.node)
        array = op.array
        for maps in _each_column(op.windows.shape, axes):
            indices = self._composer.taken(op.indices, {op.index_axis(axis): each for axis, each in maps.items()})
            array = self._build.copy(op.node, (array, indices, self._composer.taken(op.windows, maps)))
        return array


def _at(indices: dict[int, int]) -> Maps:
    return {axis: Piecewise.taking(range(index, index + 1)) for axis, index in indices.items()}


def _each_column(shape: Shape, axes: Sequence[int]) -> Iterator[Maps]:
    return (_at(dict(zip(axes, at, strict=True))) for at in product(*(range(shape[axis]) for axis in axes)))
