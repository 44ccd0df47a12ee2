"""Every row once: what each export has had of each batch, and what it is to get next."""
