"""Load data as `reportgen.compare` does, and build input files for tests."""

import io
from collections import Counter

import numpy as np
import openpyxl
import pytest

from reportgen import InputError
from reportgen.dataset.loading import load_dataset
from reportgen.options import build_options
from reportgen.schema.arrays import split_arguments

# The default small dataset, as arrays, as confusion matrix cells and as a file.
Y_TRUE = ["cat", "cat", "dog", "dog", "dog"]
Y_PRED = ["cat", "dog", "dog", "dog", "cat"]
CELLS = {("cat", "cat"): 1, ("cat", "dog"): 1, ("dog", "dog"): 2, ("dog", "cat"): 1}
CSV = "y_true,y_pred\ncat,cat\ncat,dog\ndog,dog\ndog,dog\ndog,cat\n"


class LoadResult:
    """The dataset loaded from the arguments of `compare`, as built-in values for assertions."""

    def __init__(self, data, predictions=None, /, **keywords):
        data, keywords = split_arguments(data, predictions, keywords)
        dataset = load_dataset(data, build_options(keywords))
        self.records = dataset.records
        self.tables = dataset.encoded.tables
        self.table = self.tables[0]
        self.classes = list(self.table.labels)
        self.is_paired = len(self.tables) == 1
        self.binary = dataset.encoded.binary
        self.diagnostics = {item.code: item.facts for item in dataset.encoded.diagnostics}
        self.cells_by_model = {
            model: _count_cells(table, model) for table in self.tables for model in table.predicted
        }
        self.models = list(self.cells_by_model)

    @property
    def cells(self):
        """The weighted counts of the only model, by (true label, predicted label)."""
        (cells,) = self.cells_by_model.values()
        return cells

    @property
    def scores(self):
        """The scores of the only model that has any, by class."""
        (scores,) = self.table.scores.values()
        return {label: values.tolist() for label, values in scores.columns.items()}


def _count_cells(table, model):
    cells = Counter()
    for y_true, y_pred, weight in zip(
        table.actual, table.predicted[model], table.total_weight, strict=True
    ):
        cells[table.labels[y_true], table.labels[y_pred]] += float(weight)
    return dict(cells)


def get_load_error(data, predictions=None, /, **keywords):
    """Return the message of the InputError that loading raises. Fail if it raises none."""
    with pytest.raises(InputError) as error:
        LoadResult(data, predictions, **keywords)
    return str(error.value)


def find_missing_substrings(message, *substrings):
    return [substring for substring in substrings if substring not in message]


def join_lines(*values):
    return "".join(f"{value}\n" for value in values)


def capture_bytes(save):
    """Return the bytes that `save(stream)` writes."""
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


def make_npy(values, dtype=None):
    """Return the bytes of a .npy file that holds `values`."""
    return capture_bytes(lambda stream: np.save(stream, np.array(values, dtype=dtype)))


def make_xlsx(**sheets):
    """Return the bytes of a workbook with one sheet per keyword, each a list of rows."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return capture_bytes(workbook.save)
