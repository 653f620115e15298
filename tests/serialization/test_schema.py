"""A saved report is validated against the schema when it is loaded."""

import json
import random
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

import reportgen

STORED_REPORTS = sorted((Path(__file__).parents[1] / "stored").glob("*/*.json"))
REVIEW = Path(__file__).parents[1] / "stored/0.2.0/single.json"


def iter_leaf_paths(node, path=()):
    """Yield the path of each scalar, taking only the first item of a list."""
    if isinstance(node, dict):
        for key, child in node.items():
            yield from iter_leaf_paths(child, (*path, key))
    elif isinstance(node, list) and node:
        yield from iter_leaf_paths(node[0], (*path, 0))
    elif not isinstance(node, list):
        yield path


def replace_value(source, path, value):
    """Return the JSON text of the report at `source`, with `value` at `path`."""
    data = json.loads(source.read_bytes())
    reduce(getitem, path[:-1], data)[path[-1]] = value
    return json.dumps(data)


def test_to_dict_records_the_writing_version():
    assert reportgen.compare([0, 1], [0, 1]).to_dict()["reportgen_version"] == reportgen.__version__


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("models", 0, "metrics", "accuracy", "value"), "0.9", r"metrics\.accuracy\.value: "),
        (("models", 0, "metrics", "accuracy", "value"), float("nan"), "finite number"),
        (("models", 0, "metrics", "accuracy", "high"), None, "only one bound"),
        (("models", 0, "scores", "curves", "roc", "x"), [0.5], "is damaged"),
        (("findings", 0, "largest"), 3, r"findings\.imbalance\.largest: "),
        (("gates", 0, "reason"), "maybe", r"gates\.0\.reason: "),
        (("gates", 0, "model"), "absent", "names other models"),
        (("verdict", "ranking"), [], "names other models"),
        (("examples", "rows", 0, "actual"), "absent", "unknown label 'absent'"),
        (("presentation", "logo"), "https://example.com/logo.png", "not embedded"),
        (("rank_by",), "absent", "'absent' is missing or unknown"),
        (("schema_version",), 2, "has schema_version 2"),
    ],
)
def test_load_report_with_invalid_value_names_the_problem(write, path, value, message):
    with pytest.raises(reportgen.InputError, match=message):
        reportgen.compare(write("r.json", replace_value(REVIEW, path, value)))


@pytest.mark.parametrize("source", STORED_REPORTS, ids=lambda path: path.stem)
def test_load_report_with_object_in_place_of_any_scalar_raises(write, source):
    paths = list(iter_leaf_paths(json.loads(source.read_bytes())))
    for path in random.Random(0).sample(paths, 25):
        with pytest.raises(reportgen.InputError):
            reportgen.compare(write("r.json", replace_value(source, path, {"key": []})))


def test_load_report_ignores_keys_of_a_later_release(write):
    report = reportgen.compare(write("r.json", replace_value(REVIEW, ("new_key",), 1)))
    assert report.to_dict() == reportgen.compare(REVIEW).to_dict()
