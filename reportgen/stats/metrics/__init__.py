"""Metric declarations, from which tables, ranking, gates and intervals are derived."""
