"""Node SQL: directives, parameters and the access contract."""
