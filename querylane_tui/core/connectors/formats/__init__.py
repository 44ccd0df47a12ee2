"""Reading and writing data files without changing a value."""
