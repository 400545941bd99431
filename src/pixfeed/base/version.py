"""The version of pixfeed."""

__version__ = "0.3.0"
