"""`verify=True`: checks the chosen program against the original on a call's own arguments."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from hlotool.errors import HlotoolError
from hlotool.ir import query
from hlotool.pipeline import Outcome
from hlotool.verification import deviation
from hlotool.xla import running


class MismatchError(HlotoolError):
    """A rewritten program gave another answer than the original."""


def verify_call(outcome: Outcome, leaves: Sequence[Any], name: str) -> None:
    """Runs both executables, each a `jax.stages.Compiled`, on copies of the flattened dynamic arguments."""
    if not outcome.is_rewritten:
        return
    original, chosen = outcome.original.executable, outcome.chosen.executable
    if running.has_effects(original) or _has_effectful_call(outcome):
        message = f"hlotool: {name} was not verified, because running it again would repeat its side effects."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return
    expected = jax.tree.leaves_with_path(_run(original, leaves))
    for (path, wanted), got in zip(expected, jax.tree.leaves(_run(chosen, leaves)), strict=True):
        pairs = zip(_shards(wanted), _shards(got), strict=True)
        found = [deviation.between(*pair) for pair in pairs]
        largest, scale = max((x.largest for x in found), default=0), max((x.scale for x in found), default=0)
        tolerance = deviation.usual_tolerance(wanted.dtype)
        if largest > tolerance * scale:
            raise MismatchError(
                f"the rewritten {name} differs from jax.jit's in output{jax.tree_util.keystr(path)}: the largest error "
                f"is {largest:.3g} among values up to {scale:.3g}, and {tolerance * scale:.3g} is allowed. "
                f"Rewrites: {outcome.chosen.name}. If this output is sensitive to rounding, pass exact=True. "
                "Otherwise this is a bug in hlotool, and HLOTOOL_DISABLE=1 avoids it."
            )


def _has_effectful_call(outcome: Outcome) -> bool:
    calls = (op for op in query.nested(outcome.original.module.operation) if query.call_target(op))
    return any(map(query.declares_side_effect, calls))


def _run(compiled: Any, leaves: Sequence[Any]) -> Any:
    donated = (info.donated for info in jax.tree.leaves(compiled.args_info))
    copies = [_copy(leaf) if is_donated else leaf for leaf, is_donated in zip(leaves, donated, strict=True)]
    args, kwargs = jax.tree.unflatten(compiled.in_tree, copies)
    return jax.block_until_ready(compiled(*args, **kwargs))


def _copy(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return np.copy(leaf) if isinstance(leaf, np.ndarray) else leaf
    return jax.device_put(leaf, leaf.format if leaf.committed and not _is_key(leaf) else None, may_alias=False)


def _shards(array: Any) -> Any:
    """One at a time, and only this process's."""
    if not isinstance(array, jax.Array):
        return []  # a gradient of integers, which holds nothing
    data = jax.random.key_data(array) if _is_key(array) else array
    return (np.asarray(shard.data) for shard in data.addressable_shards)


def _is_key(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
