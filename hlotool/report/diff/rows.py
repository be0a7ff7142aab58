"""Two listings side by side. Ops that correspond share a number, so an insertion changes no other line."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from hlotool.report.diff import align
from hlotool.report.diff.structure import Body, Line, listing

Pair = tuple[int | None, int | None]

_LIKENESSES: tuple[Callable[[Line], Hashable], ...] = (
    lambda line: (line.depth, line.op.opcode, line.op.type, line.op.attributes),
    lambda line: (line.depth, line.op.opcode),
    lambda line: (line.depth, line.op.type),
)


@dataclass(frozen=True)
class Row:
    before: str | None
    after: str | None
    source: str

    @property
    def status(self) -> str:
        if self.before is None or self.after is None:
            return "added" if self.before is None else "removed"
        return "same" if self.before == self.after else "changed"


@dataclass(frozen=True)
class Diff:
    rows: list[Row]

    @property
    def totals(self) -> dict[str, int]:
        counted = Counter(row.status for row in self.rows)
        return {status: counted[status] for status in ("removed", "added", "changed", "same")}

    @property
    def has_changes(self) -> bool:
        return any(row.before != row.after for row in self.rows)

    @property
    def summary(self) -> str:
        changes = [f"{count:,} {status}" for status, count in self.totals.items() if count]
        return ", ".join(changes) if self.has_changes else "no structural change"

    def unified(self, context: int = 2) -> Iterator[str]:
        near = {
            i + step for i, row in enumerate(self.rows) if row.status != "same" for step in range(-context, context + 1)
        }
        for index, row in enumerate(self.rows):
            if index not in near:
                yield from ["  ..."] if index + 1 in near else []
            elif row.status == "same":
                yield f"  {row.before}"
            else:
                yield from (f"{sign} {text}" for sign, text in (("-", row.before), ("+", row.after)) if text)


def compare(before: Body, after: Body) -> Diff:
    left, right = listing(before), listing(after)
    pairs = list(_paired(left, right, range(len(left)), range(len(right)), _LIKENESSES))
    old, new = ({pair[side]: row for row, pair in enumerate(pairs)} for side in (0, 1))
    rows = []
    for row, (i, j) in enumerate(pairs):
        sources = [lines[k].op.source for lines, k in ((left, i), (right, j)) if k is not None]
        texts = (None if i is None else _text(left[i], row, old), None if j is None else _text(right[j], row, new))
        rows.append(Row(*texts, next(filter(None, sources), "")))
    return Diff(rows)


def _paired(
    left: list[Line], right: list[Line], a: range, b: range, likenesses: Sequence[Callable[[Line], Hashable]]
) -> Iterator[Pair]:
    """Pairs by the first likeness, and what lies between those pairs by the next."""
    if not (likenesses and a and b):
        yield from ((i, None) for i in a)
        yield from ((None, j) for j in b)
        return
    key, x, y = likenesses[0], 0, 0
    for i, j in align.common([key(left[i]) for i in a], [key(right[j]) for j in b]):
        yield from _paired(left, right, a[x:i], b[y:j], likenesses[1:])
        yield a[i], b[j]
        x, y = i + 1, j + 1
    yield from _paired(left, right, a[x:], b[y:], likenesses[1:])


def _text(line: Line, row: int, row_of: dict[int | None, int]) -> str:
    op = line.op
    operands = ", ".join(f"%{row_of[at]}" + ("" if index is None else f"#{index}") for at, index in line.operands)
    parts = [f"%{row} =" if op.type else "", f"{op.opcode}({operands})" if operands else op.opcode, op.attributes]
    parts += [f"with the body of %{row_of[at]}" for at in line.repeats]
    return "  " * line.depth + " ".join(filter(None, parts)) + (f" : {op.type}" if op.type else "")
