"""Makes the report of two files."""

from pathlib import Path

from hlotool.files import compiling, loading
from hlotool.files.loading import CompiledText, Loaded
from hlotool.report import making
from hlotool.report.counting import CountedHlo, platform_of
from hlotool.report.making import Side
from hlotool.report.report import Report
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.devices import targets


def of_files(before: Path, after: Path, target_name: str | None, entry: str | None) -> Report:
    """StableHLO is compiled for the target. HLO that is already compiled needs no device."""
    if target_name is not None and target_name not in targets.NAMES:
        targets.by_name(target_name, 1)  # says which there are
    sources = [loading.load_any(path, entry) for path in (before, after)]
    modules = [source for source in sources if isinstance(source, Loaded)]
    compilers = compiling.compilers_for(modules, target_name) if modules else []
    texts = "\n".join(source.text for source in sources if isinstance(source, CompiledText))
    platform = platform_of(texts) if target_name is None else "cpu" if target_name == "cpu" else "gpu"
    sides, described = [], []
    for source in sources:
        if isinstance(source, Loaded):
            described.append(compilers[0].target.description)
            sides.append(_compiled(source, compilers.pop(0)))
        else:
            described.append(f"HLO for a {platform.upper()}")
            sides.append(Side(source.name, None, CountedHlo.of_text(source.text, platform)))
    return making.of_pair(sides[0], sides[1], " → ".join(dict.fromkeys(described)))


def _compiled(source: Loaded, compiler: ModuleCompiler) -> Side:
    original = compiling.compile_original(source, compiler)
    if isinstance(original, compiling.Uncompiled):
        return Side(source.name, source.module, None, original.reason)
    return Side.of(source.name, original)
