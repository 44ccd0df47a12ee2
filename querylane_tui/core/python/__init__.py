"""Python nodes: reading one without running it, and calling it in a process of its own."""
