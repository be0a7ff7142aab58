"""Code for the piecewise maps of a stencil, for any back end."""

from hlotool.kernels.code import I64, Code, Value
from hlotool.kernels.description import Shift
from hlotool.layout.piecewise import Piece, Piecewise


def without_gaps(row: Piecewise) -> Piecewise:
    """A gap repeats some index that is taken, so that reading there is safe."""
    some = next(piece.start for piece in row.pieces if piece.start is not None)
    return Piecewise(tuple(Piece(piece.length, some, 0) if piece.start is None else piece for piece in row.pieces))


def evaluated_at(code: Code, row: Piecewise, index: Value, known: int | None = None) -> Value:
    """Of a map with no gaps. `known` is an index that lies in the same piece, if one is."""
    pieces = [(at, x) for at, x in row.placed() if known is None or at <= known < at + x.length]
    value, *later = (index * x.step + ((x.start or 0) - at * x.step) for at, x in pieces)
    for (at, _), piece in zip(pieces[1:], later, strict=True):
        value = code.choose(index < at, value, piece)
    return value


def wrapped(index: Value, period: int, lowest: int) -> Value:
    """The index that a virtual one stands for. It is at least `lowest`."""
    return (index - lowest // period * period) % period


def shifted_by(code: Code, start: Value, shift: Shift) -> Value:
    start = code.op("sext", start, I64)
    return code.choose(start < 0, 0, start.at_most(shift.most)) * shift.stride
