"""The ordered registry of passes. The pipeline, `--only`, `--help` and the manual's table all come from it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from jaxlib.mlir import ir

from hlotool.errors import HlotoolError
from hlotool.ir import ANCHORS, Graph, in_every_block
from hlotool.rewrite.arithmetic.broadcasts import compute_before_broadcasts, store_before_broadcasts
from hlotool.rewrite.arithmetic.convolutions import multiply_matrices
from hlotool.rewrite.arithmetic.moduli import square_moduli
from hlotool.rewrite.arithmetic.transposed_convolutions import add_overlapping_frames
from hlotool.rewrite.collectives.compose_exchanges import compose_exchanges
from hlotool.rewrite.collectives.flat_payloads import flatten_payloads
from hlotool.rewrite.collectives.keep_padding import keep_padding
from hlotool.rewrite.collectives.local_copies import exchange_by_copies
from hlotool.rewrite.collectives.merge_exchanges import merge_exchanges
from hlotool.rewrite.collectives.move_exchanges import move_exchanges
from hlotool.rewrite.collectives.overlap import overlap_exchanges
from hlotool.rewrite.collectives.schedule import hoist_collectives
from hlotool.rewrite.collectives.shared_packs import share_pack_kernels
from hlotool.rewrite.collectives.shrink_gathers import shrink_gathers
from hlotool.rewrite.collectives.split_axes import split_at_exchanged_axes
from hlotool.rewrite.common.context import Context, Plan
from hlotool.rewrite.common.finite import fold_before_kernels, guard_masks
from hlotool.rewrite.common.log import Log, slug
from hlotool.rewrite.common.overflow import keep_factors_apart, note_written_folds
from hlotool.rewrite.common.pass_type import Pass, helper
from hlotool.rewrite.common.scaling import drop_added_zeros, join_scalings
from hlotool.rewrite.common.views import collapse_views
from hlotool.rewrite.fft.cancel_ffts import cancel_ffts
from hlotool.rewrite.fft.cancel_shifts import cancel_rolls
from hlotool.rewrite.fft.dft_matrices import transform_by_matrices
from hlotool.rewrite.fft.fast_lengths import round_lengths, shorten_lengths
from hlotool.rewrite.fft.fold_into_copies import fold_into_copies
from hlotool.rewrite.fft.linearity import merge_linear_terms
from hlotool.rewrite.fft.merge_ffts import merge_ffts, merge_uncovered_ffts, rejoin_ffts, split_ffts
from hlotool.rewrite.fft.overlap_save import convolve_by_frames
from hlotool.rewrite.fft.real_edges import make_edges_real
from hlotool.rewrite.fft.real_ffts import halve_returned_spectra, halve_spectra
from hlotool.rewrite.fft.shared_stages import share_stages
from hlotool.rewrite.fft.unscale import unscale_inverse_ffts
from hlotool.rewrite.indexing.compose import compose_index_maps
from hlotool.rewrite.indexing.halos import share_halos
from hlotool.rewrite.indexing.short_axes import split_short_axes
from hlotool.rewrite.indexing.stored_columns import store_columns
from hlotool.rewrite.kernels.fuse_ffts import fuse_ffts
from hlotool.rewrite.kernels.lengths.bluestein import convolve_with_chirps
from hlotool.rewrite.kernels.lengths.four_step import split_long_ffts
from hlotool.rewrite.kernels.rotation import rotate_loops
from hlotool.rewrite.kernels.scheduling import schedule_kernels
from hlotool.rewrite.loops.hoist import hoist_invariants
from hlotool.rewrite.loops.sink_sums import sink_sums
from hlotool.rewrite.loops.unroll import unroll_loops
from hlotool.rewrite.memory.axis_order import choose_axis_orders
from hlotool.rewrite.memory.blocked_unpack import block_unpacks
from hlotool.rewrite.memory.fuse_shifts import gather_shifts
from hlotool.rewrite.memory.fuse_sum import fuse_reductions
from hlotool.rewrite.memory.in_place import reuse_buffers
from hlotool.rewrite.memory.prune import prune
from hlotool.rewrite.memory.tiling import tile
from hlotool.rewrite.partition.along_shards import keep_local
from hlotool.rewrite.partition.distribute_fft import distribute_ffts
from hlotool.rewrite.partition.exchange_halos import exchange_halos
from hlotool.rewrite.partition.pad_blocks import pad_blocks
from hlotool.rewrite.partition.reshard import reshard_by_exchanges
from hlotool.rewrite.partition.split_loops import split_loops
from hlotool.rewrite.stencils.fuse_stencils import fuse_stencils, fuse_stencils_beside_ffts
from hlotool.settings import Settings
from hlotool.target import Target

_MOST_ROUNDS = 100


@helper("collapse views", whole=True)
def _collapse(graph: Graph, context: Context) -> Graph:
    """Joins chains of reshapes and transposes."""
    return collapse_views(graph)


@dataclass(frozen=True)
class _AroundAnchors:
    """Steps for programs with an FFT or an exchange. Its helpers run only if one of its rewrites may."""

    steps: tuple["Pass | _Fixpoint", ...]

    def apply(self, graph: Graph, context: Context) -> Graph:
        is_wanted = any(step.is_selected(context.plan) for step in _flattened(self.steps))
        return _run(self.steps, graph, context) if is_wanted and graph.has(*ANCHORS) else graph


@dataclass(frozen=True)
class _Fixpoint:
    """Repeats rewrites on each block until none applies, since one often uncovers the next."""

    each_round: Pass
    rewrites: tuple[Pass, ...]

    @property
    def steps(self) -> tuple[Pass, ...]:
        return (self.each_round, *self.rewrites)

    def apply(self, graph: Graph, context: Context) -> Graph:
        return in_every_block(graph, lambda block: self._in_block(block, context))

    def _in_block(self, graph: Graph, context: Context) -> Graph:
        for _ in range(_MOST_ROUNDS):
            if not any(node.kind in ANCHORS for node in graph.nodes):
                break
            before = self.each_round.apply(graph, context, in_regions=False)
            # After any change the earlier rewrites go first again: what they remove, later ones need not share.
            results = (rewrite.apply(before, context, in_regions=False) for rewrite in self.rewrites)
            if (changed := next((result for result in results if result is not before), None)) is None:
                return before
            graph = _collapse.apply(changed, context)
        return graph


_Step = Pass | _AroundAnchors | _Fixpoint

ON_WHOLE_ARRAYS: tuple[Pass, ...] = (
    guard_masks,
    split_loops,
    reshard_by_exchanges,
    pad_blocks,
    exchange_halos,
    keep_local,
)

BEFORE_PARTITIONING: tuple[_Step, ...] = (distribute_ffts,)

PER_DEVICE: tuple[_Step, ...] = (
    guard_masks,
    note_written_folds,
    shrink_gathers,
    sink_sums,
    hoist_collectives,
    _collapse,
    fuse_stencils,
    unroll_loops,
    square_moduli,
    multiply_matrices,
    add_overlapping_frames,
    split_short_axes,
    compose_index_maps,
    compute_before_broadcasts,
    _AroundAnchors(
        (
            join_scalings,
            merge_ffts,  # gives the axes of all transforms one sequence, however they were written
            convolve_by_frames,
            shorten_lengths,
            round_lengths,
            split_ffts,
            drop_added_zeros,
            _Fixpoint(
                split_at_exchanged_axes,
                (
                    halve_returned_spectra,
                    move_exchanges,
                    keep_padding,
                    cancel_rolls,
                    cancel_ffts,
                    merge_linear_terms,
                    halve_spectra,
                    prune,
                    share_stages,
                    compose_exchanges,
                ),
            ),
            transform_by_matrices,
            rejoin_ffts,
            merge_uncovered_ffts,
            fold_into_copies,
        )
    ),
    hoist_invariants,
    _collapse,
    merge_exchanges,
    overlap_exchanges,
    exchange_by_copies,
    tile,
    choose_axis_orders,
    reuse_buffers,
    split_long_ffts,
    convolve_with_chirps,
    split_long_ffts,  # the convolutions
    rotate_loops,
    fold_before_kernels,
    fuse_ffts,
    fuse_stencils_beside_ffts,
    block_unpacks,
    share_halos,
    gather_shifts,
    unscale_inverse_ffts,
    fuse_reductions,
    make_edges_real,
    flatten_payloads,
    keep_factors_apart,
    store_columns,
    store_before_broadcasts,
    share_pack_kernels,
    schedule_kernels,
)

GENERATING = (fuse_ffts.name, fuse_stencils.name)
WITH_KERNELS = frozenset(
    step.name for step in (fuse_ffts, split_long_ffts, convolve_with_chirps, rotate_loops, convolve_by_frames)
)
"""The rewrites that fire only where FFT kernels are on."""


def registered() -> list[Pass]:
    """Each pass once, in the order in which they first run."""
    found: dict[str, Pass] = {}
    for step in _flattened((*ON_WHOLE_ARRAYS, *BEFORE_PARTITIONING, *PER_DEVICE)):
        found.setdefault(step.name, step)
    return list(found.values())


def purposes() -> dict[str, str]:
    """By each name that a report can show."""
    return {name: text for step in registered() if not step.is_helper for name, text in step.purposes.items()}


def xla_options(log: Log) -> list[str]:
    return [step.xla_option for step in registered() if step.xla_option and log.has(step.name)]


def rewrite_names() -> frozenset[str]:
    return frozenset(step.name for step in registered() if not step.is_helper)


def removing_work() -> set[str]:
    """The names of the rewrites that only ever leave less to do. Any other trades one cost for another."""
    around = (step for step in PER_DEVICE if isinstance(step, _AroundAnchors))
    repeated = (
        rewrite for each in around for step in each.steps if isinstance(step, _Fixpoint) for rewrite in step.rewrites
    )
    return {name for step in (*BEFORE_PARTITIONING, *repeated) for each in _flattened([step]) for name in each.purposes}


def by_suspicion(names: Collection[str]) -> tuple[list[str], list[str]]:
    """Those that trade one cost for another, the likeliest to lose by it first, and those that only remove work."""
    doubtful = (tile, split_short_axes, fuse_reductions, transform_by_matrices, gather_shifts, choose_axis_orders)
    ranks = {step.name: rank for rank, step in enumerate(doubtful)}
    trading = sorted((name for name in names if name not in removing_work()), key=lambda x: ranks.get(x, len(ranks)))
    return trading, [name for name in names if name not in trading]


def restricted(settings: Settings, spellings: Iterable[str], target: Target) -> Settings:
    """To the rewrites with these names. Case does not matter, and dashes may stand for spaces."""
    by_key = {slug(name): step for step in registered() if not step.is_helper for name in step.purposes}
    names: set[str] = set()
    for spelling in spellings:
        if (step := by_key.get(slug(spelling.strip()))) is None:
            raise HlotoolError(f"there is no rewrite named {spelling!r}. Choose from: {', '.join(by_key)}")
        if not step.is_available(Plan(target, settings.exact)):
            reason = (
                "reorders arithmetic, which --exact forbids"
                if step.is_available(Plan(target))
                else "is for another --target"
            )
            raise HlotoolError(f"{step.name} {reason}.")
        names.update(step.purposes)
    overlap, kernels = (
        settings.overlap or overlap_exchanges.name in names,
        not names.isdisjoint({*WITH_KERNELS, *GENERATING}),
    )
    names.update([] if names.isdisjoint(WITH_KERNELS) else [fuse_ffts.name])
    return replace(settings, only=frozenset(names), overlap=overlap, kernels=kernels)


def plans_for(target: Target, settings: Settings) -> list[Plan]:
    """Simplest first. All have the same sites."""
    asked = {overlap_exchanges.name: settings.overlap, **dict.fromkeys(GENERATING, settings.kernels)}
    asked[exchange_by_copies.name] = exchange_by_copies.name in (settings.only or ())
    idle = frozenset(name for name, is_asked in asked.items() if not is_asked)
    if settings.kernels is False:
        target = replace(target, smallest_kernel_bytes=None)
    plan = Plan(target, settings.exact, idle, settings.only)
    return [replace(plan, idle=idle | {tile.name, unscale_inverse_ffts.name}), plan] if target.is_known else []


def apply_on_whole_arrays(graph: Graph, plan: Plan, log: Log, module: ir.Module) -> Graph:
    return _run(ON_WHOLE_ARRAYS, graph, Context(plan, log, graph, module))


def apply_before_partitioning(graph: Graph, plan: Plan, log: Log, module: ir.Module) -> Graph:
    return _run(BEFORE_PARTITIONING, graph, Context(plan, log, graph, module))


def apply_plan(graph: Graph, plan: Plan, log: Log) -> Graph:
    return _run(PER_DEVICE, graph, Context(plan, log, graph))


def _run(steps: Iterable[_Step], graph: Graph, context: Context) -> Graph:
    for step in steps:
        graph = step.apply(graph, context)
    return graph


def _flattened(steps: Iterable[_Step]) -> Iterator[Pass]:
    for step in steps:
        yield from [step] if isinstance(step, Pass) else _flattened(step.steps)
