"""Tables: their cells from any kind of file, their columns' types, and their labels."""
