"""Lets each device take the trips of a loop that walk its own rows, where XLA would gather the array on every trip.

The trips must be independent: each carry stays the same, gets one row written, or has a term added to it. Any
other loop gets its arrays sharded along another axis, once.
"""

from dataclasses import dataclass, replace

from hlotool.ir import Builder, Effect, Graph, Kind, New, Node, collectives, parameter, query, rebuild
from hlotool.rewrite.common import Context, is_op, is_wide, rewrite
from hlotool.rewrite.loops.trips import Count, count_of, invariants
from hlotool.rewrite.partition.per_block import first_index, groups_along, per_block
from hlotool.rewrite.partition.placement import Placement, Placements, global_nodes, in_placed_blocks
from hlotool.rewrite.partition.reshard import exchanged


@dataclass(frozen=True)
class _Roles:
    """Of the loop's operands, by their place."""

    count: Count
    read: set[int]  # row by row
    written: set[int]
    summed: set[int]


@rewrite("split loop", whole=True, suits="smallest_respelled_bytes")
def split_loops(graph: Graph, context: Context) -> Graph:
    """Stops a scan or map along a sharded axis from gathering the array on every trip."""

    def in_block(block: Graph, placements: Placements) -> Graph:
        results: dict[Node, list[Node]] = {}

        def split(build: Builder, node: Node, new: New) -> Node | None:
            if node.kind is Kind.RESULT:
                return results[node.operands[0]][node.index] if node.operands[0] in results else None
            if node.kind is not Kind.WHILE or node.effect is not Effect.NONE or (count := count_of(node)) is None:
                return None
            walked = [node.operands[port] for port in _read_by_rows(node, count)]
            large = (x for x in walked if x in placements and context.target.is_worth_respelling(x.type.bytes))
            if (at := next((placements[x] for x in large if placements[x].spec[0]), None)) is None:
                return None
            roles, by_rows = _roles(node, count), _read_by_rows(node, count) | _written_by_rows(node, count)
            is_spread = any(_is_spread(x, placements, port in by_rows) for port, x in enumerate(node.operands))
            if roles and not is_spread and count.trips % at.peers(0) == 0:
                context.fire(f"each device takes {count.trips // at.peers(0)} of {count.trips} trips", node)
                results[node] = _split(build, node, roles, at, new)
            elif routes := _routes(node, by_rows, placements):
                context.fire("what it walks is sharded along another axis while it runs", node)
                results[node] = _resharded(build, node, routes, new)
            else:
                context.decline("it walks a sharded axis, and no other axis divides among the devices", node)
            return None

        return rebuild(block, split)

    has_loop = any(node.kind is Kind.WHILE for node in global_nodes(graph))
    return in_placed_blocks(graph, context, in_block) if has_loop else graph


def _is_spread(x: Node, placements: Placements, is_walked: bool) -> bool:
    """Sharded weights are gathered trip by trip, which saves memory."""
    return x.kind is not Kind.BROADCAST and x in placements and any(placements[x].spec[is_walked:])


def _is_row(op: Node | None, kind: Kind, array: Node, counter: Node) -> bool:
    if op is None or op.kind is not kind or op.axes != (0,) or op.operands[-1] is not counter:
        return False
    window = op if kind is Kind.READ_WINDOW else op.operands[1]
    return op.operands[0] is array and window.shape[0] == 1


def _read_by_rows(loop: Node, count: Count) -> set[int]:
    body = loop.regions[1]
    users, fixed, counter = body.users(), invariants(loop, body), body.parameters[count.carry]
    return {
        port
        for port, x in enumerate(body.parameters)
        if x in fixed and x.type.is_plain and x.shape[:1] == (count.trips,) and (count.start, count.step) == (0, 1)
        if any(users[x]) and all(_is_row(op, Kind.READ_WINDOW, x, counter) for op in users[x] if op)
        if users[x].count(None) <= 1
    }


def _roles(loop: Node, count: Count) -> _Roles | None:
    body = loop.regions[1]
    users, fixed = body.users(), invariants(loop, body)
    roles = _Roles(count, _read_by_rows(loop, count), _written_by_rows(loop, count), set())
    if not all(x.type.is_plain for x in body.parameters) or any(map(_needs_whole_arrays, body.walk())):
        return None
    for port, (carry, result) in enumerate(zip(body.parameters, body.results, strict=False)):
        if carry in fixed or port == count.carry or port in roles.written:
            continue
        is_summed = is_op(result, "add") and (is_wide(carry) or carry.type.element in ("i32", "i64"))
        if not is_summed or users[carry] != [result] or users[result] != [None]:
            return None
        roles.summed.add(port)
    return roles


