"""The ops on pixels."""
