"""A module for each format, with `detect(source)` and `read(source, **options)`."""
