"""A run's progress, on stderr: redrawn in place on a terminal, a line for each node elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import click

from querylane_tui.core.run.events import (
    DayStarted,
    Event,
    Listener,
    NodeFinished,
    NodeProgress,
    NodeStarted,
    RunStarted,
)


@contextmanager
def progress() -> Iterator[Callable[[str], Listener]]:
    """Yields a function that gives the listener for a run. Among several runs, each has a prefix for its nodes' names."""
    running: dict[str, str] = {}
    done = 0
    total = 0
    day = ""
    live = sys.stderr.isatty()

    def listen(prefix: str, event: Event) -> None:
        nonlocal done, total, running, day
        match event:  # `running` is replaced, not changed: the display reads it from another thread
            case DayStarted():
                day = f"{event.day}, day {event.number:,} of {event.total:,}"
                done = 0
                total = 0
                if not live:
                    click.echo(day, err=True)
            case RunStarted():
                total += len(event.nodes)
            case NodeStarted():
                running = running | {prefix + event.node: ""}
            case NodeProgress() if prefix + event.node in running:
                running = running | {prefix + event.node: event.bar}
            case NodeFinished():
                running = {name: bar for name, bar in running.items() if name != prefix + event.node}
                done += 1
                if not live:
                    click.echo(f"[{done}/{total}] {prefix}{event.node}: {event.report.status}", err=True)

    def listener_for(prefix: str) -> Listener:
        return partial(listen, prefix)

    if not live:
        yield listener_for
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    def draw() -> Group:
        filled = 30 * done // max(total, 1)
        nodes = [Text(f"▶ {name}  {bar}", "cyan") for name, bar in running.items()]
        if day:
            nodes.insert(0, Text(day, "bold"))
        return Group(
            *nodes,
            Text.assemble(("━" * filled, "green"), ("─" * (30 - filled), "dim"), f" {done}/{total} · Ctrl+C cancels"),
        )

    with Live(
        console=Console(stderr=True), get_renderable=draw, transient=True, refresh_per_second=8, redirect_stdout=False
    ):
        yield listener_for
