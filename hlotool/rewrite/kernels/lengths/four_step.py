"""The four-step algorithm: a row as a matrix, with transforms down its columns, twiddles, and transforms along it.

The result comes out transposed, which costs a kernel nothing. The next transform starts with the factor on which the
last one ended, so the two share a kernel, and the spectrum between them is never sorted.
"""

from collections.abc import Callable
from math import isqrt, log2

from hlotool.ir import Builder, Graph, Kind, New, Node, Transform, rebuild, walks
from hlotool.kernels import lengths
from hlotool.kernels.backends import backend_of
from hlotool.layout import Digit, digits
from hlotool.rewrite.common import Context, is_op, rewrite
from hlotool.rewrite.common.ops import is_view_or_pointwise
from hlotool.rewrite.common.pushing import Push
from hlotool.rewrite.kernels.by_axis import one_axis_each
from hlotool.rewrite.kernels.eligibility import SHORTEST_FACTOR, may_get_kernels, rows_of
from hlotool.rewrite.kernels.lengths import half_spectra, tables
from hlotool.rewrite.kernels.lengths.half_spectra import Factors

_LONGEST_FACTOR = 2048  # a longer row's tile leaves the cache, and a third pass is faster
_LANES = 16
_MOST_PUSHED = 200  # ops


@rewrite("four-step", needs=[Kind.FFT], suits="smallest_kernel_bytes", adds_views=True)
def split_long_ffts(graph: Graph, context: Context) -> Graph:
    """Splits a long or lone transform into two shorter ones that kernels can hold."""
    fewest_rows = backend_of(context.target).fewest_rows

    def is_split(fft: Node, length: int) -> bool:
        is_wanted = not lengths.supports(length) or rows_of(fft, length) < fewest_rows
        return is_wanted and factors_of(length, "R" in fft.transform.type) is not None

    ffts = {fft for fft in may_get_kernels(graph, context) if any(is_split(fft, n) for n in fft.transform.lengths)}
    if not ffts:
        return graph
    graph, ffts = one_axis_each(graph, ffts)
    splitter = _Splitter(graph, {fft for fft in ffts if is_split(fft, fft.transform.lengths[0])}, context)
    return split_long_ffts.rewrite(rebuild(graph, splitter.rule), context)


