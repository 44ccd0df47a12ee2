"""The far end of `RunProcess`: a request and orders come on stdin, and events go out on stdout."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.project.models import JobSettings, NodeSettings, ProjectSettings
from querylane_tui.core.project.project import load_project
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import Event, Listener, RunRefused
from querylane_tui.core.run.many.backfill import backfill
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.runner import run_job
from querylane_tui.store.errors import AlreadyRunning, StoreError
from querylane_tui.store.records import from_json, to_json
from querylane_tui.store.state import Store


def main() -> None:
    os.nice(10)  # Whoever is typing in the app comes first.
    LOCAL_ENGINE.warm_up(instances=1)
    for model in (ProjectSettings, JobSettings, NodeSettings):  # which are otherwise built at their first use
        model.model_rebuild()
    request = sys.stdin.buffer.readline()
    if request:
        with ThreadPoolExecutor(1) as writer:  # a parent that isn't reading must not hold the run up
            asyncio.run(_serve(Path(sys.argv[1]), from_json(request, RunRequest), lambda event: _queue(writer, event)))
    os._exit(0)  # don't wait for a query that ignores its interrupt


def _queue(writer: ThreadPoolExecutor, event: Event) -> None:
    def write(line: bytes) -> None:
        with suppress(OSError):  # the parent is gone, and history has it all
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()

    writer.submit(write, to_json(event) + b"\n")


async def _serve(root: Path, request: RunRequest, listener: Listener) -> None:
    loop = asyncio.get_running_loop()
    control = Control(stepping=request.stepping)
    loop.add_signal_handler(signal.SIGTERM, control.cancel)
    threading.Thread(target=_take_orders, args=(loop, control), daemon=True).start()
    redact: Callable[[str], str] = str
    try:
        project = load_project(root)
        redact = project.environment(request.environment).redactor
        with Store(root) as store:
            store.log.echo = int(sys.argv[2]) if sys.argv[2:] else None
            run = backfill if request.last_date else run_job
            await run(project, store, request, listener, control)
    except InvalidProject as invalid:
        listener(RunRefused(str(invalid), invalid.problems))
    except (BadRequest, AlreadyRunning, StoreError, OSError) as error:
        listener(RunRefused(redact(str(error)), busy=isinstance(error, AlreadyRunning)))
    except Exception as error:
        listener(RunRefused(redact(f"A fault in querylane-tui: {error!r}")))


def _take_orders(loop: asyncio.AbstractEventLoop, control: Control) -> None:
    orders = {b"cancel": control.cancel, b"step": control.step, b"resume": control.resume}
    with suppress(RuntimeError):  # the run is over
        for line in sys.stdin.buffer:
            loop.call_soon_threadsafe(orders[line.strip()])
        loop.call_soon_threadsafe(control.resume)


if __name__ == "__main__":
    main()
