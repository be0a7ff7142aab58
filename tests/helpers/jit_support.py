"""Compares hlotool.jit with jax.jit, and checks that the program was really rewritten."""

import jax
import jax.numpy as jnp
import pytest
from support import assert_close, noise

import hlotool
from hlotool.building.program import Program

X = noise((60, 50))
QUICKLY = {"compiler_options": {"xla_backend_optimization_level": 0}}  # spares LLVM, and leaves the HLO as it is


def work(x):
    """Its two FFTs are merged."""
    return jnp.fft.ifft(jnp.fft.ifft(x, axis=0), axis=1)


@pytest.fixture
def rewrites(monkeypatch):
    """For each program that is built, whether a rewrite of it won."""
    found, real = [], Program.settle

    def outcome(*args, **kwargs):
        result = real(*args, **kwargs)
        found.append(result.is_rewritten)
        return result

    monkeypatch.setattr(Program, "settle", outcome)
    return found


def assert_alike(actual, expected):
    """In value, and in all else that a later call could tell."""
    assert_close(jax.tree.map(_numbers, actual), jax.tree.map(_numbers, expected))
    assert list(map(_traits, jax.tree.leaves(actual))) == list(map(_traits, jax.tree.leaves(expected)))


def _is_key(array):
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _numbers(array):
    return jax.random.key_data(array) if _is_key(array) else array


def _traits(array):
    layout = None if _is_key(array) else array.format.layout
    return type(array), jax.typeof(array), array.sharding, array.committed, layout


@pytest.fixture
def same(rewrites, monkeypatch, tmp_path):
    """Compares a first call, a repeat, which takes the C++ path, and both again from the cache on disk."""
    monkeypatch.setenv("HLOTOOL_CACHE", "1")

    def compare(function, *args, jit_options=None, **kwargs):
        expected = jax.jit(function, **(jit_options or {}))(*args, **kwargs)
        for _ in range(2):
            rewritten = hlotool.jit(function, cache_dir=tmp_path, **(jit_options or {}))
            assert_alike([rewritten(*args, **kwargs), rewritten(*args, **kwargs)], [expected] * 2)
        assert rewrites and all(rewrites)
        rewrites.clear()
        return expected

    return compare
