"""Makes a project of a dbt project's compiled manifest."""
