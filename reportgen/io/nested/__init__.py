"""Turn lists and records in cells into scalar columns."""
