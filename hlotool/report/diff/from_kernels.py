"""The structure of generated kernels, which stands in for their calls."""

from collections.abc import Callable
from functools import cache

from jaxlib.mlir import ir

from hlotool.kernels import calls, formats, printer
from hlotool.kernels.ops import Store
from hlotool.report.diff.structure import Body, Op

Kernels = Callable[[str], Body | None]
"""By name."""


def declared_in(module: ir.Module | None) -> Kernels:
    """A kernel that cannot be read is left out, so that a file which does not compile can still be compared."""
    by_name = {}
    for text in calls.texts_in(module) if module is not None else ():
        try:
            kernel = formats.parsed(text)
        except Exception:
            continue
        by_name[kernel.name] = kernel

    @cache
    def body(name: str) -> Body | None:
        if (kernel := by_name.get(name)) is None:
            return None
        heading, ops = [Op(line) for line in printer.heading(kernel)], list[Op]()
        for op, element in zip(kernel.ops, kernel.elements, strict=True):
            opcode, details = printer.described(kernel, op)
            operands = tuple((ops[number], None) for number in op.operands)
            ops.append(Op(opcode, "" if isinstance(op, Store) else element, details, operands))
        return Body([*heading, *ops], heading, [*heading, *ops][-1])

    return body
