"""The `Dataset` class, and the nodes that select and transform its rows."""
