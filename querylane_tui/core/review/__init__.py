"""What the project's files, as they are now, would change in an environment."""
