"""The call that a compilation is for. JAX hands over only the module, and a race or a check needs the arrays."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax

from hlotool.errors import Declined
from hlotool.xla.compiling.executable import Executable
from hlotool.xla.intercepting import hook, tally
from hlotool.xla.intercepting.request import Request
from hlotool.xla.internals import frames, private
from hlotool.xla.internals.seams import Seam

frames.hide(__file__)


@dataclass
class Call:
    again: Callable[[Mapping[str, Any]], object]  # makes the call with these extra compiler options
    built: Callable[[], Any] | None = None  # what the handler of its compilation leaves for a warm start
    is_eager: bool = False  # whether the function is one of JAX's own ops

    @contextmanager
    def running(self) -> Iterator[None]:
        outer = _current.set(self)
        try:
            yield
        finally:
            _current.reset(outer)

    def inputs_of(self, executable: Executable, main: Any = None) -> Sequence[jax.Array]:
        """The arrays that JAX would run it on: flat, placed, with captured constants and without unused arguments.

        Only JAX knows those, so it makes the call with a stand-in, which takes them and runs nothing.
        `main` is the function that was compiled. Something else may have been, in the middle of this call.
        """
        from hlotool.ir import query  # it is slow to import

        stand_in = _StandIn(executable.xla)

        def handle(request: Request) -> _StandIn:
            if main and _type_of(query.entry_function(request.module)) != _type_of(main):
                raise Declined("it is not what the running call compiles")
            return stand_in

        try:
            with hook.Ticket.to(handle) as ticket:
                self.again(ticket)
        except hook.Captured as taken:
            return taken.args[0]
        finally:
            stand_in.xla = None  # JAX's caches keep it
        raise private.Moved(f"JAX runs a program without calling {private.EXECUTE}")


class JitCall(Call):
    """Of a function under `hlotool.jit`."""

    def __init__(self, jit: Callable[[Mapping[str, Any]], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """`jit` gives the function, jitted with extra compiler options."""
        super().__init__(lambda options: jit(options)(*args, **kwargs))
        self.jit, self.args, self.kwargs = jit, args, kwargs


_current: ContextVar[Call | None] = ContextVar("call", default=None)
_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_lock = threading.Lock()
_watcher: Callable[..., Any] | None = None


def current() -> Call | None:
    return _current.get()


def watch_every_call() -> None:
    """From now on, `current` also knows the calls of plain jitted functions. Starts no backend."""
    global _watcher
    with _lock, suppress(private.Moved):  # the seam's probe tells
        if (run := private.RUN_JIT.checked()) is _watcher:
            return

        @functools.wraps(run)
        def watcher(*args: Any, compiler_options_kvs: Any, **parameters: Any) -> Any:
            def again(options: Mapping[str, Any]) -> Any:
                return run(*args, compiler_options_kvs=(*compiler_options_kvs, *options.items()), **parameters)

            if any(isinstance(value, hook.Ticket) for _, value in compiler_options_kvs):
                return tally.counted(again({}))
            with Call(again, is_eager=_is_eager(parameters.get("jaxpr"))).running():
                return tally.counted(again({}))

        private.RUN_JIT.replace(_watcher := watcher)


def _is_eager(jaxpr: Any) -> bool:
    file = getattr(getattr(jaxpr, "debug_info", None), "func_filename", None)
    return str(file).startswith(_JAX_FOLDER)


def _type_of(function: Any) -> str:
    return str(function.attributes["function_type"])


@dataclass(eq=False)
class _StandIn:
    xla: Any

    def __getattr__(self, name: str) -> Any:
        return _take if name == private.EXECUTE.name else getattr(self.xla, name)


def _take(inputs: Sequence[jax.Array], *_: Any, **__: Any) -> None:
    raise hook.Captured(list(inputs))


def _probe() -> None:
    """Uses its own program: if JAX bypassed the stand-in, the user's would run and consume donated arguments."""

    def negate(x: Any) -> Any:
        return -x

    with jax.core.eval_context(), jax.set_mesh(None), jax.transfer_guard("allow"):
        compiled = jax.jit(negate).lower(1).compile()
        private.RUN_JIT.checked()
        call = JitCall(lambda options: jax.jit(negate, compiler_options=dict(options)), (1,), {})
        (_,) = call.inputs_of(Executable(compiled.runtime_executable()))


SEAM = Seam("reading a call's arrays", "Nothing is raced or verified, and tuning times random inputs.", _probe)
