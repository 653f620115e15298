"""Parse the simulation scripts' common options, and print their Markdown tables."""

import argparse


def parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=1000, help="the number of trials per row")
    parser.add_argument("--only", default="", help="run only the rows whose name contains this")
    return parser.parse_args()


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*column_names: str) -> None:
    print_row(*column_names)
    print_row(*["---"] * len(column_names))
