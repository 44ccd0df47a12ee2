"""How to add an optional library to this installation."""

import shlex
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_PACKAGE = "querylane-tui"


def command_to_install(extra: str) -> str:
    """pipx and uv keep the product in an environment of its own, which the shell's `pip` doesn't reach."""
    if Path(sys.prefix, "pipx_metadata.json").exists():
        command = ["pipx", "inject", _PACKAGE]
    elif find_spec("pip"):
        command = [sys.executable, "-m", "pip", "install"]
    else:
        command = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*command, *_requirements_of(extra)])


def _requirements_of(extra: str) -> list[str]:
    try:
        listed = (each.partition(";") for each in metadata.requires(_PACKAGE) or ())
    except metadata.PackageNotFoundError:  # it runs from a clone
        return [f".[{extra}]"]
    return [name.strip() for name, _, marker in listed if marker.replace("'", '"').strip() == f'extra == "{extra}"']
