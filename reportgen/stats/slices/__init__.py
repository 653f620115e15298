"""Metrics and significance tests per slice."""
