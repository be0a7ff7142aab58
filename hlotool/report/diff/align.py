"""Pairs up the items of two sequences.

difflib takes minutes on programs, whose few kinds of line repeat thousands of times.
"""

from collections.abc import Hashable, Sequence

_MOST_CELLS = 1 << 30  # bits of memory


def common(left: Sequence[Hashable], right: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The positions of a longest common subsequence. For huge inputs, a long one."""
    shorter = min(len(left), len(right))
    head = next((i for i in range(shorter) if left[i] != right[i]), shorter)
    tail = next((i for i in range(shorter - head) if left[-1 - i] != right[-1 - i]), shorter - head)
    a, b = left[head : len(left) - tail], right[head : len(right) - tail]
    if len(a) * len(b) > _MOST_CELLS:
        x, y = len(a) // 2, len(b) // 2
        middle = common(a[:x], b[:y]) + [(x + i, y + j) for i, j in common(a[x:], b[y:])]
    else:
        middle = _bit_parallel(a, b)
    return [
        *((i, i) for i in range(head)),
        *((head + i, head + j) for i, j in middle),
        *((len(left) - i, len(right) - i) for i in range(tail, 0, -1)),
    ]


def _bit_parallel(left: Sequence[Hashable], right: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Bit i of row j is clear if left[i] lengthens the common subsequence with right[:j]."""
    positions: dict[Hashable, int] = {}
    for i, item in enumerate(left):
        positions[item] = positions.get(item, 0) | 1 << i
    ones = (1 << len(left)) - 1
    rows = [ones]
    for item in right:
        matched = rows[-1] & positions.get(item, 0)
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & ones)
    pairs, i, j = [], len(left), len(right)
    while i and j:
        if rows[j] >> (i - 1) & 1:
            i -= 1
        elif left[i - 1] == right[j - 1]:
            i, j = i - 1, j - 1
            pairs.append((i, j))
        else:
            j -= 1
    return pairs[::-1]
