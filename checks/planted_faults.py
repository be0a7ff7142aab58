"""One slip for each pass, of a kind that leaves the module valid, and the means to plant it."""

import importlib
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

from hlotool.rewrite.common.pass_type import Pass


@dataclass(frozen=True)
class Fault:
    module: str  # in hlotool.rewrite
    function: str
    right: str
    wrong: str

    def __str__(self) -> str:
        return f"{self.module}.{self.function}"


FAULTS = [
    Fault(
        "memory.axis_order",
        "_Rebuilder._result",
        "site.view_at(RESULT, self._chosen[site])",
        "site.view_at(RESULT, site.candidates[0])",
    ),
    Fault("memory.blocked_unpack", "block_unpacks", "views.inverse_permutation(order)", "order"),
    Fault("fft.cancel_ffts", "cancel_ffts", "[op if as_scaled(op) else", "[] if as_scaled(op) else ["),
    Fault("collectives.compose_exchanges", "compose_exchanges", "build.move_axis(x, 1, 0)", "x"),
    Fault("partition.distribute_fft", "_exchange", "arriving != leaving", "False"),
    Fault("fft.merge_ffts", "_merge", "scales_in(chain.ops)", "()"),
    Fault("fft.merge_ffts", "by_axis", 'replace("RFFT", "FFT")', 'replace("IRFFT", "FFT").replace("RFFT", "FFT")'),
    Fault("memory.fuse_sum", "_row_sums", "build.full(0, x.type)", "x"),
    Fault("memory.fuse_shifts", "_as_selection", "for _, ops in chains])", "for _, ops in chains])[::-1].copy()"),
    Fault("loops.hoist", "_hoist", "invariants(loop, body).items()", "zip(body.parameters, loop.operands)"),
    Fault(
        "memory.in_place", "_overwriting", "{reader.axes[0]: new(start)}", "{reader.axes[0]: build.scalar(0, 'i32')}"
    ),
    Fault(
        "collectives.keep_padding",
        "keep_padding",
        "build.full(x.shape[axis], index.type)",
        "build.full(length, index.type)",
    ),
    Fault("kernels.arithmetic", "spelled", 'ops("negate", part)', "part"),
    Fault(
        "kernels.copies",
        "_source",
        "layers[port].along(axis)",
        "Piecewise.fitted(layers[port].along(axis).table()[::-1])",
    ),
    Fault(
        "kernels.storage", "_stored_in", "reach.array != array", "reach.array != array or array < drafts[node].operands"
    ),
    Fault("fft.linearity", "_Merger._merged", "(term.negative, x)", "(False, x)"),
    Fault("collectives.merge_exchanges", "_merged", "start += row.shape[1]", "pass"),
    Fault("collectives.overlap", "_in_chunks", "in range(count):", "in reversed(range(count)):"),
    Fault("collectives.flat_payloads", "_flatten", "build.exchange(flat, node.groups)", "flat"),
    Fault("common.finite", "guard_masks", "_guarded(graph, frozenset())", "graph"),
    Fault("common.overflow", "_exposed_folds", "yield node, node.operands[port]", "yield from ()"),
    Fault("memory.prune", "_on_ranges", "kept.inverse(digit.size)", "Piecewise.placing(kept.length, 0, digit.size)"),
    Fault("indexing.selection", "_sliced", "if piece.step < 0", "if False"),
    Fault("indexing.known_indices", "_pattern", "(outer, inner)", "(inner, outer)"),
    Fault("indexing.halos", "_shifts", "axis, shift\n", "axis, -shift\n"),
    Fault("indexing.short_axes", "_Columns._reduced", "reduce(combine, terms)", "reduce(combine, terms[1:])"),
    Fault(
        "arithmetic.broadcasts", "compute_before_broadcasts", "for x in node.operands)", "for x in node.operands[::-1])"
    ),
    Fault("arithmetic.moduli", "square_moduli", 'pointwise("add",', 'pointwise("subtract",'),
    Fault("arithmetic.convolutions", "multiply_matrices", "[feature], [batch, *places]", "[feature], [*places, batch]"),
    Fault("fft.fast_lengths", "_shortened", "support.stop - part.start", "len(part)"),
    Fault("fft.spectra", "rewrapped", "-support.start % length", "0"),
    Fault("fft.dft_matrices", "_matrix", "1j * roots", "-1j * roots"),
    Fault("fft.real_ffts", "_symmetric_part", "build.conjugate(mirrored)", "mirrored"),
    Fault("fft.fold_into_copies", "_on_other_side", "build.full(-1, signs)", "build.full(1, signs)"),
    Fault("fft.cancel_shifts", "cancel_rolls", "axis, roll.index), node.shape", "axis, -roll.index), node.shape"),
    Fault("common.scaling", "join_scalings", "build.product(real.op,", "build.product('multiply',"),
    Fault(
        "collectives.schedule",
        "hoist_collectives",
        "(*scheduled, *waiting)",
        "(*(n for n in scheduled if n.result_types != ()), *waiting)",
    ),
    Fault(
        "collectives.shared_packs", "_pack_by_index", "build.concatenate(parts, 0)", "build.concatenate(parts[::-1], 0)"
    ),
    Fault("fft.shared_stages", "share_stages", "consumer.route.build(build, new)", "new(consumer.product.factor)"),
    Fault(
        "collectives.split_axes",
        "split_at_exchanged_axes",
        "_reduced(build, node, x,",
        "_reduced(build, replace(node, name='stablehlo.add'), x,",
    ),
    Fault("memory.tile_loop", "tile_loop", "-(-run.extent // length)", "run.extent // length"),
    Fault("collectives.transport", "Router._commutes", "self.variation.is_uniform(x, exchange.groups)", "True"),
    Fault("loops.unroll", "unroll_loops", "count.start + trip * count.step", "count.start + trip"),
    Fault("fft.unscale", "_reversed_and_scaled", "-order[position].stride", "order[position].stride"),
    Fault("common.views", "_collapse_block", "build.view(new(buffer), view)", "build.reshape(new(buffer), view.shape)"),
]
# The programs of `checks.stencil_programs` catch these.
STENCIL_FAULTS = [
    Fault("stencils.lowering", "_lies_in", "x.start in (None, at)", "True"),
    Fault("stencils.convolutions", "Convolution.terms", "self.margins[at][0]", "self.margins[at][1]"),
]


def function_of(fault: Fault) -> Any:
    return _unwrapped(
        reduce(getattr, fault.function.split("."), importlib.import_module(f"hlotool.rewrite.{fault.module}"))
    )


def _unwrapped(definition: Any) -> Any:
    return definition.rewrite if isinstance(definition, Pass) else definition


@contextmanager
def planted(fault: Fault) -> Iterator[None]:
    """Swaps the function's code, so that every module that imported it has the fault too."""
    function = function_of(fault)
    source = textwrap.dedent(inspect.getsource(function))
    if source.count(fault.right) != 1:
        raise LookupError(f"{fault} no longer has exactly one `{fault.right}`")
    names = dict(function.__globals__)
    exec(source.replace(fault.right, fault.wrong), names)
    own, function.__code__ = function.__code__, _unwrapped(names[function.__name__]).__code__
    try:
        yield
    finally:
        function.__code__ = own
