"""The graph that passes work on. Passes never change one: they build the next."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum, StrEnum, auto
from operator import attrgetter
from typing import Any, TypeVar, cast

from jaxlib.mlir import ir

from hlotool.ir.groups import Groups
from hlotool.ir.types import ValueType
from hlotool.kernels.description import Kernel
from hlotool.layout import Shape

Attributes = tuple[tuple[str, ir.Attribute], ...]
Folds = tuple[tuple[int, str, frozenset[str]], ...]  # a port, a kind of fold, and the moves that stand in its way
Window = tuple[int, int, int]
_T = TypeVar("_T")


class Kind(StrEnum):
    """What a node is, with what its `axes` and `name` hold, and the property that gives its payload."""

    PARAMETER = auto()  # overwritable
    OPAQUE = auto()  # name: the op's
    RESULT = auto()  # index: which result of operand 0
    CONSTANT = auto()  # value
    RESHAPE = auto()
    TRANSPOSE = auto()  # axes: the permutation
    POINTWISE = auto()  # name: the op's
    BROADCAST = auto()  # axes: the result axis of each operand axis, which keeps its size
    IOTA = auto()  # of rank 1; higher ranks are a broadcast of it
    REDUCE = auto()  # axes: reduced; name: the combining op's
    DOT = auto()  # dot_axes
    FFT = auto()  # axes: transformed; transform
    SLICE = auto()  # axes: sliced; windows: (start, limit, stride)
    PAD = auto()  # axes: padded; windows: (low, high, interior)
    CONCATENATE = auto()  # axes: the joined one
    REVERSE = auto()  # axes: reversed
    ROLL = auto()  # axes: the one rolled; index: the one that comes first
    READ_WINDOW = auto()  # dynamic_slice. axes: those not taken whole; operands: array, a start for each
    WRITE_WINDOW = auto()  # dynamic_update_slice. Likewise; operands: array, update, starts
    EXCHANGE = auto()  # all_to_all that splits and joins axis 0, of one index per peer; groups
    PERMUTE = auto()  # a collective_permute that a pass added; permutation
    DECLARED = auto()  # an op that only its table entry describes. name: the op's; axes: acted along; declared
    KERNEL = auto()  # a generated kernel, which reads its arrays as flat buffers; call
    WHILE = auto()  # name: the op's; regions: condition, body; tiling


class Effect(IntEnum):
    """From harmless to immovable. An op with regions or a callee has the worst effect inside them."""

    NONE = auto()
    EXCHANGE = auto()  # an all_to_all that passes understand, or a permutation that one added
    ANNOTATION = auto()  # computes nothing, but steers the compiler even when unused
    COLLECTIVE = auto()
    BARRIER = auto()
    ASYNC = auto()  # a start, update or done
    ALIASING = auto()  # writes a result over an operand
    UNKNOWN = auto()  # side effects, tokens, callbacks, and all that is not known to be harmless


@dataclass(frozen=True, slots=True)
class Transform:
    type: str  # FFT, IFFT, RFFT or IRFFT
    lengths: Shape
    origin: object = field(default_factory=object, compare=False)  # shared by the parts of one transform

    @property
    def is_inverse(self) -> bool:
        return self.type.startswith("I")


@dataclass(frozen=True, slots=True)
class DotAxes:
    batch: tuple[tuple[int, int], ...]  # (lhs axis, rhs axis)
    contracted: tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Permutation:
    groups: Groups
    places: tuple[int, ...]  # the peer at place i of each group sends to the one at `places[i]`


@dataclass(frozen=True, slots=True)
class Declared:
    """Says nothing of axes that the op leaves alone, so passes may reorder, split and resize those."""

    per_axis: tuple[tuple[str, tuple[Any, ...]], ...]  # each such attribute's items for the node's `axes`
    others: Attributes
    regions_from: ir.OpView | None  # the op whose regions it has, if any


@dataclass(frozen=True, slots=True)
class TileLoop:
    """A loop whose carries are a counter, then arrays that it reads or writes one tile per trip."""

    trips: int
    length: int  # indices per tile
    reads: int  # how many of the arrays are read; the rest are written
    reusable: tuple[int, ...] = ()  # carries that are read, and that nothing needs afterwards


@dataclass(frozen=True, slots=True)
class KernelCall:
    kernel: Kernel
    devices: int  # that share this host's cores

    def __str__(self) -> str:
        return str(self.kernel)


Payload = (
    Transform | DotAxes | Groups | Permutation | Declared | TileLoop | KernelCall | tuple[Window, ...] | complex | None
)


def _holding(payload_type: type[_T]) -> _T:
    """A property that gives a node's payload, which must be of this type."""

    def payload(node: "Node") -> _T:
        assert isinstance(node.payload, payload_type), f"{node} holds no {payload_type.__name__}"
        return node.payload

    return cast(_T, property(payload))


