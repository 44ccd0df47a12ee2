"""Names the rows of a result, so that the same rows have the same name, whichever run has made them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

from querylane_tui.core.engines.base import SMALL_BELOW_ROWS, Engine, SessionScope, StoredTable
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.project.job import Job
from querylane_tui.store.records import Execution, Output

_FIRST_ROWS = 2048
Reach = Callable[[str], str | None]
"""Returns a name under which the engine can read a stored result, or None."""


def name_its_rows(
    job: Job, node: str, execution: Execution, earlier: Sequence[Execution], engine: Engine, reach: Reach
) -> None:
    """Gives each output the name of an earlier one with the same rows in the same order, in `execution.basis`.

    An output that gets none is known by its own token.
    """
    basis = execution.basis
    for name, output in execution.report.outputs.items():
        alike = [each for each in earlier if _is_alike(each.report.outputs.get(name), output)]
        # A batch is new work even if its rows are those of the last, and a cluster's rows are too costly to read.
        is_a_batch = name not in job.nodes[node].whole_outputs and (job.nodes[node].keep or job.sources_taken_by(node))
        if not alike or is_a_batch or name == job.nodes[node].kept_output or job.engine_type is not LOCAL_ENGINE:
            continue
        own = cache(partial(_fingerprint, engine, StoredTable.of(execution, name), output.rows))
        for other in alike:
            # A damaged result has nobody's rows, and a cancelled run needn't know.
            with suppress(NodeError, Cancelled):
                # The next run then needn't read this result.
                if output.rows < SMALL_BELOW_ROWS:
                    basis.fingerprints[name] = own(None)
                if _has_the_same_rows(other, name, own, engine, reach):
                    basis.rows[name] = other.rows_of(name)
                    basis.fingerprints[name] = own(None)
                    break


def _is_alike(one: Output | None, other: Output) -> bool:
    return one is not None and (one.rows, one.columns, one.provenance) == (other.rows, other.columns, other.provenance)


def _has_the_same_rows(
    other: Execution, output: str, own: Callable[[int | None], str], engine: Engine, reach: Reach
) -> bool:
    rows = other.report.outputs[output].rows
    known = other.basis.fingerprints.get(output)
    is_large = rows >= SMALL_BELOW_ROWS
    if known and not is_large:
        return known == own(None)
    result = reach(other.result or "")
    if result is None:
        return False
    theirs = partial(_fingerprint, engine, StoredTable(result, output), rows)
    # Rows that differ mostly do so from the start, which spares reading two large tables.
    if is_large and theirs(_FIRST_ROWS) != own(_FIRST_ROWS):
        return False
    return bool(own(None)) and own(None) == (known or theirs(None))


def _fingerprint(engine: Engine, table: StoredTable, rows: int, first_rows: int | None) -> str:
    is_small = (first_rows or rows) < SMALL_BELOW_ROWS
    with engine.session(SessionScope({"rows": table}, is_small=is_small)) as session:
        return session.rows("rows", None).fingerprint(first_rows)
