"""Import reportgen's dependencies and count the distinct rows: a lower bound on its time.

Usage: floor.py INPUT
"""

import sys

import jinja2  # noqa: F401
import numpy  # noqa: F401
import polars as pl
import scipy.special  # noqa: F401
import typer  # noqa: F401

pl.scan_csv(sys.argv[1], infer_schema=False).group_by(pl.all()).len().collect(engine="streaming")
