"""Replaces sets of ops, each within one span, by something that needs all their operands at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hlotool.ir import Builder, Graph, Node


@dataclass(frozen=True, eq=False)
class Replacement:
    needs: tuple[Node, ...]  # none of which may depend on an output
    outputs: tuple[Node, ...]
    last: Node  # it is built where this op stood, and earlier readers of its outputs move behind it
    build: Callable[[Builder, dict[Node, Node]], Sequence[Node]]


def replace_together(graph: Graph, replacements: Sequence[Replacement]) -> Graph:
    """One sweep for all. Where two would each need the other's outputs, the later one is not made."""
    pending = list(replacements)
    while pending:
        sequence, stuck = _sequence(graph, pending)
        if stuck is None:
            return _rebuilt(graph, sequence)
        pending.remove(stuck)
    return graph


def _sequence(graph: Graph, replacements: list[Replacement]) -> tuple[list[Node | Replacement], Replacement | None]:
    replaced = {node for replacement in replacements for node in replacement.outputs}
    at = {replacement.last: replacement for replacement in replacements}
    ready = set(graph.parameters)
    waiting: defaultdict[Node, list[Node | Replacement]] = defaultdict(list)
    sequence: list[Node | Replacement] = []
    for node in graph.nodes:
        due: list[Node | Replacement] = [at[node]] if node in at else []
        if node not in replaced:
            due.append(node)
        while due:
            step = due.pop()
            needs, gives = (step.operands, (step,)) if isinstance(step, Node) else (step.needs, step.outputs)
            if missing := next((value for value in needs if value not in ready), None):
                waiting[missing].append(step)
                continue
            sequence.append(step)
            ready.update(gives)
            due += reversed([reader for value in gives for reader in waiting.pop(value, ())])
    return sequence, next((late for late in reversed(replacements) if not ready.issuperset(late.outputs)), None)


def _rebuilt(graph: Graph, sequence: list[Node | Replacement]) -> Graph:
    build = Builder()
    new = {node: node for node in graph.parameters}
    for step in sequence:
        if isinstance(step, Node):
            build.location = step.location
            new[step] = build.keep(step, tuple(new[operand] for operand in step.operands))
        else:
            build.location = step.last.location
            new.update(zip(step.outputs, step.build(build, new), strict=True))
    return build.finish(graph.parameters, [new[node] for node in graph.results], graph)
