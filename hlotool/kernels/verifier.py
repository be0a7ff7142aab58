"""Checks that a kernel is well formed, and that none of its accesses can leave its array."""

from collections.abc import Iterator

from hlotool.kernels import lengths
from hlotool.kernels.description import Access, Kernel
from hlotool.kernels.ops import Dft, Index, Inside, Load, Map, Op, Reduce, Shifted, Stage, Store, Take, Taps, Where
from hlotool.kernels.scalars import COMPARISONS, REDUCING, SCALARS
from hlotool.kernels.stencils import verifier as stencils
from hlotool.kernels.stencils.description import Stencil

_ON_ROWS, _ON_GRIDS = (Where, Take, Dft, Reduce), (Inside, Stage, Shifted, Taps)


def verify(kernel: Kernel) -> None:
    """Raises `ValueError`."""
    for number, op in enumerate(kernel.ops):
        _require(all(0 <= x < number for x in op.operands), f"%{number} reads a value that is not yet defined")
    for number, op in enumerate(kernel.ops):
        is_whole = [isinstance(kernel.ops[x], Dft | Reduce | Store | Stage) for x in op.operands]
        _require(isinstance(op, Take | Shifted) or not any(is_whole), f"%{number} must read its operand through a take")
        _require(
            not isinstance(op, _ON_ROWS if isinstance(kernel, Stencil) else _ON_GRIDS), f"%{number} is foreign here"
        )
        _require(_is_typed(kernel, op), f"the operands of %{number} do not fit it")
    for fault in stencils.faults(kernel) if isinstance(kernel, Stencil) else _faults_of_rows(kernel):
        _require(False, fault)
    for array, count in zip(kernel.arrays, kernel.binding.buffers, strict=True):
        _require(array.size % count == 0, "an array does not part into its buffers")
    for result, operand in kernel.binding.aliases:
        _require(kernel.arrays[result] == kernel.operands[operand], "a result does not fit the buffer that it takes")


def _faults_of_rows(kernel: Kernel) -> Iterator[str]:
    rows: list[int | None] = []  # each value's length, or None if it fits any
    for number, op in enumerate(kernel.ops):
        given = {rows[x] for x in op.operands} - {None}
        rows.append(own := _length(kernel, op, next(iter(given), None)))
        if not (isinstance(op, Take) or given <= {own}):
            yield f"the rows of %{number} differ in length"
    for access in kernel.accesses:
        if len(access.strides) != len(kernel.batch):
            yield "an access does not fit the batch"
        elif access.array is not None and not _stays_inside(kernel, access):
            yield "an access leaves its array"
    for store in kernel.stores:
        access = kernel.accesses[store.access]
        repeated = tuple(axis for axis, size in enumerate(kernel.batch) if size > 1 and not access.strides[axis])
        if access.distinct < access.row.length or repeated != (kernel.serial_axes if store.function else ()):
            yield "a store writes an element twice"


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(f"a kernel is not valid: {fault}")


def _length(kernel: Kernel, op: Op, of_operands: int | None) -> int | None:
    """For an op that consumes a whole row, that row's."""
    if isinstance(op, Load | Index | Store):
        return kernel.accesses[op.access].row.length
    if isinstance(op, Where | Take):
        return op.row.length
    return op.input_length if isinstance(op, Dft) else op.length if isinstance(op, Reduce) else of_operands


def _is_typed(kernel: Kernel, op: Op) -> bool:
    elements = [kernel.elements[x] for x in op.operands]
    match op:
        case Load():
            access = kernel.accesses[op.access]
            return not kernel.is_store(access) and op.part < kernel.array_of(access).parts
        case Map(function, element):
            scalar, last = SCALARS[function], elements[-1]
            wanted = ["i1", last, last] if function == "select" else [last] * scalar.arity
            gives = element if function == "convert" else "i1" if function in COMPARISONS else last
            return last in scalar.elements and elements == wanted and element == gives
        case Take(row, part, (source,)):
            if isinstance(dft := kernel.ops[source], Dft):
                return row.table().max() < dft.output_length and part <= (dft.type != "IRFFT")
            return isinstance(dft, Reduce) and row.table().max() == part == 0
        case Dft():
            return lengths.supports(op.length) and elements == [kernel.precision] * (1 + (op.type != "RFFT"))
        case Reduce():
            return op.function in REDUCING and elements[0] in SCALARS[op.function].elements
        case Store():
            return _is_stored(kernel, op, elements)
        case Taps(signal, weights):
            return all(kernel.array_of(kernel.accesses[x])[:2] == (kernel.precision, 1) for x in (signal, weights))
    return True


def _is_stored(kernel: Kernel, store: Store, elements: list[str]) -> bool:
    access = kernel.accesses[store.access]
    array = kernel.array_of(access)
    fits = kernel.is_store(access) and elements == [array.element] * array.parts
    return fits and store.function in ("", *REDUCING)


def _stays_inside(kernel: Kernel, access: Access) -> bool:
    if not access.row.length:
        return True
    reaches = [(size - 1) * stride for size, stride in zip(kernel.batch, access.strides, strict=True)]
    reaches += [shift.most * shift.stride for shift in access.shifts]
    low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return access.offsets.min() + low >= 0 and access.offsets.max() + high < kernel.array_of(access).size
