"""Which arguments a module's caller gives up."""

from jaxlib.mlir import ir

_MARKS = ("tf.aliasing_output", "jax.buffer_donor")


def donated_arguments(function: ir.OpView) -> frozenset[int]:
    if "arg_attrs" not in function.attributes:
        return frozenset()
    signature = function.attributes["arg_attrs"]
    return frozenset(index for index, entries in enumerate(signature) if any(mark in entries for mark in _MARKS))
