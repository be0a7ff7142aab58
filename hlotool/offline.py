"""Optimizes a module from a file, with no JAX program behind it."""

from pathlib import Path

from hlotool import partitioning
from hlotool.errors import HlotoolError, first_line
from hlotool.ir import files, query
from hlotool.pipeline import Outcome, optimize
from hlotool.rewrite.plan import Options
from hlotool.xla import targets
from hlotool.xla.compiler import ModuleCompiler, new_context


def optimize_file(path: Path, target_name: str | None, options: Options) -> Outcome:
    module = files.load(path, new_context())
    if partitioning.has_partitioning_callback(module):
        raise HlotoolError(
            f"{path} calls a partitioning rule written in Python (custom_partitioning, as jaxDecomp uses), which "
            "ended with the process that saved the file. In that program, save it already partitioned:\n"
            '  Path("model.mlir").write_text(hlotool.export(jax.jit(f).lower(*args)))'
        )
    replicas, partitions = query.device_counts(module)
    target = targets.by_name(target_name, replicas * partitions)
    try:
        return optimize(module, ModuleCompiler(target, replicas), options)
    except RuntimeError as error:
        raise HlotoolError(f"XLA cannot compile {path} for {target.description}: {first_line(error)}") from None
