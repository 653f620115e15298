"""`make bench`: compare reportgen with a scikit-learn script, pycm and Evidently."""

import argparse
import tempfile

from tests.benchmarks.timing import (
    REPORTGEN_COMMAND,
    build_peer_command,
    generate_input,
    measure_interleaved,
    print_header,
    print_row,
)

# The row, model and class counts, and the output format.
LABEL_WORKLOADS = [
    (1_000, 3, 3, "html"),
    (1_000, 3, 3, "pdf"),
    (1_000_000, 3, 10, "html"),
    (10_000_000, 3, 10, "html"),
    (50_000, 5, 1_000, "html"),
    (50_000, 5, 1_000, "pdf"),
]
# The input's file name and parameters, reportgen's options, and the function in peers/features.py.
FEATURE_WORKLOADS = {
    "1,000 slices, 10 models, 50 classes, 1,000,000 rows": (
        "p.csv",
        {"row_count": 1_000_000, "model_count": 10, "class_count": 50, "slice_count": 1_000},
        ["--slice=region"], "evaluate_slices"),
    "Probabilities, 50,000 rows by 1,000 classes": (
        "p.npy", {"row_count": 50_000, "class_count": 1_000},
        ["--truth-file=truth.npy"], "evaluate_probabilities"),
    "Binary scores, 3 models, 5,000,000 Parquet rows": (
        "p.parquet", {"row_count": 5_000_000, "has_scores": True},
        [f"--score=score_{model}" for model in range(3)], "evaluate_scores"),
    "A join on 5,000,000 shuffled text ids": (
        "p.csv", {"row_count": 5_000_000, "model_count": 1, "has_truth_file": True},
        ["--truth-file=truth.csv"], "evaluate_join"),
    "3 models, 10 runs, 200,000 rows": (
        "p.csv", {"row_count": 200_000, "run_count": 10}, [], "evaluate_runs"),
    "Multi-label tags, 3 models, 40 labels, 500,000 rows": (
        "p.csv", {"row_count": 500_000, "label_count": 40}, [], "evaluate_delimited_labels"),
    "The same as columns of 0 and 1": (
        "p.csv", {"row_count": 500_000, "label_count": 40, "is_wide": True},
        [], "evaluate_indicator_columns"),
    "500 masks of 1,024 by 512": (
        "p.npy", {"image_count": 500}, ["--truth-file=truth.npy"], "evaluate_masks"),
}  # fmt: skip
LIBRARY_TIMEOUT_SECONDS = 45


def format_peer_usage(peer_usage, reportgen_usage):
    """Return `peer_usage` with its time as a multiple of reportgen's. None is a timeout."""
    if peer_usage is None:
        return f"over {LIBRARY_TIMEOUT_SECONDS} s"
    return f"{peer_usage}: {peer_usage.seconds / reportgen_usage.seconds:.1f}x"


def benchmark_labels(directory, include_libraries):
    """Print the table of `LABEL_WORKLOADS`. `include_libraries` adds pycm and Evidently."""
    print_header(
        "Rows, models, classes", "Output", "reportgen", "Script", "pycm", "Evidently", "Floor"
    )
    for row_count, model_count, class_count, suffix in LABEL_WORKLOADS:
        counts = {"row_count": row_count, "model_count": model_count, "class_count": class_count}
        path = generate_input(directory, "labels.csv", **counts)
        commands = {
            "reportgen": [*REPORTGEN_COMMAND, path, "-o", f"report.{suffix}"],
            "script": build_peer_command("script", path, f"script.{suffix}"),
            "floor": build_peer_command("floor", path),
        }
        usages = measure_interleaved(commands, directory, 7 if row_count < 10_000 else 3)
        library_cells = ["", ""]
        if suffix == "html" and include_libraries:
            libraries = ("with_pycm", "with_evidently")
            commands = {name: build_peer_command(name, path) for name in libraries}
            usages |= measure_interleaved(commands, directory, 1, LIBRARY_TIMEOUT_SECONDS)
            library_cells = [
                format_peer_usage(usages[name], usages["reportgen"]) for name in libraries
            ]
        print_row(
            f"{row_count:,}, {model_count}, {class_count:,}",
            suffix.upper(),
            usages["reportgen"],
            format_peer_usage(usages["script"], usages["reportgen"]),
            *library_cells,
            f"{usages['floor'].seconds:.2f} s",
        )


def benchmark_features(directory, name_filter):
    """Print the table of the `FEATURE_WORKLOADS` whose name contains `name_filter`."""
    print_header("Workload", "reportgen", "Script")
    for name, (file_name, parameters, options, function_name) in FEATURE_WORKLOADS.items():
        if name_filter in name:
            path = generate_input(directory, file_name, **parameters)
            commands = {
                "reportgen": [*REPORTGEN_COMMAND, path, *options],
                "script": build_peer_command("features", function_name, path),
            }
            usage, script_usage = measure_interleaved(commands, directory, round_count=3).values()
            print_row(name, usage, format_peer_usage(script_usage, usage))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--script-only", action="store_true", help="skip pycm and Evidently")
    parser.add_argument("--only", default="", help="run only the features whose name contains this")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if not arguments.only:
            benchmark_labels(directory, include_libraries=not arguments.script_only)
            print()
        benchmark_features(directory, arguments.only)


if __name__ == "__main__":
    main()
