"""Test the declarations of the findings, and the types of their facts."""

import json
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from pydantic import ConfigDict, TypeAdapter

from reportgen import compare
from reportgen.analysis import analyze_dataset
from reportgen.contingency import aggregation
from reportgen.contingency.dataset import EncodedDataset
from reportgen.findings.declaration import register_diagnostic
from reportgen.findings.registry import FINDING_CODES, get_facts_type
from reportgen.labels.label_map import LabelMap
from reportgen.options import build_options
from reportgen.provenance import InputDiagnostic
from tests.support.report_fixtures import REPORT_FIXTURES
from tests.support.samples import build_matrix_table


def analyze_diagnostics(*diagnostics):
    dataset = EncodedDataset(
        (build_matrix_table(np.diag([20] * 3)),), None, LabelMap({}, ()), diagnostics
    )
    return analyze_dataset(dataset, [], build_options({})).findings


def validate_facts(report):
    """Validate the findings in the JSON `report`, allowing no extra key, and return their codes."""
    config = ConfigDict(strict=True, allow_inf_nan=False, extra="forbid")
    for finding in report["findings"]:
        facts = {key: value for key, value in finding.items() if key not in ("code", "severity")}
        TypeAdapter(list[get_facts_type(finding["code"])], config=config).validate_python([facts])
    return {finding["code"] for finding in report["findings"]}


def iter_reports():
    """Yield reports that together have every finding."""
    fixtures = ("chatty", "matrices", "star_ratings", "ages", "masks", "entities")
    yield from (REPORT_FIXTURES[name]() for name in (*fixtures, "scores_and_slices"))
    truth = np.arange(400) % 2
    noisy = np.where(np.arange(400) < 100, 1 - truth, truth)
    yield compare(truth, scores={"a": 0.9 - 0.8 * truth}, positive=1)
    yield compare(truth, scores={"a": 0.1 + 0.8 * noisy, "b": 0.1 + 0.1 * truth}, threshold=0.5)
    yield compare(
        truth, {"a": truth | noisy, "b": truth * (np.arange(400) > 20)}, cost_fp=1, cost_fn=50
    )
    yield compare(truth, truth, cost_fp=1, cost_fn=50)
    other = np.where(np.arange(400) >= 300, 1 - truth, truth)
    yield compare(
        truth, {"a": noisy, "b": other}, reference="a", slices={"s": np.arange(400) // 200}
    )
    yield compare([0, 1, 2, 3] * 40, [0, 1, 2, 3] * 30 + [1, 0, 3, 2] * 10)
    yield compare(["a", "b", "c"], ["A", "b", None], missing="drop", ignore="x", map="c=b")
    yield compare(["a", "A", "c"], ["a", "A", "is c"], extract="c", case="keep")
    yield compare([["a", "b"], ["c"]], [["a"], ["c"]], ignore="b")
    yield compare([0, 1, 2], scores={"a": 2.5 * np.eye(3)}, logits=True)
    yield compare([0, 1], {"a": [0, 1], "b": [0, 1]})
    frame = pl.DataFrame(
        {"id": [0, 1, 0, 1, 2], "y_true": [0, 1, 0, 1, 1], "seed": [1, 1, 2, 2, 3]}
    )
    yield compare(frame.with_columns(y_pred="y_true"), run="seed", where="seed!=3")
    yield compare(
        pl.DataFrame({"y_true": [0, 1, 2], "y_pred": [0, 1, 2], "y_score": [0.1, 0.9, 0.8]})
    )
    yield compare(duckdb.sql("select range % 2 as y_true, range / 50 as y_score from range(50)"))


def test_facts_of_every_finding_match_declared_type(monkeypatch):
    monkeypatch.setattr(aggregation, "MAX_EXACT_REMOTE_ROWS", 0)  # makes DuckDB bin the scores
    codes = {code for report in iter_reports() for code in validate_facts(report.to_dict())}
    assert codes == set(FINDING_CODES)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[1].glob("stored/*/*.json")))
def test_facts_of_stored_report_match_declared_type(path):
    validate_facts(json.loads(path.read_text(encoding="utf-8")))


def test_labels_merged_accepts_facts_of_0_1_0_without_rows():
    validate_facts(
        {"findings": [{"code": "labels_merged", "merges": [{"label": "A", "into": "a"}]}]}
    )


def test_detect_findings_sets_diagnostic_severity_and_merges_unused_scores():
    missing, merged, unused = analyze_diagnostics(
        InputDiagnostic("missing_rows", {"rows": 3}),
        InputDiagnostic("labels_merged", {}),
        *(InputDiagnostic("scores_unused", {"models": [m], "reason": "missing"}) for m in "ab"),
    )
    assert (missing.severity, merged.severity) == ("warning", "note")
    assert unused.facts["models"] == ["a", "b"]


def test_undeclared_or_duplicate_code_raises():
    with pytest.raises(ValueError, match=r"No finding is declared .*'typo'"):
        analyze_diagnostics(InputDiagnostic("typo"))
    with pytest.raises(ValueError, match="'imbalance' is declared twice"):
        register_diagnostic("imbalance", 1, dict, "note")
