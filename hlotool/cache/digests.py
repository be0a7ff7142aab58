"""Digests of a module, for cache keys and tactic files."""

import hashlib
from types import SimpleNamespace

from jaxlib.mlir import ir, passmanager

from hlotool.ir import names, query


def digest(module: ir.Module, blank_rules: bool = False) -> str:
    """Ignores source locations. With `blank_rules`, it also ignores the addresses of partitioning callbacks."""
    with module.context:
        copy = module.operation.clone(ip=False).operation
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(copy)
        for function in copy.regions[0].blocks[0].operations:
            _drop_empty_signature_notes(function.attributes)
        for operation in query.nested(copy) if blank_rules else ():
            if query.call_target(operation) in names.PARTITIONING_CALLBACKS:
                operation.attributes["backend_config"] = ir.StringAttr.get("")
        result = bytecode_digest(copy)
        copy.erase()
    return result


def _drop_empty_signature_notes(attributes: ir.OpAttributeMap) -> None:
    """The printer omits them, and a program must keep its digest when it is saved as text."""
    for name in ("arg_attrs", "res_attrs"):
        if name in attributes and not any(len(entries) for entries in attributes[name]):
            del attributes[name]


def bytecode_digest(operation: ir.Operation) -> str:
    hasher = hashlib.sha256()
    operation.write_bytecode(SimpleNamespace(write=hasher.update))
    return hasher.hexdigest()
