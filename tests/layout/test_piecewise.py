"""Each operation on maps against the same operation on their tables."""

from math import prod

import numpy as np
from hypothesis import given, strategies as st

from hlotool.layout import reshaping
from hlotool.layout.intervals import Intervals
from hlotool.layout.piecewise import Piece, Piecewise

SOURCE = 13


@st.composite
def pieces(draw, source):
    start, step = draw(st.integers(0, source - 1)), draw(st.sampled_from([1, 1, 1, -1, -1, 2, -3, None]))
    if step is None:
        return Piece(draw(st.integers(1, 3)))
    return Piece(draw(st.integers(1, len(range(start, source if step > 0 else -1, step)))), start, step)


def maps(source=SOURCE):
    return st.lists(pieces(source), min_size=1, max_size=4).map(lambda some: Piecewise(tuple(some)))


def truths(length):
    return st.integers(0, 2**length - 1).map(lambda bits: np.array([bits >> at & 1 for at in range(length)], bool))


def members(intervals):
    return {index for bounds in intervals.ranges for index in range(*bounds)}


@given(maps())
def test_joining_pieces_changes_no_index(each):
    joined, table = Piecewise.of(each.pieces), each.table()
    assert joined.table().tolist() == table.tolist()
    assert members(joined.present) == set(np.flatnonzero(table >= 0))
    assert joined.is_identity(SOURCE) == (table.tolist() == list(range(SOURCE)))


@given(maps(), st.data())
def test_composition_looks_one_table_up_in_the_other(inner, data):
    outer = data.draw(maps(inner.length))
    assert outer.then(inner).table().tolist() == np.append(inner.table(), -1)[outer.table()].tolist()


@given(maps())
def test_an_inverse_puts_each_element_back(each):
    taken = [index for index in each.table() if index >= 0]
    is_invertible = len(set(taken)) == len(taken) and all(abs(piece.step) == 1 for piece in each.pieces)
    assert ((back := each.inverse(SOURCE)) is not None) == is_invertible
    assert not back or back.then(each).table().tolist() == [at if at in taken else -1 for at in range(SOURCE)]


@given(maps(), truths(SOURCE), st.data())
def test_images_and_preimages(each, of_source, data):
    table, of_result = each.table(), data.draw(truths(each.length))
    assert members(each.preimage(Intervals.where(of_source))) == set(np.flatnonzero(np.append(of_source, 0)[table]))
    image, taken = members(each.image(Intervals.where(of_result))), set(table[of_result]) - {-1}
    assert image >= taken if any(abs(piece.step) > 1 for piece in each.pieces) else image == taken


@given(st.integers(1, 6), st.integers(-8, 8), st.integers(1, 6))
def test_placing_drops_what_falls_outside(length, start, total):
    wanted = [at - start if 0 <= at - start < length else -1 for at in range(total)]
    assert Piecewise.placing(length, start, total).table().tolist() == wanted


@given(st.lists(st.integers(0, 5), min_size=1, max_size=8))
def test_a_table_is_read_back(table):
    assert Piecewise.from_table(np.array(table), len(table)).table().tolist() == table


def test_a_table_of_too_many_pieces_is_declined():
    assert Piecewise.from_table(np.array([0, 0, 0]), 2) is None


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.data())
def test_boxes_make_up_a_stretch(shape, data):
    start = data.draw(st.integers(0, prod(shape) - 1))
    flat, array = range(start, data.draw(st.integers(start + 1, prod(shape)))), np.arange(prod(shape)).reshape(shape)
    assert [index for box in reshaping.boxes(flat, shape) for index in array[np.ix_(*box)].flat] == list(flat)


def test_a_reshape_falls_into_groups_of_axes():
    assert list(reshaping.groups((6, 1, 10, 7), (4, 15, 7, 1))) == [([0, 2], [0, 1]), ([3], [2])]
