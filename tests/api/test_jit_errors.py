"""A user's mistake gives the error that jax.jit gives: its type, its whole message and its traceback."""

import re
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import NamedSharding, PartitionSpec as P
from jit_support import X, work
from support import grid, placed

import hlotool

MISTAKES = []


def mistake(function):
    MISTAKES.append(function)
    return function


class LooksLikeAnArray:
    shape, dtype = (2,), np.dtype("float32")


@mistake
def shapes_that_do_not_fit(jit):
    jit(lambda x: work(x) @ x)(X)


@mistake
def the_same_when_lowering(jit):
    jit(lambda x: work(x) @ x).lower(X)


@mistake
def a_branch_on_a_traced_value(jit):
    jit(lambda x: 1 if work(x).real.sum() else 2)(X)


@mistake
def a_branch_on_the_result_of_an_inner_call(jit):
    inner = jit(lambda: jnp.arange(3).sum())
    jit(lambda: 1 if inner() else 2)()


@mistake
def an_exception_of_their_own(jit):
    runs = []

    def function(x):
        runs.append(1)
        raise KeyError(runs)

    jit(function)(X)


@mistake
def too_many_arguments(jit):
    jit(work)(X, X)


@mistake
def text_as_an_argument(jit):
    jit(work)("text")


@mistake
def a_shape_as_an_argument(jit):
    jit(work)(jax.ShapeDtypeStruct(X.shape, X.dtype))


@mistake
def an_unused_argument_that_only_looks_like_an_array(jit):
    jitted = jit(lambda x, unused: x)
    jitted(1.0, np.ones(2, "float32"))
    jitted(1.0, LooksLikeAnArray())


@mistake
def too_large_an_integer(jit):
    jit(lambda n: n)(2**40)


@mistake
def an_unhashable_static_argument(jit):
    jit(lambda x: x, static_argnums=0)([1])


@mistake
def text_as_a_result(jit):
    jit(lambda x: "text")(X)


@mistake
def arguments_on_different_devices(jit):
    def add(a, b):
        return a + b

    jit(add)(*(jax.device_put(1.0, device) for device in jax.devices("cpu")[:2]))


@mistake
def another_sharding_than_was_given(jit):
    jit(work, in_shardings=NamedSharding(grid(), P("y")))(placed(X, grid(), P("z")))


@mistake
def another_layout_than_was_given(jit):
    first = jax.device_put(X).sharding
    jit(work, in_shardings=Format(Layout(major_to_minor=(1, 0)), first))(jax.device_put(X, first))


@mistake
def a_deleted_array(jit):
    x = jnp.ones(3)
    x.delete()
    jit(lambda x: x + 1)(x)


@mistake
def one_mutable_array_twice_after_a_good_call(jit):
    def swap(a, b):
        a[...], b[...] = b[...], a[...]

    jitted, a, b = jit(swap), jax.new_ref(jnp.zeros(2)), jax.new_ref(jnp.ones(2))
    jitted(a, b)
    jitted(a, a)


@mistake
def a_leaked_tracer(jit):
    leaked = []
    jit(lambda x: leaked.append(x))(1.0)
    jit(lambda y: y + leaked[0])(1.0)


@mistake
def tracing_where_it_is_forbidden(jit):
    with jax.no_tracing():
        jit(lambda x: x)(X)


@pytest.mark.parametrize("make", MISTAKES, ids=lambda function: function.__name__)
def test_it_reads_as_under_jax(make):
    def error_under(jit):
        with pytest.raises(Exception) as error:
            make(jit)
        lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.tb)]
        return error.type, re.sub(r"0x\w+", "", str(error.value)), lines, type(error.value.__context__)

    actual, expected = map(error_under, (hlotool.jit, jax.jit))
    assert actual == expected


def test_an_unknown_compiler_option_is_no_fallback():
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option: 'unheard_of'"):
        hlotool.jit(work, compiler_options={"unheard_of": 1})(X)


def test_a_donation_that_cannot_be_used_warns_once():
    rewritten = hlotool.jit(lambda x: work(x)[0], donate_argnums=0)
    with pytest.warns(UserWarning, match="donated buffers were not usable") as caught:
        rewritten(jnp.array(X)), rewritten(jnp.array(X))
    assert len(caught) == 1
