"""A node's checks: the tab, the form, and suggestions."""
