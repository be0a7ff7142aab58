"""The lengths that one transform in a kernel may have."""

from math import prod

LONGEST = 4096
PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)  # that have butterflies


def is_smooth(length: int, largest: int = 7) -> bool:
    """Whether it has no larger prime factor. Up to 7, every FFT library is fast."""
    return pow(prod(prime for prime in PRIMES if prime <= largest), length.bit_length(), length) == 0


def supports(length: int) -> bool:
    return 1 < length <= LONGEST and is_smooth(length, PRIMES[-1])
