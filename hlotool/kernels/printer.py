"""A kernel as text for people: its arrays, and then one line for each op."""

from collections.abc import Iterator

from hlotool.kernels.description import Access, Kernel
from hlotool.kernels.ops import (
    Constant,
    Dft,
    Index,
    Inside,
    Load,
    Map,
    Op,
    Reduce,
    Shifted,
    Stage,
    Store,
    Take,
    Taps,
    Where,
)
from hlotool.kernels.stencils.description import GridAccess
from hlotool.layout.piecewise import Piece, Piecewise

_MOST_PIECES = 6


def printed(kernel: Kernel) -> str:
    return "\n".join([*heading(kernel), *(f"  {line}" for line in _lines(kernel))])


def heading(kernel: Kernel) -> list[str]:
    def array(number: int) -> str:
        (element, parts, size), count = kernel.arrays[number], kernel.binding.buffers[number]
        notes = [f" in {count} buffers"] * (count > 1)
        notes += [f" over {_array(kernel, old)}" for new, old in kernel.binding.aliases if new == number]
        return f"{_array(kernel, number)}: {element if parts == 1 else f'complex<{element}>'}[{size}]{''.join(notes)}"

    batch = ", ".join(f"i{axis} < {size}" for axis, size in enumerate(kernel.batch) if size > 1)
    return [", ".join(map(array, range(len(kernel.arrays)))), f"for {batch or 'one row'}:"]


def _lines(kernel: Kernel) -> Iterator[str]:
    for number, op in enumerate(kernel.ops):
        name, details = described(kernel, op)
        text = " ".join(filter(None, [name, ", ".join(f"%{x}" for x in op.operands), details]))
        yield text if isinstance(op, Store) else f"%{number} = {text} : {kernel.elements[number]}"


def described(kernel: Kernel, op: Op) -> tuple[str, str]:
    """Its name, and what it holds besides its operands."""
    match op:
        case Load(access, part):
            is_complex = kernel.array_of(kernel.accesses[access]).parts == 2
            return "load" + (".real", ".imag")[part] * is_complex, _access(kernel, kernel.accesses[access])
        case Index(access):
            return "index", _access(kernel, kernel.accesses[access])
        case Constant(_, number):
            return "constant", str(number)
        case Where(row):
            return "where", " ".join(f"{start}:{limit}" for start, limit in row.present.ranges[:_MOST_PIECES])
        case Take(row, part):
            return "take" + ".imag" * part, f"[{_row(row)}]"
        case Dft(kind, length):
            return kind.lower(), f"length={length}"
        case Reduce(function):
            return f"reduce.{function}", ""
        case Store(access, function):
            return f"store.{function}".rstrip("."), f"to {_access(kernel, kernel.accesses[access])}"
        case Inside(axis, row):
            return "inside", f"i{axis} in " + described(kernel, Where(row))[1]
        case Stage(shape, depth):
            return "stage", f"{list(shape)} depth={depth}"
        case Shifted(axes):
            return "shifted", f"[{', '.join(map(_row, axes))}]"
        case Taps(signal, weights, box):
            return "taps", f"{[size for size, _, _ in box]} of " + " * ".join(
                _access(kernel, kernel.accesses[x]) for x in (signal, weights)
            )
    assert isinstance(op, Map)
    return op.function, ""


def _array(kernel: Kernel, number: int) -> str:
    return f"in{number}" if number < len(kernel.operands) else f"out{number - len(kernel.operands)}"


def _access(kernel: Kernel, access: Access) -> str:
    terms = [f"{stride}*i{axis}" for axis, stride in enumerate(access.strides) if stride]
    terms += [f"{x.stride}*clamp({_access(kernel, kernel.accesses[x.access])}, {x.most})" for x in access.shifts]
    terms += [f"({_row(axis)})" for axis in access.outer] if isinstance(access, GridAccess) else []
    array = "" if access.array is None else _array(kernel, access.array)
    return f"{array}[{' + '.join([*terms, _row(access.row)])}]"


def _row(row: Piecewise) -> str:
    """Slices, as in Python. A gap is `_`, with its length."""
    more = len(row.pieces) - _MOST_PIECES
    return " ".join([*map(_piece, row.pieces[:_MOST_PIECES]), *[f"and {more} more"] * (more > 0)])


def _piece(piece: Piece) -> str:
    length, start, step = piece
    if start is None:
        return f"_{length}"
    return str(start) if length == 1 or not step else f"{start}:{start + length * step}" + f":{step}" * (step != 1)
