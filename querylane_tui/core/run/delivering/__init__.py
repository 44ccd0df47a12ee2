"""Brings each destination the rows that it lacks."""