def factors_of(length: int, is_real: bool) -> Factors | None:
    """The first is a length that kernels have. The second may be split again, or become a convolution."""
    firsts = [n for n in range(SHORTEST_FACTOR, lengths.LONGEST + 1) if length % n == 0 and lengths.supports(n)]
    pairs = [(n, length // n) for n in firsts if length // n >= SHORTEST_FACTOR]

    def cost(pair: Factors) -> float:
        first, second = pair
        passes = (
            1 if lengths.supports(second) and second <= _LONGEST_FACTOR else 2 if lengths.is_smooth(second, 31) else 3
        )
        # A convolution is no slower for being short, but its rows should fit one kernel.
        balance = abs(log2(first**passes / second)) if passes < 3 else 8 * (second > _LONGEST_FACTOR) - log2(first) / 8
        empty_lanes = sum(-n % _LANES / n for n in pair)
        is_unfoldable = is_real and second % 2 > length % 2
        return (
            10 * (passes + (first > _LONGEST_FACTOR) + is_unfoldable) + balance + 8 * empty_lanes + (first < second) / 8
        )

    best = min(pairs, key=cost, default=None)
    return best if best and (lengths.is_smooth(best[1], 31) or best[1] <= _LONGEST_FACTOR) else None


class _Splitter:
    def __init__(self, graph: Graph, ffts: set[Node], context: Context) -> None:
        self._ffts, self._context, self._users = ffts, context, graph.users()
        self._folded: dict[Node, Node] = {}  # the spectra of real FFTs
        self._grids: dict[Node, Node] = {}  # other results, before they are flattened
        self._ends: dict[Node, Factors] = {}  # for what follows pointwise from a result: the factors that gave it

    def rule(self, build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is Kind.SLICE and node.operands[0] in self._grids:
            return _sliced(build, self._grids[node.operands[0]], node)
        if node not in self._ffts:
            if is_view_or_pointwise(node) and (ends := [self._ends[x] for x in node.operands if x in self._ends]):
                self._ends[node] = ends[0]
            return None
        (x,), kind, (length,) = node.operands, node.transform.type, node.transform.lengths
        first, second = factors = self._factors(node)
        self._context.fire(f"a transform of length {length} runs as {first} × {second}", node)
        if kind == "IRFFT" and second % 2 == 0:
            grid = build.reshape(self._fold(build, new, x, factors), (*x.shape[:-1], second, -1))
            grid = half_spectra.mirrored_above(build, grid)
            result = _four_step(build, grid, ("IFFT", second), ("IRFFT", first))
        elif kind == "RFFT" and second % 2 == 0:
            result = _four_step(build, self._as_grid(build, new, x, second), ("RFFT", first), ("FFT", second))
            self._folded[node] = build.reshape(half_spectra.mirrored_above(build, result), (*x.shape[:-1], -1))
            return half_spectra.unfolded(build, self._folded[node], factors)
        elif "R" in kind:
            return as_complex(build, new(x), node.transform)
        else:
            result = _four_step(build, self._as_grid(build, new, x, second), (kind, first), (kind, second))
            self._ends[node] = factors
        self._grids[node] = result
        return build.reshape(result, node.shape)

    def _factors(self, fft: Node) -> Factors:
        (length,), is_real = fft.transform.lengths, "R" in fft.transform.type
        before, factors = self._ends.get(fft.operands[0], (0, 0)), factors_of(length, is_real)
        assert factors is not None
        return before[::-1] if not is_real and before[0] * before[1] == length else factors

    def _fold(self, build: Builder, new: New, x: Node, factors: Factors) -> Node:
        """Repeats the ops between the real FFTs and here on folded spectra."""
        (first, second), axis = factors, len(x.shape) - 1

        def absorb(node: Node, digit: Digit) -> Node | None:
            is_alike = node in self._folded and node.transform.lengths == (first * second,)
            return self._folded[node] if is_alike and digit.axis == len(node.shape) - 1 else None

        def fold(node: Node, digit: Digit) -> Node:
            shape, place = digits.isolated(node.shape, digit)
            last = build.move_axis(build.reshape(new(node), shape), place, len(shape) - 1)
            back = build.move_axis(half_spectra.folded(build, last, factors), len(shape) - 1, place)
            return build.reshape(back, digits.resized(node.shape, digit, size))

        def passes(node: Node) -> bool:
            is_cheap = is_view_or_pointwise(node) or node.kind is Kind.BROADCAST
            return is_cheap or (node.kind in _ALONG_BATCH and not self._folded.keys().isdisjoint(_producers(node)))

        size = second * (first // 2 + 1)
        return Push(build, new, passes, absorb, fold, _MOST_PUSHED, size)(x, digits.whole_axis(x.shape, axis))

    def _as_grid(self, build: Builder, new: New, x: Node, columns: int) -> Node:
        """Padding becomes whole rows of the grid, which a kernel does not load, and one mixed row."""
        axis, grid = len(x.shape) - 1, (*x.shape[:-1], -1, columns)
        low, high, interior = x.windows.get(axis, (0, 0, 0)) if x.kind is Kind.PAD and len(x.axes) == 1 else (0, 0, 0)
        if low or interior or high < columns or not high % columns or (kept := x.shape[axis] - high) < columns:
            return build.reshape(new(x), grid)
        (array, value), whole = x.operands, kept // columns * columns
        rows, rest = (self._part(build, new, array, *ends) for ends in ((0, whole), (whole, kept)))
        mixed = build.pad(rest, new(value), {axis: (0, whole + columns - kept, 0)})
        both = build.concatenate([build.reshape(part, grid) for part in (rows, mixed)], axis)
        return build.pad(both, new(value), {axis: (0, high // columns, 0)})

    def _part(self, build: Builder, new: New, x: Node, start: int, limit: int) -> Node:
        """Of the last axis. Its producers are repeated, so that each part has its own."""

        def passes(node: Node) -> bool:
            return (
                (node.kind is Kind.POINTWISE and len({*self._users[node]}) == 1)
                or node.kind is Kind.BROADCAST
                or is_op(node, "real", "imag")
            )

        def sliced(node: Node, digit: Digit) -> Node:
            return build.slice(new(node), {digit.axis: (start, limit, 1)})

        push = Push(build, new, passes, lambda node, digit: None, sliced, _MOST_PUSHED, limit - start)
        return push(x, digits.whole_axis(x.shape, len(x.shape) - 1))


_ALONG_BATCH = (Kind.REDUCE, Kind.DOT, Kind.SLICE, Kind.PAD, Kind.CONCATENATE, Kind.REVERSE, Kind.ROLL)


def _producers(node: Node) -> set[Node]:
    return walks.reachable(node, lambda x: x.operands if x.kind is not Kind.FFT and x.type.is_complex else ())


def as_complex(build: Builder, x: Node, transform: Transform) -> Node:
    """A real transform whose second factor is odd, as a complex one."""
    (length,), axis = transform.lengths, len(x.shape) - 1
    if transform.type == "RFFT":
        spectrum = build.fft(
            build.pointwise("convert", x, element=f"complex<{x.type.element}>"), Transform("FFT", (length,))
        )
        return build.slice(spectrum, {axis: (0, length // 2 + 1, 1)})

    def edge(place: int) -> Node:
        real = build.real(build.slice(x, {axis: (place, place + 1, 1)}))
        return build.pointwise("convert", real, element=x.type.element)

    between, middle = build.slice(x, {axis: (1, (length + 1) // 2, 1)}), [] if length % 2 else [edge(length // 2)]
    whole = build.concatenate([edge(0), between, *middle, build.conjugate(build.reverse(between, (axis,)))], axis)
    return build.real(build.fft(whole, Transform("IFFT", (length,))))


def _four_step(build: Builder, grid: Node, down: tuple[str, int], along: tuple[str, int]) -> Node:
    axis, sign = len(grid.shape) - 2, -1 if down[0].startswith("I") else 1
    z = build.fft_along(grid, (axis,), Transform(down[0], (down[1],)))
    z = _twiddled(
        build, z, lambda shape, step: tables.powers(build, shape, sign * step, down[1] * along[1], z.type.real_element)
    )
    return build.move_axis(build.fft(z, Transform(along[0], (along[1],))), axis, axis + 1)


def _twiddled(build: Builder, z: Node, powers: Callable[[tuple[int, int], int], tables.Table]) -> Node:
    """By two small tables, for the digits of the row or of the column. Columns lie in lanes, so vectors stay whole."""
    *batch, rows, columns = z.shape
    axis, by_columns = len(batch), columns % _LANES == 0
    if rows * columns <= tables.LARGEST_CONSTANT:
        return tables.times(build, z, powers((rows, columns), 1), (axis, axis + 1))
    if by_columns:
        minor = min(
            (n for n in range(_LANES, columns + 1, _LANES) if columns % n == 0), key=lambda n: n / 4 + columns / n
        )
        split = build.reshape(z, (*batch, rows, -1, minor))
        split = tables.times(build, split, powers((rows, columns // minor), minor), (axis, axis + 1))
        return build.reshape(tables.times(build, split, powers((rows, minor), 1), (axis, axis + 2)), z.shape)
    minor = max(n for n in range(1, isqrt(rows) + 1) if rows % n == 0)
    split = build.reshape(z, (*batch, -1, minor, columns))
    split = tables.times(build, split, powers((rows // minor, columns), minor), (axis, axis + 2))
    return build.reshape(tables.times(build, split, powers((minor, columns), 1), (axis + 1, axis + 2)), z.shape)


def _sliced(build: Builder, grid: Node, op: Node) -> Node | None:
    """Only the rows of the grid that are read are stored."""
    axis, columns = len(op.shape) - 1, grid.shape[-1]
    if op.axes != (axis,):
        return None
    start, limit, step = op.windows[axis]
    rows = build.slice(grid, {axis: (start // columns, -(-limit // columns), 1)})
    skipped = start // columns * columns
    return build.slice(build.reshape(rows, (*op.shape[:-1], -1)), {axis: (start - skipped, limit - skipped, step)})
