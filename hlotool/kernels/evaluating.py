"""Writes the code of one element of a sweep, for any back end."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import product
from operator import or_

from hlotool.kernels.code import Code, Value
from hlotool.kernels.description import Kernel
from hlotool.kernels.ops import Constant, Index, Load, Map, Op, Take, Where
from hlotool.kernels.scalars import SCALARS
from hlotool.kernels.sweeps import Sweep

Parts = list[Value]
Leaf = Load | Index | Where | Take
_WORTH_A_BRANCH = 20  # the weight of arithmetic


def evaluated(
    code: Code, kernel: Kernel, sweep: Sweep, reads: Sequence[Callable[[Leaf], Value]]
) -> list[dict[int, Parts]]:
    """The operands of each sink, for each of several elements."""
    each = computed(code, kernel.ops, kernel.elements, sweep.ops, sweep.sinks, reads)
    return [{sink: [values[x] for x in kernel.ops[sink].operands] for sink in sweep.sinks} for values in each]


def computed(
    code: Code,
    ops: Sequence[Op],
    elements: Sequence[str],
    wanted: Sequence[int],
    readers: Sequence[int],
    reads: Sequence[Callable[..., Value]],
) -> list[dict[int, Value]]:
    """The values of the `wanted` ops, as far as the `readers` need them.

    Each of the `reads` gives one element of the ops that are no `Map`. The elements are interleaved op by op, so that
    one's latency hides behind the others.
    """
    each, branches = [dict[int, Value]() for _ in reads], _branches(tuple((n, ops[n]) for n in (*wanted, *readers)))
    skipped = {number for branch in branches.values() for number in branch}

    def compute(number: int) -> None:
        for values, read in zip(each, reads, strict=True):
            if isinstance(op := ops[number], Map):
                operands = [values[x] for x in op.operands]
                values[number] = SCALARS[op.function].emit(code, elements[op.operands[-1]], op.element, operands)
            else:
                values[number] = code.constant(op.element, op.number) if isinstance(op, Constant) else read(op)

    for number in (number for number in wanted if number not in skipped):
        if branch := branches.get(number):
            before, mask = code.builder.block, reduce(or_, (values[ops[number].operands[0]] for values in each))
            with code.builder.if_then(code.any(mask).llvm):
                for inner in branch:
                    compute(inner)
                inside = code.builder.block
            for values, inner in product(each, branch):
                values[inner] = code.merged(values[inner], inside, before)
        compute(number)
    return each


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
