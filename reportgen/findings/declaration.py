"""Define the decorator that declares a finding, and the context that every detector reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from reportgen.findings.verdict import Verdict
from reportgen.options import Options
from reportgen.provenance import InputDiagnostic
from reportgen.stats.comparison.models import ComparedModels, ModelComparison
from reportgen.stats.metrics.metric import Metric
from reportgen.stats.results import ModelResult
from reportgen.stats.slices.comparison import SliceResult, WeakSliceTests

type Severity = Literal["warning", "note"]
type Detections[F] = Iterator[tuple[Severity, F]]  # the severity and facts of each occurrence
type Detector[F] = Callable[[FindingContext], Detections[F]]


class FindingContext(NamedTuple):
    """The inputs and statistics of one analysis."""

    options: Options
    diagnostics: Sequence[InputDiagnostic]
    compared: ComparedModels
    verdict: Verdict
    rank_by: Metric
    ranked_models: Sequence[ModelResult]  # in ranking order
    models: Mapping[str, ModelResult]  # by name, in review order
    comparisons: Sequence[ModelComparison]  # with the reference, or else only of the main pair
    slices: Sequence[SliceResult]
    weak_slice_tests: WeakSliceTests


class Declaration(NamedTuple):
    """The arguments of `register_finding`, and the detector that it decorated."""

    order: int
    facts_type: type
    detect: Detector[Mapping[str, object]]


DECLARATIONS: dict[str, Declaration] = {}  # by code; complete once `registry` is imported


def register_finding[F: Mapping[str, object]](
    code: str, order: int, facts_type: type[F]
) -> Callable[[Detector[F]], Detector[F]]:
    """Return a decorator that adds its detector to `DECLARATIONS` as the finding `code`.

    Findings of one severity are reported by ascending `order`. `facts_type` is a TypedDict of
    built-in types; a key that an earlier release did not write must be `NotRequired`.
    """

    def register(detect: Detector[F]) -> Detector[F]:
        if code in DECLARATIONS:
            raise ValueError(f"The finding code {code!r} is declared twice.")
        DECLARATIONS[code] = Declaration(order, facts_type, detect)
        return detect

    return register


def register_diagnostic(code: str, order: int, facts_type: type[Any], severity: Severity) -> None:
    """Declare a finding that reports each `InputDiagnostic` with `code` unchanged."""
    register_finding(code, order, facts_type)(
        lambda context: ((severity, d.facts) for d in context.diagnostics if d.code == code)
    )
