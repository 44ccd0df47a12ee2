"""The Code tab: unsaved text, saving, completion, formatting, and finding problems while the user types."""