def _written_by_rows(loop: Node, count: Count) -> set[int]:
    body = loop.regions[1]
    users, counter = body.users(), body.parameters[count.carry]
    return {
        port
        for port, (carry, result) in enumerate(zip(body.parameters, body.results, strict=False))
        if _is_row(result, Kind.WRITE_WINDOW, carry, counter) and users[carry] == [result] and users[result] == [None]
        if carry.shape[0] == count.trips and (count.start, count.step) == (0, 1)
    }


def _routes(loop: Node, by_rows: set[int], placements: Placements) -> dict[int, list[Placement]]:
    """For each array that is sharded by rows, one exchange that shards another axis in their place."""
    routes = {}
    for port in by_rows:
        x = loop.operands[port]
        if (at := placements.get(x)) and at.spec[0] and at.divides(x):
            moved = (at.along(0, ()).along(axis, at.spec[axis] + at.spec[0]) for axis in range(1, len(x.shape)))
            if (goal := next((each for each in moved if each.divides(x)), None)) is None:
                return {}
            routes[port] = [at, goal]
    return routes


def _resharded(build: Builder, loop: Node, routes: dict[int, list[Placement]], new: New) -> list[Node]:
    operands = [exchanged(build, new(x), routes[i]) if i in routes else new(x) for i, x in enumerate(loop.operands)]
    moved = build.copy(loop, operands)
    results = [build.result(moved, port) for port in range(len(loop.result_types or ()))]
    return [exchanged(build, x, routes[port][::-1]) if port in routes else x for port, x in enumerate(results)]


def _needs_whole_arrays(node: Node) -> bool:
    """Whether it, or what it calls, might say how arrays are sharded. A manual computation could not hold that."""
    return node.name in ("sdy.manual_computation", *query.CALLEE_ROLES) or any("." in key for key, _ in node.attributes)


def _split(build: Builder, loop: Node, roles: _Roles, walked: Placement, new: New) -> list[Node]:
    groups, count, by_rows = groups_along(walked, 0), roles.count, roles.read | roles.written
    trips, changed = count.trips // groups.peers, sorted(roles.written | roles.summed)
    places = [walked.whole(len(x.shape)) for x in loop.operands]
    places = [at.along(0, walked.spec[0]) if port in by_rows else at for port, at in enumerate(places)]

    def on_device(build: Builder, *blocks: Node) -> list[Node]:
        first = first_index(build, groups, trips, blocks[count.carry].type.element)
        operands = (*(build.full(0, x.type) if port in roles.summed else x for port, x in enumerate(blocks)), first)
        regions = _condition(loop, operands, count, trips), _body(loop, operands, roles)
        types = tuple(x.type for x in regions[1].results)
        local = build.add(replace(loop, operands=operands, regions=regions, result_types=types))
        results = {port: build.result(local, port) for port in changed}
        for port in roles.summed:
            results[port] = build.pointwise(
                "add", blocks[port], collectives.all_reduce(build, results[port], groups, "add")
            )
        return list(results.values())

    operands = list(map(new, loop.operands))
    made = (
        per_block(build, list(zip(operands, places, strict=True)), [places[p] for p in changed], on_device)
        if changed
        else []
    )
    results = {
        count.carry: build.full(count.trips, operands[count.carry].type),
        **dict(zip(changed, made, strict=True)),
    }
    return [results.get(port, x) for port, x in enumerate(operands)]


def _condition(loop: Node, operands: tuple[Node, ...], count: Count, trips: int) -> Graph:
    build, parameters = Builder(loop.location), [parameter(x.type) for x in operands]
    test = build.is_less(parameters[count.carry], build.full(trips, parameters[count.carry].type))
    return replace(build.finish(parameters, [test]), captures=loop.regions[0].captures + 1)


def _body(loop: Node, operands: tuple[Node, ...], roles: _Roles) -> Graph:
    """Its counter numbers the device's own trips, and its last parameter is the first of them in the whole loop."""
    body, build, parameters = loop.regions[1], Builder(loop.location), [parameter(x.type) for x in operands]
    new, local = dict(zip(body.parameters, parameters, strict=False)), parameters[roles.count.carry]
    new[body.parameters[roles.count.carry]] = build.pointwise("add", local, parameters[-1])
    walked = {body.parameters[port] for port in roles.read | roles.written}
    for node in body.nodes:
        build.location, own = node.location, [new[x] for x in node.operands]
        if node.kind is Kind.READ_WINDOW and node.operands[0] in walked:
            new[node] = build.read_window(own[0], {0: local}, node.shape)
        elif node.kind is Kind.WRITE_WINDOW and node.operands[0] in walked:
            new[node] = build.write_window(own[0], own[1], {0: local})
        else:
            new[node] = build.copy(node, own)
    results = [new[x] for x in body.results]
    results[roles.count.carry] = build.pointwise("add", local, build.full(1, local.type))
    return replace(build.finish(parameters, results), captures=body.captures + 1)
