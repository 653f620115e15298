"""Compute the verdict, the findings and the gates as data, which templates render as text."""
