"""The renderers of the output formats."""
