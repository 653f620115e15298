"""The page's tables match their titles, and keep the important rows when truncated."""

import numpy as np

import reportgen
from reportgen.render.sections import classes, layout, matrices, ranking, slices, summary
from tests.support.page_text import extract_html_text
from tests.support.report_fixtures import (
    REPORT_FIXTURES,
    generate_predictions,
    make_class_names,
    make_model_accuracies,
)


def get_labels(report, indices):
    return [report.classes[index] for index in indices]


def test_confusion_rows_cover_every_model():
    report = REPORT_FIXTURES["failed_review"]()
    heatmaps = matrices.build_summary_heatmaps(report, None)
    first = classes.build_confusion_rows(
        report, layout.select_displayed_models(report), heatmaps, 48
    )[0]
    assert get_labels(report, (first.actual, first.predicted)) == ["refund", "billing"]


def test_class_change_table_has_largest_changes():
    report = REPORT_FIXTURES["hundred_classes"]()
    recalls = {model.name: model.per_class["recall"].value for model in report.models}
    differences = np.abs([recalls[name] - recalls["run 1"] for name in ("run 2", "run 3")]).ravel()
    changes = classes.build_class_change_table(report, 10).rows
    assert np.allclose(
        sorted(abs(change.difference.value) for change in changes)[-10:], np.sort(differences)[-10:]
    )


def test_heatmap_excerpt_prefers_low_recall_to_large_support():
    truth = np.repeat(np.arange(30), [5000] * 2 + [50] * 28)
    predicted = truth.copy()
    predicted[:100], predicted[5000:5100], predicted[-30:] = 1, 0, 7
    report = reportgen.compare(truth, predicted)
    heatmaps = matrices.build_summary_heatmaps(report, None)
    assert get_labels(report, heatmaps.rows[:1]) == ["29"]
    assert "7" in get_labels(report, heatmaps.columns)


def test_ranking_axis_excludes_outlier_model():
    report = reportgen.compare(
        *generate_predictions(make_class_names(3), make_model_accuracies(3) | {"dummy": 0}, 20_000)
    )
    axis = ranking.build_ranking_table(report, 12).axis
    assert -0.1 < axis.low < 0
    assert "← far off" in extract_html_text(report.to_html())


def test_recall_mosaic_skips_constant_model():
    truth = [0] * 900 + [1] * 100
    report = reportgen.compare(truth, {"dummy": [0] * 1000, "real": [0] * 950 + [1] * 50})
    assert summary.build_recall_mosaic(report).model.name == "real"


def test_slice_table_includes_weak_model_and_lists_tiny_slice_last():
    truth, predicted = generate_predictions(make_class_names(3), make_model_accuracies(9), 6000)
    site = np.array(["north", "south"] * 3000, dtype=object)
    site[0] = "one row"
    for name, error_rows in (("run 9", slice(1, 3000, 2)), ("run 1", slice(1))):
        predicted[name][error_rows] = np.where(truth == "species 0", "species 1", "species 0")[
            error_rows
        ]
    report = reportgen.compare(truth, predicted, slices={"site": site})
    (table,) = slices.build_slice_tables(report, 36)
    assert [group.value for group, _ in table.slices] == ["south", "north", "one row"]
    assert [row.model.name for row in table.slices[0][1] if row.is_weak] == ["run 9"]


def test_score_charts_include_last_ranked_model():
    truth, predicted = generate_predictions([0, 1], make_model_accuracies(7), 500)
    scores = np.random.default_rng(0).random(500) + 0.2 * truth
    page = reportgen.compare(truth, predicted, scores={"last": scores / 1.2}).to_html()
    assert 'aria-label="Recall (%) against false positive rate (%)"' in page


def test_ranking_lists_models_beyond_first_page():
    page = extract_html_text(
        reportgen.compare(
            *generate_predictions(make_class_names(3), make_model_accuracies(30), 300)
        ).to_html()
    )
    assert "18 more models are listed further on" in page
    assert [n for n in range(1, 31) if f"run {n} " not in page] == []
