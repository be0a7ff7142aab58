"""An index map is checked at every point, against the array that NumPy gives."""

import numpy as np
from hypothesis import given, strategies as st

from hlotool.layout import index_map
from hlotool.layout.index_map import AxisMap, IndexMap
from hlotool.layout.piecewise import Piecewise

shapes = st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4).map(tuple)


def offsets(at, cuts=None):
    batch = np.zeros(1, int)
    for size, stride in at.factors(cuts or at.cuts):
        batch = (batch[:, None] + np.arange(size) * stride).ravel()
    return [[None if row is None else start + row for row in at.rows] for start in batch.tolist()]


@given(shapes, st.data())
def test_it_follows_a_reshape_and_a_transposition(shape, data):
    other = data.draw(st.permutations(shape))
    permutation = data.draw(st.permutations(range(len(shape))))
    moved = IndexMap.dense(shape).transposed(tuple(other), permutation)
    assert moved or tuple(other) != shape
    if moved:
        stored = np.arange(np.prod(shape)).reshape(other).transpose(permutation).ravel()
        assert stored[np.ravel(offsets(moved))].tolist() == list(range(len(stored)))


def test_it_follows_slices_reversals_and_broadcasts():
    axes = [AxisMap(None), AxisMap(0, -2, 7), AxisMap(1, pieces=Piecewise.listing([None, 4, 0, None]))]
    at = IndexMap.dense((2, 3, 4)).through((2, 3, 4), (8, 5), axes)
    assert offsets(at) == [[None, 5 * row + 4, 5 * row, None] for row in (7, 5, 3)] * 2


def test_it_declines_a_table_along_the_batch_and_a_carry_between_axes():
    assert (
        IndexMap.dense((3, 4)).through((3, 4), (3, 4), [AxisMap(0, pieces=Piecewise.listing([1, 2, 0])), AxisMap(1)])
        is None
    )
    assert IndexMap.dense((3, 4)).transposed((4, 3), (1, 0)) is None


def test_loop_nests_join_only_if_their_digits_nest():
    dense = IndexMap.dense((12, 5))
    by_2, by_3, by_4 = (dense.transposed((12 // minor, minor, 5), (1, 0, 2)) for minor in (2, 3, 4))
    assert index_map.joined([by_2.cuts, by_3.cuts]) is None
    assert offsets(by_2, index_map.joined([by_2.cuts, by_4.cuts])) == offsets(by_2)
