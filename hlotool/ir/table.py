"""The one table of what each op is: how it relates axes, fuses and rounds, what it costs, and how to evaluate it.

An entry under a `Kind` is for an op that has its own reader and writer. An entry under an op's name is all there is
to that op, which must be pure. Any other op is a wall: passes leave it, and the order of its arrays, alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from math import log2, prod
from types import NoneType, UnionType
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from hlotool.ir import bodies, names, relations
from hlotool.ir.graph import Declared, DotAxes, KernelCall, Kind, Node, Permutation, TileLoop, Transform
from hlotool.ir.groups import Groups
from hlotool.layout.relation import Relation


class Fusion(IntEnum):
    """How XLA puts an op in one kernel with its neighbours, most readily first."""

    FREE = auto()  # index arithmetic, which never needs a kernel
    ELEMENTWISE = auto()  # reads each element once, and is a kernel only if no neighbour is
    WINDOW = auto()  # reads or updates part of an array where it lies
    SHIFTING = auto()  # reads other indices than it writes, so a fused producer may run once for each reader
    REDUCTION = auto()
    STENCIL = auto()
    NONE = auto()  # a library call, a collective or a wall


@dataclass(frozen=True)
class Entry:
    relate: Callable[[Node], Relation] | None = relations.along_axes  # None for a wall, and for a view
    move: Callable[[Node, Relation, relations.Stored], dict[str, Any]] = relations.moved_axes
    payload: type | UnionType = NoneType
    fusion: Fusion = Fusion.NONE
    linear: bool = False  # over the complex numbers, in its one operand
    additive: bool = False  # a pointwise op that is linear over the reals, in all its operands together
    copies: bool = False  # each element of its result is an element of an operand
    sums: bool = False  # its rounding depends on how its operands are stored
    anchor: str = ""  # its name in StableHLO, if it is one of the ops that rewrites work around
    flops: Callable[[Node], float] = lambda node: 0
    evaluate: Callable[..., np.ndarray] | None = None  # a pointwise op, on NumPy arrays

    # For an entry under an op's name.
    kind: Kind = Kind.DECLARED  # of its nodes. With several results they are OPAQUE, and only verified and printed
    # The axes of its first operand that it acts along, in one of three ways.
    axis: str | None = None  # the attribute that names them
    per_axis: Mapping[str, Any] = field(default_factory=dict)  # attributes with an item per axis, and the idle item
    last: int = 0  # how many of the last ones
    only_if: Callable[[ir.OpView, tuple[Node, ...]], bool] | None = None  # else the op is a wall


def pointwise(flops: float = 1, evaluate: Callable[..., np.ndarray] | None = None, additive: bool = False) -> Entry:
    """`flops` is for one real element."""
    return Entry(
        kind=Kind.POINTWISE,
        fusion=Fusion.ELEMENTWISE,
        additive=additive,
        flops=lambda node: flops * node.type.size * (1 + node.type.is_complex),
        evaluate=evaluate,
    )


def _each(dialect: str, ops: str, entry: Entry) -> dict[Kind | str, Entry]:
    return {f"{dialect}.{name}": entry for name in ops.split()}


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x - np.fmod(x, y)) // y if x.dtype.kind == "i" else x / y


def _fft_flops(node: Node) -> float:
    points = max(node.type.size, node.operands[0].type.size)
    return (2.5 if "R" in node.transform.type else 5) * points * log2(prod(node.transform.lengths))


def _dot_flops(node: Node) -> float:
    terms = prod(node.operands[0].shape[axis] for axis, _ in node.dot_axes.contracted)
    return (8 if node.type.is_complex else 2) * node.type.size * terms


def _operand_size(node: Node) -> float:
    return node.operands[0].type.size


def _is_stable(sort: ir.OpView, operands: tuple[Node, ...]) -> bool:
    return "is_stable" in sort.attributes and sort.attributes["is_stable"].value


def _has_plain_combiner(reduction: ir.OpView, operands: tuple[Node, ...]) -> bool:
    return bodies.combiner(reduction, operands[1]) is not None


_SHIFTING = Entry(fusion=Fusion.SHIFTING, copies=True)

TABLE: dict[Kind | str, Entry] = {
    Kind.PARAMETER: Entry(None, payload=bool),
    Kind.OPAQUE: Entry(None),
    Kind.RESULT: Entry(None, payload=int),
    Kind.WHILE: Entry(None, payload=TileLoop | None),
    Kind.PERMUTE: Entry(None, payload=Permutation),
    Kind.KERNEL: Entry(None, payload=KernelCall),
    Kind.CONSTANT: Entry(None, payload=int | float | complex | None, fusion=Fusion.FREE),
    Kind.RESHAPE: Entry(None, fusion=Fusion.FREE, linear=True, copies=True),
    Kind.TRANSPOSE: Entry(None, fusion=Fusion.ELEMENTWISE, linear=True, copies=True),
    Kind.BROADCAST: Entry(relations.broadcast, relations.moved_broadcast, fusion=Fusion.FREE, copies=True),
    Kind.IOTA: Entry(relations.iota, fusion=Fusion.FREE),
    Kind.REDUCE: Entry(relations.reduce, fusion=Fusion.REDUCTION, sums=True, flops=_operand_size),
    Kind.DOT: Entry(relations.dot, relations.moved_dot, DotAxes, sums=True, flops=_dot_flops),
    Kind.FFT: Entry(relations.along_last_axes, payload=Transform, linear=True, anchor="fft", flops=_fft_flops),
    Kind.EXCHANGE: Entry(relations.along_first_axes, payload=Groups, linear=True, anchor="all_to_all"),
    Kind.SLICE: replace(_SHIFTING, payload=tuple),
    Kind.PAD: replace(_SHIFTING, payload=tuple),
    Kind.CONCATENATE: _SHIFTING,
    Kind.REVERSE: replace(_SHIFTING, linear=True),
    Kind.ROLL: replace(_SHIFTING, payload=int, linear=True),
    Kind.READ_WINDOW: Entry(fusion=Fusion.WINDOW),
    Kind.WRITE_WINDOW: Entry(fusion=Fusion.WINDOW),
    "stablehlo.sort": Entry(axis="dimension", only_if=_is_stable),
    "stablehlo.triangular_solve": Entry(relations.along_last_axes, last=2, sums=True),
    "stablehlo.reduce_window": Entry(
        per_axis={
            **dict.fromkeys(["window_dimensions", "window_strides", "base_dilations", "window_dilations"], 1),
            "padding": (0, 0),
        },
        only_if=_has_plain_combiner,
        fusion=Fusion.STENCIL,
        sums=True,
        flops=_operand_size,
    ),
    "stablehlo.reduce": Entry(relations.reduce, kind=Kind.OPAQUE, axis="dimensions"),
    "chlo.top_k": Entry(kind=Kind.OPAQUE, last=1),
    "stablehlo.add": pointwise(1, np.add, additive=True),
    "stablehlo.subtract": pointwise(1, np.subtract, additive=True),
    "stablehlo.negate": pointwise(1, np.negative, additive=True),
    "stablehlo.multiply": pointwise(1, np.multiply),
    "stablehlo.divide": pointwise(4, _divide),
    "stablehlo.remainder": pointwise(4, np.fmod),
    "stablehlo.sqrt": pointwise(4, np.sqrt),
    "stablehlo.abs": pointwise(1, np.abs),
    "stablehlo.and": pointwise(1, np.bitwise_and),
    "stablehlo.or": pointwise(1, np.bitwise_or),
    "stablehlo.not": pointwise(1, np.invert),
    "stablehlo.select": pointwise(1, np.where),
    "stablehlo.convert": pointwise(1, np.asarray),
    "stablehlo.shift_right_arithmetic": pointwise(1, np.right_shift),
    "stablehlo.maximum": pointwise(1, np.maximum),
    "stablehlo.minimum": pointwise(1, np.minimum),
    "stablehlo.clamp": pointwise(2, lambda low, x, high: np.minimum(np.maximum(x, low), high)),
    "stablehlo.complex": pointwise(0, additive=True),
    "stablehlo.real": pointwise(0, np.real, additive=True),
    "stablehlo.imag": pointwise(0, np.imag, additive=True),
    **_each(
        "stablehlo",
        """bitcast_convert ceil compare count_leading_zeros floor fma is_finite popcnt
        reduce_precision round_nearest_afz round_nearest_even shift_left shift_right_logical
        sign xor""",
        pointwise(),
    ),
    **_each("chlo", "conj is_inf is_neg_inf is_pos_inf mulhi next_after square", pointwise()),
    **_each(
        "stablehlo",
        """atan2 cbrt cosine exp2 exponential exponential_minus_one log log2 log_plus_one logistic power rsqrt sine tan
        tanh""",
        pointwise(20),
    ),
    **_each(
        "chlo",
        """acos acosh asin asinh atan atanh bessel_i1e cosh digamma erf erf_inv erfc lgamma polygamma sinh tan zeta""",
        pointwise(40),
    ),
    **_each("hlotool", "scale_up scale_down", pointwise()),
    names.MASK: pointwise(1, lambda x, mask: np.where(mask == 0, 0, x * mask)),
}

ANCHORS = tuple(kind for kind, entry in TABLE.items() if isinstance(kind, Kind) and entry.anchor)
ANCHOR_NAMES = tuple(f"stablehlo.{TABLE[kind].anchor}" for kind in ANCHORS)


def entry_of(node: Node) -> Entry:
    return TABLE[node.name if node.kind in (Kind.POINTWISE, Kind.DECLARED) else node.kind]


def kind_of(name: str) -> Kind | None:
    """What an op becomes by its entry alone."""
    return TABLE[name].kind if name in TABLE else None


def payload_type(node: Node) -> type | UnionType:
    return Declared if node.kind is Kind.DECLARED else entry_of(node).payload


def is_wall(node: Node) -> bool:
    """Views count, since the view algebra covers them and not a relation."""
    return entry_of(node).relate is None


def relation_of(node: Node) -> Relation:
    relate = entry_of(node).relate
    assert relate is not None, f"{node} is a wall"
    return relate(node)
