"""Confidence intervals for one model: a jackknife that pseudo-observations widen."""
