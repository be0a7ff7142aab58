"""Prints a graph, one op to a line. The text is for people and tests: nothing reads it back."""

from collections.abc import Iterable, Iterator
from itertools import count

from hlotool.ir import declared, query
from hlotool.ir.graph import Declared, Graph, Kind, Node, Permutation, Transform
from hlotool.ir.groups import Groups
from hlotool.ir.types import ValueType


def printed(graph: Graph, sources: bool = False) -> str:
    """With `sources`, each op ends with the line that it came from."""
    return "".join(f"{line}\n" for line in _block(graph, count(), sources))


def _block(graph: Graph, numbers: Iterator[int], sources: bool) -> Iterator[str]:
    names = {node: f"%{next(numbers)}" for node in graph.parameters}

    def listed(values: Iterable[Node]) -> str:
        return ", ".join(names.get(value, "%undefined") for value in values)

    yield f"block({', '.join(f'{names[node]}: {_type(node.type)}' for node in graph.parameters)})"
    for node in graph.nodes:
        names[node] = f"%{next(numbers)}"
        types = _type(node.type) if node.result_types is None else f"({', '.join(map(_type, node.result_types))})"
        words = [names[node], "=", _op(node), listed(node.operands), *_fields(node), ":", types]
        source = query.source_line(node.location) if sources else ""
        yield f"  {' '.join(filter(None, words))}" + (f"  # {source}" if source else "")
        for region in node.regions:
            yield from (f"    {line}" for line in _block(region, numbers, sources))
    yield f"  return {listed(graph.results)}"


def _op(node: Node) -> str:
    if node.kind is Kind.OPAQUE:
        return f'"{node.name}"' + (f" @{node.call_target}" if node.call_target else "")
    if isinstance(node.payload, Transform):
        return node.payload.type.lower()
    short = node.name.partition(".")[2]
    return f"reduce.{short}" if node.kind is Kind.REDUCE else short or node.kind


def _fields(node: Node) -> Iterator[str]:
    if node.axes and node.kind is not Kind.EXCHANGE:
        yield f"axes={list(node.axes)}"
    if several := declared.relation_of_several(node):
        yield f"axes={list(several.acted)}"
    if isinstance(node.payload, Groups):  # by type, since the verifier prints ops that hold the wrong one
        yield f"groups={[list(row) for row in node.groups.rows]}"
    elif isinstance(node.payload, Permutation):
        yield f"places={list(node.permutation.places)}"
    elif isinstance(node.payload, Declared):
        yield from (f"{key}={list(items)}" for key, items in node.declared.per_axis)
    elif node.payload is not None and node.kind is not Kind.FFT:
        yield str(list(node.payload) if isinstance(node.payload, tuple) else node.payload)
    if node.kind is Kind.POINTWISE:
        yield from (f"{key}={value}" for key, value in node.attributes)


def _type(value_type: ValueType) -> str:
    if value_type.foreign is not None:
        return str(value_type.foreign)
    return f"{value_type.element}[{','.join(map(str, value_type.shape))}]"
