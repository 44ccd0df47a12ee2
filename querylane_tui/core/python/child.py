"""The process of a Python node. It imports nothing but Python's own modules, DuckDB, and ours that do likewise."""

import asyncio
import atexit
import faulthandler
import inspect
import json
import linecache
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import duckdb

from querylane_tui.core.python.call import Order
from querylane_tui.core.python.contacts import contacts, is_a_failure_to_connect, watch_contacts
from querylane_tui.core.python.results import WrongResult, store
from querylane_tui.core.sql.quoting import identifier, literal

_LEVELS = ("info", "warning", "error")
_MODULE = "querylane_node"
Report = Callable[..., None]


def main(orders_descriptor: int, reports_descriptor: int) -> None:
    orders = os.fdopen(orders_descriptor, "rb")
    reports = os.fdopen(reports_descriptor, "w", buffering=1)
    order: Order = pickle.load(orders)
    threading.Thread(target=_end_with_the_run, args=[orders], daemon=True).start()
    faulthandler.enable()
    turn = threading.Lock()

    def report(kind: str, text: str = "", line: int = 0) -> None:
        with turn:
            reports.write(json.dumps([kind, text, line]) + "\n")

    report("started")
    try:
        _work(order, report)
    except WrongResult as wrong:
        report("failed", str(wrong))
    except BaseException as error:
        _report_exception(error, order, report)
    else:
        atexit._run_exitfuncs()  # an SDK may send the last of its rows there
        report("done")
    finally:
        # A thread or a process that the code left running mustn't outlive the node.
        os.killpg(0, signal.SIGKILL)


def _end_with_the_run(orders: BinaryIO) -> None:
    """The run holds the pipe open for as long as it lives."""
    os.read(orders.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


def _work(order: Order, report: Report) -> None:
    def message(level: str, text: str) -> None:
        if level not in _LEVELS:
            raise ValueError(f"The level must be 'info', 'warning' or 'error', not {level!r}.")
        if not isinstance(text, str):
            raise TypeError(f"The message must be text, not {type(text).__name__}.")
        report(level, text, _line_in(order.file, traceback.extract_stack()))

    settings = dict(order.settings)
    zone = settings.pop("TimeZone")  # it is no setting until the instance is there
    connection = duckdb.connect(config=dict(settings))
    connection.execute(f"SET GLOBAL TimeZone = {literal(zone)}")
    duckdb.set_default_connection(connection)  # so that `duckdb.sql("FROM orders")` finds an argument
    arguments = dict(order.values)
    aliases: dict[str, str] = {}
    for name, (file, table) in order.tables.items():
        if file not in aliases:
            aliases[file] = f'"#input{len(aliases)}"'
            connection.execute(f"ATTACH {literal(file)} AS {aliases[file]} (TYPE duckdb, READ_ONLY)")
        arguments[name] = connection.sql(f"FROM {aliases[file]}.{identifier(table)}").set_alias(name)
    if order.message_argument:
        arguments[order.message_argument] = message
    run = _load(order).run
    if not order.outputs and inspect.isgeneratorfunction(run):
        raise WrongResult("run() yields, so calling it would do nothing. An export returns nothing.")
    if not order.outputs:
        watch_contacts()
    report("calling")
    returned = run(**arguments)
    if inspect.iscoroutine(returned):
        returned = asyncio.run(returned)
    store(returned, order, connection)


def _load(order: Order) -> Any:
    """Executes the text that the run has read, whatever the file holds by now."""
    # These go last, so that a node called `requests` doesn't hide the library.
    sys.path += order.import_folders
    sys.argv = [order.file]
    sys.dont_write_bytecode = True  # a module that is saved twice in a second would keep its first bytecode
    module = ModuleType(_MODULE)
    module.__file__ = os.path.abspath(order.file)
    sys.modules[_MODULE] = module
    _let_other_processes_import(order, module.__file__)
    linecache.cache[order.file] = len(order.text), None, order.text.splitlines(keepends=True), order.file
    exec(compile(order.text, order.file, "exec"), module.__dict__)
    return module


def _let_other_processes_import(order: Order, file: str) -> None:
    """A process that `multiprocessing` spawns imports the module of each function that it is given."""
    folder = Path(order.scratch, "importable")
    folder.mkdir(parents=True, exist_ok=True)
    our_duckdb = str(Path(duckdb.__file__).parents[1])
    lines = [
        f"import sys; sys.path.insert(0, {our_duckdb!r}); import duckdb; del sys.path[0], sys, duckdb",
        f"__file__ = {file!r}",
        f"exec(compile({order.text!r}, {order.file!r}, 'exec'))",
    ]
    (folder / f"{_MODULE}.py").write_text("\n".join(lines), encoding="utf-8")
    sys.path.append(str(folder))


def _report_exception(error: BaseException, order: Order, report: Report) -> None:
    ours = tuple(str(Path(file).parent) + os.sep for file in (__file__, duckdb.__file__))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    text = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, SystemExit):
        text = f"The code called exit({error.code!r}). To fail the node, raise an exception."
    elif isinstance(error, duckdb.Error):
        text = str(error).partition("\n\nLINE ")[0]  # its excerpt of the query could cut a secret in two
    elif isinstance(error, ModuleNotFoundError):
        text += ". Install the package in a .venv in the project's folder."
    # Where the error is in a module of the project, or in a library, that place is worth a note.
    for frame in frames[1:] if frames and frames[-1].filename != order.file else ():
        file = frame.filename.removeprefix(f"{os.getcwd()}/")
        report("frame", f"{file}:{frame.lineno} in {frame.name}()")
    has_failed_to_connect = is_a_failure_to_connect(error)
    if has_failed_to_connect and not contacts:
        report("unconnected")
    kind = "passing" if has_failed_to_connect or isinstance(error, TimeoutError) else "failed"
    report(kind, text, _line_in(order.file, frames))


def _line_in(file: str, frames: list[traceback.FrameSummary]) -> int:
    return next((frame.lineno or 0 for frame in reversed(frames) if frame.filename == file), 0)
