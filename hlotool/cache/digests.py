"""Digests of a module that do not depend on where its source lies."""

import hashlib
from types import SimpleNamespace

from jaxlib.mlir import ir, passmanager

from hlotool.ir import names, query


def located_digest(module: ir.Module) -> str:
    return _bytecode_digest(module.operation)


def digest(module: ir.Module, blank_rules: bool = False) -> str:
    """With `blank_rules`, the addresses of partitioning callbacks are left out, and so is what those would do."""
    with module.context:
        copy = module.operation.clone(ip=False).operation
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(copy)
        for function in copy.regions[0].blocks[0].operations:
            _drop_empty_signature_notes(function.attributes)
        for operation in query.nested(copy) if blank_rules else ():
            if query.call_target(operation) in names.PARTITIONING_CALLBACKS:
                operation.attributes["backend_config"] = ir.StringAttr.get("")
        result = _bytecode_digest(copy)
        copy.erase()
    return result


def _drop_empty_signature_notes(attributes: ir.OpAttributeMap) -> None:
    """Text leaves them out, and a program should be the same one once it is saved."""
    for name in ("arg_attrs", "res_attrs"):
        if name in attributes and not any(len(entries) for entries in attributes[name]):
            del attributes[name]


def _bytecode_digest(operation: ir.Operation) -> str:
    hasher = hashlib.sha256()
    operation.write_bytecode(SimpleNamespace(write=hasher.update))
    return hasher.hexdigest()
