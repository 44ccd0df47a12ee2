"""Reading from and sending to HTTP APIs."""
