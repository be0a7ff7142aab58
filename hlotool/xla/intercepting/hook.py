"""Takes each module at the point where JAX compiles it, and hands back an executable of hlotool's choice.

Tracing, dispatch, donation and pytrees stay JAX's own. A compilation goes to the handler of its ticket, which
travels among its compiler options, or else to the default handler, or else straight on to JAX.
"""

import functools
import inspect
import itertools
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax

from hlotool.xla.intercepting.request import Request
from hlotool.xla.internals import frames, private
from hlotool.xla.internals.private import Moved
from hlotool.xla.internals.seams import Seam

frames.hide(__file__)

Handler = Callable[[Request], Any]  # gives XLA's executable

_OPTION = "hlotool"
_COMPILED_EVENT = "/jax/core/compile/backend_compile_duration"

_tickets: "weakref.WeakValueDictionary[str, Ticket]" = weakref.WeakValueDictionary()
_numbers = itertools.count()
_is_handling = ContextVar("is_handling", default=False)
_lock = threading.Lock()
_installed: Callable[..., Any] | None = None
_default: Handler | None = None
_has_been_called = False


class Ticket(str):
    """The value of a compiler option. It stays valid for as long as a jit or a lowering holds it."""

    handler: Handler | None

    @staticmethod
    def to(handler: Handler) -> "Ticket":
        ticket = Ticket(next(_numbers))
        ticket.handler = handler
        _tickets[str(ticket)] = ticket
        return ticket

    @property
    def option(self) -> dict[str, Any]:
        return {_OPTION: self}

    def __enter__(self) -> dict[str, Any]:
        return self.option

    def __exit__(self, *_: object) -> None:
        self.handler = None  # JAX's caches keep the ticket, and must not keep what the handler holds


def set_default(handler: Handler | None) -> None:
    """Starts no backend."""
    global _default
    try:
        if handler is not None:
            _install()
            _watch_for_bypass()
    except Exception as error:
        SEAM.lose(error)
    else:
        _default = handler


def has_default() -> bool:
    return _default is not None


def is_ready() -> bool:
    """Whether a ticket will be honoured. XLA would refuse it as an unknown option."""
    if SEAM.works():
        _install()  # whoever patched the same function may have put JAX's own back
        return True
    return False


def request_of(lowered: Any, compiler_options: Any = None) -> Request:
    """What JAX would hand to XLA, without compiling it."""
    return _intercepted(lambda ticket: lowered.compile({**(compiler_options or {}), **ticket}))


class Captured(BaseException):
    """Carries a value out of JAX. Not an `Exception`, which JAX would annotate on its way out."""


def _intercepted(compile_: Callable[[dict[str, Any]], object]) -> Request:
    """Stops `compile_` as it reaches XLA. It must pass its argument on as compiler options."""

    def capture(request: Request) -> None:
        raise Captured(request)

    try:
        with Ticket.to(capture) as ticket:
            compile_(ticket)
    except Captured as captured:
        return captured.args[0]
    raise Moved(f"JAX compiles without calling {private.COMPILE}")


def _install() -> None:
    global _installed
    with _lock:
        if private.COMPILE.get() is _installed:
            return
        try:
            _installed = _hooked(private.COMPILE.checked())
        except Moved:
            if _installed is None:
                raise
        else:
            private.COMPILE.replace(_installed)


def _hooked(compile_: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(compile_)

    @functools.wraps(compile_)
    def hook(*args: Any, **kwargs: Any) -> Any:
        global _has_been_called
        _has_been_called = True
        default = None if _is_handling.get() or SEAM.is_lost else _default
        try:
            handler, request = _routed(Request(compile_, signature.bind(*args, **kwargs)), default)
        except Exception as error:
            if default:
                SEAM.lose(error)
            return compile_(*args, **kwargs)
        if handler is None:
            return request.as_written()
        outer = _is_handling.set(True)
        try:
            return handler(request)
        finally:
            _is_handling.reset(outer)

    return hook


def _routed(request: Request, default: Handler | None) -> tuple[Handler | None, Request]:
    if (number := request.options.get(_OPTION)) is None:
        return default, request
    if (ticket := _tickets.get(number)) is None:
        return _without_ticket, request.without_option(_OPTION)
    return ticket.handler, request.without_option(_OPTION)


def _without_ticket(request: Request) -> Any:
    SEAM.lose(Moved("JAX does not keep the compiler options of a lowering"))
    return request.as_written()


@functools.cache
def _watch_for_bypass() -> None:
    """The probe needs a backend, so under a default handler it waits until a compilation has missed the hook."""

    def after_event(event: str, *_: Any, **__: Any) -> None:
        if event == _COMPILED_EVENT and _default and not (_has_been_called or _is_handling.get()):
            SEAM.works()

    jax.monitoring.register_event_duration_secs_listener(after_event)


def _probe() -> None:
    _install()
    outer = _is_handling.set(True)
    try:
        with jax.core.eval_context(), jax.set_mesh(None):
            request = _intercepted(lambda ticket: jax.jit(lambda: None, compiler_options=ticket).lower().compile())
        assert request.module.operation.name == "builtin.module" and request.target.platform
    except jax.errors.JaxRuntimeError as error:
        raise Moved(f"JAX compiles without calling {private.COMPILE}") from error
    finally:
        _is_handling.reset(outer)


SEAM = Seam("compiling", "Programs run as under jax.jit.", _probe)
