"""Names what each kernel of a compiled program does, and the source line that it comes from."""

from collections import defaultdict, deque
from functools import cached_property
from math import prod

from jaxlib.mlir import ir

from hlotool.driver.cost import Candidate
from hlotool.ir import query
from hlotool.report import work
from hlotool.report.counting import CountedHlo
from hlotool.xla.hlo.parser import Instruction

GENERATED = ("generated FFT", "generated stencil")
# A fusion that holds one of these spends its time there. Each has its name in StableHLO.
_HEAVY = {"convolution": "convolution", "dot": "dot_general", "fft": "fft", "sort": "sort", "scatter": "scatter"}
_MOST_NEIGHBOURS = 32

_Written = tuple[str, int, str]  # a heavy op's name, the size of its result, and its source


class Places:
    def __init__(self, candidate: Candidate) -> None:
        self.program, self._module = CountedHlo(candidate.text, candidate.hlo, candidate.traffic), candidate.module
        self.holders = {op.name: body for body in candidate.hlo.computations.values() for op in body.values()}
        self._generated = {
            x.op.name: GENERATED[x.is_stencil] for x in candidate.traffic.launches if x.op and x.generated
        }

    def kind(self, op: Instruction) -> str:
        """A fusion goes by its heavy op, or else by its last."""
        if op.name in self._generated:
            return self._generated[op.name]
        opcodes = [op.opcode, *self.program.opcodes_in(op)]
        return op.find(r'custom_call_target="([^"]*)') or next((x for x in opcodes if x in _HEAVY), opcodes[-1])

    def source(self, op: Instruction) -> str:
        """XLA drops the line of some ops that it rebuilds, such as a convolution whose axes it reorders."""
        if heavy := next((x for x in (op, *self._inside(op)) if x.opcode in _HEAVY), None):
            return self.program.sources.of(heavy) or self._as_written(heavy) or self._own(op) or self._of_consumer(op)
        return self._own(op) or self._of_consumer(op)

    def _inside(self, op: Instruction) -> list[Instruction]:
        return [x for callee in op.callees("calls") for x in reversed(self.program.hlo.computations[callee].values())]

    def _own(self, op: Instruction) -> str:
        return next(filter(None, map(self.program.sources.of, (op, *self._inside(op)))), "")

    def _as_written(self, op: Instruction) -> str:
        """The line of its like in the StableHLO, if only one fits."""
        alike = [(size, source) for name, size, source in self._written if name == _HEAVY[op.opcode]]
        sources = {source for size, source in alike if size == work.elements(op)} or {source for _, source in alike}
        return sources.pop() if len(sources) == 1 else ""

    def _of_consumer(self, op: Instruction) -> str:
        """A copy that XLA adds is for the op that reads it."""
        waiting = deque(self._users[op.name])
        for _ in range(_MOST_NEIGHBOURS):
            if not waiting:
                break
            user = waiting.popleft()
            if source := self._own(user) or (user.opcode in _HEAVY and self._as_written(user)):
                return source
            waiting += self._users[user.name]
        return ""

    @cached_property
    def _users(self) -> dict[str, list[Instruction]]:
        users = defaultdict(list)
        for body in self.program.hlo.computations.values():
            for op in body.values():
                for operand in op.operands:
                    users[operand].append(op)
        return users

    @cached_property
    def _written(self) -> set[_Written]:
        """An op inside a function of JAX's own has no line, and takes that of the call."""

        def inside(function: ir.OpView) -> set[_Written]:
            found = set()
            for op in query.nested(function):
                if (name := query.name_of(op).removeprefix("stablehlo.")) in _HEAVY.values():
                    found.add((name, prod(op.results[0].type.shape), query.source_line(op.location)))
                elif name == "func.call" and (called := of_function(op.attributes["callee"].value)):
                    found |= {(name, size, source or query.source_line(op.location)) for name, size, source in called}
            return found

        of_function = query.per_function(self._module, inside, if_recursive=set[_Written]())
        main = query.entry_function(self._module)
        return inside(main) if main else set()
