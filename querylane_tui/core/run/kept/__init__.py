"""Nodes with `keep`. Such a node first makes its new rows, as any node does, and then puts them into its table."""
