"""Holds generated kernels to twice XLA's error, for each algorithm and type: `python -m checks.kernel_accuracy`."""

import argparse
import sys
from itertools import product

import jax
import numpy as np
from jax import lax

import hlotool
from hlotool.kernels import lengths

KINDS = ("FFT", "IFFT", "RFFT", "IRFFT")
LENGTHS = tuple(filter(lengths.supports, range(lengths.LONGEST + 1)))
MOST = 2.0
EDGES = {
    "butterflies": (2, 3, 11, 13, 17, 19, 23, 29, 31, 368, 29 * 31, 2401, 4096),
    "Bluestein in one kernel": (37, 41, 43, 47, 53, 61, 74, 97, 127, 1009, 2039),
    "long Bluestein": (2053, 2 * 2053, 10979, 32771),
    "four-step": (4116, 4125, 2 * 3125, 31**3, 44100, 1 << 16, 37 * 128, 41 * 16),
    "three factors": (3 << 21,),
}
LONE = (256, 1001, 4096, 1009)
_POINTS = 1 << 14  # enough for an error to be a steady mean
_ROWS = 32  # so that a length which fits one kernel is not split


def sample(seed: int, count: int) -> list[tuple[int, bool]]:
    """Lengths, each with whether it has one row. The edges, and `count` of each algorithm at random."""
    rng, long = np.random.default_rng(seed), range(lengths.LONGEST + 1, 1 << 16)
    pools = (
        LENGTHS,
        [n for n in range(2, lengths.LONGEST // 2) if not lengths.supports(n)],
        [n for n in long if lengths.is_smooth(n, lengths.PRIMES[-1])],
        long,
    )
    drawn = [int(n) for pool in pools for n in rng.choice(pool, min(count, len(pool)), replace=False)]
    batched = dict.fromkeys([*(n for each in EDGES.values() for n in each), *drawn])
    return [*((n, False) for n in batched), *((n, True) for n in LONE)]


def error_ratios(length: int, precision: type, is_lone: bool = False) -> dict[str, float]:
    """A kernel's error over XLA's, for each kind. Both are in the 2-norm, against NumPy in extended precision."""
    rows = 1 if is_lone else max(_POINTS // length, _ROWS if length <= lengths.LONGEST else 1)
    noise: np.ndarray = np.random.default_rng(length).standard_normal((2, rows, length)).astype(precision)
    real, imaginary = noise
    whole = real + 1j * imaginary
    inputs = {"FFT": whole, "IFFT": whole, "RFFT": real, "IRFFT": whole[:, : length // 2 + 1]}

    def transforms(arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
        return {kind: lax.fft(x, getattr(lax.FftType, kind), (length,)) for kind, x in arrays.items()}

    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        generated = hlotool.jit(transforms, kernels=True, cache=False).lower(inputs).compile()
        assert " fft(" not in generated.as_text()
        ours, theirs = generated(inputs), jax.jit(transforms)(inputs)
    ratios = {}
    for kind, x in inputs.items():
        exact = getattr(np.fft, kind.lower())(x.astype(np.result_type(x, np.longdouble)), length)
        error, allowed = (float(np.linalg.norm(np.asarray(each[kind]) - exact)) for each in (ours, theirs))
        ratios[kind] = error / allowed if error else 0
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser("python -m checks.kernel_accuracy", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10, help="lengths to draw for each algorithm, beside its edges")
    options, found = parser.parse_args(), []
    for (length, is_lone), precision in product(sample(options.seed, options.count), (np.float32, np.float64)):
        name = f"of {'one row of ' * is_lone}{length} in {precision.__name__}"
        found += [(ratio, f"{kind} {name}") for kind, ratio in error_ratios(length, precision, is_lone).items()]
        jax.clear_caches()
    print(f"{len(found)} transforms. The median error is {np.median([ratio for ratio, _ in found]):.2f} times XLA's.")
    for place, (ratio, name) in enumerate(sorted(found, reverse=True)):
        if place < 5 or ratio > MOST:
            print(f"{ratio:.2f} {name}")
    return int(not all(ratio <= MOST for ratio, _ in found))


if __name__ == "__main__":
    sys.exit(main())
