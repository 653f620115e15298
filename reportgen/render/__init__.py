"""Rendering of `Results` as HTML, PDF, Markdown, CSV, figures and terminal text."""
