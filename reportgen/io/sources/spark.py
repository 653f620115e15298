"""Open Parquet input on a Spark cluster, for `--spark`."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

lazy from py4j.protocol import Py4JError
lazy from pyspark.errors import AnalysisException, PySparkException, PySparkImportError
lazy from pyspark.sql import SparkSession
lazy from pyspark.sql.connect.client import DefaultChannelBuilder
lazy from pyspark.sql.connect.client.retries import DefaultPolicy
lazy from pyspark.sql.connect.session import SparkSession as ConnectSession

from reportgen.errors import InputError
from reportgen.io.sources.inputs import InputSource
from reportgen.io.sources.listing import check_no_transaction_log, make_unfinished_job_error

_NOT_INSTALLED_MESSAGE = "--spark needs PySpark: pip install 'pyspark[connect]'"
_CONNECT_TIMEOUT_MS = 5_000
_MAX_RETRIES = 5  # about 20 seconds in total, once the server has responded


@contextmanager
def open_spark_inputs(
    inputs: Sequence[InputSource], master: str | None
) -> Iterator[Sequence[InputSource]]:
    """Yield `inputs` with their data as a Spark frame, or unchanged if `master` is None."""
    if master is None:
        yield inputs
        return
    if len(inputs) > 1 or not inputs[0].location:
        raise InputError(
            "--spark reads one Parquet file or directory, with the true labels and one column per "
            "model. Aligning several files or a --truth-file would need their rows collected."
        )
    with _open_session(master) as session:
        yield [replace(inputs[0], data=_read_parquet(session, inputs[0].location))]


@contextmanager
def _open_session(master: str) -> Iterator[Any]:
    """Yield a session on `master`. Spark errors in the block become a one-line InputError."""
    open_session = _open_connect_session if master.startswith("sc://") else _open_classic_session
    redacted_master = master.partition(";")[0].rstrip("/")  # a token may follow the semicolon
    with warnings.catch_warnings():
        # Results are fetched through Arrow, not pandas.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        try:
            spark_errors = PySparkException, Py4JError, ConnectionError  # runs the lazy imports
        except ImportError:
            raise InputError(_NOT_INSTALLED_MESSAGE) from None
        try:
            with open_session(master) as session:
                yield session
        except PySparkImportError:
            raise InputError(_NOT_INSTALLED_MESSAGE) from None
        except spark_errors as error:
            cause = " ".join(line.strip() for line in str(error).strip().splitlines()[:2])
            raise InputError(f"--spark {redacted_master}: {cause.strip()}") from None


@contextmanager
def _open_classic_session(master: str) -> Iterator[Any]:
    """Yield the active session and leave it running, or else a new one that stops on exit."""
    if active_session := SparkSession.getActiveSession():
        yield active_session
        return
    builder = SparkSession.builder.master(master).appName("reportgen")
    with builder.config("spark.ui.showConsoleProgress", "false").getOrCreate() as session:
        yield session


@contextmanager
def _open_connect_session(address: str) -> Iterator[Any]:
    """Yield a Spark Connect session, without the builder, which would affect the whole process."""
    # Despite its name, this option is also gRPC's connection timeout.
    channel_options = [("grpc.min_reconnect_backoff_ms", _CONNECT_TIMEOUT_MS)]
    try:
        session = ConnectSession(DefaultChannelBuilder(address, channel_options))
    except ValueError:  # its message would reveal any token in the address
        raise ConnectionError("write the address as sc://HOST:PORT/;KEY=VALUE.") from None
    try:
        # By default, the client retries for ten minutes.
        session.client.set_retry_policies([])
        try:
            _ = session.version
        except PySparkException as error:
            details = re.search(r'details = "(.*)"', str(error))
            raise ConnectionError(
                f"cannot connect ({details[1] if details else error}). Check the address, and "
                "that a Spark Connect server runs there."
            ) from None
        session.client.set_retry_policies([DefaultPolicy(max_retries=_MAX_RETRIES)])
        yield session
    finally:
        session.client.set_retry_policies([])
        # A session whose id is in the address belongs to the user, so it stays open.
        session.release_session_on_close = ";session_id=" not in address
        session.stop()


def _read_parquet(session: Any, location: str) -> Any:
    """Return `location` as a Spark frame. Raise for a transaction log or an unfinished job."""
    address = location
    if "://" not in location:
        # Escape the characters that Hadoop reads as a glob pattern.
        address = re.sub(r"([*?\[\]{}])", r"\\\1", Path(location).absolute().as_posix())

    def has_entry(pattern: str) -> bool:
        return _path_exists(session, f"{address}/{pattern}")

    if not location.endswith(".parquet"):
        check_no_transaction_log(location, lambda log: has_entry(log) or has_entry(f"../{log}"))
        if has_entry("_temporary") and not has_entry("_SUCCESS"):
            raise make_unfinished_job_error(location)
    return session.read.parquet(address)


def _path_exists(session: Any, pattern: str) -> bool:
    """Return whether `pattern` matches a path, via a reader: Spark Connect has no file API."""
    try:
        # Spark logs a Java trace for a single missing path, but not for one of several.
        return bool(session.read.format("binaryFile").load([pattern, pattern]).columns)
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        return False
