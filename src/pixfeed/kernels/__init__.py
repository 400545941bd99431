"""Compiled loops on plain arrays. Nothing here checks its input: callers must.

Importing any module of this package imports Numba, so the layers above do it late.
"""
