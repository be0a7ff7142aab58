"""Gets the executable for the first call of a signature, by a warm start if one is allowed."""

from functools import partial

from hlotool.building import executable, plans
from hlotool.building.program import Program
from hlotool.building.warm_start import WarmStart
from hlotool.cache import sources
from hlotool.cache.store import log
from hlotool.errors import Unstorable
from hlotool.settings import Settings, is_set
from hlotool.verification.first_call import verify_call
from hlotool.xla import frames
from hlotool.xla.calls import Call, Loaded
from hlotool.xla.compiler import LoweredCompiler
from hlotool.xla.reuse import Builds

frames.hide(__file__)


def load(settings: Settings, version: str | None, builds: Builds, call: Call) -> Loaded | None:
    """None leaves the call to JAX."""
    store = None if version is None else plans.store_of(settings)
    warm = None if store is None or version is None else WarmStart(call, version, settings, store)
    checks, files = is_set("HLOTOOL_CHECK_VERSION"), dict[str, str]()
    try:
        if warm:
            if loaded := None if checks or settings.verify else warm.load():
                log.debug('a warm start for version="%s"', version)
                return loaded
            with sources.recording() as files:
                call.trace_afresh()
    except Unstorable as reason:
        log.warning('hlotool: version="%s" gives no warm start: %s', version, reason)
        warm = None
    if call.needs_jax:
        return None

    compiler = LoweredCompiler(call.lowered)
    program = Program(compiler.module, compiler, settings)
    if settings.verify:
        build = executable.build(program, call.arguments, partial(verify_call, leaves=call.leaves, name=program.name))
    else:
        build = builds.of(call.lowered, partial(executable.build, program, call.arguments))
    try:
        if warm and checks:
            warm.check(program, build)
        if warm:
            warm.save(program, build, files)
    except Unstorable as reason:
        log.warning('hlotool: version="%s" gives %s no warm start: %s', version, program.name, reason)
    return call.loaded(build.compiled, owner=build)
