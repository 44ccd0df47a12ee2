"""Follows rows through stored results: up to those that made them, or down to where they ended."""
