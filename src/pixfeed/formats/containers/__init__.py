"""Access to files, archives and text, independent of the dataset format."""
