"""Detection of splits, classes and file roles from the names of files and folders."""
