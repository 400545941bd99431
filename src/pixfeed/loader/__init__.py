"""The loader: its schedule, ranks, buffers and frameworks."""
