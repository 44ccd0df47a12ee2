"""Queries that change nothing: the console's, those of `sql`, and previews of a node's unsaved text."""
