"""A report for programs to read. docs/reports.md gives the schema."""

import json
import math
from dataclasses import asdict
from typing import Any

import hlotool
from hlotool.report.diff.rows import Diff
from hlotool.report.model import Details, Findings
from hlotool.report.wording import caller_and_library

SCHEMA = 1  # rises when a key goes or changes its meaning, and not when one is added


def render(findings: Findings, details: Details) -> str:
    return json.dumps(document_of(findings, details), indent=2) + "\n"


def document_of(findings: Findings, details: Details) -> dict[str, Any]:
    document: dict[str, Any] = {"schema": SCHEMA, "hlotool": hlotool.__version__, **asdict(findings)}
    document["figures"] = {
        x.key: {"before": x.before, "after": x.after, "unit": x.unit, "basis": x.basis} for x in findings.figures
    }
    if findings.profile:
        del document["profile"]["by_kind"]
    document["savings"] = [asdict(saving) for saving in details.savings]
    document["diffs"] = {key: _diff(diff) for key, diff in details.diffs.items()}
    return finite(_with_libraries(document))


def _with_libraries(value: Any) -> Any:
    """A `source` is one `file:line`, so the library's line gets a key of its own."""
    if isinstance(value, list):
        return [_with_libraries(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _with_libraries(inner) for key, inner in value.items()}
    if isinstance(fields.get("source"), str):
        fields["source"], fields["library"] = caller_and_library(fields["source"])
    return fields


def finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: finite(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [finite(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _diff(diff: Diff) -> dict[str, Any]:
    changes = [{"status": row.status, **asdict(row)} for row in diff.rows if row.status != "same"]
    return {**diff.totals, "changes": changes}
