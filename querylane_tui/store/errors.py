"""The errors of the state folder."""


class StoreError(Exception):
    """The state folder can't be used. The text says why and what to do."""


class AlreadyRunning(Exception):
    """Another process holds the lock."""


class NewerState(Exception):
    """A restore would replace state that the backup doesn't have."""
