"""Jobs and their nodes: the tree, the graph, settings, and adding, renaming and deleting."""
