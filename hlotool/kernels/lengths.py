"""The lengths that one transform in a kernel may have."""

from math import prod

LONGEST = 4096
PRIMES = (2, 3, 5, 7)


def is_smooth(length: int) -> bool:
    """Whether it is a product of the `PRIMES`."""
    return pow(prod(PRIMES), length.bit_length(), length) == 0


def supports(length: int) -> bool:
    return 1 < length <= LONGEST and is_smooth(length)
