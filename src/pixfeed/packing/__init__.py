"""`pack`: turns a dataset into a store, here or on Ray, in a folder or a bucket."""
