"""The Python stack around a call: which frames are the user's, and whose trace the call is part of."""

import inspect
import sys
import traceback
from itertools import dropwhile
from types import FrameType

import jax
from jax._src import pjit, source_info_util, traceback_util

_EVAL_SHAPE = {inspect.unwrap(function).__code__ for function in (jax.eval_shape, pjit.jit_eval_shape)}
_hidden: set[str] = set()

boundary = traceback_util.api_boundary  # drops hidden frames from the traceback of what passes through it


def hide(file: str) -> None:
    """For each file of hlotool that stands between a user's call and the trace.

    JAX then keeps its frames out of tracebacks, messages and source locations, as it does its own.
    """
    _hidden.add(file)
    traceback_util.register_exclusion(file)
    source_info_util.register_exclusion(file)


def loses_rewrites() -> bool:
    """For a call under a trace: whether that trace is neither hlotool's nor only after shapes."""
    outer = dropwhile(lambda frame: frame.f_code.co_filename in _hidden, _stack())  # past this call's own
    return not any(frame.f_code.co_filename in _hidden or frame.f_code in _EVAL_SHAPE for frame in outer)


def users_stacklevel() -> int:
    """What the caller passes to `warnings.warn` to name the user's nearest line."""
    return next((level for level, frame in enumerate(_stack(), 1) if _is_users(frame.f_code.co_filename)), 1)


def _stack() -> list[FrameType]:
    """Outwards, from the frame that called into this module."""
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(2))]


def _is_users(file: str) -> bool:
    return source_info_util.is_user_filename(file) and traceback_util.include_filename(file)
