"""The command-line interface: parse the arguments, build the report and set the exit status."""

import gc

from reportgen.cli.startup import configure_process
from reportgen.cli.streams import configure_standard_streams
lazy from reportgen.cli.app import app


def main() -> None:
    """Run the `reportgen` command, and exit with its status."""
    configure_standard_streams()
    configure_process()
    try:
        app(prog_name="reportgen")
    finally:
        gc.freeze()  # skips the garbage collection at interpreter shutdown
