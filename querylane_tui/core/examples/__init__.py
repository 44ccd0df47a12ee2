"""Examples: made-up rows for a node's inputs, and the rows that it must make of them."""
