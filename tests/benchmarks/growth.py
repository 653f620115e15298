"""`make bench-wide`: measure every format and feature at a base size and at ten times that."""

import sys
import tempfile

from tests.benchmarks.timing import (
    REPORTGEN_COMMAND,
    build_peer_command,
    generate_input,
    measure_command,
    print_header,
    print_row,
)

SCORE_OPTIONS = [f"--score=score_{model}" for model in range(3)]
ORDINAL_OPTIONS = ["--task=ordinal", *(f"--label=class_{k}" for k in range(10))]
UNIT_BY_PARAMETER = {
    "row_count": "rows",
    "slice_count": "slices",
    "model_count": "models",
    "run_count": "runs",
    "image_count": "images",
    "class_count": "classes",
}

# The input's file name, its base parameters, of which the first is scaled, and reportgen's options.
# Without a file name, the option is a function in peers/on_arrays.py.
CASES = {
    "CSV": ("p.csv", {"row_count": 1_000_000}, []),
    "Parquet": ("p.parquet", {"row_count": 10_000_000}, []),
    "gzip": ("p.csv.gz", {"row_count": 1_000_000}, []),
    "JSON Lines": ("p.jsonl", {"row_count": 500_000}, []),
    "xlsx": ("p.xlsx", {"row_count": 20_000}, []),
    "Join on text ids": (
        "p.csv", {"row_count": 1_000_000, "model_count": 1, "has_truth_file": True},
        ["--truth-file=truth.csv"]),
    "Scores": ("p.parquet", {"row_count": 500_000, "has_scores": True}, SCORE_OPTIONS),
    "Slices": ("p.parquet", {"slice_count": 100, "row_count": 1_000_000}, ["--slice=region"]),
    "Slices, as a PDF": (
        "p.parquet", {"slice_count": 100, "row_count": 1_000_000},
        ["--slice=region", "--output=report.pdf"]),
    "Groups": ("p.parquet", {"row_count": 500_000, "group_count": 100_000}, ["--group=patient"]),
    "Weights": ("p.parquet", {"row_count": 200_000, "has_weights": True}, ["--weight=w"]),
    "Example rows": ("p.csv", {"row_count": 1_000_000, "feature_count": 1}, ["--show=feature_0"]),
    "Models": ("p.csv", {"model_count": 5, "row_count": 200_000}, []),
    "Runs": ("p.csv", {"run_count": 5, "row_count": 100_000}, []),
    "Tags, 40 labels": ("p.csv", {"row_count": 100_000, "label_count": 40}, []),
    "Ordinal": ("p.csv", {"row_count": 1_000_000}, ORDINAL_OPTIONS),
    "Masks of 1,024 by 512": ("p.npy", {"image_count": 50}, ["--truth-file=truth.npy"]),
    "Probabilities of 100 classes": (
        "p.npy", {"row_count": 50_000, "class_count": 100}, ["--truth-file=truth.npy"]),
    "Classes": ("p.csv", {"class_count": 2_000, "row_count": 500_000}, []),
    "200 other columns": ("p.csv", {"row_count": 50_000, "feature_count": 200}, []),
    "Python call on arrays": (None, {"row_count": 1_000_000}, ["compare_arrays"]),
    "Python call, 100 slices": (None, {"row_count": 1_000_000}, ["compare_slices"]),
    "Python call, 5 runs": (None, {"row_count": 100_000}, ["compare_runs"]),
    "Python call, probabilities": (None, {"row_count": 100_000}, ["compare_probabilities"]),
    "Python call, lists of labels": (None, {"row_count": 50_000}, ["compare_label_lists"]),
}  # fmt: skip


def measure_case(directory, file_name, parameters, options):
    if file_name is None:
        command = build_peer_command("on_arrays", *options, str(parameters["row_count"]))
    else:
        command = [*REPORTGEN_COMMAND, generate_input(directory, file_name, **parameters), *options]
    return measure_command(command, directory)


def main():
    print_header("Case", "Usual size", "Usual", "Ten times", "Growth in time")
    for name in sys.argv[1:] or CASES:
        file_name, parameters, options = CASES[name]
        scaled_key, base_count = next(iter(parameters.items()))
        scaled_parameters = parameters | {scaled_key: 10 * base_count}
        with tempfile.TemporaryDirectory() as directory:
            base_usage = measure_case(directory, file_name, parameters, options)
            scaled_usage = measure_case(directory, file_name, scaled_parameters, options)
        size = f"{base_count:,} {UNIT_BY_PARAMETER[scaled_key]}"
        if scaled_key != "row_count" and "row_count" in parameters:
            size += f", {parameters['row_count']:,} rows"
        time_ratio = scaled_usage.seconds / base_usage.seconds
        print_row(name, size, base_usage, scaled_usage, f"{time_ratio:.1f}x")


if __name__ == "__main__":
    main()
