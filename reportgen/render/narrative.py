"""The rendered text of the decision, the findings and the inputs, shared by every format."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, get_args

from reportgen.findings.gates import Gate
from reportgen.findings.registry import Finding
from reportgen.provenance import ColumnRole, InputRecord
from reportgen.render import templating, text
from reportgen.render.messages import Message
from reportgen.render.sections.decision import build_decision
from reportgen.render.sections.findings import build_finding_context, partition_findings
from reportgen.render.sections.gates import build_gate_messages, list_run_counts
from reportgen.render.templating import collapse_whitespace
from reportgen.results import Results

_MAX_SKIPPED_RANGES, _MAX_UNUSED_COLUMNS = 5, 12
_ROLE_ORDER = get_args(ColumnRole.__value__)


@dataclass(frozen=True)
class RenderedMessage:
    """The text of a finding, of an input's description or of the report's heading."""

    title: str
    body: str
    advice: str
    severity: str = ""  # empty unless this is a finding


class Narrative:
    """A report's sentences as plain text, with model names marked by `text.mark_model`.

    `is_terminal` adds the names of unused columns and private labels, which are never published.
    """

    def __init__(self, report: Results, is_terminal: bool = False) -> None:
        self._report, self._is_terminal = report, is_terminal
        self._context = {"report": report, "noun": report.task_type.terminology}
        self._macros = templating.load_messages("decision", **self._context)
        self.decision = decision = build_decision(report)
        self.heading = self._render_template("heading", run_counts=list_run_counts(report))
        self.headline = self._render_messages(decision.headline, separator=", ")
        self.paragraphs = list(filter(None, map(self._render_messages, decision.paragraphs)))

        layout = partition_findings(report, decision.attribution, decision.regression)
        self.imbalance = self._render_finding(layout.imbalance) if layout.imbalance else None
        self._top_findings = list(map(self._render_finding, layout.summary))
        self.additional_findings = list(map(self._render_finding, layout.additional))
        self.inputs = list(map(self._render_input, report.inputs))

    @property
    def summary_findings(self) -> list[RenderedMessage]:
        """The findings of the first page: warnings, then the imbalance finding, then notes."""
        warnings = [finding for finding in self._top_findings if finding.severity == "warning"]
        notes = [finding for finding in self._top_findings if finding.severity != "warning"]
        return [*warnings, *filter(None, [self.imbalance]), *notes]

    @property
    def findings(self) -> list[RenderedMessage]:
        """All findings that the decision does not already state, warnings first."""
        findings = filter(None, [*self._top_findings, self.imbalance, *self.additional_findings])
        return sorted(findings, key=lambda finding: finding.severity != "warning")

    def describe_gate(self, gate: Gate) -> str:
        """Return the sentences that state the measured value and the limit of `gate`."""
        return self._render_messages(build_gate_messages(self._report, gate))

    def _render_messages(self, messages: Iterable[Message], separator: str = " ") -> str:
        sentences = (
            collapse_whitespace(getattr(self._macros, message_id)(**params)) + suffix
            for message_id, params, suffix in messages
        )
        return separator.join(filter(None, sentences))

    def _render_finding(self, finding: Finding) -> RenderedMessage:
        if self._is_terminal:
            by_code = {private.code: private for private in self._report.terminal_findings}
            finding = by_code.get(finding.code, finding)
        context = build_finding_context(self._report, finding)
        return self._render_template(f"findings/{finding.code}", finding.severity, **context)

    def _render_input(self, record: InputRecord) -> RenderedMessage:
        roles = _describe_columns_by_role(record, include_models=len(self._report.models) > 1)
        reasons = record.unused_column_reasons if self._is_terminal else {}
        unused = sorted(reasons.items(), key=lambda item: item[1].lower(), reverse=True)
        return self._render_template(
            "input",
            input=record,
            roles=roles,
            unnamed_roles=[role for role, names in roles.items() if not names and role != "run"],
            skipped=text.truncate_list(record.skipped_rows, _MAX_SKIPPED_RANGES),
            unused=text.truncate_list(unused, _MAX_UNUSED_COLUMNS),
        )

    def _render_template(self, name: str, severity: str = "", **context: Any) -> RenderedMessage:
        """Return the `title`, `body` and `advice` that messages/`name`.txt sets."""
        paths = templating.list_template_candidates(self._report.task_type, f"messages/{name}.txt")
        context |= {"format_models": self._format_models, **self._context}
        module = templating.get_environment().select_template(paths).make_module(context)
        title, body, advice = (
            collapse_whitespace(getattr(module, part, "")) for part in ("title", "body", "advice")
        )
        return RenderedMessage(title, body, advice, severity)

    def _format_models(self, names: list[str]) -> str:
        """Return "both models", "all 12 models", or the marked `names`."""
        if len(names) == len(self._report.models) > 1:
            return "both models" if len(names) == 2 else f"all {len(names)} models"
        return text.join_phrases(map(text.mark_model, names), 3)


def _describe_columns_by_role(
    record: InputRecord, include_models: bool
) -> dict[ColumnRole, list[str]]:
    """Map each role in `record` to its quoted column names, or to [] if they are unnamed.

    With `include_models`, a model's name follows in parentheses unless it equals its column's.
    """
    models_by_columns: dict[tuple[ColumnRole, tuple[str, ...]], list[str]] = {}
    for use in sorted(record.columns, key=lambda use: _ROLE_ORDER.index(use.role)):
        models = models_by_columns.setdefault((use.role, use.names), [])
        if include_models and use.model and use.names != (use.model,):
            models.append(text.mark_model(use.model))
    roles: dict[ColumnRole, list[str]] = defaultdict(list)
    for (role, columns), models in models_by_columns.items():
        phrases = roles[role]
        if names := text.join_phrases(map(text.quote_name, columns)):
            phrases.append(f"{names} ({text.join_phrases(models)})" if models else names)
    return roles
