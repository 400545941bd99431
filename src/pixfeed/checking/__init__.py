"""Checks of a dataset before training: bad rows, duplicates, leaks, and summaries."""
