"""Counts what one device does when it runs a compiled program. These are counts, not timings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hlotool.kernels.description import PREFIX, STENCIL_LABEL
from hlotool.xla.custom_calls import asynchrony
from hlotool.xla.hlo import parser, replica_groups
from hlotool.xla.hlo.parser import Computation, Instruction

_SOURCES = ("after-all", "constant", "parameter", "partition-id", "replica-id")
_MOVES_NOTHING = frozenset([*_SOURCES, "add-dependency", "bitcast", "get-tuple-element", "opt-barrier", "tuple"])
_COLLECTIVE = re.compile(r"(ragged-)?all-|collective-|reduce-scatter|send$|recv$")
_WINDOW_READS = ("slice", "dynamic-slice")
_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide", "select", "clamp", "convert", "maximum", "minimum"})


class Touch(NamedTuple):
    bytes: int  # read or written
    buffer: int  # the size of the array they lie in, which decides whether a cache holds them


@dataclass(frozen=True)
class Launch:
    """One kernel or collective, with how often loops repeat it."""

    opcode: str
    repeats: int
    touches: tuple[Touch, ...] = ()
    wire: int | None = None  # for a collective: its payload
    op: Instruction | None = field(default=None, compare=False, repr=False)
    kept: int = 0  # the part of the payload that stays on the device
    is_guessed: bool = False  # a loop around it has trips that XLA does not know

    @property
    def generated(self) -> str | None:
        """The name of the generated kernel that it calls. Such a kernel passes over each of its arrays once."""
        return _generated(self.op) if self.op else None

    @property
    def is_stencil(self) -> bool:
        return (self.generated or "").startswith(PREFIX + STENCIL_LABEL)


@dataclass(frozen=True)
class Traffic:
    launches: tuple[Launch, ...]
    arguments: int
    outputs: int
    scratch: int

    @property
    def kernels(self) -> int:
        return sum(launch.repeats for launch in self.launches if launch.wire is None)

    @property
    def collectives(self) -> int:
        return sum(launch.repeats for launch in self.launches if launch.wire is not None)

    @property
    def memory(self) -> int:
        return sum(launch.repeats * touch.bytes for launch in self.launches for touch in launch.touches)

    @property
    def wire(self) -> int:
        return sum(launch.repeats * ((launch.wire or 0) - launch.kept) for launch in self.launches)

    @property
    def guesses_trips(self) -> bool:
        return any(launch.is_guessed for launch in self.launches)

    @property
    def fft_scratch(self) -> int:
        """What cuFFT takes while it runs, outside XLA's scratch: a work area, and a copy of a real inverse's input.

        The work area is estimated as one copy of the transform's larger side.
        """
        copies = {id(launch.op): launch.touches[0].bytes for launch in self.launches if launch.opcode == "fft-copy"}
        ffts = (launch for launch in self.launches if launch.opcode == "fft")
        return max((max(touch.bytes for touch in fft.touches) + copies.get(id(fft.op), 0) for fft in ffts), default=0)


def count(module: parser.Module, sizes: Any, platform: str) -> Traffic:
    """`sizes` is an executable's `memory_analysis()`."""
    launches = tuple(_launches(module, module.entry, 1, platform))
    return Traffic(launches, sizes.argument_size_in_bytes, sizes.output_size_in_bytes, sizes.temp_size_in_bytes)


def fused_arithmetic(module: parser.Module, traffic: Traffic) -> int:
    """The bytes that ops inside loop fusions compute. XLA repeats a cheap producer in each of its consumers."""
    fusions = (launch for launch in traffic.launches if launch.op and launch.op.find("kind=(kLoop)"))
    bodies = ((x.repeats, module.computations[x.op.callees("calls")[0]]) for x in fusions if x.op)
    return sum(repeats * op.bytes for repeats, body in bodies for op in body.values() if op.opcode in _ARITHMETIC)


def moves_nothing(op: Instruction) -> bool:
    return op.opcode in _MOVES_NOTHING or op.opcode.endswith(("-done", "async-update"))


def bodies_run_by(op: Instruction) -> list[str]:
    """The computations that a loop, a call or a branch runs as kernels of their own."""
    if op.opcode not in ("while", "call", "async-start", "conditional"):
        return []
    return op.callees("body", "calls", "to_apply", "branch_computations", "true_computation", "false_computation")


def trip_count(op: Instruction) -> int | None:
    trips = op.find(r'"known_trip_count":\{"n":"(\d+)"')
    return None if trips is None else int(trips)


