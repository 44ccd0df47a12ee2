"""A run's progress, on stderr: redrawn in place on a terminal, a line for each node elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from querylane_tui.core.run.events import DayStarted, Event, Listener, NodeFinished, NodeStarted, RunStarted
from querylane_tui.core.wording import duration


@contextmanager
def progress() -> Iterator[Listener]:
    running: dict[str, float] = {}
    done = 0
    total = 0
    day = ""
    live = sys.stderr.isatty()

    def listen(event: Event) -> None:
        nonlocal done, total, running, day
        match event:  # `running` is replaced, not changed: the display reads it from another thread
            case DayStarted():
                day = f"{event.day}, day {event.number:,} of {event.total:,}"
                if not live:
                    click.echo(day, err=True)
            case RunStarted():
                done = 0
                total = len(event.nodes)
            case NodeStarted():
                running = running | {event.node: time.monotonic()}
            case NodeFinished():
                running = {name: since for name, since in running.items() if name != event.node}
                done += 1
                if not live:
                    click.echo(f"[{done}/{total}] {event.node}: {event.report.status}", err=True)

    if not live:
        yield listen
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    def draw() -> Group:
        filled = 30 * done // max(total, 1)
        nodes = [Text(f"▶ {name}  {duration(time.monotonic() - since)}", "cyan") for name, since in running.items()]
        if day:
            nodes.insert(0, Text(day, "bold"))
        return Group(
            *nodes,
            Text.assemble(("━" * filled, "green"), ("─" * (30 - filled), "dim"), f" {done}/{total} · Ctrl+C cancels"),
        )

    with Live(
        console=Console(stderr=True), get_renderable=draw, transient=True, refresh_per_second=8, redirect_stdout=False
    ):
        yield listen
