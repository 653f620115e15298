"""Paths into nested values, and labels or scores within one cell."""

import bz2
import io
import json
import lzma
import shlex
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special
from sklearn.metrics import accuracy_score, roc_auc_score

import reportgen
from tests.support.loading import CELLS, CSV, LoadResult, capture_bytes, get_load_error, join_lines

CLASSES = ["bird", "cat", "dog"]
_RNG = np.random.default_rng(0)
CODES = _RNG.integers(0, 3, 300)
LOGITS = 2 * np.eye(3)[CODES] + _RNG.normal(size=(300, 3)) + 9 * _RNG.normal(size=(300, 1))
PROBA = special.softmax(LOGITS, axis=1).round(7)
TRUTH = [CLASSES[k] for k in CODES]
PREDICTIONS = [CLASSES[k] for k in PROBA.argmax(axis=1)]
ACCURACY = accuracy_score(TRUTH, PREDICTIONS)
AUC = roc_auc_score(CODES, PROBA, multi_class="ovr")
LABEL_SCORES = [
    [{"label": CLASSES[k], "score": float(row[k])} for k in np.argsort(-row)] for row in PROBA
]


def compute_metrics(data, *arrays, **options):
    """Return the accuracy and the ROC AUC, which is None without scores."""
    (model,) = reportgen.compare(data, *arrays, **options).models
    return model.get_value("accuracy"), model.scores and model.get_value("roc_auc")


def to_jsonl(records):
    return join_lines(*map(json.dumps, records))


def make_input(write, input_format, records):
    if input_format == "python":
        return records
    frame = pd.DataFrame(records)
    serializers = {
        "jsonl": lambda: to_jsonl(records),
        "json": lambda: json.dumps({"about": [{"v": 1}], "run": {"rows": records}}, indent=1),
        "csv": lambda: frame.to_csv(index=False),
        "parquet": lambda: capture_bytes(pl.DataFrame(records).write_parquet),
    }
    return write(f"p.{input_format}", serializers[input_format]())


RECORDS_PATHS = {"json": "run.rows"}
FORMATS = ["jsonl", "json", "csv", "parquet", "python"]


@pytest.mark.parametrize("input_format", FORMATS)
@pytest.mark.parametrize(
    ("wrap_label", "path"),
    [
        (lambda label: {"choices": [{"text": label, "n": 1.5}]}, "out.choices[0].text"),
        (lambda label: [{"text": "hi"}, {"text": label}], "out[-1].text"),
        (lambda label: {"a.b": label}, 'out["a.b"]'),
        (lambda label: [[label]], "out"),
        (lambda label: {"label": label, "score": 0.5}, "out"),
    ],
)
def test_path_selects_same_labels_in_every_format(write, input_format, wrap_label, path):
    records = [
        {"doc": {"gold": t}, "out": wrap_label(p)} for t, p in zip(TRUTH, PREDICTIONS, strict=True)
    ]
    data = make_input(write, input_format, records)
    options = {"truth": "doc.gold", "pred": path, "records": RECORDS_PATHS.get(input_format)}
    assert compute_metrics(data, **options) == (ACCURACY, None)


@pytest.mark.parametrize("input_format", FORMATS)
@pytest.mark.parametrize(
    "make_cell",
    [
        lambda n: PROBA[n].tolist(),
        lambda n: LOGITS[n].tolist(),
        lambda n: dict(zip(CLASSES, PROBA[n].tolist(), strict=True)),
        lambda n: LABEL_SCORES[n],
        lambda n: {
            "labels": [p["label"] for p in LABEL_SCORES[n]],
            "scores": [p["score"] for p in LABEL_SCORES[n]],
        },
        lambda n: {"type": 1, "values": PROBA[n].tolist()},
    ],
)
@pytest.mark.parametrize("options", [{"proba": "out"}, {"pred": "out"}, {}])
def test_scores_in_one_cell_match_sklearn(write, input_format, make_cell, options):
    records = [{"y_true": label, "out": make_cell(n)} for n, label in enumerate(TRUTH)]
    data = make_input(write, input_format, records)
    metrics = compute_metrics(
        data, labels=CLASSES, records=RECORDS_PATHS.get(input_format), **options
    )
    assert metrics == pytest.approx((ACCURACY, AUC), abs=1e-4)


@pytest.mark.parametrize(
    "format_row",
    [str, repr, lambda row: str(list(row)), lambda row: f"tensor({row.tolist()}, device='cuda:0')"],
)
def test_scores_in_python_repr_are_parsed(write, format_row):
    rows = [np.array([1.0, 0.0, 0.0]), *PROBA[1:]]
    frame = pd.DataFrame({"y_true": CODES, "probs": list(map(format_row, rows))})
    expected = roc_auc_score(CODES, rows, multi_class="ovr")
    assert compute_metrics(write("p.csv", frame.to_csv(index=False)))[1] == pytest.approx(
        expected, abs=1e-4
    )


