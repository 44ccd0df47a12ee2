"""The scheduler process, and how it tells people what happened. It loads neither Textual nor DuckDB."""
