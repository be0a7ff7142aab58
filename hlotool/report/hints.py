"""Waste that remains in a compiled program, and what its author can do about it."""

import re
from collections import Counter
from collections.abc import Iterator

from hlotool.report.counting import CountedHlo
from hlotool.report.model import Remark
from hlotool.units import format_bytes
from hlotool.xla.hlo import parser, replica_groups, traffic
from hlotool.xla.hlo.traffic import Launch

MOVES = frozenset(
    ["concatenate", "copy", "dynamic-slice", "dynamic-update-slice", "pad", "reshape", "reverse", "slice", "transpose"]
)
_WORTH_NAMING = 4 << 10
_LARGE = 1 << 20
_SMALL_MESSAGE = 16 << 10
_MANY = 8
_NOTABLE_SHARE = 0.1
# By a word in the name of the op that a gather serves.
_INSTEAD = {
    "sort": "Sort along an axis that is not sharded, or use lax.top_k if only the largest matter",
    "scatter": "Shard the updates as the rows that they go to, and scatter inside shard_map",
    "slice": "Index an axis that is not sharded. In a scan, shard another axis than the one that it walks",
    "sharding_constraint": "Change one mesh axis at a time, or keep the sharding of the input",
    "": "Shard an axis that the next op does not need whole, or write that op with shard_map",
}


def hints(program: CountedHlo) -> list[Remark]:
    found = Counter(hint for rule in _RULES for hint in rule(program))
    return [Remark(hint.subject, hint.text, hint.source, times) for hint, times in found.items()]


def _gathers(program: CountedHlo) -> Iterator[Remark]:
    for launch in program.traffic.launches:
        if launch.opcode == "all-gather" and launch.op and (launch.wire or 0) >= _WORTH_NAMING:
            groups = replica_groups.read(launch.op.attributes)
            size = format_bytes(launch.wire or 0)
            what = (
                f"groups of {len(groups[0])} devices each gather {size}"
                if groups and len(groups) > 1
                else f"every device gathers a whole array of {size}"
            )
            op_name = launch.op.find(r'op_name="([^"]*)') or ""
            advice = next(text for mark, text in _INSTEAD.items() if mark in op_name.rpartition("/")[2])
            yield Remark("gather", f"{what}. {advice}", program.sources.of(launch.op))


def _large_sums(program: CountedHlo) -> Iterator[Remark]:
    for launch in program.traffic.launches:
        if launch.opcode == "all-reduce" and launch.op and (launch.wire or 0) >= _LARGE:
            size = format_bytes(launch.wire or 0)
            text = f"{size} is summed onto every device. If each needs only its part, psum_scatter sends half as much"
            yield Remark("large all-reduce", text, program.sources.of(launch.op))


def _small_messages(program: CountedHlo) -> Iterator[Remark]:
    small = [x for x in program.traffic.launches if x.wire is not None and x.wire < _SMALL_MESSAGE]
    if len(small) >= _MANY and small[0].op:
        text = f"{len(small)} collectives each send under {format_bytes(_SMALL_MESSAGE)}. Stack their operands"
        yield Remark("small messages", text, program.sources.of(small[0].op))


def _pure_moves(program: CountedHlo) -> Iterator[Remark]:
    moves = [x for x in program.traffic.launches if x.op and x.touches and set(program.opcodes_in(x.op)) <= MOVES]
    if share := _share(program, moves):
        largest = max(moves, key=_bytes).op
        has_exchanges = any(x.opcode.endswith("all-to-all") for x in program.traffic.launches)
        which = "Most all-to-all exchanges need one on each side; others" if has_exchanges else "Some"
        text = (
            f"kernels that only reorder or copy data make {share:.0%} of the memory bytes. "
            f"{which} may go if the caller takes the axes in another order"
        )
        yield Remark("data movement", text, program.sources.of(largest) if largest else "")


def _scaling(program: CountedHlo) -> Iterator[Remark]:
    passes = [launch for launch in program.traffic.launches if launch.opcode == "fft-scaling"]
    if (share := _share(program, passes)) and passes[0].op:
        text = f"the pass that scales each inverse FFT, which HLO does not show, makes {share:.0%} of the memory bytes"
        yield Remark("FFT scaling", text, program.sources.of(passes[0].op))


def _undonated(program: CountedHlo) -> Iterator[Remark]:
    if re.search("input_output_alias|buffer_donor", program.hlo.header):
        return
    body = program.hlo.computations[program.hlo.entry]
    outputs = parser.root(body).shape
    fitting = [op for op in body.values() if op.opcode == "parameter" and op.bytes >= _LARGE and op.shape in outputs]
    if fitting:
        op = max(fitting, key=lambda op: op.bytes)
        text = (
            f"argument {op.literal} has the shape of an output. If the caller is done with it, donate_argnums frees "
            f"up to {format_bytes(op.bytes)}"
        )
        yield Remark("donation", text)


def _open_loops(program: CountedHlo) -> Iterator[Remark]:
    for body in program.hlo.computations.values():
        for op in body.values():
            if op.opcode == "while" and traffic.trip_count(op) is None:
                text = "XLA does not know this loop's trip count, so the figures count one trip"
                yield Remark("open loop", text, program.sources.of(op))


def _bytes(launch: Launch) -> int:
    return launch.repeats * sum(touch.bytes for touch in launch.touches)


def _share(program: CountedHlo, launches: list[Launch]) -> float:
    """Zero unless it is worth a hint."""
    moved = sum(map(_bytes, launches))
    return moved / program.traffic.memory if moved >= max(_LARGE, _NOTABLE_SHARE * program.traffic.memory) else 0


_RULES = (_gathers, _large_sums, _small_messages, _pure_moves, _scaling, _undonated, _open_loops)
