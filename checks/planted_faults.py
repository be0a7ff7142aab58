"""One slip for each pass, of a kind that leaves the module valid, and the means to plant it."""

import importlib
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any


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
        "axis_order",
        "_Rebuilder._result",
        "site.view_at(RESULT, self._chosen[site])",
        "site.view_at(RESULT, site.candidates[0])",
    ),
    Fault("blocking", "_block_in_block", "views.inverse_permutation(order)", "order"),
    Fault("cancel_ffts", "cancel_ffts", "x = scaled[1].apply(build, x, new)", "pass"),
    Fault("compose_exchanges", "compose_exchanges", "build.move_axis(x, 1, 0)", "x"),
    Fault("distribute_fft", "_exchange", "arriving != leaving", "False"),
    Fault("fft_axes", "_merge_in_block", "x = scaled[1].apply(build, x, new)", "pass"),
    Fault("fft_axes", "split_ffts", 'replace("RFFT", "FFT")', 'replace("IRFFT", "FFT").replace("RFFT", "FFT")'),
    Fault("fuse_reductions", "_row_sums", "build.full(0, x.type)", "x"),
    Fault("gather_shifts", "_as_selection", "-node.detail", "node.detail"),
    Fault("hoist", "_hoist", "invariants(loop, body).items()", "zip(body.parameters, loop.operands)"),
    Fault("in_place", "_overwriting", "{reader.axes[0]: new(start)}", "{reader.axes[0]: build.scalar(0, 'i32')}"),
    Fault("keep_padding", "keep_padding", "build.full(x.shape[axis], index.type)", "build.full(length, index.type)"),
    Fault("linearity", "_Sweep._merged", "(term.negative, x)", "(False, x)"),
    Fault("merge_exchanges", "_merged", "start += row.shape[1]", "pass"),
    Fault("overlap", "_in_chunks", "in range(count):", "in reversed(range(count)):"),
    Fault("payload", "_flatten", "build.exchange(flat, node.detail)", "flat"),
    Fault("ranges", "_exposed_folds", "yield node, node.operands[port]", "yield from ()"),
    Fault("prune", "_on_ranges", "used += limit - start", "pass"),
    Fault("real_ffts", "_symmetric_part", "build.conjugate(mirrored)", "mirrored"),
    Fault("riders", "_on_other_side", "build.full(-1, signs)", "build.full(1, signs)"),
    Fault("rolls", "cancel_rolls", "axis, roll.detail), node.shape", "axis, -roll.detail), node.shape"),
    Fault("scaling", "_join_in_block", "build.product(real.op,", "build.product('multiply',"),
    Fault(
        "schedule",
        "_hoist_in_block",
        "(*scheduled, *waiting)",
        "(*(n for n in scheduled if n.result_types != ()), *waiting)",
    ),
    Fault("shared_packs", "_pack_by_index", "build.concatenate(parts, 0)", "build.concatenate(parts[::-1], 0)"),
    Fault("siblings", "share_stages", "sibling.route.build(build, new)", "new(sibling.product.factor)"),
    Fault(
        "split_axes",
        "split_at_exchanged_axes",
        "_reduced(build, node, x,",
        "_reduced(build, replace(node, detail='stablehlo.add'), x,",
    ),
    Fault("tile_loop", "tile_loop", "-(-run.extent // length)", "run.extent // length"),
    Fault("transport", "Router._commutes", "self.variation.is_uniform(x, exchange.detail)", "True"),
    Fault("unroll", "_unroll_in_block", "count.start + trip * count.step", "count.start + trip"),
    Fault("unscale", "_reversed_and_scaled", "-order[position].stride", "order[position].stride"),
    Fault("views", "_collapse_block", "build.view(new(buffer), view)", "build.reshape(new(buffer), view.shape)"),
]


def function_of(fault: Fault) -> Any:
    return reduce(getattr, fault.function.split("."), importlib.import_module(f"hlotool.rewrite.{fault.module}"))


@contextmanager
def planted(fault: Fault) -> Iterator[None]:
    """Swaps the function's code, so that every module that imported it has the fault too."""
    function = function_of(fault)
    source = textwrap.dedent(inspect.getsource(function))
    if source.count(fault.right) != 1:
        raise LookupError(f"{fault} no longer has exactly one `{fault.right}`")
    names = dict(function.__globals__)
    exec(source.replace(fault.right, fault.wrong), names)
    own, function.__code__ = function.__code__, names[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = own