def _launches(module: parser.Module, name: str, repeats: int, platform: str) -> Iterator[Launch]:
    body = module.computations[name]
    for op in body.values():
        if moves_nothing(op) or asynchrony.NAME in op.attributes:
            continue
        read = [size for operand in op.operands for size in body[operand].buffers]
        if callees := bodies_run_by(op):
            # An unknown trip count is taken as 1, and every branch as taken, before and after alike.
            trips = trip_count(op)
            for callee in callees:
                inner = _launches(module, callee, repeats * (1 if trips is None else trips), platform)
                yield from (
                    (replace(x, is_guessed=True) for x in inner) if op.opcode == "while" and trips is None else inner
                )
        elif _COLLECTIVE.match(op.opcode):
            # The result of a start also holds its operands.
            received = op.bytes - sum(read) if op.opcode.endswith("-start") else op.bytes
            kind, payload = op.opcode.removesuffix("-start"), max(sum(read), received)
            yield Launch(kind, repeats, wire=payload, op=op, kept=_own_share(kind, op, payload))
        elif op.opcode == "fft":
            axes = (op.find(r"fft_length=\{([^}]*)") or "").count(",") + 1
            if platform == "gpu" and op.find(r"fft_type=(IRFFT)"):
                yield Launch("fft-copy", repeats, _whole(*read, *read), op=op)  # cuFFT would overwrite its input
            yield Launch("fft", repeats, _whole(*read, op.bytes) * axes, op=op)
            if platform == "gpu" and op.find(r"fft_type=(IR?FFT)"):
                yield Launch("fft-scaling", repeats, _whole(op.bytes, op.bytes), op=op)  # a cuBLAS pass that HLO omits
        else:
            kernel = _as_synchronous(op)
            yield Launch(kernel.opcode, repeats, _touches(module, kernel, read), op=op)


def _own_share(kind: str, op: Instruction, payload: int) -> int:
    if kind not in ("all-to-all", "all-gather", "reduce-scatter"):
        return 0
    groups = replica_groups.read(op.attributes)
    return payload // len(groups[0]) if groups and groups[0] else 0


def _as_synchronous(op: Instruction) -> Instruction:
    """The type of an asynchronous kernel repeats its operands, and ends with a handle."""
    result = op.opcode.endswith("-start") and re.fullmatch(r"\(\(.*?\), (.*), [su]32\[\]\S*\)", op.shape)
    return replace(op, opcode=op.opcode.removesuffix("-start"), shape=result[1]) if result else op


def _touches(module: parser.Module, op: Instruction, read: list[int]) -> tuple[Touch, ...]:
    if op.opcode == "fusion":
        return _fused_touches(module.computations[op.callees("calls")[0]], op)
    if op.opcode in _WINDOW_READS:
        return (Touch(op.bytes, read[0]), *_whole(op.bytes))
    if op.opcode == "dynamic-update-slice":
        return (*_whole(read[1]), Touch(read[1], op.bytes))
    if _generated(op):
        pairs = re.findall(r"(\d+)/(\d+)", op.find(r'touches = \\?"([^"]*)') or "")
        return tuple(Touch(int(touched), int(buffer)) for touched, buffer in pairs)
    has_workspace = "__cublas" in op.attributes and re.search(r", [su]8\[\d*\]\S*\)$", op.shape)
    return _whole(*read, *op.buffers[: -1 if has_workspace else None])


def _generated(op: Instruction) -> str | None:
    """On a GPU, the name is in the call's configuration."""
    return op.find(rf'(?:custom_call_target=|name = \\?)"({PREFIX}\w+)') if op.opcode == "custom-call" else None


def _whole(*sizes: int) -> tuple[Touch, ...]:
    return tuple(Touch(size, size) for size in sizes)


def _fused_touches(body: Computation, fusion: Instruction) -> tuple[Touch, ...]:
    """How much of each value is needed flows from the root to the parameters, so windows count as windows."""
    written = [Touch(size, size) for size in fusion.buffers]
    needed = dict.fromkeys(body, 0.0)  # as a share of the value
    used = {operand for op in body.values() for operand in op.operands}
    for op in reversed(body.values()):
        share = min(needed[op.name], 1.0) if op.name in used else 1.0
        needed[op.name] = share
        operands = op.operands
        if op.opcode in _WINDOW_READS:
            share *= op.bytes / max(body[operands[0]].bytes, 1)
        elif op.opcode == "dynamic-update-slice" and Touch(op.bytes, op.bytes) in written:
            written[written.index(Touch(op.bytes, op.bytes))] = Touch(body[operands[1]].bytes, op.bytes)
            operands = operands[1:]
        for operand in operands:
            needed[operand] += share
    parameters = (op for op in body.values() if op.opcode == "parameter")
    return (*(Touch(round(op.bytes * needed[op.name]), op.bytes) for op in parameters), *written)
