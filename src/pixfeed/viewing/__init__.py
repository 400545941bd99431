"""Contact sheets of a dataset's rows, for people to look at."""
