"""Property tests of schema inference on random tables with known roles, in many formats.

Each table loads correctly, or raises an error that names an option whose true value resolves it.
"""

import csv
import gzip
import io
import json
import random
import re
from collections import Counter
from dataclasses import dataclass, field

import polars as pl
import pytest

from reportgen import InputError
from tests.support.loading import LoadResult, capture_bytes, make_xlsx

CLASS_SETS = [
    ["ham", "spam"],
    ["negative", "neutral", "positive"],
    ["no", "yes"],
    ["tabby cat", "red fox", "barn owl", "gold"],
    [0, 1],
    [1, 2, 3, 4, 5],
    list(range(10)),
]
STRONG_TRUTH_NAMES = ["y_true", "Actual", "gold_label", "true_class", "y_test", "Ground Truth"]
WEAK_TRUTH_NAMES = ["label", "target", "y", "obs"]
OTHER_TRUTH_NAMES = ["species", "Outcome", "expected"]
PREDICTION_NAMES = ["y_pred", "pred_v2", "rfPred", "Predicted Class", "svm_prediction"]
OTHER_MODEL_NAMES = ["old", "new", "baseline", "bert-base", "steady", "keen", "atlas", "1.0"]
ID_NAMES = ["id", "image_id", "file", "Sample No"]
TITLES = [[["Churn model, March"], []], [["Run", "7"], ["Seed", "1"], []], [["Results"]]]
FOOTERS = [
    [["Total", "120000"]],
    [[], ["actual", "predicted", "count"], ["a", "b", "3"], ["b", "b", "9"]],
    [[], ["Exported by the nightly job"]],
]


@dataclass
class Dataset:
    """The true labels, each model's predictions and the other columns of one random table."""

    rng: random.Random
    classes: list
    y_true: list
    truth_name: str
    models: dict = field(default_factory=dict)
    extra_columns: dict = field(default_factory=dict)

    def simulate_predictions(self, copy_rate, failure_rate=0.0):
        rng = self.rng
        y_pred = (y if rng.random() < copy_rate else rng.choice(self.classes) for y in self.y_true)
        return ["ERROR" if rng.random() < failure_rate else label for label in y_pred]

    def count_expected_cells(self):
        pairs = (zip(map(str, self.y_true), map(str, m), strict=True) for m in self.models.values())
        return sorted(sorted(Counter(model_pairs).items()) for model_pairs in pairs)

    def make_feature_columns(self):
        rng, rows, first = self.rng, range(len(self.y_true)), next(iter(self.models.values()))
        return {
            "text": [f"item {rng.random():.9f} was seen" for _ in rows],
            "age": [rng.randint(18, 90) for _ in rows],
            "amount": [round(rng.uniform(2, 500), 2) for _ in rows],
            "region": [rng.choice(["north", "south"]) for _ in rows],
            "warehouse": [rng.choice(["Oslo", "Rome", "Lyon"]) for _ in rows],
            "fold": [row % 5 for row in rows],
            "correct": [int(y == p) for y, p in zip(self.y_true, first, strict=True)],
            "notes": [None for _ in rows],
        }

    def make_model_like_columns(self):
        first = next(iter(self.models.values()))
        return {
            "insured": [self.rng.choice(self.classes[:2]) for _ in self.y_true],
            "annotator_2": self.simulate_predictions(0.9),
            "flagged": [int(y != p) for y, p in zip(self.y_true, first, strict=True)],
        }


def make_dataset(rng, truth_names, models, model_settings):
    classes = rng.choice(CLASS_SETS)
    row_count = rng.choice([150, 400, 1500])
    y_true = rng.choices(classes, [3] + [1] * (len(classes) - 1), k=row_count)
    if rng.random() < 0.2:
        y_true.sort()
    dataset = Dataset(rng, classes, y_true, rng.choice(truth_names))
    for name in rng.sample(models, rng.randint(1, 3)):
        dataset.models[name] = dataset.simulate_predictions(*rng.choice(model_settings))
    return dataset


def sample_columns(rng, columns):
    return {name: values for name, values in columns.items() if rng.random() < 0.25}


