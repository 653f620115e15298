"""Normalize and validate labels, map them to classes, and order and weight those classes."""
