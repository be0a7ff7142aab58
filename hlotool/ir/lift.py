"""Reads a module's entry function into a graph, inlining calls on the way.

Only code that one device runs is understood. An op on arrays that the partitioner has yet to split stays
opaque, because rewriting it could change how it is sharded.
"""

from dataclasses import dataclass, field, replace

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from hlotool.ir import names, query, readers, types
from hlotool.ir.branches import Branches
from hlotool.ir.builder import Builder, parameter
from hlotool.ir.effects import Classifier
from hlotool.ir.graph import Effect, Graph, Kind, Node
from hlotool.ir.groups import read_groups
from hlotool.ir.inlining import Inlining, inlined_location
from hlotool.ir.meshes import meshes_of

# The partitioner may split these even when their operands are only constants, such as a loop that starts from zeros.
_SPLIT_REGARDLESS = names.CONTROL_FLOW | {"stablehlo.fft", "stablehlo.all_to_all"}


def lift(module: ir.Module, whole_arrays: bool = False) -> Graph | None:
    """None if the module has no entry function of one block. `whole_arrays` reads unpartitioned ops too."""
    main = query.entry_function(module)
    if main is None or len(main.regions[0].blocks) != 1:
        return None
    with module.context:
        return _Lifter(module, whole_arrays).entry(main)


@dataclass
class _Scope:
    """The block being read."""

    values: dict[ir.Value, Node]
    outer: "_Scope | None" = None
    builder: Builder = field(default_factory=Builder)
    captured: dict[Node, Node] = field(default_factory=dict)  # outer node to parameter
    frozen: bool = False  # its op is not understood, so everything in it is kept as written
    manual_axes: frozenset[str] = frozenset()
    caller: ir.Location | None = None
    automatic: bool = False  # Shardy has yet to split it along some mesh axis