def write_table(write, rng, stem, columns, order, has_non_data_rows):
    names = rng.sample(list(columns), len(columns))
    rows = [[columns[name][row] for name in names] for row in order]
    suffix = rng.choice(["csv", "csv", "tsv", "csv.gz", "xlsx", "parquet", "jsonl"])
    if suffix == "jsonl":
        records = (json.dumps(dict(zip(names, row, strict=True))) for row in rows)
        return write(f"{stem}.jsonl", "\n".join(records))
    if suffix == "parquet":
        frame = pl.DataFrame([pl.Series(n, columns[n], strict=False)[order] for n in names])
        return write(f"{stem}.parquet", capture_bytes(frame.write_parquet))
    rows = [names, *rows]
    if has_non_data_rows and len(names) > 1:
        rows = [*rng.choice([[], *TITLES]), *rows, *rng.choice([[], *FOOTERS])]
    if suffix == "xlsx":
        return write(f"{stem}.xlsx", make_xlsx(data=rows))
    text = io.StringIO()
    csv.writer(text, delimiter="\t" if suffix == "tsv" else rng.choice(",;")).writerows(rows)
    content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"]))
    return write(f"{stem}.{suffix}", gzip.compress(content) if "gz" in suffix else content)


def write_dataset(write, dataset, id_names, has_non_data_rows):
    """Write one table, or a truth file and a prediction file. Return the path and options."""
    rng, order = dataset.rng, list(range(len(dataset.y_true)))
    truth = {dataset.truth_name: dataset.y_true}
    ids = rng.choice([[f"r{n}x" for n in order], [1000 + 3 * n for n in order], order])
    if rng.random() < 0.5:
        columns = truth | dataset.models | dataset.extra_columns | dict.fromkeys(id_names[:1], ids)
        return write_table(write, rng, "p", columns, order, has_non_data_rows), {}
    truth_columns = truth | dict.fromkeys(id_names[:1], ids)
    truth_file = write_table(write, rng, "t", truth_columns, order, has_non_data_rows)
    columns = dataset.models | dataset.extra_columns | dict.fromkeys(id_names[1:], ids)
    shuffled = rng.sample(order, len(order)) if id_names and rng.random() < 0.7 else order
    path = write_table(write, rng, "p", columns, shuffled, has_non_data_rows)
    return path, {"truth_file": truth_file}


def load_cells(path, options):
    cells_by_model = LoadResult(path, **options).cells_by_model
    return sorted(sorted(cells.items()) for cells in cells_by_model.values())


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.slow
def test_conventional_file_loads_without_options(write, seed):
    rng = random.Random(seed)
    names = rng.choice([PREDICTION_NAMES, OTHER_MODEL_NAMES])
    dataset = make_dataset(
        rng, STRONG_TRUTH_NAMES + WEAK_TRUTH_NAMES, names, [(0.7,), (0.9,), (1,)]
    )
    dataset.extra_columns = sample_columns(rng, dataset.make_feature_columns())
    if names is OTHER_MODEL_NAMES and dataset.classes[0] in (0, 1, "no"):
        # Beside features, a numeric column with an unknown name may be another feature.
        for name in ("age", "amount", "warehouse"):
            dataset.extra_columns.pop(name, None)
    id_names = rng.choice([[], ["id", "id"]])
    path, options = write_dataset(write, dataset, id_names, has_non_data_rows=False)
    assert load_cells(path, options) == dataset.count_expected_cells()


@pytest.mark.parametrize("seed", range(300))
@pytest.mark.slow
def test_any_file_loads_correctly_or_error_names_resolving_option(write, seed):
    rng = random.Random(seed)
    all_truth_names = STRONG_TRUTH_NAMES + WEAK_TRUTH_NAMES + OTHER_TRUTH_NAMES
    truth_names = rng.choice([STRONG_TRUTH_NAMES, all_truth_names])
    models = PREDICTION_NAMES + OTHER_MODEL_NAMES
    if truth_names is STRONG_TRUTH_NAMES:
        models.append("label")
    dataset = make_dataset(rng, truth_names, models, [(0,), (0.5,), (0.9,), (1,), (0.9, 0.6)])
    columns = dataset.make_feature_columns() | dataset.make_model_like_columns()
    dataset.extra_columns = sample_columns(rng, columns)
    if dataset.classes[0] not in (0, 1, "no"):
        dataset.extra_columns.pop("insured", None)  # it would be indistinguishable from a model
    id_names = rng.choice([[], rng.choices(ID_NAMES, k=2)])
    path, options = write_dataset(write, dataset, id_names, has_non_data_rows=True)

    true_values = {"truth": dataset.truth_name, "pred": list(dataset.models), "id": id_names}
    for _ in range(len(true_values) + 1):
        try:
            assert load_cells(path, options) == dataset.count_expected_cells(), options
            return
        except InputError as error:
            flags = re.findall(r"--(\w+)", str(error))
            suggested = [name for name in flags if name in true_values.keys() - options]
            assert suggested, error
            options[suggested[0]] = true_values[suggested[0]]
