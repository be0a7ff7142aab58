"""Builds a kernel's ops. Equal ones are merged, and unused ones are dropped."""

from hlotool.kernels.ops import Constant, Index, Load, Map, Op, Store, Take, renumbered
from hlotool.layout.piecewise import Piecewise

Parts = tuple[int, ...]
"""The ops that give a real number, or the two parts of a complex one."""
_TAME = 1e30


class OpList:
    def __init__(self) -> None:
        self._ops: list[Op] = []
        self._known: dict[object, int] = {}
        self.elements: list[str] = []

    def add(self, op: Op, element: str = "") -> int:
        """A load needs its `element`."""
        if (key := repr(op) if isinstance(op, Constant) else op) not in self._known:  # 0.0 == -0.0
            own = op.element if isinstance(op, Constant | Index | Map) else element
            self._known[key] = len(self._ops)
            self._ops.append(op)
            self.elements.append(own or (self.elements[op.operands[0]] if op.operands else "i1"))
        return self._known[key]

    def __call__(self, function: str, *operands: int, element: str = "") -> int:
        """By default it has its last operand's type."""
        if (
            function == "divide"
            and isinstance(by := self._ops[operands[1]], Constant)
            and _TAME > abs(by.number) > 1 / _TAME
        ):
            function, operands = "multiply", (operands[0], self.constant(1 / by.number, by.element))  # as XLA does
        return self.add(Map(function, element or self.elements[operands[-1]], operands))

    def constant(self, value: complex, element: str) -> int:
        return self.add(Constant(element, float(value.real) if element in ("f32", "f64") else int(value.real)))

    def converted(self, value: int, element: str) -> int:
        return value if self.elements[value] == element else self("convert", value, element=element)

    def select(self, mask: int, chosen: Parts, other: Parts) -> Parts:
        return tuple(self("select", mask, *pair) for pair in zip(chosen, other, strict=True))

    def repeated(self, value: int, length: int) -> int:
        """A row of that length, of a value that is computed from the results of reductions."""
        if isinstance(op := self._ops[value], Take):
            return self.add(Take(Piecewise.listing([0] * length), op.part, op.operands))
        return self.add(renumbered(op, {operand: self.repeated(operand, length) for operand in op.operands}))

    def whole_load(self, value: Parts) -> int | None:
        """The access, if the value is just its first parts, in order."""
        ops = [self._ops[part] for part in value]
        access = ops[0].access if isinstance(ops[0], Load) else None
        return access if access is not None and ops == [Load(access, part) for part in range(len(ops))] else None

    def live(self) -> list[Op]:
        needed = {number for number, op in enumerate(self._ops) if isinstance(op, Store)}
        for number in reversed(range(len(self._ops))):
            needed.update(self._ops[number].operands if number in needed else ())
        places = {number: place for place, number in enumerate(sorted(needed))}
        return [renumbered(self._ops[number], places) for number in places]
