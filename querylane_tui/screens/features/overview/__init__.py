"""All the jobs at once, and the report on them."""
