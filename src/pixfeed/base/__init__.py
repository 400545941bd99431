"""Helpers for every layer: errors, argument checks, hashing, files and threads."""
