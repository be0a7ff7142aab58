"""Describes one compilation for the report of a whole run."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from jaxlib.mlir import ir

from hlotool.ir import query
from hlotool.report.balance import Balance
from hlotool.report.listing import Compilation
from hlotool.xla.intercepting import calls, tally
from hlotool.xla.intercepting.request import Request
from hlotool.xla.internals import frames

if TYPE_CHECKING:
    from hlotool.driver.outcome import Outcome

_MOST_TYPES = 3


def entry_of(
    request: Request, executable: Any, outcome: "Outcome | None", why_untried: str, seconds: float
) -> Compilation:
    name = query.module_name(request.module).removeprefix("jit_")
    entry = Compilation(name, _arguments(request.module), request.target.description, frames.users_line(), seconds)
    if outcome is None:
        entry.why_untried, entry.is_eager = why_untried, bool((call := calls.current()) and call.is_eager)
    else:
        from hlotool.report import making  # it is slow to import

        entry.findings, entry.details = making.without_compiling(outcome, name)
        entry.balance = Balance.of(outcome, seconds)
        if outcome.is_rewritten:
            entry.balance.tally = tally.start(executable, entry.balance.most_calls)
    return entry


def _arguments(module: ir.Module) -> str:
    main = query.entry_function(module)
    assert main is not None
    counts = Counter(map(_spelled, main.attributes["function_type"].value.inputs))
    shown = [f"{count} × {name}" if count > 1 else name for name, count in counts.items()][:_MOST_TYPES]
    return ", ".join([*shown, *["…"] * (len(counts) > _MOST_TYPES)])


def _spelled(type_: ir.Type) -> str:
    if not isinstance(type_, ir.RankedTensorType):
        return str(type_)
    element = {"complex<f32>": "c64", "complex<f64>": "c128"}.get(str(type_.element_type), type_.element_type)
    return f"{element}[{','.join(map(str, type_.shape))}]"
