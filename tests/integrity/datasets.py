"""Seeded synthetic predictions for every task type, as tables with one column per model."""

import numpy as np
import polars as pl

TASKS = ("single", "ordinal", "multilabel", "dense")
SEEDS = range(3)
CLASSES = {
    "single": ["cat", "dog", "fox", "owl"],
    "ordinal": ["10", "20", "30", "40", "50"],
    "multilabel": ["", "news", "arts", "sport", "news|arts", "arts|sport", "news|arts|sport"],
    "dense": ["O", "PER", "LOC"],
}


def generate_table(task, seed, row_count=240, **accuracies):
    """Return `id`, `y_true` and one column per keyword, which is correct that often or more."""
    rng, classes = np.random.default_rng(seed), np.array(CLASSES[task])
    shape = (row_count, 6) if task == "dense" else row_count
    truth = rng.integers(len(classes), size=shape)
    columns = {"y_true": truth}
    for name, accuracy in accuracies.items():
        random_labels = rng.integers(len(classes), size=shape)
        columns[name] = np.where(rng.random(shape) < accuracy, truth, random_labels)
    ids = [f"sample-{index}" for index in range(row_count)]
    return pl.DataFrame({"id": ids} | {k: classes[v].tolist() for k, v in columns.items()})


def replace_values(table, column, task, values):
    """Return `table` with the first rows of `column` replaced by predictions of `values`."""
    cells = table[column].to_list()
    for index, value in enumerate(values):
        if task == "dense":
            cells[index] = [value, *cells[index][1:]]
        elif task == "multilabel" and value is not None:
            cells[index] = f"{cells[index]}|{value}"
        else:
            cells[index] = value
    return table.with_columns(pl.Series(column, cells))


def select_model(table, name):
    """Return the table that the model `name` would write as a separate file."""
    return table.select("id", "y_true", y_pred=name)


def get_metrics(report, model):
    """Return each metric's value and interval, as a flat mapping for `pytest.approx`."""
    return {
        (key, part): getattr(estimate, part)
        for key, estimate in report.model(model).metrics.items()
        for part in ("value", "low", "high")
    }
