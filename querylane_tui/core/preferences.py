"""The user's own `settings.toml`, which holds for every project."""

from pathlib import Path
from typing import Any, Literal

from platformdirs import user_config_path
from pydantic import Field

from querylane_tui.core.editing.changes import Change, text_on_disk
from querylane_tui.core.problems import InvalidProject, Problem
from querylane_tui.core.project.toml_file import TomlFile
from querylane_tui.core.settings import Key, Name, Names, Settings, parse

FILE = "settings.toml"


class Notifications(Settings):
    scheduled_runs: bool = True
    repeat: bool = True
    command: list[str] = Field(default_factory=list)
    urls: list[Name] = Field(default_factory=list)


class Preferences(Settings):
    theme: Literal["dark", "light", "terminal"] | None = None
    vim_keys: bool = False
    notifications: Notifications = Field(default_factory=Notifications)
    keys: dict[Name, Names] = Field(default_factory=dict)


def preferences_folder() -> Path:
    return user_config_path("querylane-tui")


def load_preferences() -> Preferences:
    """Reads the user's settings. Raises InvalidProject."""
    file = TomlFile.parse(FILE, text_on_disk(preferences_folder(), FILE) or "")
    problems: list[Problem] = []
    preferences = file.attempt((), problems, lambda: parse(Preferences, file.data))
    if preferences:
        return preferences
    raise InvalidProject(*problems)


def save_preference(key: Key, value: Any) -> None:
    """Sets one key in the user's settings. A value of None removes the key."""
    preferences_folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # a notifier's URL is a secret
    change = Change(preferences_folder())
    with change.toml(FILE) as toml:
        toml.update(key[:-1], {str(key[-1]): value})
    change.apply()
