"""The changes that a user makes to a job's stored state."""
