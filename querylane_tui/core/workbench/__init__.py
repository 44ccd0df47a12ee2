"""What an interactive user needs beyond running: a view of the project, drafts, and trials that change nothing."""
