"""Replaces an FFT over sharded axes, for which XLA would gather the whole array, by local FFTs and exchanges.

Each result returns to the sharding that its readers expect. An FFT that follows another takes the mirror image
of its route, so that the exchanges between the two cancel once the program is partitioned.
"""

from dataclasses import replace

from hlotool.ir import Builder, Effect, Graph, Groups, Kind, New, Node, Transform, parameter, rebuild
from hlotool.ir.meshes import Mesh
from hlotool.ir.readers import transform_of
from hlotool.layout import Shape, decomposition
from hlotool.layout.decomposition import ShardedFft, Stage
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.partition import partitioner_faults
from hlotool.rewrite.partition.fft_shardings import FftSharding, global_ffts, is_global_fft, propagate
from hlotool.rewrite.partition.placement import in_global_blocks


@rewrite("distributed FFT", (), exact=True, whole=True)
def distribute_ffts(graph: Graph, context: Context) -> Graph:
    """Keeps an FFT of a sharded array distributed, where XLA would gather the array."""
    if not any(global_ffts(graph)):
        return graph
    assert context.module is not None
    shardings = iter(propagate(graph, context.module))

    def distribute_block(block: Graph) -> Graph:
        sharding_of = {node: next(shardings) for node in block.nodes if is_global_fft(node)}
        after_outward_fft: set[Node] = set()

        def distribute(build: Builder, node: Node, new: New) -> Node | None:
            mirrored = not after_outward_fft.isdisjoint(node.operands)
            sharding = sharding_of.get(node)
            if mirrored != (sharding is not None):
                after_outward_fft.add(node)
            if sharding is None:
                return None
            return _distributed(build, node, new(node.operands[0]), sharding, mirrored, context)

        return rebuild(block, distribute)

    distributed = in_global_blocks(graph, distribute_block)
    if context.log.fired and (reason := partitioner_faults.fault_in(distributed, context.module)):
        context.log.fired.clear()
        context.decline(reason, next(global_ffts(graph)))
        return graph
    return distributed


def _distributed(
    build: Builder, fft: Node, x: Node, sharding: FftSharding, mirrored: bool, context: Context
) -> Node | None:
    transform, mesh = transform_of(dict(fft.attributes)), sharding.mesh
    axes = tuple(range(len(x.shape) - len(transform.lengths), len(x.shape)))
    real = (transform.type == "RFFT", transform.type == "IRFFT")
    problem = ShardedFft(
        x.shape, fft.shape, axes, sharding.operand, sharding.result, mesh.sizes, *real, in_one_step=context.exact
    )
    stages = (mirrored and decomposition.plan_mirrored(problem)) or decomposition.plan(problem)
    if not stages:
        if context.exact and decomposition.plan(replace(problem, in_one_step=False)):
            context.decline("transforming the axes one by one would change the rounding", fft)
        else:
            context.decline("the array has no other axis to spread over the devices", fft)
        return None
    context.fire(f"{transform.type} with {len(stages) - 1} exchanges in place of a gather", fft)

    first, last = stages[0], stages[-1]
    x = _with_lengths(build, x, _global_shape(first, x.shape))
    block = parameter(x.type.reshaped(_local_shape(first, x.shape, mesh)))
    body = Builder(fft.location)
    result = _local_program(body, block, stages, problem, transform, mesh)
    computation = Node(
        Kind.OPAQUE,
        (x,),
        fft.type.reshaped(_global_shape(last, fft.shape)),
        name="sdy.manual_computation",
        attributes=tuple(mesh.manual_attributes([first.spec], [last.spec]).items()),
        effect=Effect.EXCHANGE,
        regions=(replace(body.finish([block], [result]), terminator="sdy.return"),),
    )
    return _with_lengths(build, build.add(computation), fft.shape)


def _local_program(
    build: Builder, x: Node, stages: list[Stage], problem: ShardedFft, transform: Transform, mesh: Mesh
) -> Node:
    done: frozenset[int] = frozenset()
    for previous, stage in zip([None, *stages], stages, strict=False):
        if previous:
            lengths = tuple(problem.length(axis, done) for axis in range(len(x.shape)))
            x = _with_lengths(build, _exchange(build, x, previous, stage, mesh), _local_shape(stage, lengths, mesh))
        if stage.transformed:
            x = _transform(build, x, stage.transformed, problem, transform)
            done = done.union(stage.transformed)
    return x


def _exchange(build: Builder, x: Node, before: Stage, after: Stage, mesh: Mesh) -> Node:
    growth = [len(new) - len(old) for old, new in zip(before.spec, after.spec, strict=True)]
    join, split = growth.index(min(growth)), growth.index(max(growth))
    leaving, arriving = before.spec[join][growth[join] :], after.spec[split][-growth[split] :]
    length = after.padded[split] // mesh.count(before.spec[split])
    x = _with_lengths(build, x, (*x.shape[:split], length, *x.shape[split + 1 :]))
    if arriving != leaving:  # peers are numbered as in `leaving`, so their blocks are put in that sequence
        blocks = build.reshape(x, (*x.shape[:split], *(mesh.sizes[name] for name in arriving), -1))
        permutation = [*range(split), *(split + arriving.index(name) for name in leaving), split + len(arriving)]
        x = build.reshape(build.transpose(blocks, permutation), x.shape)
    return build.all_to_all(x, Groups(mesh.groups(leaving), across_partitions=True), split, join)


def _transform(build: Builder, x: Node, axes: tuple[int, ...], problem: ShardedFft, whole: Transform) -> Node:
    kind = whole.type if problem.axes[-1] in axes else whole.type.replace("RFFT", "FFT")
    lengths = tuple(whole.lengths[problem.axes.index(axis)] for axis in axes)
    return build.fft_along(x, axes, Transform(kind, lengths))


def _global_shape(stage: Stage, lengths: Shape) -> Shape:
    return tuple(padded or length for padded, length in zip(stage.padded, lengths, strict=True))


def _local_shape(stage: Stage, lengths: Shape, mesh: Mesh) -> Shape:
    return tuple(n // mesh.count(names) for n, names in zip(_global_shape(stage, lengths), stage.spec, strict=True))


def _with_lengths(build: Builder, x: Node, shape: Shape) -> Node:
    """Cuts or zero-pads the end of each axis."""
    x = build.slice(x, {axis: (0, length, 1) for axis, length in enumerate(shape) if length < x.shape[axis]})
    margins = {axis: (0, length - x.shape[axis], 0) for axis, length in enumerate(shape)}
    return build.pad(x, build.scalar(0, x.type.element), margins)
