"""Every row once: what each destination has had, and what it is to get next."""
