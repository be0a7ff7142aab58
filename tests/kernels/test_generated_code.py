"""The CPU back end, against an interpreter of the description, and both against `jax.jit`."""

import itertools

import numpy as np
import pytest
from kernel_support import compiled, guarded, with_kernels
from support import assert_close, check

from checks import kernel_accuracy
from checks.generator.kernel_programs import KernelProgram
from hlotool.ir import Kind
from hlotool.kernels import butterflies, description
from hlotool.kernels.butterflies import Complex
from hlotool.kernels.cpu import machine
from hlotool.kernels.cpu.vectors import DTYPES
from hlotool.kernels.description import Kernel

NUMPY_NAMES = {"negate": "negative", "select": "where", "convert": "asarray", "not": "logical_not"}
NUMPY_NAMES |= {"and": "logical_and", "or": "logical_or", "EQ": "equal", "NE": "not_equal", "LT": "less"}
NUMPY_NAMES |= {"LE": "less_equal", "GT": "greater", "GE": "greater_equal"}


def offsets(kernel, access, operands):
    batch = np.indices(kernel.batch).reshape(len(kernel.batch), -1).T @ np.array(access.strides)
    for load, stride, most in access.shifts:
        batch += np.clip(operands[kernel.loads[load].buffers[0]].item(), 0, most) * stride
    present = next(row for row in access.rows if row is not None)
    return batch[:, None] + [present if row is None else row for row in access.rows]


def interpreted(kernel, operands):
    """The stored array, as [element, part]."""
    row = None
    for sweep, fourier in itertools.zip_longest(kernel.sweeps, kernel.transforms):
        values = []
        for step in sweep.steps:
            if step.op == "load":
                access = kernel.loads[step.value[0]]
                value = np.concatenate([operands[i] for i in access.buffers])[
                    offsets(kernel, access, operands), step.value[1]
                ]
            elif step.op == "transformed":
                value = (row.real, row.imag)[step.value[1]][:, [index or 0 for index in step.value[0]]]
            elif step.op in ("constant", "where"):
                value = np.array(step.value)
            else:
                value = getattr(np, NUMPY_NAMES.get(step.op, step.op))(*(values[i] for i in step.operands))
            values.append(np.broadcast_to(value, (np.prod(kernel.batch), sweep.length)).astype(DTYPES[step.element]))
        parts = [values[result] for result in sweep.results]
        if fourier:
            row = parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]
            norm = "forward" if fourier.type.startswith("I") else "backward"
            row = getattr(np.fft, fourier.type.lower())(row, fourier.length, norm=norm)
    stored = np.zeros((kernel.store.buffer_size * len(kernel.store.buffers), len(parts)))
    stored[offsets(kernel, kernel.store, operands)] = np.stack(parts, -1)
    return stored


def check_alone(kernel, vector_bytes):
    rng, store = np.random.default_rng(0), kernel.store
    operands = [
        rng.uniform(
            *((-3, 9) if load.bytes <= 8 and load.element.startswith("i") else (0.5, 2.5)),
            (load.buffer_size, load.parts),
        ).astype(DTYPES[load.element])
        for load in kernel.loads
        for _ in load.buffers
    ]
    with np.errstate(all="ignore"):
        wanted, run = interpreted(kernel, operands), compiled(kernel, vector_bytes)
    for at_end in (False, True):
        results = [
            guarded(np.zeros((store.buffer_size, store.parts), DTYPES[store.element]), at_end) for _ in store.buffers
        ]
        run([guarded(operand, at_end) for operand in operands], results)
        assert_close(np.concatenate(results), wanted, 1e-4 if "f32" in (kernel.precision, store.element) else 1e-12)


@pytest.mark.parametrize("seed", range(24))
def test_random_views_and_chains_between_guard_pages(seed, x64):
    program = KernelProgram(seed)
    tolerance = 1e-4 if program.arguments[1].dtype == np.float32 else 1e-12
    rewritten = check(program, *program.arguments, using=with_kernels(), tolerance=tolerance)
    assert rewritten.count(Kind.KERNEL) and not rewritten.count(Kind.FFT)
    for node, vector_bytes in zip(rewritten.nodes(Kind.KERNEL), itertools.cycle(np.roll([16, 32, 64], seed).tolist())):
        assert Kernel.parsed(node.call.kernel.text).name == node.call.kernel.name
        check_alone(node.call.kernel, vector_bytes)


@pytest.mark.parametrize("radix", [n for n in range(1, 33) if n == 1 or description.supports(n)])
def test_butterflies_are_dfts(radix):
    x = np.random.default_rng(radix).standard_normal((radix, 2))
    found = [complex(z.re, z.im) for z in butterflies.dft([Complex(*pair) for pair in x])]
    np.testing.assert_allclose(found, np.fft.fft(x @ [1, 1j]), atol=1e-13)


def test_the_supported_lengths():
    assert len(kernel_accuracy.LENGTHS) == 247
    assert not any(map(description.supports, [0, 1, 11, 2078, 4116, 8192]))
    assert all(np.prod(butterflies.radices(length, 16)) == length for length in kernel_accuracy.LENGTHS)


@pytest.mark.parametrize(
    ("length", "precision"), [(2, np.float64), (3, np.float32), (2401, np.float64), (3600, np.float32)]
)
def test_the_error_is_at_most_twice_xlas(length, precision):
    """`python -m checks.kernel_accuracy` tries them all."""
    assert max(kernel_accuracy.error_ratios(length, precision).values()) <= kernel_accuracy.MOST


@pytest.mark.parametrize(
    ("target", "machine_code"),
    [
        (machine.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 16), 183),
        (machine.Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64), 62),
        (machine.Machine("x86_64-unknown-linux-gnu", "x86-64", "", 16), 62),
    ],
)
def test_it_compiles_for_other_processors(target, machine_code, x64):
    program = KernelProgram(1)
    node, *_ = check(program, *program.arguments, using=with_kernels(), tolerance=1e-4).nodes(Kind.KERNEL)
    elf = machine.object_code(node.call.kernel, target)
    assert (elf[:4], elf[18]) == (b"\x7fELF", machine_code)
