"""Downloads files from servers into the cache."""
