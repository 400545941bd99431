"""Datasets whose shards are fetched as they are needed, through a cache of bounded size."""
