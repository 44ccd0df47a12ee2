"""The console and previews."""
