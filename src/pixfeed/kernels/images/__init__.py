"""Compiled ops that transform images."""
