"""Runs a kernel's own PTX on the CPU, as a grid of blocks whose threads share memory and wait at barriers."""

from collections.abc import Sequence

import numpy as np

from checks.gpu import instructions
from checks.gpu.instructions import Instruction, Program, dtype_of
from checks.gpu.memory import Counts, KernelFault, Memory
from hlotool.kernels.gpu.ptx import Launch

_THREADS_AT_ONCE = 4096
_ENDED = 1 << 30
_CARRY = "%carry"


def run(launch: Launch, arrays: Sequence[np.ndarray], blocks: Sequence[int] | None = None, results: int = 1) -> Counts:
    """`arrays` are the operands and then the results. By default all blocks run. Raises `KernelFault`."""
    program = instructions.parsed(launch.ptx)
    if (program.threads, len(program.parameters)) != (launch.threads, len(arrays)):
        raise KernelFault("the launch does not fit the kernel")
    memory = Memory(
        arrays, results, list(program.tables.values()), launch.threads, launch.shared_bytes, sum(program.local.values())
    )
    numbers, at_once = np.array(range(launch.blocks) if blocks is None else blocks), _THREADS_AT_ONCE // launch.threads
    with np.errstate(all="ignore"):
        for start in range(0, len(numbers), at_once):
            _Blocks(program, memory, numbers[start : start + at_once]).run()
    memory.finish()
    return memory.counts


class _Blocks:
    """Each register holds the bits of every thread. The threads that are furthest behind go next."""

    def __init__(self, program: Program, memory: Memory, blocks: np.ndarray) -> None:
        self._program, self._memory, self._count = program, memory, len(blocks) * program.threads
        memory.start(blocks)
        block, thread = np.divmod(np.arange(self._count), program.threads)
        self._registers = {"%tid.x": thread.astype("u4"), "%ctaid.x": blocks[block].astype("u4")}
        self._symbols = {name: memory.address(i) for i, name in enumerate([*program.parameters, *program.tables])}
        self._symbols |= dict.fromkeys([*program.shared, *program.local], 0)

    def run(self) -> None:
        places, waiting = np.zeros(self._count, int), np.zeros(self._count, bool)
        while (place := np.where(waiting, _ENDED, places).min()) < _ENDED or waiting.any():
            if place == _ENDED:
                if not (waiting.all() and (places == places[0]).all()):
                    raise KernelFault("a barrier that some threads do not reach")
                self._memory.barrier()
                waiting[:] = False
                continue
            instruction, here = self._program.instructions[place], (places == place) & ~waiting
            active, op = here, instruction.words[0]
            if guard := instruction.guard:
                active = here & (self._registers[guard.lstrip("!")] != guard.startswith("!"))
            places[here] += 1
            if op in ("bra", "ret"):
                places[active] = self._program.labels[instruction.operands[0]] if op == "bra" else _ENDED
            elif op == "bar":
                waiting |= active
            elif active.any():
                self._execute(instruction, active)

    def _execute(self, instruction: Instruction, active: np.ndarray) -> None:
        words, operands = instruction.words, instruction.operands

        def source(number: int, dtype: np.dtype) -> np.ndarray:
            return self._get(operands[number], dtype)

        if words[:2] == ("ld", "param"):
            self._set(operands[0], self._get(operands[1].strip("[]"), np.dtype("u8")), active)
        elif words[0] in ("ld", "st"):
            self._move(instruction, active)
        elif words[0] == "mov" and operands[0].startswith("{"):
            whole, names = self._get(operands[1], dtype_of(words[-1])), _members(operands[0])
            parts = whole.view(f"u{whole.itemsize // len(names)}").reshape(-1, len(names))
            for name, part in zip(names, parts.T, strict=True):
                self._set(name, part.copy(), active)
        elif "cc" in words or words[0] in ("addc", "subc", "madc"):
            result, carry = instructions.carried(words, source, self._get(_CARRY, np.dtype(bool)))
            self._set(operands[0], result, active)
            self._set(_CARRY, carry, active & ("cc" in words))
        else:
            self._set(operands[0], instructions.computed(words, source), active)

    def _move(self, instruction: Instruction, active: np.ndarray) -> None:
        words, is_store = instruction.words, instruction.words[0] == "st"
        names, where = instruction.operands[:: -1 if is_store else 1]
        base, _, offset = where.strip("[]").partition("+")
        threads, dtype, members = np.flatnonzero(active), dtype_of(words[-1]), _members(names)
        addresses = self._get(base, np.dtype("i8"))[threads] + int(offset or 0)
        data = np.stack([self._get(name, dtype)[threads] for name in members], 1).view(np.uint8) if is_store else None
        space = "nc" if "nc" in words else words[1]
        found = self._memory.access(space, threads, addresses, dtype.itemsize * len(members), data).view(dtype)
        for name, values in zip(members, found.T, strict=True) if not is_store else ():
            whole = np.zeros(self._count, dtype)
            whole[threads] = values
            self._set(name, whole, active)

    def _get(self, name: str, dtype: np.dtype) -> np.ndarray:
        if name.startswith("{"):
            part = np.dtype(f"u{dtype.itemsize // len(_members(name))}")
            return np.stack([self._get(member, part) for member in _members(name)], 1).view(dtype).ravel()
        if name.startswith("%") or name in self._registers:
            bits = self._registers.get(name, np.zeros(self._count, "u8"))  # LLVM may copy a value that it never set
        else:
            is_float = name[:2] in ("0f", "0d")
            number = self._symbols[name] if name in self._symbols else int(name[2:], 16) if is_float else int(name, 0)
            bits = np.full(self._count, number % (1 << 64), "u8")
        return bits != 0 if dtype.kind == "b" else bits.astype(f"u{dtype.itemsize}", copy=False).view(dtype)

    def _set(self, name: str, values: np.ndarray, active: np.ndarray) -> None:
        if values.dtype.kind == "i":  # a wider register takes the sign
            values = values.astype("i8")
        bits = values if values.dtype.kind == "b" else values.view(f"u{values.dtype.itemsize}")
        self._registers[name] = np.where(active, bits, self._registers[name]) if name in self._registers else bits


def _members(operand: str) -> list[str]:
    return operand.strip("{}").replace(" ", "").split(",")
