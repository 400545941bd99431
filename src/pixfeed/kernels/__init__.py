"""Numba kernels that work on plain arrays. They check nothing, so callers must validate inputs.

Importing any module of this package imports Numba, so the layers above do it late.
"""
