"""The CPU back end, against an interpreter of the description, and both against `jax.jit`."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from kernel_support import check_alone, with_kernels
from support import check

from checks import kernel_accuracy
from checks.generator.kernel_programs import KernelProgram
from hlotool.ir import Kind
from hlotool.kernels import butterflies, formats, lengths
from hlotool.kernels.butterflies import Complex
from hlotool.kernels.cpu import machine, schedule


@pytest.mark.parametrize("seed", range(24))
def test_random_views_and_chains_between_guard_pages(seed, x64):
    program = KernelProgram(seed)
    tolerance = 1e-4 if program.arguments[1].dtype == np.float32 else 1e-12
    rewritten = check(program, *program.arguments, using=with_kernels(), tolerance=tolerance)
    assert rewritten.count(Kind.KERNEL) and not rewritten.count(Kind.FFT)
    for node, vector_bytes in zip(rewritten.nodes(Kind.KERNEL), itertools.cycle(np.roll([16, 32, 64], seed).tolist())):
        assert replace(formats.parsed(node.call.kernel.text), stored_text="") == node.call.kernel
        check_alone(node.call.kernel, vector_bytes)


@pytest.mark.parametrize("radix", [n for n in range(1, 33) if n == 1 or lengths.supports(n)])
def test_butterflies_are_dfts(radix):
    x = np.random.default_rng(radix).standard_normal((radix, 2))
    found = [complex(z.re, z.im) for z in butterflies.dft([Complex(*pair) for pair in x])]
    np.testing.assert_allclose(found, np.fft.fft(x @ [1, 1j]), atol=1e-13)


def test_the_supported_lengths():
    assert len(kernel_accuracy.LENGTHS) == 1052
    assert not any(map(lengths.supports, [0, 1, 37, 2078, 4116, 8192]))
    assert all(np.prod(butterflies.radices(length, 16)) == length for length in kernel_accuracy.LENGTHS)


@pytest.mark.parametrize(
    ("length", "precision"),
    [(2, np.float64), (3, np.float32), (41, np.float64), (2401, np.float64), (4125, np.float32)],
)
def test_the_error_is_at_most_twice_xlas(length, precision):
    """`python -m checks.kernel_accuracy` tries every algorithm."""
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
    chosen = schedule.schedule(node.call.kernel, target)
    elf, *_ = machine.objects_in(machine.object_code(node.call.kernel, chosen, target))
    assert (elf[:4], elf[18]) == (b"\x7fELF", machine_code)
