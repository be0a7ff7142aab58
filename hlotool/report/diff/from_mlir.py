"""The structure of a StableHLO module. Calls are inlined, so that functions' names and bounds do not count."""

import re
from collections import Counter
from functools import cache
from hashlib import blake2b

from jaxlib.mlir import ir

from hlotool.ir import query
from hlotool.ir.groups import read_groups
from hlotool.ir.meshes import meshes_of
from hlotool.report.diff import from_kernels
from hlotool.report.diff.structure import Body, Op, Use
from hlotool.xla.hlo import replica_groups

_METADATA = ("sym_name", "sym_visibility", "jax.result_info", "jax.arg_info", "mhlo.original_value")
_SYMBOL_ROLES = ("callee", "decomposition")
_SMALL = 64  # ops; a larger function that has several callers stays a call
_LONGEST = 300  # characters of one attribute
_TERSER = (
    (re.compile(r"array<i\d+(?:: )?([^>]*)>"), r"[\1]"),
    (re.compile(r"^(-?\d+) : u?i\d+$"), r"\1"),
    (re.compile(r"#stablehlo(?:<\w+ |\.\w+<)(\w+)>"), r"\1"),
)


def structure(module: ir.Module) -> Body:
    with module.context:
        reader = _Reader(module)
        meshes = [reader.op(mesh, {}, "") for mesh in query.symbols(module, "sdy.mesh").values()]
        replicas, partitions = query.device_counts(module)
        top = Op("module", "", f"replicas={replicas}, partitions={partitions}", bodies=(reader.function("main"),))
        return Body([*meshes, top], [], top)


