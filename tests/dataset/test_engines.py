"""Spark and DuckDB aggregate remotely, and give the same results as a local run."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import deltalake
import duckdb
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import reportgen
from reportgen.contingency import aggregation

CLUSTER = "local-cluster[2,1,1024]"
MODELS = {"pred": ["old.v1", "new"]}
ENGINES = ["duckdb", "spark", "connect"]
INF, NAN = float("inf"), float("nan")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
]


def strip_sources(report):
    """Return the JSON `report` without the names and digests of its inputs."""
    return report | {"inputs": [(record["rows"], record["columns"]) for record in report["inputs"]]}


@pytest.fixture(scope="module")
def parquet_path(tmp_path_factory):
    rng, row_count = np.random.default_rng(0), 4000
    truth = rng.random(row_count) < 0.3
    score = 1 / (1 + np.exp(1.5 - 3 * truth - rng.normal(size=row_count)))
    frame = pl.DataFrame(
        {
            "y_true": np.where(truth, "yes", "no"),
            "old.v1": np.where(truth ^ (rng.random(row_count) < 0.2), "Yes ", "no"),
            "new": np.where(truth ^ (rng.random(row_count) < 0.1), "yes", "no"),
            "s": score,
            "a_yes": score,
            "a_no": 1 - score,
            "region": pl.Series(["north", "south", None]).gather(rng.integers(0, 3, row_count)),
            "w": rng.choice([0.5, 1.0, 2.0], row_count),
            "patient": rng.integers(0, 300, row_count),
            "case": np.arange(row_count),
        }
    ).with_columns(incomplete=pl.when(pl.col("case") % 50 > 0).then("new"))
    directory = tmp_path_factory.mktemp("parts[1]")
    for index, shard in enumerate(frame.iter_slices(1000)):
        shard.write_parquet(directory / f"part-{index}.parquet")
    return directory


@pytest.fixture(scope="module")
def loopback():
    import pyspark

    home = os.path.dirname(pyspark.__file__)  # noqa: PTH120
    settings = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_HOME": home,
    }
    settings |= {"SPARK_SCALA_VERSION": "2.13", "PYSPARK_PYTHON": sys.executable}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def spark(loopback):
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(CLUSTER).config("spark.ui.enabled", "false")
    session = builder.config("spark.sql.shuffle.partitions", "4").getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="module")
def server_url(loopback, tmp_path_factory):
    """Start a Spark Connect server in a separate process, and yield its address."""
    log = tmp_path_factory.mktemp("server") / "log"
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": 0,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
    }
    arguments = [Path(os.environ["SPARK_HOME"], "bin", "spark-submit"), "--master", "local[2]"]
    arguments += [f"--conf={name}={value}" for name, value in settings.items()]
    arguments += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    with log.open("wb") as stream:
        process = subprocess.Popen(
            [*arguments, "spark-internal"], cwd=log.parent, stdout=stream, stderr=stream
        )
    try:
        deadline = time.monotonic() + 180
        while not (match := re.search(r"server started at: \S+:(\d+)\s", log.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"sc://127.0.0.1:{match[1]}"
    finally:
        process.terminate()
        process.wait()


@pytest.fixture(scope="module")
def connect(server_url):
    """Yield a Connect session, created directly: the builder raises if a classic session exists."""
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession(server_url)
    yield session
    session.stop()


@pytest.fixture(params=ENGINES)
def read_remote(request):
    if request.param == "duckdb":
        return lambda path: duckdb.read_parquet(str(path))
    return lambda path: request.getfixturevalue(request.param).read.parquet(str(path))


@pytest.fixture(params=ENGINES)
def remote(request, parquet_path):
    if request.param == "duckdb":
        return duckdb.from_arrow(
            pl.read_parquet(sorted(parquet_path.iterdir()), glob=False).to_arrow()
        )
    pattern = str(parquet_path).replace("[", r"\[").replace("]", r"\]")
    return request.getfixturevalue(request.param).read.parquet(pattern)


def test_command_on_cluster_equals_local_result(command, parquet_path, loopback, tmp_path):
    result = command(
        parquet_path, "--pred=old.v1", "--pred=new", "--spark", CLUSTER, "-o", "r.json"
    )
    assert result.returncode == 0 and "_delta_log" not in result.stderr, result.stderr
    actual = json.loads((tmp_path / "r.json").read_bytes())
    expected = reportgen.compare(parquet_path, **MODELS).to_dict()
    assert strip_sources(actual) == strip_sources(expected)


def test_command_on_connect_equals_local_result(command, parquet_path, server_url, tmp_path):
    result = command(
        parquet_path, "--pred=old.v1", "--pred=new", "--spark", server_url, "-qo", "r.json"
    )
    assert (result.returncode, result.stderr) == (0, "")
    actual = json.loads((tmp_path / "r.json").read_bytes())
    expected = reportgen.compare(parquet_path, **MODELS).to_dict()
    assert strip_sources(actual) == strip_sources(expected)


def test_frame_from_global_connect_session_is_supported(server_url):
    """On Databricks, the entire process is switched to Spark Connect in this way."""
    script = f"""
