"""Moves work that is the same on every trip out of a loop, if it takes a kernel or a collective of its own."""

from dataclasses import replace
from functools import partial

from hlotool.ir import Builder, Effect, Graph, Kind, New, Node, effects, parameter, rebuild, walks
from hlotool.rewrite.common import Context, is_own_kernel, rewrite
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.loops.trips import count_of, invariants, is_users_loop


@rewrite("hoist", exact=True, needs=[Kind.WHILE])
def hoist_invariants(graph: Graph, context: Context) -> Graph:
    """Moves work that is the same on every trip out of a loop."""
    return rebuild(graph, partial(_hoist, context=context), filter(is_users_loop, graph.nodes))


def _hoist(build: Builder, loop: Node, new: New, context: Context) -> Node | None:
    if not effects.lets_pure_ops_pass(loop):
        return None
    condition, body = loop.regions
    outside = {inner: new(value) for inner, value in invariants(loop, body).items()}
    fixed = walks.computed_from(body.nodes, outside, _is_movable)
    hoisted = _worth_hoisting(body, fixed, context.target.smallest_loop_bytes)
    if not hoisted:
        return None
    # An exchange moved out of a loop that never runs would wait for peers that may not come.
    if (count := count_of(loop)) is None or count.trips < 2:
        context.decline("the loop is not known to run twice", loop)
        return None
    for node in body.nodes:
        if node in fixed:
            outside[node] = build.copy(node, [outside[operand] for operand in node.operands])
    captured = {node: parameter(node.type) for node in hoisted}
    shorter = rebuild(body, lambda build, node, new: captured.get(node))
    regions = tuple(
        replace(region, parameters=(*region.parameters, *captured.values()), captures=region.captures + len(captured))
        for region in (condition, shorter)
    )
    context.fire(f"{len(hoisted)} of its values are computed once, not {count.trips} times", loop)
    operands = (*map(new, loop.operands), *(outside[node] for node in hoisted))
    return build.add(replace(loop, operands=operands, regions=regions))


def _is_movable(node: Node) -> bool:
    return effects.is_pure(node) and node.result_types is None and (not node.regions or bool(Indexed.of(node)))


def _is_heavy(node: Node, smallest_bytes: int) -> bool:
    reads = max((operand.type.bytes for operand in node.operands if operand.kind is not Kind.BROADCAST), default=0)
    is_kernel = is_own_kernel(node) or node.kind is Kind.TRANSPOSE or bool(node.regions)
    return node.effect is Effect.EXCHANGE or (is_kernel and reads >= smallest_bytes)


def _worth_hoisting(body: Graph, fixed: set[Node], smallest_bytes: int) -> list[Node]:
    """Invariant values that the rest of the body reads, if they take a kernel or a collective of their own."""
    heavy = (node for node in fixed if _is_heavy(node, smallest_bytes))
    costly = walks.dependents(body.nodes, heavy, lambda node: node in fixed and node.kind is not Kind.BROADCAST)
    users = body.users()
    return [node for node in body.nodes if node in costly and not costly.issuperset(users[node])]
