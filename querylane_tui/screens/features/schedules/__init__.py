"""Schedules, the daemon, the inbox, and the settings for notifications."""
