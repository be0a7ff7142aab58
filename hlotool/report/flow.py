"""The kernels and collectives of a compiled program, in the order they run, with the arrays between them."""

import re
from dataclasses import replace

from hlotool.report.counting import CountedHlo
from hlotool.report.hints import MOVES
from hlotool.report.model import Step
from hlotool.xla.hlo import parser, replica_groups, traffic
from hlotool.xla.hlo.parser import Instruction

MOST_STEPS = 200
_PLUMBING = ("broadcast", "concatenate", "convert", "iota", "reshape", "slice")  # named last
_ARRAY = re.compile(r"[a-z]\w*\[[\d,<=]*\](?:\{[\d,]*)?")


def steps_of(program: CountedHlo) -> list[Step]:
    """A long program keeps its largest arrays. Arrows then lead through the steps that are left out."""
    ops = {id(x.op): x.op for x in program.traffic.launches if x.op}.values()
    sizes = sorted((op.bytes for op in ops), reverse=True)
    largest = sizes[0] if sizes else 0
    smallest = max(largest // 1000, sizes[MOST_STEPS] if len(sizes) > MOST_STEPS else 0)
    tracer = _Tracer(program, smallest)
    body = program.hlo.computations[program.hlo.entry]
    made = tracer.trace(body, None, 0)
    result = parser.root(body)
    if tracer.unshown:
        tracer.steps.append(Step("control", f"{tracer.unshown:,} smaller or later steps are not drawn", "", 0, ()))
    return [*tracer.steps, Step("edge", "result", _shape(result), result.bytes, tuple(sorted(made)))]


class _Tracer:
    def __init__(self, program: CountedHlo, smallest: int) -> None:
        self._program, self._smallest = program, smallest
        self._launches = {id(launch.op): launch for launch in reversed(program.traffic.launches)}
        self._scaled = {id(x.op) for x in program.traffic.launches if x.opcode == "fft-scaling"}
        self.steps: list[Step] = []
        self.unshown = 0

    def trace(self, body: parser.Computation, caller: frozenset[int] | None, depth: int) -> frozenset[int]:
        """Returns the steps that make the body's result."""
        made_by: dict[str, frozenset[int]] = {}
        for op in body.values():
            inputs = frozenset().union(*(made_by[operand] for operand in op.operands))
            if op.opcode == "parameter":
                inputs = self._add("edge", f"argument {op.literal}", op, inputs, depth) if caller is None else caller
            elif callees := traffic.bodies_run_by(op):
                inputs = self._trace_callees(op, callees, inputs, depth)
            elif launch := self._launches.get(id(op)):
                inputs = self._add(*self._described(op, launch), op, inputs, depth)
            made_by[op.name] = inputs
        return made_by[parser.root(body).name]

    def _trace_callees(self, op: Instruction, callees: list[str], inputs: frozenset[int], depth: int) -> frozenset[int]:
        if op.opcode in ("while", "conditional") and len(self.steps) < MOST_STEPS:
            trips = traffic.trip_count(op)
            label = "branch" if op.opcode == "conditional" else "loop" if trips is None else f"loop of {trips} trips"
            self.steps.append(
                Step("control", label, "", 0, tuple(sorted(inputs)), depth, 1, self._program.sources.of(op))
            )
            inputs, depth = frozenset([len(self.steps) - 1]), depth + 1
        bodies = self._program.hlo.computations
        return frozenset().union(*(self.trace(bodies[callee], inputs, depth) for callee in callees))

    def _described(self, op: Instruction, launch: traffic.Launch) -> tuple[str, str]:
        if launch.wire is not None:
            groups = replica_groups.read(op.attributes)
            return "collective", launch.opcode + (f" among {len(groups[0])}" if groups else "")
        if op.opcode == "fft":
            kind, lengths = op.find(r"fft_type=(\w+)"), op.find(r"fft_length=\{([^}]*)") or ""
            return "fft", f"{kind} of {lengths.replace(',', '×')}" + ", then a scaling pass" * (id(op) in self._scaled)
        if launch.is_stencil:
            return "compute", "a stencil, in a generated kernel"
        if launch.generated:
            transforms = (f"{kind} of {length}" for kind, length in re.findall(r"([A-Z]+)_(\d+)_", launch.generated))
            return "fft", f"{', '.join(transforms)}, in a generated kernel"
        opcodes = sorted(self._program.opcodes_in(op), key=lambda opcode: opcode in _PLUMBING)
        label = op.find(r'custom_call_target="([^"]*)') or ", ".join(opcodes[:4]) + (", …" if opcodes[4:] else "")
        return "move" if set(opcodes) <= MOVES else "compute", label or op.opcode

    def _add(self, kind: str, label: str, op: Instruction, inputs: frozenset[int], depth: int) -> frozenset[int]:
        size = max(op.buffers, default=0) if op.opcode.endswith("-start") else op.bytes
        step = Step(kind, label, _shape(op), size, tuple(sorted(inputs)), depth, 1, self._program.sources.of(op))
        if self.steps and replace(self.steps[-1], times=1) == step:
            self.steps[-1] = replace(step, times=self.steps[-1].times + 1)
        elif len(self.steps) < MOST_STEPS and (op.bytes >= self._smallest or kind == "collective"):
            self.steps.append(step)
        else:
            self.unshown += 1
            return inputs
        return frozenset([len(self.steps) - 1])


def _shape(op: Instruction) -> str:
    arrays = [array + "}" * ("{" in array) for array in _ARRAY.findall(op.shape)]
    if op.opcode.endswith("-start") or len(arrays) < 2:  # the result of a start also holds its operands
        return "".join([array for array in arrays if "[]" not in array][-1:] or arrays[-1:])
    return f"{len(arrays)} × {arrays[0]}" if len(set(arrays)) == 1 else f"{arrays[0]} and {len(arrays) - 1} more"
