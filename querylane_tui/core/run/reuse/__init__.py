"""Takes a stored result in place of computing a node, where the two must be the same."""
