"""Project files to validated models."""
