"""Tells from one look at a module's ops and sizes whether rewriting it could pay, before anything is compiled.

JAX compiles hundreds of tiny programs, and trying the rewrites on one takes longer than it will ever run.
The answer depends on the module alone, so all hosts reach the same one.
"""

from dataclasses import replace
from math import prod

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Kind, names, query, table
from hlotool.rewrite.stencils.convolutions import MOST_CHANNELS, MOST_INLINED
from hlotool.target import Target

SMALLEST_WORK = 256 << 10  # bytes that ops which some rewrite acts on touch in one call, on all devices together
SMALL = f"its FFTs, exchanges and loops work on less than {SMALLEST_WORK >> 10} KiB"
NO_ANCHOR = "it has no FFT, exchange or loop, and no large op that a rewrite acts on"

_UNKNOWN_TRIPS = 32
_TAPS_IN_A_PASS = 8
_ROOTS = ("stablehlo.abs", "stablehlo.sqrt")
_COPIES = tuple(f"stablehlo.{name}" for name in ("concatenate", "pad", "gather", "scatter"))
# With these and pointwise ops alone, the partitioner adds an exchange only where shardings differ.
_LOCAL = names.GENERATORS | {"func.return", "stablehlo.return", "sdy.return"}


def why_nothing_to_gain(module: ir.Module, target: Target) -> str | None:
    if not target.is_known:
        return f"hlotool has no rewrites for {target.platform}"
    main = query.symbols(module, "func.func")["main"]
    may_reshard = len(target.devices) > 1 and len(_shardings(main)) > 1
    work = _largest(main.regions[0].blocks[0].arguments) if may_reshard else 0
    work += _Survey(module, target).of_function("main")
    return None if work >= SMALLEST_WORK else SMALL if work else NO_ANCHOR


def has_local_work(module: ir.Module, target: Target) -> bool:
    """Whether it has a large op that is no FFT, exchange or loop, and that some rewrite acts on."""
    least = min(target.smallest_fused_sum or SMALLEST_WORK, SMALLEST_WORK)
    return _Survey(module, replace(target, devices=target.devices[:1])).of_function("main") >= least


class _Survey:
    def __init__(self, module: ir.Module, target: Target) -> None:
        self.of_function = query.per_function(module, self._inside, if_recursive=0)
        self._fuses_sums, self._devices = target.smallest_fused_sum is not None, len(target.devices)
        self._target, self._has_complex = target, False

    def _inside(self, parent: ir.OpView) -> int:
        work = 0
        for region in parent.regions:
            for block in region.blocks:
                for operation in block.operations:
                    if (work := work + self._of(operation)) >= SMALLEST_WORK:
                        return work
        return work

    def _of(self, operation: ir.OpView) -> int:
        name = query.name_of(operation)
        if name in _LOCAL or table.kind_of(name) is Kind.POINTWISE:
            self._has_complex = self._has_complex or any(map(_is_complex, operation.operands))
            return self._if_large(operation) if name in _ROOTS and self._has_complex else 0
        if name == "func.call":
            return self.of_function(operation.attributes["callee"].value)
        if name == "sdy.manual_computation":
            return self._inside(operation)
        is_sum = name == "stablehlo.reduce" and self._fuses_sums and self._has_complex
        is_loop = name == "stablehlo.while"
        work = self._inside(operation)
        if name in table.ANCHOR_NAMES:
            # In a manual region this is one device's block. Outside, XLA would give every device the whole array.
            work += _largest([*operation.operands, *operation.results]) * self._devices
        elif name == "stablehlo.convolution" and (spread := self._spread(operation) or self._taps(operation)):
            work += spread
        elif is_sum or is_loop or self._devices > 1:  # the partitioner may add an exchange for any such op
            work += _largest([*operation.operands, *operation.results])
        elif name in _COPIES or (name == "stablehlo.reduce" and self._is_short(operation)):
            work += self._if_large(operation)
        return work * _trips(operation) if is_loop else work

    def _if_large(self, operation: ir.OpView) -> int:
        size = _largest([*operation.operands, *operation.results])
        return size if self._target.is_worth_respelling(size) else 0

    def _spread(self, convolution: ir.OpView) -> int:
        """The size of a large transposed convolution, with the zeros that XLA multiplies."""
        hops = prod(convolution.attributes["lhs_dilation"]) if "lhs_dilation" in convolution.attributes else 1
        size = hops * _largest([*convolution.operands, *convolution.results])
        is_wasteful = hops > 1 and self._target.multiplies_inserted_zeros
        return size if is_wasteful and self._target.is_worth_respelling(size) else 0

    def _taps(self, convolution: ir.OpView) -> int:
        """The bytes that a convolution with few channels reads, once for each weight."""
        weights = convolution.operands[1].type
        numbers = stablehlo.ConvDimensionNumbers(convolution.attributes["dimension_numbers"])
        inputs, outputs = (
            weights.shape[x] for x in (numbers.kernel_input_feature_dimension, numbers.kernel_output_feature_dimension)
        )
        is_depthwise = inputs == 1 and convolution.attributes["feature_group_count"].value == outputs
        is_few = inputs * outputs <= MOST_CHANNELS or is_depthwise
        taps, target = prod(weights.shape) // max(outputs, 1), self._target
        size = _largest(convolution.results) * taps // _TAPS_IN_A_PASS
        has_kernel = is_few and target.smallest_stencil_bytes and (target.convolves_slowly or taps <= MOST_INLINED)
        return size if has_kernel and target.is_worth_respelling(size) else 0

    def _is_short(self, reduction: ir.OpView) -> bool:
        operand, result = reduction.operands[0], reduction.results[0]
        return _largest([operand]) <= _largest([result]) * (self._target.longest_short_axis or 0)


def _shardings(function: ir.OpView) -> set[str]:
    sides = (function.attributes[side] for side in ("arg_attrs", "res_attrs") if side in function.attributes)
    found = (str(note.attr) for side in sides for notes in side for note in notes if note.name.endswith(".sharding"))
    return {sharding for sharding in found if '"' in sharding}  # one that names no axis is replicated


def _trips(loop: ir.OpView) -> int:
    """An estimate: the constant that its condition compares with."""
    *_, end = loop.regions[0].blocks[0].operations
    test = end.operands[0].owner
    if isinstance(test, ir.OpView) and query.name_of(test) == "stablehlo.compare":
        bound = test.operands[1]
        is_integer = isinstance(bound.type.element_type, ir.IntegerType)
        if is_integer and isinstance(bound.owner, ir.OpView) and query.is_constant(bound.owner):
            return max(bound.owner.attributes["value"].get_splat_value().value, 1)
    return _UNKNOWN_TRIPS


def _largest(values: "list[ir.Value] | ir.BlockArgumentList") -> int:
    types = (value.type for value in values)
    return max((_bytes(type_) for type_ in types if isinstance(type_, ir.RankedTensorType)), default=0)


def _bytes(tensor: ir.RankedTensorType) -> int:
    element, parts = tensor.element_type, 1
    if isinstance(element, ir.ComplexType):
        element, parts = element.element_type, 2
    return prod(tensor.shape) * parts * getattr(element, "width", 8) // 8 if tensor.has_static_shape else 0


def _is_complex(value: ir.Value) -> bool:
    return isinstance(getattr(value.type, "element_type", None), ir.ComplexType)
