"""Datasets: columns, the nodes that remap and transform their rows, and the public class."""
