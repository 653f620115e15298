"""The sections of the report page, declared in page order.

To add a section, decorate its builder with `register_section` and write its template,
templates/sections/<id>.html.
"""

from collections.abc import Callable
from dataclasses import dataclass

from reportgen.render import text
from reportgen.render.narrative import Narrative
from reportgen.render.sections import (
    classes,
    explore,
    gates,
    heatmaps,
    labels,
    layout,
    matrices,
    ranking,
    reading,
    scores,
    slices,
    summary,
)
from reportgen.results import Results

type TemplateVariables = dict[str, object]
type SectionBuilder = Callable[[ReportPage], TemplateVariables]

_MAX_SUMMARY_INPUTS = 3


class ReportPage:
    """The state that all sections share. Every attribute is also a template variable."""

    def __init__(self, report: Results, on_paper: bool) -> None:
        self.report, self.on_paper, self.is_brief = report, on_paper, report.presentation.brief
        self.is_interactive = not (on_paper or self.is_brief)
        self.max_rows = 48 if on_paper else 120  # table layout dominates the cost of a PDF
        self.noun = report.task_type.terminology
        self.narrative = Narrative(report)
        self.abbreviate_model = text.make_abbreviator(report.verdict.ranking)
        self.abbreviate_class = text.make_abbreviator(report.classes)
        self.color_classes = layout.assign_color_classes(report)
        self.models = layout.select_displayed_models(report)
        self.has_multiple_models = len(report.models) > 1
        self.has_scores = any(model.scores for model in report.models)
        self.score_charts = list(scores.build_score_charts(report))
        attribution = self.narrative.decision.attribution
        self.summary_heatmaps = matrices.build_summary_heatmaps(report, attribution)
        is_compact = self.summary_heatmaps.layout.panels_per_row > 2
        self.ranking = ranking.build_ranking_table(report, max_rows=12 if is_compact else 6)
        has_room = len(report.inputs) <= _MAX_SUMMARY_INPUTS or self.is_brief
        max_inputs = _MAX_SUMMARY_INPUTS if has_room else 0
        self.summary_inputs = text.truncate_list(self.narrative.inputs, max_inputs)


@dataclass(frozen=True)
class Section:
    """One `<section>` of the page."""

    id: str  # the HTML id, and the name of the template
    title: str | Callable[[ReportPage], str]
    is_shown: Callable[[ReportPage], object]  # tested for truth
    build: SectionBuilder  # returns the variables that only this section's template reads


SECTIONS: list[Section] = []


def register_section(
    section_id: str,
    title: str | Callable[[ReportPage], str],
    is_shown: Callable[[ReportPage], object] = lambda _: True,
) -> Callable[[SectionBuilder], SectionBuilder]:
    """Return a decorator that appends a section with the decorated builder to `SECTIONS`."""

    def register(build: SectionBuilder) -> SectionBuilder:
        SECTIONS.append(Section(section_id, title, is_shown, build))
        return build

    return register


def build_page_context(page: ReportPage) -> TemplateVariables:
    """Return the variables of page.html: those of `page`, and those of every section shown.

    `section_titles` maps their ids to their titles. A brief report has only the first section.
    """
    titles: dict[str, str] = {}
    context = vars(page) | {"section_titles": titles}
    for section in SECTIONS[:1] if page.is_brief else SECTIONS:
        if section.is_shown(page):
            titles[section.id] = section.title(page) if callable(section.title) else section.title
            context = dict(**context, **section.build(page))  # raises on a duplicate name
    return context


@register_section("summary", "Summary")
def _build_summary(page: ReportPage) -> TemplateVariables:
    return {
        "summary_tiles": labels.build_summary_tiles(page.report, page.summary_heatmaps),
        "scale_thumbnails": matrices.build_scale_thumbnails(page.report, page.summary_heatmaps),
        "distance_table": summary.build_error_distance_table(page.report),
        "mosaic": summary.build_recall_mosaic(page.report),
    }


def _has_summary_overflow(page: ReportPage) -> bool:
    has_gates = gates.select_additional_gates(page.report, page.max_rows)
    return bool(has_gates or page.ranking.overflow_rows or page.narrative.additional_findings)


