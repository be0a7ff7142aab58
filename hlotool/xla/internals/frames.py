"""The Python stack around a call: which frames are the user's, and whose trace the call is part of."""

import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from itertools import dropwhile
from types import FrameType
from typing import Any, TypeVar

import jax
import jax.extend

import hlotool
from hlotool.xla.internals import private
from hlotool.xla.internals.seams import Seam

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OWN_FOLDERS = tuple(package.__path__[0] + os.sep for package in (jax, hlotool))
_hidden: set[str] = set()

SEAM = Seam(
    "tracebacks",
    "Errors show hlotool's frames too.",
    lambda: (private.HIDE_FILE.get()(__file__), private.API_BOUNDARY.get()(lambda: None)()),
)


def hide(file: str) -> None:
    """For each file of hlotool that stands between a user's call and the trace.

    JAX then keeps its frames out of tracebacks, messages and source locations, as it does its own.
    """
    _hidden.add(file)
    jax.extend.source_info_util.register_exclusion(file)
    if SEAM.fault is None:
        private.HIDE_FILE.get()(file)


def boundary(function: _Function) -> _Function:
    """Drops hidden frames from the traceback of what passes through the function."""
    return function if SEAM.fault else private.API_BOUNDARY.get()(function)


def loses_rewrites() -> bool:
    """For a call under a trace: whether that trace is neither hlotool's nor only after shapes."""
    after_shapes = {
        getattr(inspect.unwrap(each), "__code__", None) for each in (jax.eval_shape, jax.jit(id).eval_shape)
    }
    outer = dropwhile(lambda frame: frame.f_code.co_filename in _hidden, _stack())  # past this call's own
    return not any(frame.f_code.co_filename in _hidden or frame.f_code in after_shapes for frame in outer)


def users_stacklevel() -> int:
    """What the caller passes to `warnings.warn` to name the user's nearest line."""
    return next((level for level, frame in enumerate(_stack(), 1) if _is_users(frame)), 1)


def users_line() -> str:
    """The nearest `file:line` outside installed packages, else the nearest outside JAX, or nothing."""
    found = [f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in _stack() if _is_users(frame)]
    return next((line for line in found if "-packages" not in line), found[0] if found else "")


def _stack() -> list[FrameType]:
    """Outwards, from the frame that called into this module."""
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(2))]


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith(_OWN_FOLDERS) and file != contextlib.__file__
