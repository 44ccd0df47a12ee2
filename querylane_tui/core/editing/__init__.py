"""Changing a project: drafts, completion, and edits to its files that keep their comments."""
