"""Run each recipe on synthetic output in its tool's format. test_engines.py runs Spark's."""

import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace as Stub

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parent.parent / "docs" / "recipes.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))

_RNG = np.random.default_rng(0)
CLASS_NAMES, TRUE_CODES = np.array(["A", "B", "C"]), _RNG.integers(0, 3, 90)
X = np.eye(3)[TRUE_CODES] * 1.5 + _RNG.normal(size=(90, 3))
MODEL = LogisticRegression().fit(X, CLASS_NAMES[TRUE_CODES])
LOGITS, PREDICTIONS = MODEL.decision_function(X), MODEL.predict(X)
PROBABILITIES = special.softmax(LOGITS, axis=1)


def format_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def make_batch_record(index):
    """Return row `index` as a record of an OpenAI batch output."""
    message = {"role": "assistant", "content": f"Let me think.\nAnswer: {PREDICTIONS[index]}"}
    body = {"choices": [{"index": 0, "message": message}]}
    response = {"status_code": 200, "body": body}
    return {
        "id": f"batch_req_{index}",
        "custom_id": f"q{index}",
        "response": response,
        "error": None,
    }


def make_harness_record(index):
    """Return row `index` as a sample logged by lm-evaluation-harness."""
    pairs = [[str(value), "False"] for value in LOGITS[index] - 20]
    accuracy = float(LOGITS[index].argmax() == TRUE_CODES[index])
    responses = {"resps": [[pair] for pair in pairs], "filtered_resps": pairs}
    return {
        "doc_id": index,
        "doc": {"q": "?"},
        "target": str(TRUE_CODES[index]),
        **responses,
        "acc": accuracy,
    }


def write_mllib_parquet(directory):
    vectors = [
        {"type": 1, "size": None, "indices": None, "values": row} for row in PROBABILITIES.tolist()
    ]
    columns = {
        "label": TRUE_CODES * 1.0,
        "probability": vectors,
        "prediction": PROBABILITIES.argmax(1) * 1.0,
    }
    pl.DataFrame(columns).write_parquet(f"{directory}/part-00000.parquet", mkdir=True)


# The variables that the recipes assume, with stubs for the tools.
RECIPE_GLOBALS = {
    "np": np,
    "pd": pd,
    "Path": Path,
    "X": X,
    "y": CLASS_NAMES[TRUE_CODES],
    "y_one_hot": np.eye(3)[TRUE_CODES],
    "texts": [f"text {n}" for n in range(90)],
    "test_set": None,
    "test_frame": None,
    "model": MODEL,
    "pipe": lambda texts, top_k: [
        [{"label": CLASS_NAMES[k], "score": row[k]} for k in np.argsort(-row)]
        for row in PROBABILITIES
    ],
    "trainer": Stub(predict=lambda _: Stub(label_ids=TRUE_CODES, predictions=LOGITS.astype("f4"))),
    "network": Stub(predict=lambda _: PROBABILITIES.astype("f4")),
    "fitted": Stub(transform=lambda _: Stub(write=Stub(parquet=write_mllib_parquet))),
    "batch": Stub(output_file_id=""),
    "client": Stub(
        files=Stub(
            content=lambda _: Stub(text=format_jsonl(map(make_batch_record, _RNG.permutation(90))))
        )
    ),
}


@pytest.mark.parametrize("tool", RECIPES)
def test_recipe_reports_model_accuracy(tool, write, command):
    write(
        "truth.csv",
        "id,y_true\n" + "".join(f"q{n},{CLASS_NAMES[k]}\n" for n, k in enumerate(TRUE_CODES)),
    )
    write("samples.jsonl", format_jsonl(map(make_harness_record, range(90))))
    samples = [
        {
            "id": n,
            "target": CLASS_NAMES[k],
            "scores": {"choice": {"value": "C", "answer": PREDICTIONS[n]}},
        }
        for n, k in enumerate(TRUE_CODES)
    ]
    write("log.json", json.dumps({"samples": samples, "reductions": [{"scorer": "choice"}]}))
    exec("".join(re.findall(r"```py\n(.*?)```", RECIPES[tool], re.DOTALL)), dict(RECIPE_GLOBALS))

    (command_line,) = re.findall(r"^reportgen (.*)", RECIPES[tool], re.MULTILINE)
    result = command(*shlex.split(command_line), "-o", "out.json")
    assert result.returncode == 0, result.stderr
    (model,) = json.loads(Path("out.json").read_bytes())["models"]
    assert model["metrics"]["accuracy"]["value"] == MODEL.score(X, CLASS_NAMES[TRUE_CODES])
    assert (model["scores"] is None) == ("--pred" in command_line)
