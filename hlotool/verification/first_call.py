"""`verify=True`: checks the chosen program against the original on a call's own arguments."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax

from hlotool.errors import HlotoolError
from hlotool.ir import query
from hlotool.pipeline import Outcome
from hlotool.verification import deviation, repeating
from hlotool.xla.trial import Trial, constants_of


class MismatchError(HlotoolError):
    """A rewritten program gave another answer than the original."""


def verify_call(outcome: Outcome, leaves: Sequence[Any], name: str) -> None:
    """Runs both executables, each a `jax.stages.Compiled`, on the flattened dynamic arguments, and consumes none."""
    if not outcome.is_rewritten:
        return
    if reason := repeating.obstacle(outcome.original):
        warnings.warn(f"hlotool: {name} was not verified, because {reason}.", RuntimeWarning, stacklevel=2)
        return
    original, chosen = outcome.original.executable, outcome.chosen.executable
    main = query.entry_function(outcome.original.module)
    trial = Trial.with_arguments(main, original, [*constants_of(original), *leaves])
    outputs = jax.tree.leaves_with_path(original.out_info)
    for (path, _), wanted, got in zip(outputs, trial.results(original), trial.results(chosen), strict=True):
        found, tolerance = deviation.between_blocks(wanted, got), deviation.usual_tolerance(wanted[0].dtype)
        if found.relative > tolerance:
            raise MismatchError(
                f"the rewritten {name} differs from jax.jit's in output{jax.tree_util.keystr(path)}: the largest error "
                f"is {found.largest:.3g} among values up to {found.scale:.3g}, and {tolerance * found.scale:.3g} is "
                f"allowed. Rewrites: {outcome.chosen.name}. If this output is sensitive to rounding, pass exact=True. "
                "Otherwise this is a bug in hlotool, and HLOTOOL_DISABLE=1 avoids it."
            )
