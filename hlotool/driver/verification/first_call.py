"""`verify=True`: checks the chosen program against the original on a call's own arguments."""

import warnings

from jaxlib.mlir import ir

from hlotool.driver.outcome import Outcome
from hlotool.driver.verification import deviation, repeating
from hlotool.errors import HlotoolError
from hlotool.ir import query
from hlotool.xla.devices.peers import Peers
from hlotool.xla.execution.trial import Trial
from hlotool.xla.intercepting import calls
from hlotool.xla.intercepting.calls import Call


class MismatchError(HlotoolError):
    """A rewritten program gave another answer than the original."""


def verify_call(outcome: Outcome, call: Call, name: str, peers: Peers) -> None:
    """Runs both executables on the call's arguments, and consumes none."""
    if not (outcome.is_rewritten and calls.SEAM.works()):
        return
    if reason := repeating.obstacle(outcome.original):
        warnings.warn(f"hlotool: {name} was not verified, because {reason}.", RuntimeWarning, stacklevel=2)
        return
    original, chosen = outcome.original.executable, outcome.chosen.executable
    main = query.entry_function(outcome.original.module)
    trial = Trial.with_inputs(main, call.inputs_of(original, main))
    expected = trial.results(original)
    if mismatch := deviation.first_mismatch(expected, trial.results(chosen), peers):
        index, found = mismatch
        allowed = deviation.usual_tolerance(expected[index][0].dtype) * found.scale
        raise MismatchError(
            f"the rewritten {name} differs from jax.jit's in output{_path(main, index)}: the largest error is "
            f"{found.largest:.3g} among values up to {found.scale:.3g}, and {allowed:.3g} is allowed. "
            f"Rewrites: {outcome.chosen.name}. If this output is sensitive to rounding, pass exact=True. "
            "Otherwise this is a bug in hlotool, and HLOTOOL_DISABLE=1 avoids it."
        )


def _path(main: ir.OpView, index: int) -> str:
    """Where a result lies in the function's tree of outputs."""
    notes = main.attributes["res_attrs"][index] if "res_attrs" in main.attributes else {}
    return notes["jax.result_info"].value.removeprefix("result") if "jax.result_info" in notes else f" {index}"
