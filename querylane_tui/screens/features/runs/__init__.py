"""Running jobs, and correcting their delivery logs."""
