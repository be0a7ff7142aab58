"""Turns a region into a stencil. A computed value that is wanted at several places becomes a stage."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from hlotool.ir import Kind, Node, ValueType, table
from hlotool.kernels.description import Array, Binding, Shift
from hlotool.kernels.ops import Index, Load, Shifted, Stage, Store
from hlotool.kernels.stencils.description import GridAccess, Stencil
from hlotool.kernels.stencils.halos import FARTHEST, is_near
from hlotool.layout import view as views
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.kernels import arithmetic
from hlotool.rewrite.kernels.op_list import OpList, Parts
from hlotool.rewrite.stencils.expansions import MOST_COMPONENTS, Expander, Expansion
from hlotool.rewrite.stencils.places import Place, Unfit
from hlotool.rewrite.stencils.regions import Region, Regions

_MOST_EVALUATIONS = 20_000
_MOST_UNROLLED = 3 * MOST_COMPONENTS
_STAGE_COST = 3  # of a store and a load, in additions


class _Demand(NamedTuple):
    depth: int
    place: Place


class Lowered(NamedTuple):
    stencil: Stencil
    operands: list[Node]
    results: list[Node]  # the outputs, or the updates of slices that it makes in their place
    reads_neighbours: bool


def lowered(region: Region, regions: Regions, expander: Expander, writes: dict[Node, Node]) -> Lowered:
    """`writes` has, for some outputs, the update that alone reads it. Raises `Unfit`."""
    return _Lowering(region, regions, expander, writes).lowered()


class _Lowering:
    def __init__(self, region: Region, regions: Regions, expander: Expander, writes: dict[Node, Node]) -> None:
        self._region, self._regions, self._expander, self._writes = region, regions, expander, writes
        self._nodes = self._with_inlined()
        self._inside, self._ops = set(self._nodes), OpList()
        # A padded copy gets no loop. Were it part of the domain, halos that wrap around would cross its margins too.
        stored = {(face.operands[0] if (face := regions.face_of(node)) else node) for node in region.outputs}
        grids = [
            [node.shape[axis] for axis in regions.grid_axes(node)]
            for node in region.members
            if not regions.is_thin(node) and (node in stored or not expander.is_copy(node))
        ]
        self._domain = tuple(map(max, zip(*grids, strict=True)))
        self._demands: defaultdict[Node, dict[_Demand, None]] = defaultdict(dict)
        self._expansions: defaultdict[Node, dict[_Demand, Expansion]] = defaultdict(dict)
        self._staged: dict[tuple[Node, _Demand], _Demand] = {}  # with the demand that computes its stage
        self._values: dict[tuple[Node, _Demand], Parts] = {}
        self._accesses: dict[tuple[Node | None, bool, tuple[Piecewise, ...], tuple[Shift, ...]], int] = {}

    def _with_inlined(self) -> list[Node]:
        """In an order of evaluation."""
        nodes: dict[Node, None] = {}

        def add(node: Node) -> None:
            for operand in node.operands:
                if operand in self._regions.inlined and operand not in nodes:
                    add(operand)
            nodes[node] = None

        for member in self._region.members:
            add(member)
        for node in nodes:
            self._expander.join(node, nodes.keys())
        return list(nodes)

    def lowered(self) -> Lowered:
        if any(self._regions.count_components(node) > _MOST_UNROLLED for node in self._region.members):
            raise Unfit(f"an array has over {_MOST_UNROLLED} components at each point")
        stores = [store for node in self._region.outputs for store in self._stores(node)]
        for _, source, place in stores:
            self._demands[source][_Demand(0, place)] = None
        self._propagate()
        for node in self._nodes:
            for demand, (sources, combine) in self._expansions[node].items():
                values = [self._value(source, _Demand(demand.depth, place)) for source, place in sources]
                self._values[node, demand] = combine(self._ops, values)
        for access, source, place in stores:
            self._ops.add(Store(access, "", self._value(source, _Demand(0, place))))
        return self._assembled()

    def _stores(self, output: Node) -> Iterator[tuple[int, Node, Place]]:
        """The access of each, and what it stores. A face is stored by a loop over its whole grid, which has gaps."""
        if not (face := self._regions.face_of(output)):
            for place in self._components(output):
                write = self._writes.get(output)
                yield (
                    self._window(write, place, True)
                    if write
                    else self._access(output, place.offsets(output.shape), True),
                    output,
                    place,
                )
            return
        (source,) = face.operands
        back = {
            axis: Piecewise.placing(face.shape[axis], start, source.shape[axis])
            for axis, (start, _, _) in face.windows.items()
        }
        for whole in self._components(source):
            if part := whole.selected(back, face.shape):
                along = tuple(part.narrower_than(whole).get(axis, row) for axis, row in enumerate(whole.along))
                yield (
                    self._access(output, part.offsets(face.shape, keeps_gaps=True), True),
                    source,
                    Place(whole.axes, along),
                )

    def _components(self, node: Node) -> Iterator[Place]:
        grid = self._regions.grid_axes(node)
        indices = (range(1 if axis in grid else size) for axis, size in enumerate(node.shape))
        return (Place.whole(node.shape, grid, component) for component in product(*indices))

    def _propagate(self) -> None:
        """From the outputs backwards."""
        costs, count = dict[Node, float](), 0
        for node in self._nodes:
            own = 0 if self._expander.is_copy(node) else max(table.entry_of(node).flops(node) / node.type.size, 1)
            costs[node] = min(own + sum(costs.get(operand, 0) for operand in node.operands), 2 * _STAGE_COST)
        for node in reversed(self._nodes):
            for demand in self._with_stages(node, costs[node]):
                self._expansions[node][demand] = expansion = self._expander.expanded(node, demand.place)
                for source, place in expansion.sources:
                    self._demands[source][_Demand(demand.depth, place)] = None
                if (count := count + len(expansion.sources)) > _MOST_EVALUATIONS:
                    raise Unfit("it would repeat too much arithmetic")

    def _with_stages(self, node: Node, cost: float) -> list[_Demand]:
        """The demands at which it is computed."""
        demands, grid = self._demands[node], self._regions.grid_axes(node)
        can_hold = node.type.real_element in arithmetic.WIDE and len(self._domain) > 1
        if len(demands) < 2 or not can_hold or self._expander.is_copy(node) or self._regions.is_thin(node):
            return list(demands)
        by_component, apart = defaultdict[Place, list[_Demand]](list), []
        for demand in demands:
            maps = demand.place.on_grid(grid)
            if (
                maps
                and all(map(is_near, maps, self._domain))
                and all(node.shape[x] <= n for x, n in zip(grid, self._domain, strict=True))
            ):
                by_component[Place.whole(node.shape, grid, demand.place.axes)].append(demand)
            else:
                apart.append(demand)
        for whole, near in by_component.items():
            if cost * (len(near) - 1) <= _STAGE_COST:
                apart += near
                continue
            own = _Demand(max(x.depth + (not _lies_in(x.place, whole)) for x in near), whole)
            self._staged |= {(node, demand): own for demand in near}
            apart.append(own)
        return apart

    def _value(self, node: Node, demand: _Demand) -> Parts:
        if (own := self._staged.get((node, demand))) is None:
            return self._values[node, demand] if node in self._inside else self._loaded(node, demand.place)
        if own.depth == demand.depth:
            return self._values[node, own]
        maps, shape = demand.place.on_grid(self._regions.grid_axes(node)), tuple(x.length for x in own.place.along)
        assert maps is not None
        stages = (self._ops.add(Stage(shape, own.depth, (part,))) for part in self._values[node, own])
        return tuple(self._ops.add(Shifted(maps, (stage,))) for stage in stages)

    def _loaded(self, node: Node, place: Place) -> Parts:
        element, parts = node.type.real_element, range(1 + node.type.is_complex)
        if min(place.axes, default=0) >= 0 and (values := self._expander.constant(node)) is not None:
            number = values[place.axes].item()
            return tuple(self._ops.constant((number.real, number.imag)[part], element) for part in parts)
        if node.kind is Kind.IOTA and element in arithmetic.WIDE and len(parts) == 1:
            index = Index(self._access(None, place.offsets(node.shape)), "i32" if node.type.size < 1 << 31 else "i64")
            return (self._ops.converted(self._ops.add(index), element),)
        is_window = node.kind is Kind.READ_WINDOW and self._regions.may_read_in_place(node)
        access = self._window(node, place) if is_window else self._access(node, place.offsets(node.shape))
        return tuple(self._ops.add(Load(access, part), element) for part in parts)

    def _window(self, op: Node, place: Place, is_result: bool = False) -> int:
        """Of a dynamic slice or update, in the whole array."""
        whole, part = op.operands[0], op.operands[1] if is_result else op
        strides, scalar = views.strides_of(whole.shape), place.on([]).offsets(())
        pairs = zip(op.axes, op.operands[-len(op.axes) :], strict=True)
        shifts = tuple(
            Shift(self._access(x, scalar), strides[axis], whole.shape[axis] - part.shape[axis]) for axis, x in pairs
        )
        return self._access(op if is_result else whole, place.offsets(whole.shape), is_result, shifts)

    def _access(
        self, node: Node | None, axes: tuple[Piecewise, ...], is_result: bool = False, shifts: tuple[Shift, ...] = ()
    ) -> int:
        return self._accesses.setdefault((node, is_result, axes, shifts), len(self._accesses))

    def _assembled(self) -> Lowered:
        ops, keys = self._ops.live(), list(self._accesses)
        used = {op.access for op in ops if isinstance(op, Load | Index | Store)}
        places = {old: new for new, old in enumerate(sorted(used | {x.access for n in used for x in keys[n][3]}))}
        keys, results = [keys[number] for number in places], [self._writes.get(x, x) for x in self._region.outputs]
        loaded = list(dict.fromkeys(node for node, is_result, _, _ in keys if node and not is_result))
        written = [(number, node.operands[0]) for number, node in enumerate(results) if node in self._writes.values()]
        operands = [*loaded, *(whole for _, whole in written)]

        def array(node: Node | None, is_result: bool) -> int | None:
            return None if node is None else len(operands) + results.index(node) if is_result else loaded.index(node)

        accesses = tuple(
            GridAccess(
                array(node, is_result),
                (),
                axes[-1],
                tuple(x._replace(access=places[x.access]) for x in shifts),
                axes[:-1],
            )
            for node, is_result, axes, shifts in keys
        )
        aliases = tuple((len(operands) + result, place) for place, (result, _) in enumerate(written, len(loaded)))
        taken, given = (tuple(_array(node.type) for node in side) for side in (operands, results))
        stencil = Stencil(
            "f64" if any(x.element == "f64" for x in given) else "f32",
            self._domain,
            taken,
            given,
            accesses,
            tuple(replace(op, access=places[op.access]) if isinstance(op, Load | Index | Store) else op for op in ops),
            Binding((1,) * (len(operands) + len(results)), aliases),
        )
        return Lowered(stencil, operands, results, any(isinstance(op, Stage) for op in ops) or self._reads_neighbours())

    def _reads_neighbours(self) -> bool:
        """Whether it reads some array at two places that are a few steps apart along the grid."""
        for node, demands in self._demands.items():
            starts = defaultdict(set)
            for place in (demand.place for demand in demands if node not in self._inside):
                shifts = (next(x.start - at for at, x in row.placed() if x.start is not None) for row in place.along)
                starts[place.axes].add(tuple(shift for axis, shift in enumerate(shifts) if ~axis in place.axes))
            if any(
                0 < sum(abs(a - b) for a, b in zip(min(each), other, strict=True)) <= FARTHEST // 2
                for each in starts.values()
                for other in each
            ):
                return True
        return False


def _lies_in(place: Place, whole: Place) -> bool:
    """Whether each point reads its own, in a loop of the same shape."""
    is_alike = place.axes == whole.axes and [x.length for x in place.along] == [x.length for x in whole.along]
    return is_alike and all(
        x.start in (None, at) and (x.step == 1 or x.length == 1) for row in place.along for at, x in row.placed()
    )


def _array(array: ValueType) -> Array:
    return Array(array.real_element, 1 + array.is_complex, array.size)
