"""Values that are kept outside the project's files."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from querylane_tui.core.problems import unknown

SOURCES = ("env", "file", "command")
_COMMAND_SECONDS = 60
_EXPECTED = 'Expected text in quotes, { env = "NAME" }, { file = "path" } or { command = ["program", "argument"] }.'


@dataclass(frozen=True)
class Indirect:
    source: str
    name: str
    """That of the variable, the file or the program."""
    arguments: tuple[str, ...] = ()

    def read(self, root: Path) -> str:
        """Reads the value, or runs its command. Raises ValueError."""
        if self.source == "command":
            return self._output(root)
        if self.source == "env":
            if self.name not in os.environ:
                raise ValueError(f"The environment variable {self.name} isn't set.")
            return os.environ[self.name]
        try:
            return (root / os.path.expanduser(self.name)).read_text(encoding="utf-8-sig").rstrip("\n")
        except (OSError, ValueError) as error:
            raise ValueError(f"Can't read {self.name}: {getattr(error, 'strerror', 'it is not UTF-8 text')}.") from None

    def program(self, root: Path) -> str:
        """Finds a command's program without running it. Raises ValueError."""
        found = shutil.which(root / os.path.expanduser(self.name) if "/" in self.name else self.name)
        if found is None:
            advice = " No shell reads the command, so give each word by itself." if " " in self.name else ""
            raise ValueError(f"There is no program {self.name}.{advice}")
        return str(found)

    def _output(self, root: Path) -> str:
        """What a failing command printed isn't shown, since a secret that isn't known yet can't be masked."""
        try:
            done = subprocess.run(
                [self.program(root), *self.arguments],
                cwd=root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                timeout=_COMMAND_SECONDS,
                start_new_session=True,  # a prompt would write over the app, and nobody answers one at night
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ValueError(f"{self.name} didn't answer within {_COMMAND_SECONDS} s.") from None
        except (OSError, UnicodeError) as error:
            raise ValueError(f"Can't run {self.name}: {getattr(error, 'strerror', 'it printed no UTF-8')}.") from None
        if done.returncode:
            raise ValueError(f"{self.name} ended with code {done.returncode}. Run the command yourself to see why.")
        if not done.stdout.strip():
            raise ValueError(f"{self.name} printed nothing.")
        return done.stdout.rstrip("\n")


def parse_value(value: object) -> str | Indirect:
    if isinstance(value, str):
        return value
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError(_EXPECTED)
    [(source, given)] = value.items()
    if source not in SOURCES:
        raise ValueError(unknown("key", source, SOURCES))
    if not is_indirect(value):
        raise ValueError(_EXPECTED)
    if source == "command":
        return Indirect(source, given[0], tuple(given[1:]))
    return Indirect(source, given)


def is_indirect(value: object) -> bool:
    if not isinstance(value, dict) or len(value) != 1:
        return False
    [(source, given)] = value.items()
    if source == "command":
        return isinstance(given, list) and bool(given) and all(isinstance(word, str) for word in given)
    return source in SOURCES and isinstance(given, str)


def parse_port(value: object) -> str | Indirect:
    if isinstance(value, dict):
        return parse_value(value)
    if not (str(value).isdecimal() and 0 < int(str(value)) < 65536):
        raise ValueError("Expected a number from 1 to 65535.")
    return str(value)