import reportgen
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

with SparkSession.builder.remote({server_url!r}).getOrCreate() as spark:
    rows = [(y, Vectors.dense(1 - p, p)) for y, p in [(0, 0.1), (0, 0.6), (1, 0.4), (1, 0.9)]]
    frame = spark.createDataFrame(rows, ["label", "probability"])
    print(reportgen.compare(frame).models[0].get_value("roc_auc"))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert result.stdout.split() == [b"0.75"], result.stderr


def test_connect_url_preserves_other_sessions(spark, connect, server_url, parquet_path):
    from pyspark.sql import SparkSession, is_remote

    for address in (server_url, f"{server_url}/;session_id={connect.session_id}"):
        with pytest.raises(reportgen.InputError, match=r"^--spark sc:.*does not exist[^\n]*$"):
            reportgen.compare(parquet_path / "absent", spark=address)
    assert SparkSession.getActiveSession() is spark and not is_remote()
    assert connect.range(3).count() == 3


@pytest.mark.parametrize("is_listening", [False, True], ids=["refusing", "silent"])
def test_unreachable_server_fails_quickly_with_one_error(command, parquet_path, is_listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        address, start = f"sc://127.0.0.1:{server.getsockname()[1]}", time.monotonic()
        result = command(parquet_path, "--spark", f"{address}/;token=t0ken", "-q")
    assert time.monotonic() - start < 60
    assert result.returncode == 2 and f"--spark {address}: cannot connect" in result.stderr
    assert result.stderr.count("\n") == 1 and "t0ken" not in result.stderr


@pytest.mark.parametrize("address", ["sc://127.0.0.1:port/;token=t0ken", "sc:///;token=t0ken"])
def test_malformed_address_raises_without_leaking_token(parquet_path, address):
    with pytest.raises(reportgen.InputError, match="sc://HOST:PORT") as error:
        reportgen.compare(parquet_path, spark=address)
    assert "t0ken" not in str(error.value)


@pytest.mark.parametrize("subdirectory", ["", "site=a"])
def test_delta_table_on_cluster_raises(spark, server_url, tmp_path, subdirectory):
    frame = pl.DataFrame({"y_true": [0, 1], "y_pred": [1, 1], "site": "a"})
    deltalake.write_deltalake(tmp_path, frame, partition_by="site")
    for master in (CLUSTER, server_url):
        with pytest.raises(reportgen.InputError, match="Delta table"):
            reportgen.compare(tmp_path / subdirectory, spark=master)


def test_unused_engine_specific_columns_are_ignored(capfd):
    columns = "interval 3 month took, timestamptz '2020-01-01' seen, union_value(a := 1) either"
    relation = duckdb.sql(f"select 'a' y_true, 'a' y_pred, {columns}")
    assert reportgen.compare(relation).models[0].get_value("accuracy") == 1
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        MODELS | {"slices": ["region"], "id": "case"},
        MODELS | {"weight": "w", "group": "patient"},
        {"pred": ["new", "incomplete"], "missing": "wrong"},
    ],
)
def test_remote_json_equals_local_json(remote, parquet_path, options):
    actual, local = (
        reportgen.compare(data, **options).to_dict() for data in (remote, parquet_path)
    )
    assert strip_sources(actual) == strip_sources(local)


@pytest.fixture
def binning(monkeypatch):
    """Make the engines bin scores, as they do above the row limit."""
    monkeypatch.setattr(aggregation, "MAX_EXACT_REMOTE_ROWS", 0)


