"""Pictures of a dataset's rows, for people to look at."""
