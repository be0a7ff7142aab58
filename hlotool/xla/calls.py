"""The call that a compilation is for. JAX hands over only the module, and tuning and verifying need the arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax

from hlotool.xla import hook, private
from hlotool.xla.executable import Executable
from hlotool.xla.seams import Seam


@dataclass
class Call:
    jit: Callable[[Mapping[str, Any]], Any]  # the function, jitted with these extra compiler options
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    built: Callable[[], Any] | None = None  # what the handler of its compilation leaves for a warm start

    @contextmanager
    def running(self) -> Iterator[None]:
        outer = _current.set(self)
        try:
            yield
        finally:
            _current.reset(outer)

    def inputs_of(self, executable: Executable) -> Sequence[jax.Array]:
        """The arrays that JAX would run it on: flat, placed, with captured constants and without unused arguments.

        Only JAX knows those, so it makes the call with a stand-in, which takes them and runs nothing.
        """
        stand_in = _StandIn(executable.xla)
        try:
            with hook.Ticket.to(lambda _: stand_in) as ticket:
                self.jit(ticket)(*self.args, **self.kwargs)
        except hook.Captured as taken:
            return taken.args[0]
        finally:
            stand_in.xla = None  # JAX's caches keep it
        raise private.Moved(f"JAX runs a program without calling {private.EXECUTE}")


_current: ContextVar[Call | None] = ContextVar("call", default=None)


def current() -> Call | None:
    return _current.get()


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
        call = Call(lambda options: jax.jit(negate, compiler_options=dict(options)), (1,), {})
        (_,) = call.inputs_of(Executable(compiled.runtime_executable()))


SEAM = Seam("reading a call's arrays", "verify=True checks nothing, and tuning times random inputs.", _probe)