def test_exact_column_name_takes_precedence_over_path():
    frame = pl.DataFrame({"y_true": TRUTH, "a.b": PREDICTIONS, "a": [{"b": "cat"}] * 300})
    assert compute_metrics(frame, pred="a.b")[0] == ACCURACY


def test_row_without_the_path_is_a_missing_prediction(write):
    records = [{"y_true": t, "r": {"text": t}} for t in TRUTH * 5]
    records[1200]["r"], records[3]["r"] = "timeout", None
    path = write("p.jsonl", to_jsonl(records))
    assert "is empty in rows 4, 1,201" in get_load_error(path, pred="r.text")
    assert compute_metrics(path, pred="r.text", missing="wrong")[0] == 1498 / 1500


def test_late_row_with_different_classes_raises(write):
    for invalid, valid in (([0.5, 0.5], PROBA[0].tolist()), (LABEL_SCORES[0][:2], LABEL_SCORES[0])):
        records = [
            {"y_true": t, "p": invalid if n == 1400 else valid} for n, t in enumerate(TRUTH * 5)
        ]
        message = get_load_error(write("p.jsonl", to_jsonl(records)), proba="p", labels=CLASSES)
        assert "has no number in row 1,401" in message


def test_unresolved_path_error_lists_available_keys():
    message = get_load_error([{"y_true": "a", "r": {"body": {"text": "a"}}}], pred="r.body.txt")
    assert "'r.body' has the keys 'text'" in message


def test_log_likelihood_lists_may_differ_in_length(write):
    rows = [(0, [-1.5, -2.0]), (2, [-3.0, -2.0, -1.5]), (1, [-1.0, -2.5, -4.0])]
    records = [{"target": str(t), "resps": [[str(x), "False"] for x in xs]} for t, xs in rows]
    result = LoadResult(write("p.jsonl", to_jsonl(records)), proba="resps[*][0]")
    assert result.cells == {("0", "0"): 1, ("2", "2"): 1, ("1", "0"): 1}


@pytest.mark.parametrize(
    "make_cell", [lambda n: LABEL_SCORES[n][:2], lambda n: sorted(PROBA[n])[::-1]]
)
def test_top_k_scores_raise(make_cell):
    records = [{"y_true": t, "out": make_cell(n)} for n, t in enumerate(TRUTH)]
    message = get_load_error(records, proba="out", labels=CLASSES)
    assert "only the highest scores" in message
    if "--pred" in message:
        assert compute_metrics(records, pred=message.split("'")[-2])[0] == ACCURACY


def test_options_suggested_for_nested_file_are_valid(write):
    records = [
        {
            "doc": {"gold": int(k)},
            "resps": [[[str(x), "False"]] for x in row - 99],
            "acc_norm": n % 2,
        }
        for n, (k, row) in enumerate(zip(CODES, LOGITS, strict=True))
    ]
    path, options = write("p.jsonl", to_jsonl(records)), {}
    for _ in range(2):
        option, value = shlex.split(get_load_error(path, **options).splitlines()[1])
        options[option.removeprefix("--")] = value
    assert options == {"truth": "doc.gold", "proba": "resps[*][0][0]"}
    assert compute_metrics(path, **options) == pytest.approx((ACCURACY, AUC), abs=1e-4)


def test_wrong_records_path_error_suggests_valid_path(write):
    path = make_input(write, "json", [{"y_true": "a", "y_pred": "a"}] * 3)
    assert "--records run.rows" in get_load_error(path, records="rows")


ONE_HOT = np.eye(3)[CODES]


@pytest.mark.parametrize(
    "truth", [ONE_HOT, ONE_HOT.astype(bool), ONE_HOT.astype(int).tolist(), pd.get_dummies(CODES)]
)
def test_one_hot_truth_is_decoded(write, truth):
    expected = pytest.approx((ACCURACY, AUC))
    assert compute_metrics(truth, PROBA) == expected
    assert compute_metrics({"m": PROBA}, truth_file=truth) == expected
    assert (
        compute_metrics(pl.DataFrame({"y_true": np.array(truth).tolist(), "probs": PROBA}))
        == expected
    )


def test_one_hot_truth_file_provides_class_names(write):
    truth = write("t.csv", pd.get_dummies(TRUTH, dtype=int).to_csv(index=False))
    assert compute_metrics(write("p.txt", "\n".join(PREDICTIONS)), truth_file=truth)[0] == ACCURACY


