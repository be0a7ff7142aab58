"""Replaces each FFT by one generated kernel for each axis, which also does the copies and arithmetic around it."""

from dataclasses import replace
from itertools import count

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild
from hlotool.kernels import description
from hlotool.rewrite.common import Context, is_wide, rewrite
from hlotool.rewrite.common.context import FFT_KERNELS
from hlotool.rewrite.common.log import ON, slug
from hlotool.rewrite.common.views import collapse_views
from hlotool.rewrite.fft.merge_ffts import by_axis
from hlotool.rewrite.kernels import storage
from hlotool.rewrite.kernels.calling import called, with_blank_tiles
from hlotool.rewrite.kernels.drafts import Draft, Drafter
from hlotool.rewrite.kernels.segments import packs, segments
from hlotool.rewrite.kernels.storage import Drafts
from hlotool.target import Target

_FEWEST_ROWS = 4  # each lane of a vector takes one row, so fewer leave most of it idle


@rewrite(FFT_KERNELS, needs=[Kind.FFT, Kind.WHILE], suits="smallest_kernel_bytes")
def fuse_ffts(graph: Graph, context: Context) -> Graph:
    """Generates one kernel for each transformed axis, with the copies and pointwise ops around it."""
    if context.is_idle and context.log.pins.get(slug(context.name)) != ON:
        return graph
    origins, graph = set(), with_blank_tiles(graph, context.target)
    for fft in (node for node in graph.nodes if node.kind is Kind.FFT):
        if reason := why_no_kernel(fft, context.target, is_asked=not context.is_idle):
            context.decline(reason, fft)
        else:
            origins.add(fft)
    if not origins:
        return graph
    graph, drafts = _drafted(*_one_axis_each(graph, origins), context)
    storage.reorder(graph, drafts, context.target)
    return collapse_views(called(graph, drafts, context.target))


def why_no_kernel(fft: Node, target: Target, is_asked: bool) -> str | None:
    lengths, larger = fft.transform.lengths, max(fft.type, fft.operands[0].type, key=lambda each: each.size)
    if length := next((length for length in lengths if not description.supports(length)), None):
        return f"its length {length} is no product of 2, 3, 5 and 7 from 2 to {description.LONGEST}"
    if not is_wide(fft) or fft.type.real_element != fft.operands[0].type.real_element:
        return "its type is not of single or double precision"
    if not is_asked and larger.bytes < (target.smallest_kernel_bytes or 0):
        return "its array is too small to repay generating one"
    if not is_asked and larger.size < _FEWEST_ROWS * max(lengths):
        return f"it transforms fewer than {_FEWEST_ROWS} rows"
    return None


def _one_axis_each(graph: Graph, ffts: set[Node]) -> tuple[Graph, set[Node]]:
    origin = object()

    def split(build: Builder, node: Node, new: New) -> Node | None:
        return by_axis(build, new(node.operands[0]), replace(node.transform, origin=origin)) if node in ffts else None

    graph = collapse_views(rebuild(graph, split))
    return graph, {node for node in graph.nodes if node.kind is Kind.FFT and node.transform.origin is origin}


def _drafted(graph: Graph, ffts: set[Node], context: Context) -> tuple[Graph, Drafts]:
    """Each segment becomes one node, which stands for its kernel until its storage is settled."""
    copies = () if context.target.exchanges_one_buffer else packs(graph)
    by_last = {segment.last: segment for segment in (*copies, *segments(graph, ffts))}
    drafter, drafts, numbers = Drafter(graph, by_last.keys()), Drafts(), count()

    def draft(build: Builder, node: Node, new: New) -> Node | None:
        if (segment := by_last.get(node)) is None:
            return None
        found, operands = drafter.draft(segment)
        first = [*segment.ffts, node][0]
        made = Node(Kind.OPAQUE, tuple(map(new, operands)), node.type, name=f"{next(numbers)}", location=first.location)
        drafts[made] = found
        context.fire(_described(found), first)
        return build.add(made)

    return rebuild(graph, draft), drafts


def _described(draft: Draft) -> str:
    words = {"FFT": "an FFT", "IFFT": "an inverse FFT", "RFFT": "a real FFT", "IRFFT": "an inverse real FFT"}
    transforms = " and ".join(f"{words[kind]} of length {length}" for kind, length in draft.transforms)
    return f"one kernel for {transforms or 'packing a tile'}"
