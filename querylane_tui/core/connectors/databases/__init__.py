"""PostgreSQL, MySQL, SQLite and DuckDB files. Rows cross as files in the scratch folder, never as a list in memory."""