def test_late_row_with_several_labels_raises():
    truth = np.tile(ONE_HOT, (5, 1))
    truth[-1] = 1
    assert "--task multilabel" in get_load_error(truth, np.tile(PROBA, (5, 1)))
    assert "--task multilabel" in get_load_error(
        pl.DataFrame({"y_true": [["a"]] * 1500 + [["a", "b"]], "y_pred": "a"})
    )


class Tensor:
    """A minimal tensor that implements only `__array__`."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


def test_compare_accepts_tensors_and_pipeline_output():
    expected = pytest.approx((ACCURACY, AUC), abs=1e-4)
    assert compute_metrics(Tensor(CODES), Tensor(LOGITS)) == expected
    assert compute_metrics(Tensor(CODES), proba=Tensor(PROBA)) == expected
    assert compute_metrics(TRUTH, LABEL_SCORES) == expected
    assert compute_metrics(TRUTH, proba=LABEL_SCORES) == expected
    assert compute_metrics(TRUTH, [row[0] for row in LABEL_SCORES]) == (ACCURACY, None)
    assert compute_metrics(TRUTH, [row[:1] for row in LABEL_SCORES]) == (ACCURACY, None)


def test_npz_arrays_become_columns(write):
    np.savez("p.npz", label_ids=CODES, predictions=LOGITS.astype("f4"), classes=CLASSES, loss=0.3)
    assert compute_metrics("p.npz") == pytest.approx((ACCURACY, AUC), abs=1e-4)
    np.savez("q.npz", y_true=CODES[:9], y_pred=CODES)
    assert "differ in length" in get_load_error("q.npz")


def make_zip(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", lambda data: make_zip(**{"p.csv": data, "__MACOSX/._p.csv": "x"})),
    ],
)
def test_bz2_xz_and_zip_are_read_unless_truncated(write, suffix, compress):
    result = LoadResult(write(f"p.csv.{suffix}", compressed := compress(CSV.encode())))
    assert (result.models, result.cells) == (["p"], CELLS)
    assert "damaged" in get_load_error(write(f"q.csv.{suffix}", compressed[:-25]))


def test_zip_with_several_tables_error_lists_them(write):
    assert "'a', 'b'" in get_load_error(write("p.zip", make_zip(a=CSV, b=CSV)))


def test_nested_label_is_not_a_model_when_proba_is_set(write):
    rows = [
        {
            "doc": {"label": n % 2},
            "target": n % 2,
            "filter": "none",
            "resps": [[-1.0 - n % 2], [-1.5]],
        }
        for n in range(40)
    ]
    path = write("log.jsonl", to_jsonl(rows))
    assert LoadResult(path, proba="resps[*][0]").cells == {("0", "0"): 20, ("1", "1"): 20}
    assert "doc.label" not in get_load_error(path)


def test_sparse_vector_is_filled_with_zeros(write):
    vectors = [
        {"type": 1, "values": [0.7, 0.3]},
        {"type": 0, "size": 2, "indices": [1], "values": [1.0]},
    ]
    rows = [{"label": n, "probability": vector} for n, vector in enumerate(vectors)]
    assert LoadResult(write("p.jsonl", to_jsonl(rows))).scores == {"1": [0.3, 1.0]}


def test_id_mismatch_error_suggests_matching_column(write):
    path = write("batch.csv", "id,custom_id,y_pred\nb1,r2,cat\nb2,r1,dog\n")
    truth = write("t.csv", "id,y_true\nr1,dog\nr2,cat\n")
    assert "--id 'id' --id 'custom_id'" in get_load_error(path, truth_file=truth)


@pytest.mark.parametrize("write_method", ["write_parquet", "write_ndjson", "write_csv"])
def test_scores_after_leading_nulls_are_detected(write, write_method):
    scores = [[0.9, 0.1], [0.2, 0.8], [0.3, 0.7]]
    cells = list(map(json.dumps, scores)) if write_method == "write_csv" else scores
    frame = pl.DataFrame({"y_true": [0, 1] * 600 + [0, 1, 0], "out": [None] * 1200 + cells})
    write("late", capture_bytes(getattr(frame, write_method)))
    result = LoadResult("late", proba="out", missing="drop")
    assert result.cells == {("0", "0"): 1, ("1", "1"): 1, ("0", "1"): 1}


def test_json_string_within_json_lines_is_decoded(write):
    rows = [{"y_true": label, "y_pred": json.dumps({"label": label})} for label in ("cat", "dog")]
    path = write("p.jsonl", to_jsonl(rows))
    assert LoadResult(path).cells == {("cat", "cat"): 1, ("dog", "dog"): 1}
