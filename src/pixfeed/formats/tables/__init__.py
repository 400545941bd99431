"""Reading of tables from any kind of file, and inference of their column types and labels."""
