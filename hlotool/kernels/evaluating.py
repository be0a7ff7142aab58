"""Writes the code of one element of a sweep, for any back end."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from hlotool.kernels.code import Code, Value
from hlotool.kernels.description import Kernel
from hlotool.kernels.ops import Constant, Index, Load, Map, Op, Take, Where
from hlotool.kernels.scalars import SCALARS
from hlotool.kernels.sweeps import Sweep

Parts = list[Value]
Leaf = Load | Index | Where | Take
_WORTH_A_BRANCH = 20  # the weight of arithmetic


def evaluated(code: Code, kernel: Kernel, sweep: Sweep, read: Callable[[Leaf], Value]) -> dict[int, Parts]:
    """The operands of each sink."""
    values = computed(code, kernel.ops, kernel.elements, sweep.ops, sweep.sinks, read)
    return {sink: [values[operand] for operand in kernel.ops[sink].operands] for sink in sweep.sinks}


def computed(
    code: Code,
    ops: Sequence[Op],
    elements: Sequence[str],
    wanted: Sequence[int],
    readers: Sequence[int],
    read: Callable[..., Value],
) -> dict[int, Value]:
    """The values of the `wanted` ops, as far as the `readers` need them. `read` gives those that are no `Map`."""
    values, branches = dict[int, Value](), _branches(tuple((n, ops[n]) for n in (*wanted, *readers)))
    skipped = {number for branch in branches.values() for number in branch}

    def value(op: Op) -> Value:
        if isinstance(op, Map):
            return SCALARS[op.function].emit(
                code, elements[op.operands[-1]], op.element, [values[x] for x in op.operands]
            )
        return code.constant(op.element, op.number) if isinstance(op, Constant) else read(op)

    for number in (number for number in wanted if number not in skipped):
        if branch := branches.get(number):
            before = code.builder.block
            with code.builder.if_then(code.any(values[ops[number].operands[0]]).llvm):
                for inner in branch:
                    values[inner] = value(ops[inner])
                inside = code.builder.block
            for inner in branch:
                values[inner] = code.merged(values[inner], inside, before)
        values[number] = value(ops[number])
    return values


@lru_cache(256)
def _branches(numbered: tuple[tuple[int, Op], ...]) -> Mapping[int, list[int]]:
    """Costly ops that only matter where a mask is true, by the first `select` on it. They run if it is for some lane.

    That skips the limits of a complex quotient, and the modulus of exp(ix).
    """
    ops, users, selects = dict(numbered), defaultdict(list), defaultdict(list)
    for number, op in numbered:
        for port, operand in enumerate(op.operands):
            users[operand].append((number, port))
        if isinstance(op, Map) and op.function == "select":
            selects[op.operands[0]].append(number)
    found, taken = {}, set[int]()
    for first, *others in sorted(selects.values(), reverse=True):
        chosen, branch = {(number, 1) for number in (first, *others)}, dict[int, float]()
        for number in sorted((n for n in ops if n < first and first not in taken), reverse=True):
            if isinstance(op := ops[number], Map) and all(use in chosen or use[0] in branch for use in users[number]):
                branch[number] = SCALARS[op.function].weight
        if sum(branch.values()) >= _WORTH_A_BRANCH and taken.isdisjoint(branch):
            found[first] = sorted(branch)
            taken |= branch.keys()
    return found


def combined(code: Code, function: str, element: str, left: Value, right: Value) -> Value:
    return SCALARS[function].emit(code, element, element, [left, right])
