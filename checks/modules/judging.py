"""Runs one module through plain XLA, and then by each route through hlotool."""

from collections.abc import Callable
from pathlib import Path

from checks.modules.references import Reference, references
from checks.modules.routes import ROUTES, RememberingCompiler
from checks.modules.verdict import LOADING, PLAIN, Skipped, Status, Verdict
from hlotool.driver.cost import Candidate
from hlotool.errors import Declined, HlotoolError, first_line
from hlotool.files import compiling
from hlotool.xla.compiling.compiler import ModuleCompiler


def judge(path: Path, seed: int, enter: Callable[[str], None]) -> Verdict:
    """`enter` is told of each stage before it starts."""
    try:
        loaded, plain = compiling.open_file(path, "cpu")
    except HlotoolError as error:
        return Verdict(Status.SKIPPED, "hlotool refuses the file", first_line(error))
    except Exception as error:
        return _failed(LOADING, error)
    compiler = RememberingCompiler(plain.target, plain.replicas)
    enter(PLAIN)
    try:
        forms = references(loaded, compiler, seed)
    except Skipped as skip:
        return Verdict(Status.SKIPPED, *skip.args)
    except (HlotoolError, RuntimeError) as error:
        return Verdict(Status.SKIPPED, f"{PLAIN} cannot run it here", first_line(error))
    return _after_hlotool(forms, compiler, enter)


def _after_hlotool(forms: list[Reference], compiler: ModuleCompiler, enter: Callable[[str], None]) -> Verdict:
    verdict = Verdict(references=[form.name for form in forms], notes=[form.note for form in forms if form.note])
    for form in forms:
        original = Candidate(form.module, compiler.compile(form.module), compiler.target)
        for name, route in ROUTES.items():
            enter(name)
            try:
                candidate = route(original, compiler)
                difference = form.mismatch(candidate)
            except Declined as reason:
                verdict.notes.append(f"{name} was not run: {reason}")
                continue
            except Exception as error:
                return _failed(name, error)
            verdict.rewrites |= {(name, event.rewrite) for event in candidate.log.fired}
            if difference and verdict.status is Status.RIGHT:
                verdict.status, verdict.reason, verdict.detail = Status.WRONG, f"{name}, {form.name}", difference
    return verdict


def _failed(stage: str, error: Exception) -> Verdict:
    return Verdict(Status.FAILED, stage, f"{type(error).__name__}: {first_line(error)}")
