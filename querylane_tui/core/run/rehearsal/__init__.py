"""Evaluates the project as it is now on the rows of one environment, for `run --from` and `review`."""
