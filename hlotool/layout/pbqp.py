"""Picks one option per variable so that the sum of single and pairwise costs is least.

This is PBQP by reduction. It is exact on chains, trees and series-parallel graphs, and greedy elsewhere.
"""

import heapq
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Costs = NDArray[np.float64]


def cheapest(single: Sequence[Costs], pairwise: Iterable[tuple[int, int, Costs]]) -> list[int]:
    problem = _Problem(single)
    for left, right, costs in pairwise:
        problem.connect(left, right, costs)

    eliminated: dict[int, tuple[list[int], NDArray[np.intp]]] = {}
    queue = [(problem.difficulty(variable), variable) for variable in range(len(single))]
    heapq.heapify(queue)
    while queue:
        difficulty, variable = heapq.heappop(queue)
        if variable in eliminated or difficulty != problem.difficulty(variable):
            continue
        neighbours = list(problem.pairs[variable])
        eliminated[variable] = problem.eliminate(variable)
        for neighbour in neighbours:
            heapq.heappush(queue, (problem.difficulty(neighbour), neighbour))

    choices = [0] * len(single)
    for variable, (depends_on, best) in reversed(eliminated.items()):
        choices[variable] = int(best[tuple(choices[other] for other in depends_on)])
    return choices


class _Problem:
    def __init__(self, single: Sequence[Costs]) -> None:
        self.single = [np.array(costs, float) for costs in single]
        self.pairs: list[dict[int, Costs]] = [{} for _ in single]

    def difficulty(self, variable: int) -> int:
        return 0 if len(self.single[variable]) == 1 else len(self.pairs[variable])

    def connect(self, left: int, right: int, costs: Costs) -> None:
        if left == right:
            self.single[left] += costs.diagonal()
            return
        total = costs + self.pairs[left].get(right, 0.0)
        self.pairs[left][right], self.pairs[right][left] = total, total.T

    def eliminate(self, variable: int) -> tuple[list[int], NDArray[np.intp]]:
        """Folds a variable into its neighbours. Returns those that its best option depends on, and how."""
        own, pairs = self.single[variable], self.pairs[variable]
        for neighbour in pairs:
            del self.pairs[neighbour][variable]
        if len(own) > 1 and len(pairs) == 1:
            ((neighbour, costs),) = pairs.items()
            total = own[:, None] + costs
            self.single[neighbour] += total.min(0)
            return [neighbour], total.argmin(0)
        if len(own) > 1 and len(pairs) == 2:
            (left, to_left), (right, to_right) = pairs.items()
            total = own[:, None, None] + to_left[:, :, None] + to_right[:, None, :]
            self.connect(left, right, total.min(0))
            return [left, right], total.argmin(0)
        best = (own + sum((costs + self.single[other]).min(1) for other, costs in pairs.items())).argmin()
        for neighbour, costs in pairs.items():
            self.single[neighbour] += costs[best]
        return [], np.array(best)
