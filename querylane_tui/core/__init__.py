"""Everything that the app, the command line and the daemon share."""
