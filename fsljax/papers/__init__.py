"""Reproducing a table of results, and measuring what a model costs."""
