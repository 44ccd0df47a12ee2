"""One node's work, on today's rows or on stored batches."""
