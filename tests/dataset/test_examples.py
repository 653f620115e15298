"""Example rows, thumbnails and the --mistakes file."""

import base64
import io
import os
from collections import Counter

import numpy as np
import polars as pl
import pytest
from PIL import Image

import reportgen
from reportgen.limits import MAX_EXAMPLE_LENGTH, MAX_EXAMPLE_ROWS
from tests.support.page_text import extract_html_text
from tests.support.report_fixtures import (
    generate_predictions,
    make_class_names,
    make_model_accuracies,
)


def make_frame(row_count=600, class_count=3):
    truth, models = generate_predictions(
        make_class_names(class_count), make_model_accuracies(2), row_count
    )
    texts = [f"text {index}" for index in range(row_count)]
    return pl.DataFrame({"y_true": truth, **models, "text": texts})


def get_examples(data, **options):
    return reportgen.compare(data, **options).to_dict()["examples"]


def test_examples_are_input_rows_and_fill_every_cell():
    frame = make_frame()
    report = reportgen.compare(frame, show="text", examples=4)
    rows = {(row.actual, *row.predicted.values(), *row.values) for row in report.examples.rows}
    assert rows <= set(frame.iter_rows())
    for model in ("run 1", "run 2"):
        for cell, count in Counter(frame.select("y_true", model).iter_rows()).items():
            assert len(report.examples.get_cell_rows(model, *cell)) == min(count, 4)


def test_sample_is_independent_of_row_order_format_and_batch_size(write, monkeypatch):
    frame = make_frame()
    expected = get_examples(frame, show="text")
    frame.sample(fraction=1, shuffle=True, seed=0).write_csv("p.csv")
    monkeypatch.setattr("reportgen.dataset.examples._BATCH_SIZE", 37)
    assert get_examples("p.csv", show="text") == expected


def test_show_option_does_not_change_metrics():
    default, with_show = (
        reportgen.compare(make_frame(), **options).to_dict() for options in ({}, {"show": "run 2"})
    )
    assert with_show["models"] == default["models"]
    assert default["examples"] is None


def test_examples_are_limited_in_count_and_length():
    frame = make_frame(20_000, 100).with_columns(pl.col("text") + "x" * 900)
    rows = get_examples(frame, show="text", examples=1000)["rows"]
    assert MAX_EXAMPLE_ROWS / 2 < len(rows) <= MAX_EXAMPLE_ROWS
    assert {len(row["values"][0]) for row in rows} == {MAX_EXAMPLE_LENGTH}


def test_examples_use_encoded_labels_and_omit_dropped_rows(write):
    path = write("p.csv", "y_true,risk,note\n1,0.9,a\n,0.8,b\n0,0.7,c\n1.0,0.1,d\n")
    rows = get_examples(path, score="risk", missing="drop", show="note")["rows"]
    labels_by_note = {row["values"][0]: (row["actual"], *row["predicted"].values()) for row in rows}
    assert labels_by_note == {"a": ("1", "1"), "c": ("0", "1"), "d": ("1", "0")}


def test_show_columns_stay_aligned_after_join(write):
    truth = write("t.csv", "id,y_true,text\n1,cat,one\n2,dog,two\n3,dog,three\n")
    predictions_path = write("p.csv", "id,y_pred,why\n3,Cat,c\n1,cat,a\n2,dog,b\n")
    rows = get_examples(predictions_path, truth_file=truth, show=["text", "why"])["rows"]
    assert sorted((row["id"], *row["values"], row["predicted"]["p"]) for row in rows) == [
        ("1", "one", "a", "cat"),
        ("2", "two", "b", "dog"),
        ("3", "three", "c", "cat"),
    ]


def test_show_accepts_list_and_float_columns():
    frame = pl.DataFrame(
        {"y_true": [0, 1], "y_pred": [1, 1], "tags": [["a"], []], "n": [1.5, None]}
    )
    rows = get_examples(frame, show=["tags", "n"])["rows"]
    assert sorted(row["values"] for row in rows) == [['["a"]', "1.5"], ["[]", ""]]


