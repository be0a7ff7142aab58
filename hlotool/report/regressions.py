"""Which figures grew, for a check in CI."""

from collections.abc import Sequence

from hlotool.errors import HlotoolError
from hlotool.report.counting import COLLECTIVES
from hlotool.report.model import Findings

ANY, CHANGE = "regression", "change"
_USUAL = ("kernels", "memory_bytes", "wire_bytes", "scratch_bytes", "collectives", *COLLECTIVES)
_OTHERS = ("ffts", "transposes", "passes", "argument_bytes", "output_bytes")


def watched(options: Sequence[str]) -> set[str]:
    names = {name.strip() for option in options for name in option.split(",")}
    known = (ANY, CHANGE, *_USUAL, *_OTHERS)
    if unknown := sorted(names - set(known)):
        raise HlotoolError(f"--fail-on does not know {unknown[0]!r}. Choose from: {', '.join(known)}")
    return names


def found(findings: Findings, names: set[str], tolerance: float) -> list[str]:
    """A check that cannot be made is an error, so that it does not pass."""
    if names and findings.status == "uncompiled":
        raise HlotoolError("--fail-on needs both programs compiled. Give their optimized HLO instead.")
    grown = ["the structure changed"] if CHANGE in names and findings.status == "changed" else []
    for figure in findings.figures:
        if figure.before is None or figure.after is None:
            if figure.key in names:
                raise HlotoolError(f"HLO text does not hold {figure.key}. Give StableHLO, or watch another figure.")
        elif (figure.key in names or (ANY in names and figure.key in _USUAL)) and (
            figure.after > figure.before * (1 + tolerance)
        ):
            grown.append(f"{figure.key} grew from {figure.before:,} to {figure.after:,}")
    return grown