class _Lifter:
    def __init__(self, module: ir.Module, whole_arrays: bool) -> None:
        self._module, self._whole_arrays = module, whole_arrays
        self._meshes = meshes_of(module)
        self._effects = Classifier(module)
        self._inlining = Inlining(module)
        self._branches = Branches(module)
        self._unpartitioned: set[Node] = set()

    def entry(self, main: ir.OpView) -> Graph:
        block = main.regions[0].blocks[0]
        donated = query.donated_arguments(main)
        parameters = [parameter(types.from_mlir(value.type), at in donated) for at, value in enumerate(block.arguments)]
        scope = _Scope(dict(zip(block.arguments, parameters, strict=True)))
        if query.device_counts(self._module)[1] > 1:
            self._unpartitioned.update(parameters)
            scope.automatic = bool(self._meshes)
        return replace(scope.builder.finish(parameters, self._block(block, scope)), terminator="func.return")

    def _block(self, block: ir.Block, scope: _Scope) -> list[Node]:
        *operations, terminator = block.operations
        for operation in operations:
            results = self._operation(operation, scope)
            scope.values.update(zip(operation.results, results, strict=True))
        return [self._node_of(value, scope) for value in terminator.operands]

    def _node_of(self, value: ir.Value, scope: _Scope) -> Node:
        if value not in scope.values:
            assert scope.outer is not None
            outside = self._node_of(value, scope.outer)
            if outside.kind is Kind.CONSTANT and not outside.shape and not scope.frozen:
                return scope.builder.copy(outside, ())
            scope.values[value] = scope.captured.setdefault(outside, parameter(outside.type))
            if outside in self._unpartitioned:
                self._unpartitioned.add(scope.values[value])
        return scope.values[value]

    def _operation(self, operation: ir.OpView, scope: _Scope) -> list[Node]:
        name = query.name_of(operation)
        operands = tuple(self._node_of(value, scope) for value in operation.operands)
        location = operation.location
        if scope.caller is not None:
            location = inlined_location(location, scope.caller)
        scope.builder.location = location

        if name == "func.call" and not scope.frozen and (callee := self._inlining.callee_to_inline(operation)):
            body = callee.regions[0].blocks[0]
            arguments = dict(zip(body.arguments, operands, strict=True))
            return self._block(body, replace(scope, values=arguments, outer=None, caller=location))

        attributes = query.attributes_of(operation)
        result_types = tuple(types.from_mlir(result.type) for result in operation.results)
        # An attribute with a dotted name belongs to another dialect, such as a sharding or a placement.
        understood = not (
            scope.frozen
            or any("." in attribute for attribute in attributes)
            or self._reads_unpartitioned(name, operands, scope)
        )
        plain = len(result_types) == 1 and all(t.is_plain for t in (*result_types, *(x.type for x in operands)))
        if understood and plain:
            source = readers.SourceOp(operation, attributes, operands, result_types[0], self._meshes)
            if (node := readers.read(scope.builder, source)) is not None:
                return [node]

        node = Node(Kind.OPAQUE, operands, types.ValueType(), name=name, attributes=tuple(attributes.items()))
        node.location = location
        node.effect = self._effects.effect_of(operation)
        node.literal = operation if query.is_constant(operation) else None
        if name == "stablehlo.all_gather" and "use_global_device_ids" in attributes:
            node.gathered_from = read_groups(attributes, self._meshes)
        if name == "stablehlo.all_reduce" and "use_global_device_ids" in attributes:
            node.reduced_over = read_groups(attributes, self._meshes)
        if scope.frozen:
            node.effect = max(node.effect, Effect.ANNOTATION)
        self._read_regions(operation, node, scope)
        node.unpartitioned = unpartitioned = self._gives_unpartitioned(operation, node, scope)
        if name == "stablehlo.while" and understood and not unpartitioned:
            node.kind = Kind.WHILE
        if len(result_types) == 1 and node.kind is Kind.OPAQUE:
            node.type = result_types[0]
            results = [scope.builder.add(node)]
        else:
            node.result_types = result_types
            node = scope.builder.add(node)
            results = [scope.builder.result(node, index) for index in range(len(result_types))]
        if unpartitioned:
            self._unpartitioned.update(results)
        return results

    def _read_regions(self, operation: ir.OpView, node: Node, scope: _Scope) -> None:
        if not len(operation.regions):
            return
        is_manual = node.name == "sdy.manual_computation"
        manual_axes, automatic = scope.manual_axes, scope.automatic
        if is_manual:
            manual_axes |= set(sdy.ManualAxesAttr(operation.attributes["manual_axes"]))
            unpartitioned = automatic = not self._covers_mesh(operation, manual_axes)
        else:
            unpartitioned = self._reads_unpartitioned(node.name, node.operands, scope)
        frozen = (
            scope.frozen
            or not (is_manual or node.name in names.CONTROL_FLOW)
            or "mhlo.frontend_attributes" in dict(node.attributes)
            or self._branches.may_meet(operation)
        )
        captured: dict[Node, Node] = {}
        read = []
        for region in operation.regions:
            (block,) = region.blocks
            overwritable = node.name == "stablehlo.while"
            parameters = [parameter(types.from_mlir(argument.type), overwritable) for argument in block.arguments]
            if is_manual:
                for inside, outside in zip(parameters, node.operands, strict=True):
                    inside.payload = outside.kind is not Kind.PARAMETER or outside.overwritable
            if unpartitioned:
                self._unpartitioned.update(parameters)
            values = dict(zip(block.arguments, parameters, strict=True))
            inner = _Scope(values, scope, Builder(), captured, frozen, manual_axes, scope.caller, automatic)
            terminator = query.name_of(block.operations[len(block.operations) - 1])
            read.append((inner.builder, parameters, self._block(block, inner), terminator))
        node.operands += tuple(captured)
        node.regions = tuple(
            replace(builder.finish([*own, *captured.values()], results), captures=len(captured), terminator=name)
            for builder, own, results, name in read
        )
        scope.builder.location = node.location

    def _gives_unpartitioned(self, operation: ir.OpView, node: Node, scope: _Scope) -> bool:
        attributes = dict(node.attributes)
        if node.call_target == names.ENTER_MANUAL:
            return "mhlo.sharding" not in attributes or attributes["mhlo.sharding"].value != "{manual}"
        if node.call_target == names.LEAVE_MANUAL:
            return True
        if node.name == "sdy.manual_computation":
            return not self._covers_mesh(operation, scope.manual_axes)
        if node.name in names.ANNOTATIONS and not scope.manual_axes:
            return query.device_counts(self._module)[1] > 1
        return self._reads_unpartitioned(node.name, node.operands, scope)

    def _reads_unpartitioned(self, name: str, operands: tuple[Node, ...], scope: _Scope) -> bool:
        if self._whole_arrays:
            return False
        return (scope.automatic and name in _SPLIT_REGARDLESS) or not self._unpartitioned.isdisjoint(operands)

    def _covers_mesh(self, computation: ir.OpView, manual_axes: frozenset[str]) -> bool:
        shardings = [
            sdy.TensorShardingAttr(sharding)
            for side in ("in_shardings", "out_shardings")
            for sharding in sdy.TensorShardingPerValueAttr(computation.attributes[side]).shardings
        ]
        if not shardings or not isinstance(shardings[0].mesh_or_ref, ir.FlatSymbolRefAttr):
            return False
        mesh = self._meshes.get(shardings[0].mesh_or_ref.value)
        return mesh is not None and all(size == 1 or name in manual_axes for name, size in mesh.sizes.items())