@pytest.mark.parametrize("options", [{"score": "s", "threshold": 0.31234}, {"proba": "a_"}])
def test_scores_below_row_limit_are_exact(remote, parquet_path, options):
    actual, expected = (
        reportgen.compare(data, **MODELS, **options) for data in (remote, parquet_path)
    )
    assert not actual.get_finding("scores_rounded")
    for model, local in zip(actual.models, expected.models, strict=True):
        for key, estimate in local.metrics.items():
            assert vars(model.metrics[key]) == pytest.approx(vars(estimate), abs=1e-12)


@pytest.mark.usefixtures("binning")
def test_binned_scores_with_rare_positives_keep_ranking_metrics(read_remote, tmp_path):
    rng, row_count = np.random.default_rng(0), 200_000
    truth = rng.random(row_count) < 0.001
    scores = {
        name: 1 / (1 + np.exp(offset - signal * truth - rng.normal(size=row_count)))
        for name, signal, offset in (("better", 2.6, 12), ("worse", 1.3, 7))
    }
    pl.DataFrame({"y_true": truth, **scores}).write_parquet(path := tmp_path / "p.parquet")
    report = reportgen.compare(read_remote(path), scores=list(scores), rank_by="roc_auc")
    assert report.verdict.winner == "better"
    for name, values in scores.items():
        model = report.model(name)
        assert model.get_value("roc_auc") == pytest.approx(roc_auc_score(truth, values), abs=0.001)
        assert model.get_value("average_precision") == pytest.approx(
            average_precision_score(truth, values), abs=0.005
        )


def test_remote_where_filter_equals_local_result(remote, parquet_path):
    options = MODELS | {"where": ["region!=south", "w=0.5", "w=2"]}
    actual, expected = (
        reportgen.compare(data, **options).to_dict() for data in (remote, parquet_path)
    )
    assert strip_sources(actual) == strip_sources(expected)


def test_unfinished_job_on_cluster_raises(spark, parquet_path, tmp_path):
    shutil.copytree(parquet_path, tmp_path / "table")
    (tmp_path / "table" / "_temporary").mkdir()
    with pytest.raises(reportgen.InputError, match="_SUCCESS"):
        reportgen.compare(tmp_path / "table", spark=CLUSTER)


@pytest.mark.usefixtures("binning")
@pytest.mark.parametrize("options", [{"score": "s", "threshold": 0.31234}, {"proba": "a_"}])
def test_binned_scores_keep_confusion_matrix_exact(remote, parquet_path, options):
    actual, exact = (
        reportgen.compare(data, **MODELS, **options).to_dict() for data in (remote, parquet_path)
    )
    assert "scores_rounded" in [finding["code"] for finding in actual["findings"]]
    for rounded, model in zip(actual["models"], exact["models"], strict=True):
        assert rounded["confusion"] == model["confusion"]
        for key in ("roc_auc", "brier", "log_loss"):
            assert rounded["metrics"][key]["value"] == pytest.approx(
                model["metrics"][key]["value"], abs=1e-3
            )


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"examples": 3, "id": "case"}, "--examples"),
        ({"model_column": "region"}, "--model-column"),
        ({"truth_file": pl.DataFrame({"y_true": ["yes", "no"]})}, "several tables"),
    ],
)
def test_option_that_needs_collected_rows_raises(remote, options, name):
    with pytest.raises(reportgen.InputError, match=f"{name}.*rows collected"):
        reportgen.compare(remote, **MODELS, **options)


def test_contingency_table_above_cell_limit_raises(remote, monkeypatch):
    monkeypatch.setattr(aggregation, "MAX_REMOTE_CELLS", 100)
    with pytest.raises(reportgen.InputError, match="over 100 cells"):
        reportgen.compare(remote, **MODELS, group="case")


