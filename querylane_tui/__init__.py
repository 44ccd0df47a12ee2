"""SQL pipelines in the terminal that don't let bad data through."""
