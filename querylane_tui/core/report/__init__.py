"""One HTML page on a run, a job or the project."""