def test_mllib_output_needs_no_options(spark, tmp_path):
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.linalg import Vectors

    rng = np.random.default_rng(0)
    rows = [(float(y), Vectors.dense(y + rng.normal())) for y in rng.integers(0, 2, 200)]
    frame = spark.createDataFrame(rows, ["label", "features"])
    scored = LogisticRegression(maxIter=5).fit(frame).transform(frame)
    scored.write.parquet(str(tmp_path / "mllib"))
    expected = roc_auc_score([y for y, _ in rows], [features[0] for _, features in rows])
    for data in (scored, tmp_path / "mllib"):
        assert reportgen.compare(data).models[0].get_value("roc_auc") == pytest.approx(
            expected, abs=0.005
        )


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (["a|b", "b|a", "a", "b", None, "b|c", "c"], {}),
        (["1", "2", "3", "5"], {"task": "ordinal", "parents": {1: "x", 2: "x", 3: "y", 5: "y"}}),
    ],
)
def test_remote_multilabel_and_ordinal_equal_local_result(read_remote, tmp_path, values, options):
    indices = np.random.default_rng(0).integers(len(values), size=(2, 500))
    frame = pl.DataFrame([pl.Series(values).gather(row) for row in indices], ["y_true", "y_pred"])
    frame.write_parquet(path := tmp_path / "p.parquet")
    actual, expected = (
        reportgen.compare(data, **options).to_dict() for data in (read_remote(path), frame)
    )
    assert strip_sources(actual) == strip_sources(expected)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y_true": [["a", "b"], []], "y_pred": [["a"], ["b"]]}, "--task multilabel on lists"),
        ({"y_true": [["a", "a", "b"]], "y_pred": [["a", "b", "b"]]}, "--task dense on lists"),
        (dict.fromkeys(("true_a", "true_b", "pred_a", "pred_b"), (0, 1)), "one column per label"),
    ],
)
def test_remote_list_and_indicator_columns_raise(read_remote, tmp_path, columns, message):
    pl.DataFrame(columns).write_parquet(path := tmp_path / "p.parquet")
    with pytest.raises(reportgen.InputError, match=message):
        reportgen.compare(read_remote(path))


def test_spark_join_on_ids_equals_local_pairing(connect, parquet_path):
    full_table = pl.read_parquet(sorted(parquet_path.iterdir()), glob=False).head(500)
    truth, new = full_table["case", "y_true"], full_table["case", "new"].reverse()
    left, right = (connect.createDataFrame(frame.to_arrow()) for frame in (truth, new))
    expected = reportgen.compare({"new": new}, truth_file=truth, pred="new", id="case").to_dict()
    for joined in (left.join(right, "case"), left.join(right, left.case == right.case)):
        actual = reportgen.compare(joined, pred="new", id="case").to_dict()
        assert actual["models"] == expected["models"]


def test_remote_frame_as_array_argument_raises(remote):
    truth = remote.select("y_true")
    for arrays in ((truth, truth), (remote["y_true"], remote["new"]), (["no"], {"a": truth})):
        with pytest.raises(reportgen.InputError, match="Pass one frame"):
            reportgen.compare(*arrays)


@pytest.mark.parametrize("engine", ["spark", "connect"])
def test_sparse_wide_and_null_vectors_are_supported(request, engine, tmp_path):
    from pyspark.ml.linalg import Vectors

    wide = Vectors.sparse(2**30, {7: 1.0})
    scores = [Vectors.dense(0.2, 0.8), Vectors.sparse(2, {0: 1.0}), Vectors.dense(0.7, 0.3), None]
    rows = [(y, wide, score) for y, score in zip([1.0, 0.0, 1.0, 0.0], scores, strict=True)]
    frame = request.getfixturevalue(engine).createDataFrame(
        rows, ["label", "features", "probability"]
    )
    (model,) = reportgen.compare(frame, missing="drop").models
    assert (model.get_value("accuracy"), model.get_value("roc_auc")) == (pytest.approx(2 / 3), 1)


@pytest.mark.parametrize(
    "options", [{"score": "s", "threshold": 0.25}, {"proba": "a_", "logits": True}]
)
@pytest.mark.parametrize("row_limit", [0, 100])
def test_extreme_scores_equal_local(read_remote, tmp_path, monkeypatch, options, row_limit):
    monkeypatch.setattr(aggregation, "MAX_EXACT_REMOTE_ROWS", row_limit)
    scores = [INF, -INF, 1e308, -1e308, 1e17, 2e17, 0.5, -0.5, 3.0, NAN, None, INF, -INF]
    frame = pl.DataFrame({"y_true": [1, 0] * 6 + [1], "s": scores, "a_0": 0.0, "a_1": scores})
    frame.write_parquet(path := tmp_path / "p.parquet")
    actual, expected = (
        reportgen.compare(data, **options, missing="drop").to_dict()["models"][0]
        for data in (read_remote(path), path)
    )
    assert actual["confusion"] == expected["confusion"]
    assert actual["metrics"]["roc_auc"] == expected["metrics"]["roc_auc"]


