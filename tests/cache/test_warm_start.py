import dataclasses
import json
import logging
import shutil
import threading
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest
from jax.sharding import PartitionSpec as P
from support import assert_close, grid, noise, placed, sharded

import hlotool
from hlotool.cache import sources
from hlotool.cache.explain import explanation
from hlotool.cache.store import Store
from hlotool.errors import CacheWarning, Unstorable
from hlotool.xla.intercepting.describe import describe

TRACES = []
OFFSET = 1.0
FACTOR = jax.make_user_context(1)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sources, "_STARTED", float("inf"))
    return Store.at(None)


class State(NamedTuple):
    field: jax.Array
    key: jax.Array


@dataclasses.dataclass(frozen=True)
class Config:
    step: float


def make_step(weights):
    def step(state, config, *, scale=1.0):
        TRACES.append(1)
        return State(jnp.sin(state.field * weights) * config.step * scale + OFFSET, jax.random.split(state.key)[0])

    return step


def call(function, *args, version="1", **kwargs):
    """With a new decorator, as in a new process. Returns the result, and whether it was traced."""
    TRACES.clear()
    result = hlotool.jit(function, version=version, static_argnums=1)(*args, **kwargs)
    return result, bool(TRACES)


@pytest.fixture
def state():
    return State(placed(noise((12, 40)), grid(), P()), jax.random.key(0))


def test_a_warm_start_does_not_trace(state):
    weights = noise((12, 40), seed=1)
    cold, traced = call(make_step(weights), state, Config(0.5))
    warm, retraced = call(make_step(weights.copy()), state, Config(0.5))
    assert traced and not retraced and type(warm) is State
    assert_close(warm.field, cold.field, 0)
    assert warm.key == cold.key and warm.field.sharding == cold.field.sharding


def test_all_that_the_key_sees_makes_a_miss(state):
    weights = noise((12, 40), seed=1)
    call(make_step(weights), state, Config(0.5))
    resharded = state._replace(field=placed(state.field, grid(), P(None, "y")))
    assert call(make_step(weights), state, Config(0.5), version="2")[1]
    assert call(make_step(weights + 1), state, Config(0.5))[1]
    assert call(make_step(weights), state, Config(0.25))[1]
    assert call(make_step(weights), state, Config(0.5), scale=2.0)[1]
    assert call(make_step(weights), resharded, Config(0.5))[1]
    with jax.default_matmul_precision("highest"):
        assert call(make_step(weights), state, Config(0.5))[1]
    assert not call(make_step(weights), state, Config(0.5))[1]


def test_every_setting_and_user_context_makes_a_miss_unless_it_is_harmless(state):
    def is_traced(context):
        with context:
            return call(make_step(1.0), state, Config(0.5))[1]

    assert is_traced(FACTOR(2)) and is_traced(FACTOR(3)) and not is_traced(FACTOR(2))
    assert is_traced(FACTOR(1)) and is_traced(jax.default_prng_impl("rbg"))
    assert not is_traced(jax.explain_cache_misses(False)) and not is_traced(hlotool.enable())


def test_the_checking_mode_finds_a_changed_global(state, monkeypatch):
    old, _ = call(make_step(1.0), state, Config(1.0))
    monkeypatch.setenv("HLOTOOL_CHECK_VERSION", "1")
    assert call(make_step(1.0), state, Config(1.0))[1]
    monkeypatch.setitem(globals(), "OFFSET", 3.0)
    with pytest.warns(CacheWarning, match="another program"):
        new, _ = call(make_step(1.0), state, Config(1.0))
    assert_close(new.field, old.field + 2)


def test_a_function_that_cannot_be_named_still_runs(caplog):
    lock = threading.Lock()
    with caplog.at_level(logging.WARNING, "hlotool"):
        assert hlotool.jit(lambda x: x + lock.locked(), version="1")(1) == 1
    assert "cannot be compared between processes" in caplog.text


def test_wrapped_functions_are_told_apart():
    def power(n):
        return lambda x: (x**n).sum()

    wrappers = [jax.grad, jax.jit, jax.vmap, hlotool.jit, partial, lambda f: sharded(f, grid()), jax.checkpoint]
    for wrap in wrappers:
        assert describe(wrap(power(2))) == describe(wrap(power(2))) != describe(wrap(power(3)))
    values = [1, 1.0, True, -0.0, 0.0, "1", (1,), [1], {1}, np.int32(1), np.ones(1), np.ones((1, 1)), Config(1)]
    assert len(set(map(describe, values))) == len(values)
    with pytest.raises(Unstorable):
        describe(object())


MAIN = """
    import helper, unrelated
    traces = []
    helper.inner(jnp.ones(3))  # JAX now remembers this trace

    @hlotool.jit(version="1")
    def function(x):
        traces.append(1)
        return helper.inner(x)

    print(json.dumps([float(function(jnp.ones(3))[0]), len(traces), len(compiles)]))
"""


def test_editing_a_helper_misses_and_another_checkout_hits(cache, tmp_path):
    def run(folder):
        return json.loads(processes.run(folder / "main.py", cache=cache.folder))

    one = processes.write_script(tmp_path / "one" / "main.py", MAIN).parent
    (one / "helper.py").write_text("import jax, factors\ninner = jax.jit(lambda x: x * factors.get())\n")
    (one / "factors.py").write_text("def get(): return 2\n")
    (one / "unrelated.py").write_text("")
    assert run(one) == [2, 1, 1]
    two = shutil.copytree(one, tmp_path / "two", ignore=shutil.ignore_patterns("__pycache__"))
    (two / "unrelated.py").write_text("# edited\n")
    assert run(two) == [2, 0, 0]
    (two / "factors.py").write_text("def get(): return 30\n")
    assert run(two) == [30, 1, 1]
    assert "source of factors" in explanation(cache, None)
