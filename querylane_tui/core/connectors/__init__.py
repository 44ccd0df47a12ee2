"""The world outside a project: what a source reads and an export writes."""
