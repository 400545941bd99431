"""Brings files from servers into the cache."""
