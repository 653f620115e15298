"""Differences between models and their significance tests."""
