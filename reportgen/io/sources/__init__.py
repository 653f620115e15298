"""Resolve arguments to named inputs: files, directories and Spark tables."""
