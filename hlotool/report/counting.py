"""The figures of one compiled program."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import jax

from hlotool.xla.hlo import parser, traffic
from hlotool.xla.hlo.parser import Computation, Instruction, Module
from hlotool.xla.hlo.sources import Sources
from hlotool.xla.hlo.traffic import Launch, Traffic

_AMONG_ALL = ("all-gather", "all-reduce", "all-to-all", "collective-broadcast", "collective-permute")
COLLECTIVES = (*_AMONG_ALL, "ragged-all-to-all", "reduce-scatter", "send", "recv")
_GPU_MARKS = re.compile(
    r"kind=kInput|operation_queue_id|fingerprint_before_lhs|__cublas|__cudnn|(?:all-\w+|to-all)-start|\"is_sync\""
)
_INDEX = re.compile(r"(?:[su]\d+|pred)\[\]")
_LAYOUT = re.compile(r"\[([\d,]*)\]\{([\d,]*)")


@dataclass(frozen=True)
class Counts:
    """What one device does in one call. Ops in a loop count once for each trip, if XLA knows how many."""

    kernels: int
    ffts: int
    transposes: int  # kernels that reorder axes in memory, whatever else they do
    passes: float  # memory_bytes, in reads and writes of the largest argument or output
    memory_bytes: int
    wire_bytes: int
    collectives: dict[str, int]  # every kind has an entry, so that a misspelled one fails
    argument_bytes: int
    output_bytes: int
    scratch_bytes: int | None  # HLO text does not hold it
    guesses_trips: bool = False  # a loop whose trips XLA does not know is counted once


def counts(compiled: Any) -> Counts:
    """Counts the kernels, collectives and bytes of `f.lower(*args).compile()`, from `jax.jit` or `hlotool.jit`.

    >>> assert hlotool.counts(f.lower(x).compile()).collectives["all-gather"] == 0
    """
    if not isinstance(compiled, jax.stages.Compiled):
        given = type(compiled).__name__.lstrip("_")
        raise TypeError(f"counts takes the result of jax.jit(f).lower(*args).compile(), not a {given}")
    text = compiled.as_text()
    shardings = jax.tree.leaves((compiled.input_shardings, compiled.output_shardings))
    platform = next(iter(shardings[0].device_set)).platform if shardings else platform_of(text)
    return CountedHlo.of_text(text, "gpu" if platform == "cuda" else platform, compiled.memory_analysis()).counts


@dataclass(frozen=True)
class CountedHlo:
    """Optimized HLO, read once."""

    text: str
    hlo: Module
    traffic: Traffic
    has_scratch: bool = True

    @classmethod
    def of_text(cls, text: str, platform: str, sizes: Any = None) -> "CountedHlo":
        module = parser.parse(text)
        arguments, outputs = map(sum, _signature(module))
        shown = SimpleNamespace(argument_size_in_bytes=arguments, output_size_in_bytes=outputs, temp_size_in_bytes=0)
        return cls(text, module, traffic.count(module, sizes or shown, platform), sizes is not None)

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.text)

    @property
    def counts(self) -> Counts:
        launches = self.traffic.launches
        kinds = Counter(dict.fromkeys(COLLECTIVES, 0))
        for launch in launches:
            if launch.wire is not None:
                kinds[launch.opcode] += launch.repeats
        largest = max((size for side in _signature(self.hlo) for size in side), default=0)
        return Counts(
            kernels=self.traffic.kernels,
            ffts=sum(
                launch.repeats
                for launch in launches
                if launch.opcode == "fft" or (launch.generated and not launch.is_stencil)
            ),
            transposes=sum(launch.repeats for launch in launches if self.transposes(launch)),
            passes=round(self.traffic.memory / (2 * largest), 2) if largest else 0.0,
            memory_bytes=self.traffic.memory,
            wire_bytes=self.traffic.wire,
            collectives=dict(kinds),
            argument_bytes=self.traffic.arguments,
            output_bytes=self.traffic.outputs,
            scratch_bytes=self.traffic.scratch if self.has_scratch else None,
            guesses_trips=self.traffic.guesses_trips,
        )

    def transposes(self, launch: Launch) -> bool:
        if launch.op is None or launch.opcode not in ("fusion", "copy", "transpose"):
            return False
        if launch.opcode == "fusion":
            body = self.hlo.computations[launch.op.callees("calls")[0]]
            return any(_reorders(op, body) for op in body.values())
        return _reorders(launch.op, self._holders[id(launch.op)])

    @cached_property
    def _holders(self) -> dict[int, Computation]:
        return {id(op): body for body in self.hlo.computations.values() for op in body.values()}

    def opcodes_in(self, op: Instruction) -> list[str]:
        """What a kernel does, without repeats and the arithmetic on indices."""
        ops = self.hlo.computations[op.callees("calls")[0]].values() if op.opcode == "fusion" else [op]
        working = [inner for inner in ops if not traffic.moves_nothing(inner)]
        on_data = [inner for inner in working if not _INDEX.match(inner.shape)]
        return list(dict.fromkeys(inner.opcode for inner in on_data or working))


def platform_of(text: str) -> str:
    return "gpu" if _GPU_MARKS.search(text) else "cpu"


def _signature(module: parser.Module) -> tuple[list[int], list[int]]:
    body = module.computations[module.entry]
    return [size for op in body.values() if op.opcode == "parameter" for size in op.buffers], parser.root(body).buffers


def _reorders(op: Instruction, body: parser.Computation) -> bool:
    """A transpose whose layout undoes it moves nothing, and a copy to another layout is a transpose."""
    if op.opcode not in ("copy", "transpose") or not op.operands:
        return False
    order = [int(axis) for axis in re.findall(r"\d+", op.find(r"dimensions=\{([^}]*)") or "")]
    result = [order[axis] if axis < len(order) else axis for axis in _axes_in_memory(op.shape)]
    return result != _axes_in_memory(body[op.operands[0]].shape)


def _axes_in_memory(shape: str) -> list[int]:
    if (match := _LAYOUT.search(shape)) is None:
        return []
    sizes = dict(enumerate(match[1].split(",")))
    return [int(axis) for axis in match[2].split(",") if axis and sizes.get(int(axis)) != "1"]