@dataclass(eq=False, slots=True)
class Node:
    """An op and its value. An op with other than one result lists `result_types`, and RESULT nodes follow it."""

    kind: Kind
    operands: tuple["Node", ...]
    type: ValueType
    axes: tuple[int, ...] = ()
    payload: Payload = None
    name: str = ""
    attributes: Attributes = ()
    location: ir.Location | None = None
    effect: Effect = Effect.NONE
    regions: tuple["Graph", ...] = ()
    result_types: tuple[ValueType, ...] | None = None
    unpartitioned: bool = False  # it works on whole arrays that the partitioner has yet to split
    literal: ir.OpView | None = None  # the op to copy, for a constant that `value` does not hold
    gathered_from: Groups | None = None  # for an all_gather over device ids
    reduced_over: Groups | None = None  # likewise for an all_reduce
    written_folds: Folds = ()  # those that XLA could make with its operands in the program as written
    stays_with_xla: bool = False  # XLA may fold it with a neighbour, so no kernel takes it in

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def is_view(self) -> bool:
        return self.kind in (Kind.RESHAPE, Kind.TRANSPOSE)

    @property
    def call_target(self) -> str | None:
        is_call = self.name == "stablehlo.custom_call"
        return dict(self.attributes)["call_target_name"].value if is_call else None

    transform = _holding(Transform)
    groups = _holding(Groups)
    dot_axes = _holding(DotAxes)
    permutation = _holding(Permutation)
    declared = _holding(Declared)
    call = _holding(KernelCall)
    index = _holding(int)
    overwritable = _holding(bool)

    @property
    def windows(self) -> dict[int, Window]:
        return dict(zip(self.axes, cast(tuple[Window, ...], self.payload), strict=True))

    @property
    def tiling(self) -> TileLoop | None:
        """None for the user's own loop."""
        return self.payload if isinstance(self.payload, TileLoop) else None

    @property
    def value(self) -> complex | None:
        """The number, if this is a scalar constant."""
        is_number = self.kind is Kind.CONSTANT and self.payload is not None
        return cast(complex, self.payload) if is_number else None

    def on(self, operands: tuple["Node", ...]) -> "Node":
        """The same op. Passes make one for nearly every node, and `replace` takes five times as long."""
        return Node(self.kind, operands, *_AFTER_OPERANDS(self))

    def __repr__(self) -> str:
        return f"<{self.kind} {self.type.element}{list(self.shape)}>"


_AFTER_OPERANDS = attrgetter(*(each.name for each in fields(Node)[2:]))


@dataclass(frozen=True, eq=False)
class Graph:
    """One block, in program order. It refers to nothing outside itself.

    Values from enclosing blocks are its last `captures` parameters, and the last operands of its op.
    """

    parameters: tuple[Node, ...]
    nodes: tuple[Node, ...]
    results: tuple[Node, ...]
    captures: int = 0
    terminator: str = "stablehlo.return"

    def users(self) -> defaultdict[Node, list[Node | None]]:
        """One entry per use. None stands for the graph's results."""
        users: defaultdict[Node, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        for result in self.results:
            users[result].append(None)
        return users

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def stages(self, *kinds: Kind) -> dict[Node, int]:
        """The most ops of these kinds on any path up to each node. Two of them in one stage are independent."""
        stage = dict.fromkeys(self.parameters, 0)
        for node in self.nodes:
            stage[node] = max(map(stage.__getitem__, node.operands), default=0) + (node.kind in kinds)
        return stage

    def has(self, *kinds: Kind) -> bool:
        return any(node.kind in kinds for node in self.walk())


def in_every_block(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    """Applies a pass to each block, innermost first. A pass that changes nothing returns its argument."""
    changed = {}
    for node in graph.nodes:
        regions = tuple(in_every_block(region, rewrite) for region in node.regions)
        if regions != node.regions:
            changed[node] = regions
    return rewrite(with_regions(graph, changed))


def with_regions(graph: Graph, regions: dict[Node, tuple[Graph, ...]]) -> Graph:
    if not regions:
        return graph
    new = {parameter: parameter for parameter in graph.parameters}
    for node in graph.nodes:
        operands = tuple(new[operand] for operand in node.operands)
        new[node] = replace(node, operands=operands, regions=regions[node]) if node in regions else node.on(operands)
    return replace(
        graph, nodes=tuple(new[node] for node in graph.nodes), results=tuple(new[node] for node in graph.results)
    )