def test_show_accepts_arrays_and_escapes_html():
    report = reportgen.compare([0, 1], [1, 1], show={"text": ["<i>wrong</i>", "right"]})
    assert "<i>wrong</i>" in extract_html_text(report.to_html())
    assert "<i>wrong" not in report.to_html()


def test_show_with_unknown_column_raises():
    with pytest.raises(reportgen.InputError, match="no column 'txet' for --show"):
        reportgen.compare(make_frame(), show="txet")


def test_thumbnails_are_resized_local_and_relative_to_input(write):
    write("data/broken.png", "not an image")
    Image.new("RGB", (400, 200), "red").save("data/red.png")
    Image.fromarray(np.full((9, 9), 30_000, np.uint16)).save("data/deep.png")
    os.mkfifo("data/pipe")
    paths = [
        "red.png",
        "deep.png",
        "broken.png",
        "gone.png",
        "pipe",
        "http://127.0.0.1:9/a.png",
        "",
    ]
    lines = [f"{index},{index % 2},1,{path}\n" for index, path in enumerate(paths)]
    write("data/p.csv", "id,y_true,y_pred,file\n" + "".join(lines))
    with pytest.warns(UserWarning, match="5 of the 7 example images"):
        report = reportgen.compare("data/p.csv", images="file")
    images = {row.id: row.image for row in report.examples.rows}
    assert sorted(key for key, image in images.items() if image) == ["0", "1"]
    red = Image.open(io.BytesIO(base64.b64decode(images["0"].partition(",")[2])))
    assert red.size == (96, 48)
    assert red.getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=3)
    assert "red.png" not in report.to_html() + str(report.to_dict())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_mistakes_file_has_every_misclassified_row(write, suffix):
    frame = make_frame().with_row_index("id")
    reportgen.compare(frame, reference="run 1", show="text", mistakes=f"m.{suffix}")
    old, new = (pl.col(model) == pl.col("y_true") for model in ("run 1", "run 2"))
    change = pl.when(new & ~old).then(pl.lit("fixed")).when(old & ~new).then(pl.lit("broken"))
    expected = frame.filter(~(old & new)).select(
        "id", "text", "y_true", "run 1", "run 2", change.alias("run 2 vs run 1")
    )
    assert getattr(pl, f"read_{suffix}")(f"m.{suffix}").to_dicts() == expected.to_dicts()


def test_mistakes_without_ids_have_row_numbers_and_escaped_formulas(write, command, tmp_path):
    write("p.csv", "y_true,y_pred,text\n1,1,fine\n-1,1,=SUM(A1)\n")
    result = command("p.csv", "--mistakes", "m.csv", "--show", "text")
    assert "Wrote m.csv" in result.stdout
    assert (tmp_path / "m.csv").read_text() == "row,text,y_true,p\n3,'=SUM(A1),-1,1\n"


def test_mistakes_option_alone_adds_no_examples(write):
    assert get_examples(make_frame().with_row_index("id"), mistakes="m.csv") is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mistakes": "p.csv"}, "is an input"),
        ({"mistakes": "m.xlsx"}, ".csv or .parquet"),
        ({"mistakes": "m.csv", "output": "m.csv"}, "both name m.csv"),
    ],
)
def test_mistakes_with_conflicting_path_or_bad_suffix_raises(write, options, message):
    with pytest.raises(reportgen.InputError, match=message):
        reportgen.compare(write("p.csv", "y_true,y_pred\n0,1\n1,1\n"), **options)


def test_examples_and_mistakes_support_many_models(write):
    models = {f"m{index}": ["a", "b", "ab"[index % 2]] for index in range(8)}
    report = reportgen.compare(
        list("abb"), models, show={"text": ["x", "y", "zed"]}, mistakes="m.csv"
    )
    assert "zed" in report.to_html()
    assert pl.read_csv("m.csv")["text"].to_list() == ["zed"]
