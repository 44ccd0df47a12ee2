"""Kept tables: setting `keep`, earlier versions, and rolling back."""
