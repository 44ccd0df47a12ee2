"""Execution history."""
