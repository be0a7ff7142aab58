"""Checks that a kernel is well formed, and that none of its accesses can leave its array."""

from hlotool.kernels import lengths
from hlotool.kernels.description import Access, Kernel
from hlotool.kernels.ops import Constant, Dft, Index, Load, Map, Op, Reduce, Store, Take, Where
from hlotool.kernels.scalars import COMPARISONS, REDUCING, SCALARS


def verify(kernel: Kernel) -> None:
    """Raises `ValueError`."""
    rows: list[int | None] = []  # each value's length, or None if it fits any
    for number, op in enumerate(kernel.ops):
        _require(all(0 <= x < number for x in op.operands), f"%{number} reads a value that is not yet defined")
    for number, op in enumerate(kernel.ops):
        is_whole = [isinstance(kernel.ops[x], Dft | Reduce | Store) for x in op.operands]
        _require(isinstance(op, Take) or not any(is_whole), f"%{number} must read its operand through a take")
        given = {rows[x] for x in op.operands} - {None}
        rows.append(own := _length(kernel, op, next(iter(given), None)))
        _require(isinstance(op, Take) or given <= {own}, f"the rows of %{number} differ in length")
        _require(_is_typed(kernel, op), f"the operands of %{number} do not fit it")
    for access in kernel.accesses:
        _require(len(access.strides) == len(kernel.batch), "an access does not fit the batch")
        _require(access.array is None or _stays_inside(kernel, access), "an access leaves its array")
    for array, count in zip(kernel.arrays, kernel.binding.buffers, strict=True):
        _require(array.size % count == 0, "an array does not part into its buffers")
    for result, operand in kernel.binding.aliases:
        _require(kernel.arrays[result] == kernel.operands[operand], "a result does not fit the buffer that it takes")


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
    return isinstance(op, Constant | Index | Where)


def _is_stored(kernel: Kernel, store: Store, elements: list[str]) -> bool:
    access = kernel.accesses[store.access]
    array = kernel.array_of(access)
    repeated = tuple(axis for axis, size in enumerate(kernel.batch) if size > 1 and not access.strides[axis])
    is_once = access.distinct == access.row.length and repeated == (kernel.serial_axes if store.function else ())
    fits = kernel.is_store(access) and elements == [array.element] * array.parts
    return fits and is_once and store.function in ("", *REDUCING)


def _stays_inside(kernel: Kernel, access: Access) -> bool:
    if not access.row.length:
        return True
    reaches = [(size - 1) * stride for size, stride in zip(kernel.batch, access.strides, strict=True)]
    reaches += [shift.most * shift.stride for shift in access.shifts]
    low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return access.offsets.min() + low >= 0 and access.offsets.max() + high < kernel.array_of(access).size
