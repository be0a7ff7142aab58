"""Moves the end of a loop's body to its start, so that one trip's last kernel and the next trip's first become one."""

from collections.abc import Sequence, Set
from dataclasses import replace

from hlotool.ir import Builder, Graph, Kind, New, Node, effects, parameter, rebuild, walks
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.kernels.by_axis import one_axis_each
from hlotool.rewrite.kernels.eligibility import get_kernels
from hlotool.rewrite.kernels.segments import segmented
from hlotool.rewrite.loops.trips import count_of, inlined, invariants, is_users_loop

_FEWEST_TRIPS = 3  # one is peeled off, and XLA would dissolve a loop of one more
_MOST_KERNELS = 6  # in a trip, for each that is saved. The peeled trip doubles what XLA compiles


@rewrite("rotate loop", needs=[Kind.WHILE], suits="smallest_kernel_bytes")
def rotate_loops(graph: Graph, context: Context) -> Graph:
    """Joins the last kernel of a loop's trip with the first of the next."""
    carries: dict[Node, list[Node]] = {}

    def rotate(build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is Kind.RESULT and node.operands[0] in carries:
            return carries[node.operands[0]][node.index]
        if not is_users_loop(node) or node.attributes:
            return None
        if not all(effects.is_pure(op) for region in node.regions for op in region.nodes):
            return None
        if not (ffts := get_kernels(node.regions[1], context)):
            return None
        loop = replace(node, regions=(node.regions[0], one_axis_each(node.regions[1], ffts)[0]))
        if not (tail := _tail(loop, context)):
            return None
        if (count := count_of(node)) is None or count.trips < _FEWEST_TRIPS:
            context.decline(f"the loop is not known to run {_FEWEST_TRIPS} times", node)
            return None
        context.fire(f"the end of each of {count.trips} trips runs with the start of the next", node)
        carries[node] = _Rotation(loop, tail).written(build, list(map(new, node.operands)))
        return carries[node][0]  # a placeholder: only RESULT nodes read a loop

    return rebuild(graph, rotate) if context.has_kernels else graph


def _tail(loop: Node, context: Context) -> set[Node]:
    """The ops that the next trip's kernels would take in, and all that follows from them."""
    condition, body = loop.regions
    build, firsts = Builder(), {each: parameter(each.type) for each in body.parameters}
    for node in body.nodes:
        firsts[node] = build.add(node.on(tuple(firsts[operand] for operand in node.operands)))
    given = [firsts[x] for x in (*body.results, *body.parameters[len(body.results) :])]
    twice = build.finish([firsts[x] for x in body.parameters], inlined(build, body, given))
    site, segments = segmented(twice, get_kernels(twice, context), context.target)
    own, taken = set(firsts.values()), list[set[Node]]()
    passes = walks.dependents(twice.nodes, (x for x in own if x.kind is Kind.FFT))
    for segment in (segment for segment in segments if not own.issuperset(segment.ffts)):
        # Only what would be a pass of its own repays: a transform, or arithmetic that waits for a reduction.
        ops = own & site.producers.private_to(segment.maps)
        taken += [ops & passes] if any(x.kind in (Kind.FFT, Kind.POINTWISE) for x in ops & passes) else []
    if len(segments) > 2 * _MOST_KERNELS * len(taken):
        return set()
    seeds = set().union(*taken)
    tail = walks.dependents(body.nodes, (node for node in body.nodes if firsts[node] in seeds))
    tested = condition.users()
    is_tested = any(
        result in tail and tested[own] for result, own in zip(body.results, condition.parameters, strict=False)
    )
    return set() if is_tested else tail


class _Rotation:
    """The new loop carries what the rest of the body gives: its other carries, and the operands of the tail."""

    def __init__(self, loop: Node, tail: Set[Node]) -> None:
        self._loop, (self._condition, body) = loop, loop.regions
        self._kept = [place for place, result in enumerate(body.results) if result not in tail]
        fixed = walks.computed_from(body.nodes, invariants(loop, body), lambda node: not node.regions)
        # Broadcasts and the like are repeated in the tail, so that nothing large is carried for them.
        is_repeated = {x for x in body.nodes if x.kind is Kind.BROADCAST or (x in fixed and x.kind is not Kind.FFT)}
        ops = {x for op in tail for x in walks.reachable(op, lambda x: is_repeated.intersection(x.operands))}
        inputs = dict.fromkeys(x for node in body.nodes if node in ops for x in node.operands if x not in ops)
        self._fixed = [place for place, each in enumerate(body.parameters) if each in fixed]
        crossing = [x for x in inputs if x.kind is not Kind.PARAMETER or x not in fixed]
        self._head = _part(body, body.parameters, [*(body.results[place] for place in self._kept), *crossing])
        ends = [result for result in body.results if result in tail]
        self._tail = _part(body, [*(body.parameters[place] for place in self._fixed), *crossing], ends)

    def written(self, build: Builder, operands: list[Node]) -> list[Node]:
        """Gives the loop's results."""
        loop, carried = self._loop, len(self._loop.regions[1].results)
        first, captured = inlined(build, self._head, operands), operands[carried:]
        types = [x.type for x in (*first, *captured)]

        inner, parameters = Builder(loop.location), [parameter(each, overwritable=True) for each in types]
        for own, old in zip(parameters[len(first) :], loop.regions[1].parameters[carried:], strict=True):
            own.payload = old.payload
        following = inlined(inner, self._head, self._restored(inner, parameters))
        body = inner.finish(parameters, following, loop.regions[1])

        inner, parameters = Builder(loop.location), [parameter(each) for each in types]
        by_place = dict(zip(self._kept, parameters, strict=False)) | dict(enumerate(parameters[len(first) :], carried))
        arguments = [by_place.get(place, old) for place, old in enumerate(self._condition.parameters)]
        condition = inner.finish(parameters, inlined(inner, self._condition, arguments), self._condition)

        results = tuple(types[: len(first)])
        made = build.add(replace(loop, operands=(*first, *captured), regions=(condition, body), result_types=results))
        return self._restored(build, [*(build.result(made, place) for place in range(len(first))), *captured])

    def _restored(self, build: Builder, values: Sequence[Node]) -> list[Node]:
        """The old loop's operands, from the new one's."""
        body, given = self._loop.regions[1], len(self._head.results)
        known = dict(zip(self._kept, values, strict=False)) | dict(enumerate(values[given:], len(body.results)))
        arguments = [*(known[place] for place in self._fixed), *values[len(self._kept) : given]]
        ends = iter(inlined(build, self._tail, arguments))
        return [known[place] if place in known else next(ends) for place in range(len(body.parameters))]


def _part(body: Graph, parameters: Sequence[Node], results: Sequence[Node]) -> Graph:
    given, needed = set(parameters), set(results)
    for node in reversed(body.nodes):
        needed.update(node.operands if node in needed and node not in given else ())
    return Graph(tuple(parameters), tuple(x for x in body.nodes if x in needed and x not in given), tuple(results))
