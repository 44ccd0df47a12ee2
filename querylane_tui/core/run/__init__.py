"""Planning and running a job."""
