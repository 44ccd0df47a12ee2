"""DuckDB on this machine: the helpers that connectors and both engines share."""