class _Reader:
    def __init__(self, module: ir.Module) -> None:
        self._functions = query.symbols(module, "func.func")
        self._meshes = meshes_of(module)
        self._kernels = from_kernels.declared_in(module)
        self._printing = ir.AsmState(module.operation)
        calls = (op for op in query.nested(module.operation) if query.name_of(op) == "func.call")
        self._callers = Counter(op.attributes["callee"].value for op in calls)
        self._source_line = cache(query.source_line)
        self._size = cache(self._inlined_size)
        self.function = cache(self._function)

    def op(self, operation: ir.OpView, values: dict[ir.Value, Use], caller: str) -> Op:
        name, attributes = query.name_of(operation), query.attributes_of(operation)
        source = self._source(operation, caller)
        bodies = [self._body(block, values, source) for region in operation.regions for block in region]
        symbols = [attributes.pop(role) for role in _SYMBOL_ROLES if role in attributes]
        if "called_computations" in attributes:
            symbols += attributes.pop("called_computations")
        bodies += [self.function(symbol.value) for symbol in symbols if symbol.value in self._functions]
        texts = [self._value(operation)] if query.is_constant(operation) and "value" in operation.attributes else []
        texts += self._attributes(name, attributes)
        if name == "sdy.mesh":
            texts.insert(0, f"@{attributes['sym_name'].value}")
        if kernel := self._kernels(target := query.call_target(operation) or ""):
            name, texts, bodies = "kernel", [f"@{target}"], [kernel]
        holds_effect = any(op.is_ordered for body in bodies for op in body.ops)
        return Op(
            name.removeprefix("stablehlo.").removeprefix("func."),
            ", ".join(_type(result.type) for result in operation.results),
            ", ".join(texts),
            tuple(values[operand] for operand in operation.operands),
            tuple(bodies),
            source,
            is_ordered=holds_effect or query.declares_side_effect(operation),
        )

    def _function(self, name: str) -> Body:
        function = self._functions[name]
        if not len(function.regions[0].blocks):
            end = Op("external", attributes=name)
            return Body([end], [], end)
        return self._body(function.regions[0].blocks[0], {}, "", query.attributes_of(function))

    def _body(
        self,
        block: ir.Block,
        values: dict[ir.Value, Use],
        caller: str,
        signature: dict[str, ir.Attribute] | None = None,
    ) -> Body:
        parameters = []
        for index, argument in enumerate(block.arguments):
            notes = [str(index), *self._notes(signature, "arg_attrs", index)]
            parameters.append(Op("argument", _type(argument.type), ", ".join(notes)))
            values[argument] = (parameters[-1], None)
        ops = list(parameters)
        results = self._inline(block, values, caller, ops)
        notes = [f"{i}: {note}" for i in range(len(results)) for note in self._notes(signature, "res_attrs", i)]
        end = Op("return", "", ", ".join(notes), tuple(results))
        return Body([*ops, end], parameters, end)

    def _inline(self, block: ir.Block, values: dict[ir.Value, Use], caller: str, ops: list[Op]) -> list[Use]:
        *operations, terminator = block.operations
        for operation in operations:
            if callee := self._inlined_callee(operation):
                body = self._functions[callee].regions[0].blocks[0]
                arguments = dict(zip(body.arguments, (values[x] for x in operation.operands), strict=True))
                results = self._inline(body, arguments, self._source(operation, caller), ops)
            else:
                ops.append(op := self.op(operation, values, caller))
                count = len(operation.results)
                results = [(op, index if count > 1 else None) for index in range(count)]
            values.update(zip(operation.results, results, strict=True))
        return [values[operand] for operand in terminator.operands]

    def _inlined_callee(self, operation: ir.OpView) -> str | None:
        if query.name_of(operation) != "func.call" or len(operation.attributes) > 1:
            return None
        name = operation.attributes["callee"].value
        function = self._functions[name]
        signature = query.attributes_of(function)
        sides = [(side, len(signature[side])) for side in ("arg_attrs", "res_attrs") if side in signature]
        has_notes = any(self._notes(signature, side, index) for side, count in sides for index in range(count))
        is_plain = len(function.regions[0].blocks) == 1 and not has_notes
        return name if is_plain and (self._callers[name] == 1 or self._size(name) <= _SMALL) else None

    def _inlined_size(self, name: str) -> int:
        ops = query.nested(self._functions[name])
        return sum(self._size(op.attributes["callee"].value) if query.name_of(op) == "func.call" else 1 for op in ops)

    def _source(self, operation: ir.OpView, caller: str) -> str:
        return self._source_line(operation.location) or caller

    def _notes(self, signature: dict[str, ir.Attribute] | None, side: str, index: int) -> list[str]:
        if not signature or side not in signature:
            return []
        notes = self._attributes("", {entry.name: entry.attr for entry in signature[side][index]})
        return [note for note in notes if note != 'mhlo.layout_mode="default"']

    def _attributes(self, op_name: str, attributes: dict[str, ir.Attribute]) -> list[str]:
        texts = []
        for name in sorted(attributes.keys() - set(_METADATA)):
            if name == "replica_groups" and (groups := read_groups(attributes, self._meshes)):
                texts.append(replica_groups.listed(groups.rows))
            elif name == "channel_handle" and op_name not in ("stablehlo.send", "stablehlo.recv"):
                texts += [] if "handle = 0" in str(attributes[name]) else ["channel"]  # its number has no meaning
            else:
                text = replica_groups.with_plain_shardings(str(attributes[name]))
                for pattern, replacement in _TERSER:
                    text = pattern.sub(replacement, text)
                texts.append(f"{name}={_abridged(text.encode())}")
        return texts

    def _value(self, constant: ir.OpView) -> str:
        """Printed, because the bindings cannot hand a complex attribute to Python."""
        printed = _Abridging()
        constant.operation.print(self._printing, printed, True)
        return printed.text().rpartition(" : ")[0] or printed.text()


class _Abridging:
    """A file that keeps the start of a constant's value, and a digest of all of it."""

    def __init__(self) -> None:
        self._start, self._digest, self._in_value = b"", blake2b(digest_size=8), False

    def write(self, data: bytes) -> None:
        self._in_value = self._in_value or data.startswith(b"dense")
        if self._in_value:
            self._start += data[: max(_LONGEST + 1 - len(self._start), 0)]
            self._digest.update(data)

    def text(self) -> str:
        start = self._start.decode(errors="replace")
        return start if len(self._start) <= _LONGEST else f"{start[:40]}… #{self._digest.hexdigest()}"


def _abridged(text: bytes) -> str:
    suffix = f"… #{blake2b(text, digest_size=8).hexdigest()}" if len(text) > _LONGEST else ""
    return text[:_LONGEST].decode(errors="replace") + suffix


def _type(mlir_type: ir.Type) -> str:
    text = str(mlir_type)
    return text[len("tensor<") : -1] if text.startswith("tensor<") else text
