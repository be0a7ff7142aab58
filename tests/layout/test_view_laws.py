from itertools import product
from math import prod

import numpy as np
from hypothesis import given, strategies as st

from hlotool.layout import digits, pbqp, view as views
from hlotool.layout.digits import Digit
from hlotool.layout.view import Reshape, Transpose

PRIMES = st.lists(st.sampled_from([1, 2, 2, 3, 3, 5, 7]), min_size=1, max_size=5)


@st.composite
def shapes_of(draw, primes):
    shape = [1]
    for prime in draw(st.permutations(primes)):
        if draw(st.booleans()):
            shape.append(1)
        shape[-1] *= prime
    return tuple(shape)


@st.composite
def chains(draw):
    primes = draw(PRIMES)
    shape = start = draw(shapes_of(primes))
    steps = []
    for is_transpose in draw(st.lists(st.booleans(), max_size=6)):
        if is_transpose:
            steps.append(Transpose(tuple(draw(st.permutations(range(len(shape)))))))
            shape = tuple(shape[axis] for axis in steps[-1].permutation)
        else:
            steps.append(Reshape(shape, draw(shapes_of(primes))))
            shape = steps[-1].after
    return start, steps


def numbered(shape):
    return np.arange(prod(shape)).reshape(shape)


def with_numpy(array, steps):
    for step in steps:
        array = array.transpose(step.permutation) if isinstance(step, Transpose) else array.reshape(step.after)
    return array


def offsets(view):
    factors = [factor for axis in view.axes for factor in axis]
    points = product(*(range(0, size * stride, stride) for size, stride in factors))
    return np.array([sum(point) for point in points]).reshape(view.shape)


def coordinate(shape, digit):
    return np.indices(shape)[digit.axis] // digit.stride % digit.size


@given(chains())
def test_a_view_reads_what_numpy_reads_in_at_most_three_steps(chain):
    shape, steps = chain
    if (view := views.apply(views.dense(shape), steps)) is not None:
        expected = with_numpy(numbered(shape), steps)
        np.testing.assert_array_equal(offsets(view), expected)
        split, permutation = views.as_transpose(view)
        np.testing.assert_array_equal(numbered(split).transpose(permutation).reshape(view.shape), expected)
        assert view.is_dense == (expected == numbered(view.shape)).all()


@given(chains())
def test_undoing_steps_gives_the_dense_view(chain):
    shape, steps = chain
    if (view := views.apply(views.dense(shape), steps)) is not None:
        assert views.apply(view, views.undo(steps)) == views.dense(shape)


@given(chains())
def test_an_order_and_a_view_say_the_same(chain):
    shape, steps = chain
    if (view := views.apply(views.dense(shape), steps)) is not None:
        order = digits.order_of(view)
        assert digits.view_of(len(view.shape), order) == view
        assert digits.reordered(view, order).is_dense


@given(chains(), st.data())
def test_reordering_stores_the_same_array(chain, data):
    shape, steps = chain
    if (view := views.apply(views.dense(shape), steps)) is not None:
        order = tuple(data.draw(st.permutations(digits.order_of(view))))
        stored = offsets(digits.reordered(view, order)).ravel()
        np.testing.assert_array_equal(stored[offsets(digits.view_of(len(view.shape), order))], offsets(view))


@given(PRIMES, st.data())
def test_a_digit_keeps_its_value_through_a_reshape(primes, data):
    before, after = data.draw(shapes_of(primes)), data.draw(shapes_of(primes))
    for axis, length in enumerate(before):
        for stride, size in product(range(1, length + 1), range(2, length + 1)):
            digit = Digit(axis, stride, size)
            if length % (stride * size) == 0 and (moved := digits.through_reshape(digit, before, after)):
                np.testing.assert_array_equal(coordinate(before, digit).reshape(after), coordinate(after, moved))


def test_composition_is_partial():
    twice = [Transpose((1, 0)), Reshape((3, 2), (2, 3))]
    assert views.apply(views.dense((2, 3)), twice) is None


def test_a_digit_that_a_reshape_splits_is_lost():
    assert digits.through_reshape(Digit(1, 1, 6), (5, 6), (10, 3)) is None


@given(st.integers(0, 10_000), st.booleans())
def test_the_search_is_exact_on_trees_and_rings(seed, ring):
    rng = np.random.default_rng(seed)
    single = [rng.random(options) for options in rng.integers(1, 4, 6)]
    edges = [((node + 1) % 6, node) for node in range(6)] if ring else [(n, rng.integers(n)) for n in range(1, 6)]
    pairwise = [(a, b, rng.random((len(single[a]), len(single[b])))) for a, b in edges]

    def total(choice):
        own = sum(costs[option] for costs, option in zip(single, choice, strict=True))
        return own + sum(costs[choice[a], choice[b]] for a, b, costs in pairwise)

    best = min(map(total, product(*(range(len(costs)) for costs in single))))
    assert np.isclose(total(pbqp.cheapest(single, pairwise)), best)
