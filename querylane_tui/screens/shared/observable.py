"""State that reports its own changes, so that no feature has to ask for a redraw."""

from collections.abc import Callable


class Observable:
    """Assigning to any public attribute calls the listener. A change made in place must call `changed` itself."""

    _listener: Callable[[], None] | None = None

    def listen(self, listener: Callable[[], None]) -> None:
        self._listener = listener

    def changed(self) -> None:
        if self._listener:
            self._listener()

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_"):
            self.changed()
