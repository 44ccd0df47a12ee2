"""Looking at a project and its results without changing them: snapshots, diagnostics, lineage, suggestions, trends and
comparisons.
"""
