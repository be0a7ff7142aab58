"""`hlotool optimize`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from hlotool.cli import common
from hlotool.cli.common import EntryOption, ExactOption, OverlapOption, ReportOption, TargetOption
from hlotool.errors import HlotoolError
from hlotool.settings import Settings

EXAMPLES = """\b
Examples:
  hlotool optimize model.mlir
  hlotool optimize model.mlir -o faster.mlir --target h100 --report report.html
  hlotool optimize model.mlir --profile
  hlotool optimize model.mlir --only cancel-ffts --dump-passes passes
  python save_model.py | hlotool optimize - > faster.mlir
"""


class Command(TyperCommand):
    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from hlotool.rewrite import passes  # it is slow to import, and only this help needs it

        with formatter.section("Rewrites, for --only"):
            formatter.write_dl([(passes.slug(name), purpose) for name, purpose in passes.purposes().items()])
        super().format_epilog(ctx, formatter)


def optimize(
    model: Annotated[
        Path,
        typer.Argument(help="StableHLO, a jax.export object, or unoptimized HLO. - is standard input.", readable=False),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="Where to write. Default: MODEL.opt.mlir, or a binary input's own form. - is standard output.",
            readable=False,
        ),
    ] = None,
    reports: ReportOption = None,
    target: TargetOption = None,
    entry: EntryOption = None,
    exact: ExactOption = False,
    overlap: OverlapOption = False,
    kernels: common.SavedKernelsOption = False,
    tactics: Annotated[Path | None, typer.Option(help="Build from this tactic file. See `hlotool tune`.")] = None,
    strict_tactics: common.StrictTacticsOption = False,
    cache_dir: common.CacheDirOption = None,
    no_cache: common.NoCacheOption = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Try only this rewrite. May be repeated.")
    ] = None,
    dumps: Annotated[
        Path | None, typer.Option("--dump-passes", metavar="DIR", help="Write the program there after each pass.")
    ] = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Run both programs on random inputs, and show their time by source line.")
    ] = False,
    savings: Annotated[
        bool, typer.Option("--savings", help="Count what each rewrite saved, at one compilation each.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show every figure, rewrite and tactic.")] = False,
) -> None:
    """Rewrite a StableHLO module, and show what that saves."""
    common.configure_jax(target)
    from hlotool import writing
    from hlotool.driver import dumping
    from hlotool.files import compiling, saving
    from hlotool.report import as_text, making, profiling, summary
    from hlotool.report.report import findings_of, show, summary_of
    from hlotool.report.tables import printable
    from hlotool.rewrite import passes

    common.check_kernels(kernels, exact)
    common.check_strict_tactics(strict_tactics, tactics)
    if tactics and any(common.is_same_file(tactics, path) for path in [*filter(None, [output]), *(reports or [])]):
        raise HlotoolError(f"that would replace the tactic file {tactics}. Write to another path.")
    if only and tactics:
        raise HlotoolError("a tactic file already says which rewrites fire. Give --only or --tactics, not both.")
    settings = Settings(
        exact,
        overlap,
        tactics=tactics,
        strict_tactics=strict_tactics,
        cache=not no_cache,
        cache_dir=cache_dir,
        kernels=kernels,
    )
    with common.working("Compiling"):
        source, compiler = compiling.open_file(model, target, entry)
        output = output or saving.default_output(model, source)
        writing.check_writable(output)
        if common.is_same_file(model, output) and not saving.can_replace(source):
            raise HlotoolError(f"writing StableHLO over {model} would lose what it holds. Give -o another path.")
        if kernels and source.envelope:
            raise HlotoolError(
                "JAX could not run a jax.export object that calls generated kernels. Leave out --kernels."
            )
        common.check_reports(reports, [model, output])
        settings = passes.restricted(settings, only, compiler.target) if only else settings
        if dumps:
            dumping.prepare(dumps)

        outcome = compiling.optimize(source, compiler, settings)
        if isinstance(outcome, compiling.Uncompiled):
            if profile:
                raise HlotoolError(f"cannot profile {source.name}: {outcome.reason}.")
            module, dumped = source.module, 0
            report = making.of_uncompiled(source.name, compiler.target.description, outcome.reason)
        else:
            module = outcome.chosen.module
            dumped = dumping.dump_passes(outcome, compiler, settings, dumps) if dumps else 0
            timed = profiling.measure(outcome, compiler) if profile else None
            report = making.of_outcome(outcome, source.name, compiler, settings, savings, timed)
    verbose = verbose or (savings and not reports)  # the summary has no room for them
    if not (reports or savings):
        report = summary_of(report)
    del outcome  # each executable holds a copy of the constants, and printing them takes four more
    saving.save(module, output, source)
    common.save_reports(report, reports)

    is_piped = output == writing.STANDARD_STREAM
    console = common.console(stderr=is_piped)
    written = [*([] if is_piped else [output]), *(reports or []), *([f"{dumped} graphs in {dumps}"] if dumps else [])]
    if verbose:
        show(report, console)
    else:
        console.print("\n".join(map(printable, summary.lines(findings_of(report)))), markup=False, emoji=False)
        if profile:
            console.print(as_text.profile(findings_of(report)))
    common.say_written(console, written, "" if verbose else ". -v shows more.")
