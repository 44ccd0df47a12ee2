"""The reasons not to start a run that would lose a kept table, or start a second one in its place."""

from querylane_tui.core.books.bookkeeper import Bookkeeper
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.run.planning.scope import Scope
from querylane_tui.core.run.request import RunRequest
from querylane_tui.store.books import KeptVersion


def refuse_losing_tables(job: Job, bookkeeper: Bookkeeper, scope: Scope, request: RunRequest) -> None:
    """Raises BadRequest."""
    for name in scope.nodes:
        node = job.nodes[name]
        table = bookkeeper.books.tables.get(name)
        version = table.version(table.current) if table else None
        if version and name in scope.rebuilt:
            _refuse_dropping_history(node, version, request)
        elif version:
            _refuse_another_shape(node, version, bookkeeper, request)
        elif node.keep and not table and not (request.accept or request.reset or request.debug):
            _refuse_a_second_table(node, bookkeeper)


def _refuse_dropping_history(node: Node, version: KeptVersion, request: RunRequest) -> None:
    if version.mode == "history" and not (request.again or request.debug):
        raise BadRequest(
            f"{node.name} keeps history, which can't be built again from today's rows."
            " To start it anew all the same, add --again. To reset only other nodes, select them with -s."
        )


def _refuse_another_shape(node: Node, version: KeptVersion, bookkeeper: Bookkeeper, request: RunRequest) -> None:
    commands = bookkeeper.commands
    if node.keep is None:
        if not request.debug:
            raise BadRequest(
                f"{node.name} has a kept table, and no longer has `keep`. Put that back."
                f" To delete the table, {commands.state(f'drop {node.name}')}."
            )
        return
    reset = "--reset --again" if version.mode == "history" else "--reset"
    anew = commands.run(f"-s {node.name} {reset}")
    if (node.keep.mode == "history") != (version.mode == "history"):
        raise BadRequest(
            f"{node.name} was kept with the mode {version.mode}, which {node.keep.mode} can't follow."
            f" To start its table anew, {anew}."
        )
    execution = bookkeeper.store.history.execution(version.run, node.name)
    if execution and execution.result and not execution.result.endswith(node.engine_type.suffix):
        raise BadRequest(f"The table of {node.name} is on another engine. To start it anew on this one, {anew}.")


def _refuse_a_second_table(node: Node, bookkeeper: Bookkeeper) -> None:
    """A node that has no table yet may be an old one under a new name, or one whose history is lost."""
    job = bookkeeper.job
    commands = bookkeeper.commands
    environment = bookkeeper.environment
    anew = f"To start a new table, {commands.run('--accept')}."
    for old in bookkeeper.books.tables:
        if old not in job.nodes:
            raise BadRequest(
                f"{node.name} has no table yet, and {old} has one and isn't in the job."
                f" After a rename, {commands.state(f'move {old} {node.name}')}. {anew}"
            )
    for old in set(bookkeeper.progress.jobs_with_books()) - set(environment.project.job_names()):
        if node.name in bookkeeper.store.progress(environment.name, old).books().tables:
            raise BadRequest(
                f"{node.name} has no table yet, and has one in the job {old}, which isn't in the project."
                f" After a rename, {commands.state(f'move-job {old}')}. {anew}"
            )
    if not bookkeeper.books.tables and bookkeeper.store.orphaned_segments(environment.name, job.name):
        raise BadRequest(
            f"There are files of kept tables of {job.name} that history doesn't know, so it may have been lost."
            f" `querylane-tui restore FILE` brings it back from a backup. {anew}"
        )
