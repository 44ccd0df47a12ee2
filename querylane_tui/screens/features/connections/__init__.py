"""Adding, testing and browsing connections."""
