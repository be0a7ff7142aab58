"""`version=`: serves each signature of a function by a warm start, or traces it in a way that allows the next one."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.extend

from hlotool import fallback
from hlotool.building.program import store_of
from hlotool.building.warm_start import WarmStart
from hlotool.cache import sources
from hlotool.cache.store import log
from hlotool.errors import HlotoolError, Unstorable
from hlotool.settings import Settings, is_set
from hlotool.xla.compiling import serialization
from hlotool.xla.compiling.serialization import Calling
from hlotool.xla.intercepting import dispatch, hook
from hlotool.xla.intercepting.calls import JitCall
from hlotool.xla.intercepting.signature import Arguments, OwnContext, Signature, user_context
from hlotool.xla.internals import frames
from hlotool.xla.internals.private import Moved

frames.hide(__file__)

MOST_SIGNATURES = 256  # for each function
_traces = itertools.count()


@dataclass
class _Served:
    lock: threading.RLock = field(default_factory=threading.RLock)
    is_settled: bool = False
    warm: dispatch.Miss | None = None
    context: OwnContext | None = None  # of its trace; JAX has cached the executable under it


class Versioned:
    def __init__(self, plain: Any, ticketed: Any, version: str, settings: Settings) -> None:
        """`plain` is the function under `jax.jit`, and `ticketed` the one that compiles through hlotool."""
        self._plain, self._ticketed, self._version, self._settings = plain, ticketed, version, settings
        self._arguments = Arguments(plain)
        self._served: OrderedDict[Signature, _Served] = OrderedDict()
        self._lock = threading.Lock()
        self._context = user_context("warm starts")  # a new value makes JAX trace inner jitted functions again
        jax.extend.backend.register_backend_cache(self, "hlotool.jit")

    def cache_clear(self) -> None:
        """`jax.clear_caches()` calls this too."""
        with self._lock:
            self._served.clear()

    def cache_info(self) -> None:
        return None

    def may_serve(self) -> bool:
        return serialization.SEAM.works()

    def serve(self, call: JitCall, by_jax: dispatch.Miss) -> tuple[Any, Any, bool]:
        served = self._settled(call)
        if served.warm:
            args, kwargs = self._arguments.dynamic(call.args, call.kwargs)
            try:
                return served.warm(*args, **kwargs)
            except (AttributeError, TypeError, ValueError) as error:
                fault = error
            results = by_jax(*call.args, **call.kwargs)  # if the fault is the caller's, JAX names it
            served.warm = None
            serialization.SEAM.lose(fault)
            return results
        with self._context(served.context or OwnContext()):
            return by_jax(*call.args, **call.kwargs)

    def _settled(self, call: JitCall) -> _Served:
        try:
            signature = self._arguments.signature(call.args, call.kwargs)
        except Exception:
            return _Served()  # JAX will say what is wrong with the call
        with self._lock:
            served = self._served.setdefault(signature, _Served())
            self._served.move_to_end(signature)
            if len(self._served) > MOST_SIGNATURES:
                self._served.popitem(last=False)
        with served.lock:
            if not served.is_settled and (store := store_of(self._settings)):
                self._start(served, call, WarmStart(self._plain, signature, self._version, self._settings, store))
            served.is_settled = True
        return served

    def _start(self, served: _Served, call: JitCall, warm: WarmStart) -> None:
        checks = is_set("HLOTOOL_CHECK_VERSION")
        may_store = False  # stays so if the lookup fails
        with self._optional():
            served.warm = None if checks or self._settings.verify else warm.load()
            may_store = not jax.config.jax_no_tracing
        if served.warm:
            log.debug('a warm start for version="%s"', self._version)
        if served.warm or not may_store or not hook.is_ready():
            return

        served.context = OwnContext(next(_traces))
        with self._context(served.context):
            with sources.recording() as files:
                traced = self._ticketed.trace(*call.args, **call.kwargs)
                try:
                    lowered = traced.lower()
                except Exception:
                    return  # the call itself will raise this, in JAX's usual words
            compiled = lowered.compile()
        with self._optional():
            if call.built is None:
                raise Unstorable("hlotool did not build it")
            built, calling = call.built(), Calling.of(compiled)
            if checks:
                warm.check(built, calling)
            warm.save(built, calling, files)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """Reports and suppresses the failure of a step without which the function still runs."""
        try:
            yield
        except Unstorable as reason:
            log.warning('hlotool: version="%s" gives %s no warm start: %s', self._version, self._plain.__name__, reason)
        except Moved as error:
            serialization.SEAM.lose(error)
        except (HlotoolError, Warning):
            raise
        except Exception as error:
            fallback.tell(fallback.reason_for("a warm start", error), error, "The function is traced.")