@pytest.mark.usefixtures("binning")
def test_binned_multiclass_probabilities_keep_brier_score():
    rng = np.random.default_rng(0)
    truth = rng.integers(30, size=600)
    odds = np.exp(6 * np.eye(30)[truth] + 2 * rng.normal(size=(600, 30)))
    columns = {f"p_{label}": column for label, column in enumerate(odds.T / odds.sum(axis=1))}
    frame = pl.DataFrame({"y_true": truth, **columns})
    actual, expected = (
        reportgen.compare(data, proba="p_").models[0].get_value("brier")
        for data in (duckdb.from_arrow(frame.to_arrow()), frame)
    )
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (pl.Float32, [0.1, 0.7, 2.0, 1e10, NAN, None]),
        (pl.Float64, [0.1, 0.7, 2.0, 1e10, NAN, None]),
        (pl.Decimal(5, 2), [Decimal("0.1"), Decimal("0.7"), Decimal(2), None]),
        (pl.String, ["0.1", "0.7", "2", "2.0", " 2", "", None]),
    ],
    ids=["float32", "float64", "decimal", "text"],
)
def test_remote_label_normalization_equals_local_result(read_remote, tmp_path, dtype, values):
    indices = np.random.default_rng(0).integers(len(values), size=(4, 300))
    columns = [pl.Series(values, dtype=dtype).gather(row) for row in indices]
    frame = pl.DataFrame(columns, ["y_true", "y_pred", "dose", "site"])
    frame.write_parquet(path := tmp_path / "p.parquet")
    options = {"slices": "dose", "group": "site", "missing": "drop", "task": "single"}
    actual, expected = (
        reportgen.compare(data, **options).to_dict() for data in (read_remote(path), frame)
    )
    assert strip_sources(actual) == strip_sources(expected)
    assert "0.10000000149" not in json.dumps(actual)


@pytest.fixture(scope="module")
def uneven_frame(connect):
    """Return a frame with an empty shard, a one-row shard, and shards with all-null columns."""
    columns = (
        "if(id < 20, null, 'north') region",
        "id % 2 y_true",
        "if(id between 20 and 29, null, id % 3 % 2) y_pred",
        "array(1 - id / 50, id / 50) probability",
    )
    return connect.range(0, 50, 1, 5).filter("id between 10 and 40").selectExpr(*columns)


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("file_format", ["csv", "json", "parquet"])
def test_spark_output_is_read_locally(uneven_frame, tmp_path, file_format, compression):
    frame = uneven_frame.drop("probability") if file_format == "csv" else uneven_frame
    frame.write.save(str(tmp_path / "p"), file_format, header=True, compression=compression)
    assert len(list(tmp_path.glob("p/part-*"))) == 5
    actual, expected = (
        reportgen.compare({"p": data}, slices="region", missing="wrong").to_dict()
        for data in (tmp_path / "p", frame.toArrow())
    )
    assert actual | {"inputs": None} == expected | {"inputs": None}


def test_all_null_json_rows_raise_as_missing(uneven_frame, tmp_path):
    nulls = uneven_frame.selectExpr("if(y_pred is null, null, y_true) y_true", "y_pred")
    nulls.write.json(str(tmp_path / "p"))
    with pytest.raises(reportgen.InputError, match=r"is empty in rows 1 of part-00002.* 5 more"):
        reportgen.compare(tmp_path / "p")


@pytest.mark.parametrize("file_format", ["csv", "json", "parquet"])
def test_run_raises_only_if_all_shards_are_empty(uneven_frame, tmp_path, file_format):
    def save(frame, seed):
        frame.select("y_true", "y_pred").write.save(str(tmp_path / seed), file_format, header=True)

    save(uneven_frame.dropna(), "seed=1")
    save(uneven_frame.dropna(), "seed=2")
    assert reportgen.compare(tmp_path).to_dict()["inputs"][0]["rows"] == 22
    save(uneven_frame.limit(0), "seed=3")
    for directory in (tmp_path, tmp_path / "seed=3"):
        with pytest.raises(reportgen.InputError, match=r"seed=3.* has no rows"):
            reportgen.compare(directory)
