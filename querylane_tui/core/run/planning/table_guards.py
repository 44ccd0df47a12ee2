"""The reasons not to start a run that would lose a kept table, or start a second table or source in the place of one."""

from collections.abc import Iterable, Iterator

from querylane_tui.core.delivery.choices import Commands, spelled
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.store.deliveries import Deliveries, KeptVersion
from querylane_tui.store.history import History


def refuse_losing_tables(log: DeliveryLog, scope: Iterable[str]) -> None:
    """Raises BadRequest."""
    flags = log.flags
    refusals = []
    for name in scope:
        node = log.job.nodes[name]
        table = log.facts.tables.get(name)
        version = table.version(table.current) if table else None
        if version and node.keep and name in flags.reset:
            _refuse_dropping_history(node, version, log)
        elif version and (node.keep or not flags.is_debug):
            refuse_another_shape(node, version, log.commands, log.store.history)
        elif node.keep and not table and not (name in flags.reset or flags.is_debug):
            doubt = next(_other_tables(node, log), None)
            if doubt and not log.is_accepted(name, "a second table"):
                refusals.append(f"{doubt} To start a new table, {spelled(log.commands.run('--accept'))}.")
        if node.is_incremental and not (node.keep or name in flags.reset or flags.is_debug):
            doubt = _other_source(node, log)
            if doubt and not log.is_accepted(name, "a second source"):
                refusals.append(f"{doubt} To read from the start, {spelled(log.commands.run('--accept'))}.")
    if refusals:
        raise BadRequest(refusals[0])


def _refuse_dropping_history(node: Node, version: KeptVersion, log: DeliveryLog) -> None:
    if version.mode == "history" and not (node.name in log.flags.again or log.flags.is_debug):
        raise BadRequest(
            f"{node.name} keeps history, which can't be built again from today's rows."
            f" To start it anew all the same, {spelled(log.commands.run('-s', node.name, '--reset', '--again'))}."
            " To reset only other nodes, select them with -s."
        )


def refuse_another_shape(node: Node, version: KeptVersion, commands: Commands, history: History) -> None:
    if node.keep is None:
        raise BadRequest(
            f"{node.name} has a kept table, and no longer has `keep`. Put that back."
            f" To delete the table, {spelled(commands.state('drop', node.name))}."
        )
    anew = spelled(commands.run("-s", node.name, "--reset", *(["--again"] if version.mode == "history" else [])))
    if (node.keep.mode == "history") != (version.mode == "history"):
        raise BadRequest(
            f"{node.name} was kept with the mode {version.mode}, which {node.keep.mode} can't follow."
            f" To start its table anew, {anew}."
        )
    execution = history.execution(version.run, node.name)
    if execution and execution.result and not execution.result.endswith(node.engine_type.suffix):
        raise BadRequest(f"The table of {node.name} is on another engine. To start it anew on this one, {anew}.")


def _other_source(node: Node, log: DeliveryLog) -> str | None:
    """A source that was renamed and edited would give all its rows again, also to those that can't be compared."""
    blind = [
        each for each in log.writers if node.name in each.sources and each.would_double_rows and not each.is_a_table
    ]
    if log.has_progress(node.name):
        return None
    # The ledgers would take a renamed job for a lost history, and give up what was pending or quarantined.
    if blind and log.is_blank and any(each.has_a_ledger for each in log.writers):
        for old in sorted(set(log.progress.jobs_with_a_log()) - set(log.environment.project.job_names())):
            if node.name in log.store.progress(log.environment.name, old).deliveries().sources:
                move = spelled(log.commands.state("move-job", old))
                return f"{node.name} has progress only in the job {old}, which isn't in the project. After a rename, {move}."
    if not any(log.destination(each).calendar.days for each in blind):
        return None
    for old in sorted(log.nodes_with_progress() - log.job.nodes.keys()):
        if "." not in old:
            move = spelled(log.commands.state("move", old, node.name))
            return f"{node.name} has loaded nothing yet, while {old}, which has loaded rows, is no longer in the job. After a rename, {move}."
    return None


def tables_without_a_node(node: Node, job: Job, facts: Deliveries, commands: Commands) -> Iterator[str]:
    for old in facts.tables:
        if old not in job.nodes:
            move = spelled(commands.state("move", old, node.name))
            yield f"{node.name} has no table yet, and {old} has one and isn't in the job. After a rename, {move}."


def _other_tables(node: Node, log: DeliveryLog) -> Iterator[str]:
    """A node that has no table yet may be an old one under a new name, or one whose history is lost."""
    job = log.job
    environment = log.environment
    yield from tables_without_a_node(node, job, log.facts, log.commands)
    for old in set(log.progress.jobs_with_a_log()) - set(environment.project.job_names()):
        if node.name in log.store.progress(environment.name, old).deliveries().tables:
            yield (
                f"{node.name} has no table yet, and has one in the job {old}, which isn't in the project."
                f" After a rename, {spelled(log.commands.state('move-job', old))}."
            )
    if not log.facts.tables and log.store.orphaned_segments(environment.name, job.name):
        yield (
            f"There are files of kept tables of {job.name} that history doesn't know, so it may have been lost."
            " `querylane-tui restore FILE` brings it back from a backup."
        )
