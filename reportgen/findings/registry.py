"""Run the detectors of all findings. To add one, see `declaration.register_finding`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from reportgen.findings import data_checks, model_checks  # noqa: F401 (fills DECLARATIONS)
from reportgen.findings.declaration import DECLARATIONS, FindingContext
from reportgen.findings.declaration import Severity as Severity

type Facts = Mapping[str, Any]  # built-in types only, written to the JSON unchanged

# Most important first. Each code has a template of the same name.
FINDING_CODES = tuple(sorted(DECLARATIONS, key=lambda code: DECLARATIONS[code].order))


@dataclass(frozen=True)
class Finding:
    """A detected condition. `code` selects its template, and `facts` are the parameters."""

    code: str
    severity: Severity
    facts: Facts


def detect_findings(context: FindingContext) -> tuple[Finding, ...]:
    """Return all findings, with warnings before notes, and otherwise in FINDING_CODES order."""
    if undeclared := {diagnostic.code for diagnostic in context.diagnostics} - DECLARATIONS.keys():
        raise ValueError(f"No finding is declared for the diagnostic codes {sorted(undeclared)}.")
    findings = (
        Finding(code, severity, facts)
        for code in FINDING_CODES
        for severity, facts in DECLARATIONS[code].detect(context)
    )
    return tuple(sorted(findings, key=lambda finding: finding.severity != "warning"))


def get_facts_type(code: str) -> type:
    """Return the TypedDict of the facts of the finding `code`, or raise KeyError."""
    return DECLARATIONS[code].facts_type
