"""Running jobs, and correcting their books."""
