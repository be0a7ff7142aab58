"""Which calls are worth inlining, and safe to."""

from dataclasses import dataclass

from jaxlib.mlir import ir

from hlotool.ir import query, table

_ANCHORS = (*table.ANCHOR_NAMES, "stablehlo.while")
_SMALL = 2048  # ops; JAX wraps helpers such as `where` in calls, which would otherwise be walls
_LARGEST = 200_000  # ops; nested calls can grow exponentially
MOST_EXPANDED = 500_000
_HARMLESS_SIGNATURE = {"jax.result_info", "jax.arg_info", "jax.const", "mhlo.layout_mode"}


@dataclass(frozen=True)
class _Contents:
    ops: int
    has_anchor: bool


class Inlining:
    def __init__(self, module: ir.Module) -> None:
        self._functions = query.symbols(module, "func.func")
        self._contents_of = query.per_function(module, self._count, if_recursive=_Contents(_LARGEST + 1, False))

    def has_anchor(self, function: str) -> bool:
        """Whether it, or anything it calls, has an FFT, an exchange or a loop."""
        return self._contents_of(function).has_anchor

    def explodes(self) -> bool:
        """Whether inlining every call, as XLA does, would multiply the module past `MOST_EXPANDED` ops."""
        if (expanded := self._contents_of("main").ops) <= MOST_EXPANDED:
            return False
        return expanded > 2 * sum(1 for function in self._functions.values() for _ in query.nested(function))

    def callee_to_inline(self, call: ir.OpView) -> ir.OpView | None:
        if set(query.attributes_of(call)) != {"callee"}:
            return None  # placement, shardings or a request to keep the call
        name = call.attributes["callee"].value
        function, contents = self._functions[name], self._contents_of(name)
        helps = contents.ops <= (_LARGEST if contents.has_anchor else _SMALL)
        return function if helps and _is_plain(function) else None

    def _count(self, function: ir.OpView) -> _Contents:
        ops, has_anchor = 0, False
        for operation in query.nested(function):
            role = query.CALLEE_ROLES.get(query.name_of(operation))
            if role and (callee := operation.attributes[role].value) in self._functions:
                inner = self._contents_of(callee)
                inner = _Contents(inner.ops, inner.has_anchor and role == "callee")  # a composite stays whole
            else:
                inner = _Contents(1, query.name_of(operation) in _ANCHORS)
            ops, has_anchor = ops + inner.ops, has_anchor or inner.has_anchor
        return _Contents(ops, has_anchor)


def inlined_location(inner: ir.Location, caller: ir.Location) -> ir.Location:
    """Joins JAX's names as XLA's own inliner does. Some releases drop the lines of a plain call site."""
    if isinstance(caller, ir.UnknownLoc):
        return inner
    if not (isinstance(inner, ir.NameLoc) and isinstance(caller, ir.NameLoc)):
        return ir.Location.callsite(inner, [caller])
    name = inner.name_str if inner.name_str.startswith(caller.name_str) else f"{caller.name_str}/{inner.name_str}"
    return ir.Location.name(name, (caller if isinstance(inner.child_loc, ir.UnknownLoc) else inner).child_loc)


def _is_plain(function: ir.OpView) -> bool:
    """Whether inlining loses nothing that the function's attributes say."""
    attributes = query.attributes_of(function)
    notes = [note for side in ("arg_attrs", "res_attrs") for entries in attributes.pop(side, ()) for note in entries]
    return (
        len(function.regions[0].blocks) == 1
        and set(attributes) <= {"sym_name", "sym_visibility", "function_type"}
        and all(note.name in _HARMLESS_SIGNATURE for note in notes)
        and all(note.attr.value == "default" for note in notes if note.name == "mhlo.layout_mode")
    )
