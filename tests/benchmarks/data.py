"""Write one synthetic input: `python -m tests.benchmarks.data PATH row_count=1000 ...`."""

import gzip
import sys
from pathlib import Path

import numpy as np
import polars as pl

_CHUNK_ROW_COUNT = 10_000_000


def write_input(path, row_count=0, has_truth_file=False, run_count=0, label_count=0, **parameters):
    """Write predictions to `path` in the format of its suffix. Generators take `parameters`.

    A .npy file has probabilities or, without `row_count`, masks. For such a file, and with
    `has_truth_file`, the true labels go to truth.npy or truth.csv in the same directory.
    """
    if path.suffix == ".npy" and row_count:
        write_probabilities(path, row_count, **parameters)
    elif path.suffix == ".npy":
        write_masks(path, **parameters)
    elif label_count:
        generate_multilabel_frame(row_count, label_count, **parameters).write_csv(path)
    elif path.suffix == ".parquet":
        pl.concat(
            generate_frame(min(_CHUNK_ROW_COUNT, row_count - start), seed=start, **parameters)
            for start in range(0, row_count, _CHUNK_ROW_COUNT)
        ).write_parquet(path)
    else:
        frame = generate_frame(row_count, **parameters)
        if run_count:
            frame = repeat_as_runs(frame, run_count)
        if has_truth_file:
            frame = frame.with_columns(id=pl.format("row-{}", pl.int_range(row_count)))
            frame.select("id", "y_true").write_csv(path.with_name("truth.csv"))
            frame = frame.drop("y_true").sample(fraction=1, shuffle=True, seed=0)
        write_frame(frame, path)


def write_frame(frame, path):
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(frame.write_csv().encode(), compresslevel=1))
        return
    writers = {".csv": frame.write_csv, ".jsonl": frame.write_ndjson, ".xlsx": frame.write_excel}
    writers[path.suffix](path)


def generate_frame(
    row_count,
    class_count=10,
    model_count=3,
    has_scores=False,
    slice_count=0,
    group_count=0,
    has_weights=False,
    feature_count=0,
    seed=0,
):
    """Return true labels, and one column per model: its labels, or binary scores."""
    rng = np.random.default_rng(seed)
    labels = pl.Series(
        ["negative", "positive"] if has_scores else [f"class_{k}" for k in range(class_count)]
    )
    truth = rng.integers(0, len(labels), row_count)
    columns = {"y_true": labels.gather(truth)}
    for model in range(model_count):
        if has_scores:
            margin = (2.2 - 0.2 * model) * (truth - 0.5) + rng.normal(size=row_count)
            columns[f"score_{model}"] = 1 / (1 + np.exp(-margin))
        else:
            is_correct = rng.random(row_count) < 0.85 - 0.1 * model / model_count
            predicted = np.where(is_correct, truth, rng.integers(0, class_count, row_count))
            columns[f"pred_{model}"] = labels.gather(predicted)
    for name, value_count in (("region", slice_count), ("patient", group_count)):
        if value_count:
            columns[name] = rng.integers(0, value_count, row_count)
    if has_weights:
        columns["w"] = rng.lognormal(size=row_count)
    columns |= {f"feature_{n}": rng.normal(size=row_count).round(3) for n in range(feature_count)}
    return pl.DataFrame(columns)


def repeat_as_runs(frame, run_count):
    """Return `frame` once per seed, with the same true labels and 10% of rows predicted anew."""
    rng = np.random.default_rng(1)

    def generate_run(seed):
        is_kept = pl.Series(rng.random(frame.height) < 0.9)
        random_labels = pl.col("y_true").shuffle(seed)
        predictions = [
            pl.when(is_kept).then(name).otherwise(random_labels).alias(name)
            for name in frame.drop("y_true").columns
        ]
        return frame.with_columns(*predictions, seed=seed)

    return pl.concat(map(generate_run, range(run_count)))


def generate_multilabel_frame(row_count, label_count, model_count=3, is_wide=False):
    """Return about three long-tailed labels per row, joined by "|" or as indicator columns."""
    rng, prevalences = np.random.default_rng(0), 0.7 / np.arange(1, label_count + 1)
    truth = rng.random((row_count, label_count), dtype=np.float32) < prevalences
    matrices = {"y_true": truth}
    for model in range(model_count):
        probabilities = np.where(truth, 0.85 - 0.02 * model, 0.1 * prevalences)
        matrices[f"pred_{model}"] = rng.random(truth.shape, dtype=np.float32) < probabilities
    indicators = pl.DataFrame(
        {
            f"{name}_tag{k}": matrix[:, k]
            for name, matrix in matrices.items()
            for k in range(label_count)
        }
    )
    if is_wide:
        return indicators.cast(pl.Int8)

    def join_labels(name):
        labels = (pl.when(f"{name}_tag{k}").then(pl.lit(f"tag{k}")) for k in range(label_count))
        return pl.concat_str(labels, separator="|", ignore_nulls=True).alias(name)

    return indicators.select(map(join_labels, matrices)).with_row_index("id")


def write_probabilities(path, row_count, class_count):
    rng = np.random.default_rng(0)
    truth = rng.permutation(row_count) % class_count
    odds = rng.standard_normal((row_count, class_count), dtype=np.float32)
    odds[np.arange(row_count), truth] += 4
    np.exp(2 * odds, out=odds)
    np.save(path, odds / odds.sum(axis=1, keepdims=True))
    np.save(path.with_name("truth.npy"), truth)


def write_masks(path, image_count, class_count=20):
    """Write 512 by 1,024 masks of square blocks. The prediction is shifted and has 5% noise."""
    rng, shape = np.random.default_rng(0), (image_count, 512, 1024)
    truth = np.lib.format.open_memmap(path.with_name("truth.npy"), "w+", np.uint8, shape)
    predicted = np.lib.format.open_memmap(path, "w+", np.uint8, shape)
    for image in range(image_count):
        truth[image] = rng.integers(class_count, size=(8, 16)).repeat(64, 0).repeat(64, 1)
        noise = rng.integers(20 * class_count, size=shape[1:], dtype=np.uint16)
        predicted[image] = np.where(noise < class_count, noise, np.roll(truth[image], 3))


if __name__ == "__main__":
    pairs = (argument.split("=") for argument in sys.argv[2:])
    write_input(Path(sys.argv[1]), **{key: int(value) for key, value in pairs})
