"""Metrics, confidence intervals, significance tests and curves of a contingency table."""
