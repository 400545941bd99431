"""The store: a folder of .npy shards and a manifest. `pack` and the cache both write it."""
