"""Under an outer transformation the result is right, and one message says where to put the decorator."""

import warnings

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jit_support import X, assert_alike, rewrites, work  # noqa: F401
from support import grid, noise, placed, sharded

import hlotool

pytestmark = pytest.mark.filterwarnings("error:hlotool")

OUTER = {
    "jit": lambda f: jax.jit(f)(X),
    "jit with no traced argument": lambda f: jax.jit(lambda: f(X))(),
    "grad": lambda f: jax.grad(lambda x: f(x).real.sum())(X),
    "vmap": lambda f: jax.vmap(f)(X[None]),
    "scan": lambda f: lax.scan(lambda x, _: (f(x), None), X, length=2)[0],
    "checkpoint": lambda f: jax.checkpoint(f)(X),
    "shard_map": lambda f: sharded(f, grid())(placed(noise((12, 10)), grid())),
}


@pytest.mark.parametrize("outer", OUTER.values(), ids=OUTER)
def test_one_message_names_the_users_line(outer, rewrites):
    inner = hlotool.jit(work)
    with pytest.warns(UserWarning, match=r"rewrites do not apply to work here.*on the outermost function") as caught:
        result = outer(inner)
        jax.vmap(inner)(X[None])
    assert [(each.category, each.filename, each.lineno) for each in caught] == [
        (UserWarning, __file__, outer.__code__.co_firstlineno)
    ]
    assert_alike(result, outer(jax.jit(work)))
    assert not rewrites


def test_a_function_still_warns_after_plain_calls_and_is_rewritten_after_warning(rewrites):
    inner = hlotool.jit(work)
    inner(X), inner(X)
    with pytest.warns(UserWarning, match="rewrites do not apply"):
        jax.jit(lambda: inner(X))()
    inner(X[:40])
    assert rewrites == [True, True]


def test_only_the_outermost_of_several_warns():
    inner = hlotool.jit(work)

    @hlotool.jit
    def middle(x):
        return inner(x)

    with pytest.warns(UserWarning, match="do not apply to middle") as caught:
        jax.jit(middle)(X)
    assert len(caught) == 1


def test_under_hlotool_it_is_silent_and_rewritten_with_the_outer_function(rewrites):
    def program(jit):
        inner = jit(work)
        return jit(lambda x: jax.vmap(jax.grad(lambda x: jnp.abs(jax.jit(inner)(x)).sum()))(x[None]))

    assert_alike(program(hlotool.jit)(X), program(jax.jit)(X))
    assert rewrites == [True]


@pytest.mark.parametrize(
    "use",
    [
        lambda f: hlotool.jit(f).eval_shape(X),
        lambda f: hlotool.jit(f).trace(X),
        lambda f: hlotool.jit(f).lower(X),
        lambda f: hlotool.jit(f).report(X),
        lambda f: jax.eval_shape(f, X),
        lambda f: jax.jit(f).eval_shape(X),
        lambda f: jax.debug_nans()(hlotool.jit(f))(X),
        lambda f: jax.disable_jit()(jax.vmap(f))(X),
    ],
)
def test_it_is_silent_where_no_rewrite_is_lost(use):
    inner = hlotool.jit(lambda x: x + 1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        use(inner)
    assert not caught
    with pytest.warns(UserWarning, match="rewrites do not apply"):
        jax.vmap(inner)(X)
