"""What a kept table is to take next, the reasons not to, and the record of its versions."""

from collections.abc import Sequence

from msgspec.structs import replace

from querylane_tui.core.books.guards import Commands
from querylane_tui.core.books.payloads import Payload, payloads_of, without_old_versions, without_repeats
from querylane_tui.core.books.sinks import Sink
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import node_of
from querylane_tui.store.books import Account, Batch, Books, KeptTable, KeptVersion

VERSIONS_KEPT = 8
"""The version in force, and seven before it."""


def payloads_for_a_table(sink: Sink, account: Account, debts: Sequence[Batch]) -> tuple[list[Payload], list[Batch]]:
    """Returns what the table is to take, the oldest first, and the debts that those make needless.

    A table has none of what it is owed, so a corrected file simply takes the place of its old version.
    """
    wanted = without_repeats(without_old_versions(debts))
    books = Books(batches={batch.id: batch for batch in wanted})
    payloads = payloads_of(sink, replace(account, owed=list(books.batches)), books, lambda batch: "")
    is_all_taken = sum(len(payload.owed) for payload in payloads) == len(wanted)
    needless = [batch for batch in debts if batch not in wanted] if is_all_taken else []
    return payloads, needless


def refuse_repeats(name: str, mode: str, batches: Sequence[Batch], absent_files: set[str], commands: Commands) -> None:
    """Refuses batches whose rows the table may have. `absent_files` are known not to be in it. Raises NodeError."""
    again = f"To add these rows all the same, {commands.run('--again')}."
    for batch in batches:
        if batch.from_start and mode in ("append", "history"):
            source = node_of(batch.node)
            reset = "--reset --again" if mode == "history" else "--reset"
            raise NodeError(
                f"{source} read from its start, so the table may have these rows. If {source} was renamed,"
                f" {commands.state(f'move OLD {source}')}. To build the table anew from them,"
                f" {commands.run(f'-s {name} {reset}')}. {again}"
            )
        repeated = [file for file in batch.corrected if file not in absent_files]
        if repeated and mode == "append" and not (batch.old_names and absent_files.issuperset(batch.old_names)):
            raise NodeError(
                f"{repeated[0]} was loaded before in another form, so its rows may be in the table. To load it in the"
                f" place of those, `querylane-tui rollback {commands.job}` to a run before them, and run again."
                f" To ignore the change, {commands.state(f'set {node_of(batch.node)} {repeated[0]}')}. {again}"
            )


def add_version(table: KeptTable, version: KeptVersion) -> None:
    """Makes the version the one in force, and lets go of those that are too old to return to."""
    table.versions.append(version)
    table.current = version.run
    line = table.line_to(version.run)[-VERSIONS_KEPT:]
    # An undone version stays for as long as the one that it branched from does.
    roots = {line[0].parent}
    staying = []
    for each in table.versions:
        if each.parent in roots:
            roots.add(each.run)
            staying.append(each)
    table.versions = staying
