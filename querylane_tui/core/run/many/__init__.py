"""Running many jobs, and many days."""
