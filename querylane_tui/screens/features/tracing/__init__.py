"""Following a row to those that it was made from, or that were made from it."""
