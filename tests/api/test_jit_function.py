"""The object that hlotool.jit returns: its attributes, its stages, and when it builds."""

import copy
import functools
import gc
import inspect
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
from jit_support import X, assert_alike, rewrites, work  # noqa: F401

import hlotool
from hlotool.xla.intercepting.describe import describe


def test_methods(rewrites):
    @jax.tree_util.register_static
    class Solver:
        @functools.partial(hlotool.jit, static_argnums=0)
        def step(self, x):
            """One step."""
            return work(x)

        @hlotool.jit
        def as_tree(self, x):
            return work(x)

        @classmethod
        @hlotool.jit(static_argnums=0)
        def of_class(cls, x):
            return work(x)

    assert_alike([Solver().step(X), Solver().as_tree(X), Solver.of_class(X)], [jax.jit(work)(X)] * 3)
    assert rewrites == [True] * 3
    assert (Solver.step.__name__, Solver.step.__doc__) == ("step", "One step.")
    assert list(inspect.signature(Solver.step).parameters) == ["self", "x"]
    assert list(inspect.signature(Solver().step).parameters) == ["x"]


def test_a_bound_method_of_a_wrapped_function_has_its_arguments_in_their_places():
    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    class Model:
        @logged
        def apply(self, state, x, n):
            return state + x * len(range(n))

    state, x = jnp.ones(4), jnp.ones(4)
    assert hlotool.jit(Model().apply, donate_argnames="state", static_argnames="n")(state, x, 3)[0] == 4
    assert state.is_deleted() and not x.is_deleted()


def test_it_has_the_names_and_attributes_of_the_function():
    def tagged(x: int, scale=2): ...

    tagged.tag, tagged.report, tagged._settings = 1, 2, 3
    for function in (tagged, functools.partial(tagged, scale=3), jax.jit(tagged)):
        ours, theirs = hlotool.jit(function), jax.jit(function)
        for name in ("__name__", "__qualname__", "__module__", "__wrapped__", "tag"):
            assert getattr(ours, name, None) == getattr(theirs, name, None)
        assert inspect.getfullargspec(ours) == inspect.getfullargspec(function)
    assert callable(hlotool.jit(tagged).report) and hlotool.jit(tagged)(1) is None


def test_it_can_be_copied_and_pickled(rewrites):
    rewritten = hlotool.jit(work, donate_argnums=0)
    assert copy.copy(rewritten) is copy.deepcopy([rewritten])[0] is rewritten
    x = jnp.array(X)
    assert_alike(pickle.loads(pickle.dumps(rewritten))(x), jax.jit(work)(X))
    assert x.is_deleted() and rewrites == [True]


def test_its_stages_are_those_of_jax(rewrites):
    ours, theirs = hlotool.jit(donate_argnums=())(work), jax.jit(work)
    traced = ours.trace(X)
    assert isinstance(ours, jax.stages.Wrapped) and isinstance(traced, jax.stages.Traced)
    assert isinstance(traced.lower(), jax.stages.Lowered)
    assert ours.eval_shape(X) == jax.eval_shape(ours, X) == traced.out_info == theirs.eval_shape(X)
    assert traced.lower().as_text() == theirs.lower(X).as_text() and not rewrites
    assert_alike(traced.lower().compile()(X), theirs(X))
    assert_alike(jax.export.export(ours)(X).call(X), jax.export.export(theirs)(X).call(X))
    assert rewrites == [True]


def test_it_traces_and_builds_no_more_often_than_jax(rewrites):
    traces = []
    rewritten = hlotool.jit(lambda x: traces.append(1) or work(x))
    rewritten.lower(X).compile()
    gc.collect()
    rewritten(rewritten(X))  # first from NumPy, then from a device
    rewritten.lower(X).compile()
    assert traces == [1] and rewrites == [True]
    rewritten.lower(X).compile({"xla_embed_ir_in_executable": True})
    assert rewrites == [True] * 2
    rewritten.clear_cache()
    rewritten(X)
    assert traces == [1] * 2 and rewrites == [True] * 3


def test_a_first_call_keeps_no_array_alive():
    rewritten, x = hlotool.jit(work), jnp.array(X)
    gc.disable()
    try:
        arrays = [weakref.ref(x), weakref.ref(rewritten(x))]
        del x
        assert [array() for array in arrays] == [None, None]
    finally:
        gc.enable()


def test_two_threads_can_trace_at_once():
    both_tracing = threading.Barrier(2, timeout=60)

    def function(x):
        both_tracing.wait()
        return x + 1

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(hlotool.jit(function), [1, 2.0])) == [2, 3]


def test_a_warm_start_sees_the_rules_around_a_jitted_function():
    def with_rule(jit, factor):
        function = jax.custom_vjp(jit(work))
        function.defvjp(lambda x: (x, None), lambda _, g: (factor * g,))
        return describe(function)

    for jit in (jax.jit, hlotool.jit):
        assert with_rule(jit, 2) == with_rule(jit, 2) != with_rule(jit, 3)
