"""The keys and value types of the JSON, which docs/json.md describes.

mypy checks the writer and the loader against these types, and pydantic checks each loaded file.
"""

from typing import Literal, NotRequired, TypedDict

from reportgen.findings.gates import GateReason as GateReason
from reportgen.findings.registry import Severity
from reportgen.findings.verdict import WithheldReason
from reportgen.provenance import ColumnRole, PairingMethod, RoleReason

SCHEMA_VERSION = 1

type FloatsJson = list[float | None]  # null stands for NaN
type LabelsJson = str | list[str]  # a class, or the labels of a multi-label sample


class EstimateJson(TypedDict):
    value: float | None
    low: float | None
    high: float | None


class BinaryCountsJson(TypedDict):
    tp: float
    fn: float
    fp: float
    tn: float


class ClassJson(TypedDict):
    label: str
    support: float
    precision: EstimateJson
    recall: EstimateJson
    f1: EstimateJson
    specificity: EstimateJson
    iou: NotRequired[EstimateJson]
    counts: NotRequired[BinaryCountsJson]


class CellJson(TypedDict):
    actual: str
    predicted: str
    count: float


class CurveJson(TypedDict):
    x: FloatsJson
    y: FloatsJson


class CalibrationJson(TypedDict):
    predicted: FloatsJson
    observed: FloatsJson
    share: FloatsJson
    is_clearly_off: list[bool]
    rows: FloatsJson


class ThresholdCountsJson(TypedDict):
    thresholds: FloatsJson
    tp: FloatsJson
    fp: FloatsJson


class CurvesJson(TypedDict):
    roc: CurveJson
    precision_recall: CurveJson
    calibration: CalibrationJson | None
    by_threshold: ThresholdCountsJson | None


class MinCostJson(TypedDict):
    threshold: float | None
    cost: float
    precision: float | None
    recall: float


class ClassScoreJson(TypedDict):
    label: str
    roc_auc: float
    average_precision: float
    threshold: float | None


class ScoresJson(TypedDict):
    threshold: float | None
    cheapest: MinCostJson | None
    calibration_gap: float | None
    curves: CurvesJson | None
    per_class: list[ClassScoreJson]


class RunJson(TypedDict):
    name: str
    metrics: dict[str, EstimateJson]


class PairedCountsJson(TypedDict):
    both: int
    fixed: int
    broken: int
    neither: int
    mcnemar_p: float | None


class VarianceJson(TypedDict):
    rows: float
    runs: float
    either: float


class ClassChangeJson(TypedDict):
    label: str
    recall: EstimateJson
    f1: NotRequired[EstimateJson]
    is_clear: bool
    fixed: int | None
    broken: int | None


class ModelComparisonJson(TypedDict):
    difference: EstimateJson
    p_value: float | None
    luck: VarianceJson | None
    rows: PairedCountsJson | None
    tested_rate: str
    classes: list[ClassChangeJson]


class SliceModelJson(TypedDict):
    name: str
    rows: int | None
    weight: float | None
    groups: int | None
    label_count: int | None
    resampling: Literal["folds", "splits"] | None
    metrics: dict[str, EstimateJson]
    within_parent: float | None
    runs: list[RunJson]
    scores: ScoresJson | None
    per_class: list[ClassJson]
    confusion: list[CellJson]


class ModelJson(SliceModelJson):
    against_reference: ModelComparisonJson | None
    against_leader: ModelComparisonJson | None


class SliceJson(TypedDict):
    column: str
    value: str
    weak_for: list[str]
    models: list[SliceModelJson]


class DifferenceJson(TypedDict):
    a: str
    b: str
    metric: str
    difference: EstimateJson
    p_value: float | None


class PairJson(DifferenceJson):
    fixed: int | None
    broken: int | None


class ChangeJson(TypedDict):
    a: str
    b: str
    rows: PairedCountsJson | None


class VerdictJson(TypedDict):
    leader: str | None
    winner: str | None
    ranking: list[str]
    withheld: WithheldReason | None


class GateJson(TypedDict):
    rule: str
    model: str
    metric: str
    passed: bool
    reason: GateReason
    estimate: EstimateJson
    failed_classes: list[str] | None


class FindingJson(TypedDict):
    """A finding also has one key per fact."""

    code: str
    severity: Severity


class CostsJson(TypedDict):
    fp: float
    fn: float


class PrevalenceJson(TypedDict):
    model: str
    alerts: float
    false_alerts: float
    missed: float
    precision: float | None


class ConfusionExamplesJson(TypedDict):
    model: str
    actual: str
    predicted: str
    ids: list[str]


class ExampleRowJson(TypedDict):
    id: str | None
    values: list[str]
    image: str | None
    actual: LabelsJson
    predicted: dict[str, LabelsJson]


class ExamplesJson(TypedDict):
    confusions: list[ConfusionExamplesJson]
    broken: list[str]
    broken_by: str | None
    broken_against: str | None
    most: int
    columns: list[str]
    rows: list[ExampleRowJson]


class SkippedRowsJson(TypedDict):
    first: int
    last: int
    kind: Literal["title", "units", "summary", "footer"]
    part: str | None


class ColumnJson(TypedDict):
    role: ColumnRole
    names: list[str]
    reason: RoleReason
    model: str | None


class InputJson(TypedDict):
    name: str
    rows: int | None
    sha256: str | None
    sheet: str | None
    encoding: str | None
    matrix_rows: str | None
    skipped_rows: list[SkippedRowsJson]
    filtered_rows: int
    columns: list[ColumnJson]
    runs: list[str]
    paired_by: PairingMethod | None
    unused_columns: int


class PresentationJson(TypedDict):
    title: str | None
    notes: list[str]
    css: str
    logo: str | None
    paper: str
    brief: bool


class ReportJson(TypedDict):
    schema_version: int
    reportgen_version: str
    task: str
    unit: str
    grouped_by: str
    classes: list[str]
    grades: dict[str, float] | None
    grade_scale: list[str] | None
    parents: dict[str, str] | None
    positive: str | None
    positive_is_assumed: bool
    paired: bool
    rank_by: str
    reference: str | None
    costs: CostsJson | None
    cost_matrix: dict[str, dict[str, float]] | None
    prevalence: float | None
    verdict: VerdictJson
    gates: list[GateJson]
    findings: list[FindingJson]
    comparisons: list[DifferenceJson]
    pairs: list[PairJson]
    second_opinions: list[DifferenceJson]
    differences_are_adjusted: bool
    change: ChangeJson | None
    majority: dict[str, float | None]
    at_prevalence: list[PrevalenceJson]
    examples: ExamplesJson | None
    inputs: list[InputJson]
    presentation: PresentationJson
    models: list[ModelJson]
    slices: list[SliceJson]
