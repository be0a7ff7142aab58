"""Replaces each FFT by one generated kernel for each axis, which also does the copies and arithmetic around it."""

from collections import Counter
from dataclasses import replace

from hlotool.ir import Builder, Graph, Kind, New, Node, ValueType, effects, rebuild
from hlotool.rewrite.common import Context, of_kind, rewrite
from hlotool.rewrite.common.context import FFT_KERNELS
from hlotool.rewrite.common.log import ON, slug
from hlotool.rewrite.common.views import collapse_views
from hlotool.rewrite.kernels import storage
from hlotool.rewrite.kernels.by_axis import one_axis_each
from hlotool.rewrite.kernels.calling import called, with_blank_tiles
from hlotool.rewrite.kernels.drafts import Draft
from hlotool.rewrite.kernels.eligibility import get_kernels, is_asked_for, why_no_kernel, why_not_along
from hlotool.rewrite.kernels.growth import Segment, Site
from hlotool.rewrite.kernels.lowering import drafted
from hlotool.rewrite.kernels.segments import segmented
from hlotool.rewrite.kernels.storage import Drafts


@rewrite(FFT_KERNELS, needs=[Kind.FFT, Kind.WHILE], suits="smallest_kernel_bytes")
def fuse_ffts(graph: Graph, context: Context) -> Graph:
    """Generates one kernel for each transformed axis, with the copies and pointwise ops around it."""
    if context.is_idle and context.log.pins.get(slug(context.name)) != ON:
        return graph
    graph, is_asked = with_blank_tiles(graph, context.target), is_asked_for(context.plan)
    for fft in of_kind(graph, Kind.FFT):
        by_axis = (why_not_along(fft, length, is_asked) for length in fft.transform.lengths if length > 1)
        if reason := why_no_kernel(fft, context.target, is_asked) or next(filter(None, by_axis), None):
            context.decline(reason, fft)
    if not (ffts := get_kernels(graph, context)):
        return graph
    graph, ffts = one_axis_each(graph, ffts)
    ffts = {x for x in ffts if (length := x.transform.lengths[0]) > 1 and not why_not_along(x, length, is_asked)}
    graph, drafts = _drafted(graph, ffts, context)
    storage.reorder(graph, drafts, context.target)
    return collapse_views(called(graph, drafts, context.target))


def _drafted(graph: Graph, ffts: set[Node], context: Context) -> tuple[Graph, Drafts]:
    """Each segment becomes one op, which stands for its kernel until its storage is settled."""
    site, found = segmented(graph, ffts, context.target)
    lowered, drafts, given = _lowered(site, found), Drafts(), dict[Node, Node]()
    inside, old = {x for each in found for x in each.maps.keys() - each.repeated}, {*graph.parameters, *graph.nodes}

    def draft(build: Builder, node: Node, new: New) -> Node | None:
        if node in lowered:
            segment, found, operands = lowered[node]
            first, types = [*segment.ffts, node][0], found.types[found.operands :]
            operands = [new(operand) if operand in old else build.add(operand) for operand in operands]
            made = Node(Kind.OPAQUE, tuple(operands), ValueType(), name=str(len(drafts)), result_types=types)
            drafts[build.add(made)], made.location = found, first.location
            context.fire(_described(found), first)
            results = iter([build.result(made, number) for number in range(len(types))])
            for output in segment.outputs:
                if partials := segment.reductions.get(output):
                    given[output] = partials.reduction.finished(build, [next(results) for _ in partials.types], new)
                else:
                    given[output] = next(results)
        return given.get(node, build.scalar(0, node.type.element)) if node in inside else None

    return rebuild(site.ordering.graph, draft), drafts


def _lowered(site: Site, segments: list[Segment]) -> dict[Node, tuple[Segment, Draft, list[Node]]]:
    """By their first ops. Later ones go first, since a kernel may not read all that its ops did."""
    graph, by_first = site.ordering.graph, {next(iter(segment.maps)): segment for segment in segments}
    needed, lowered, repeated = set(graph.results), {}, {x for segment in segments for x in segment.repeated}
    for node in reversed(graph.nodes):
        if (segment := by_first.get(node)) and (outputs := tuple(x for x in segment.outputs if x in needed)):
            draft, operands = drafted(segment := replace(segment, outputs=outputs), site.producers)
            lowered[node] = segment, draft, operands
            needed.update(operands, (x for end in segment.reductions for x in end.operands if not x.shape))
        elif (node in repeated or not site.ordering.is_grouped(node)) and (node in needed or not effects.is_pure(node)):
            needed.update(node.operands)
    return lowered


def _described(draft: Draft) -> str:
    words = {"FFT": "an FFT", "IFFT": "an inverse FFT", "RFFT": "a real FFT", "IRFFT": "an inverse real FFT"}
    counts = Counter(f"{words[dft.type]} of length {dft.length}" for dft in draft.transforms)
    transforms = " and ".join(text + f" ({count} times)" * (count > 1) for text, count in counts.items())
    return f"one kernel for {transforms or 'packing a tile'}"