@register_section("more", "The rest of the summary", _has_summary_overflow)
def _build_more(page: ReportPage) -> TemplateVariables:
    return {"additional_gates": gates.select_additional_gates(page.report, page.max_rows)}


@register_section("explore", "Explore", lambda page: page.is_interactive)
def _build_explore(page: ReportPage) -> TemplateVariables:
    return {"explorer_data": explore.iter_explorer_data(page.report)}


@register_section(
    "labels",
    "Every label",
    lambda page: page.report.task_type.has_label_tiles and page.summary_heatmaps.is_excerpt,
)
def _build_labels(page: ReportPage) -> TemplateVariables:
    max_matrices = 3 * page.max_rows + 16
    return {"all_tiles": labels.build_all_tiles(page.report, page.summary_heatmaps, max_matrices)}


def _get_matrices_title(page: ReportPage) -> str:
    if page.report.test_set.is_multilabel:
        return "When a label is missed"
    return "Confusion matrices" if page.has_multiple_models else "Confusion matrix"


def _has_remaining_matrices(page: ReportPage) -> bool:
    return bool(
        page.report.task_type.has_label_tiles
        or matrices.build_remaining_heatmaps(page.report, page.summary_heatmaps, page.on_paper)
        or matrices.build_thumbnails(page.report, page.summary_heatmaps)
    )


@register_section("matrices", _get_matrices_title, _has_remaining_matrices)
def _build_matrices(page: ReportPage) -> TemplateVariables:
    remaining = matrices.build_remaining_heatmaps(page.report, page.summary_heatmaps, page.on_paper)
    groups = filter(None, (page.summary_heatmaps, remaining))
    return {
        "remaining_heatmaps": remaining,
        "drawn_model_count": sum(len(group.models) for group in groups if not group.is_excerpt),
        "thumbnails": matrices.build_thumbnails(page.report, page.summary_heatmaps),
    }


@register_section("parents", "Parents", lambda page: page.report.parents)
def _build_parents(page: ReportPage) -> TemplateVariables:
    return {"parent_heatmaps": heatmaps.build_parent_heatmaps(page.report, page.summary_heatmaps)}


@register_section("runs", "Run by run", lambda page: page.report.has_runs)
def _build_runs(page: ReportPage) -> TemplateVariables:
    return {"run_rows": gates.build_runs_rows(page.report)}


@register_section("classes", lambda page: page.noun.labels.title())
def _build_classes(page: ReportPage) -> TemplateVariables:
    return {
        "class_table": classes.build_class_table(page.report, page.max_rows),
        "change_table": classes.build_class_change_table(page.report, max_rows=10),
        "confusion_rows": classes.build_confusion_rows(
            page.report, page.models, page.summary_heatmaps, page.max_rows
        ),
    }


@register_section(
    "metrics",
    "Other metrics",
    lambda page: ranking.select_remaining_metrics(page.report, page.ranking, page.models),
)
def _build_metrics(page: ReportPage) -> TemplateVariables:
    metrics = ranking.select_remaining_metrics(page.report, page.ranking, page.models)
    return {"remaining_metrics": metrics}


def _get_scores_title(page: ReportPage) -> str:
    if page.has_scores:
        return "Scores"
    return "Costs" if "cost" in page.report.metrics else "In production"


def _has_scores_or_costs(page: ReportPage) -> bool:
    report = page.report
    return page.has_scores or "cost" in report.metrics or bool(report.prevalence_projections)


@register_section("scores", _get_scores_title, _has_scores_or_costs)
def _build_scores(page: ReportPage) -> TemplateVariables:
    return {
        "score_table": scores.build_score_table(page.report),
        "operating_points": scores.build_operating_points(page.report),
        "class_score_table": scores.build_class_score_table(page.report),
        "cost_table": scores.build_cost_table(page.report),
    }


@register_section("slices", "Slices", lambda page: page.report.slices)
def _build_slices(page: ReportPage) -> TemplateVariables:
    return {"slice_tables": slices.build_slice_tables(page.report, page.max_rows * 3 // 4)}


@register_section("reading", "Reading this report")
def _build_reading(page: ReportPage) -> TemplateVariables:
    records = zip(page.narrative.inputs, page.report.inputs, strict=True)
    return {
        "example": reading.build_worked_example(page.report),
        "input_digests": [(description, record.sha256) for description, record in records],
    }
