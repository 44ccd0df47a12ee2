"""Finds an edit that has been run, though not yet as far as a node below it."""

from querylane_tui.store.history import History

_DEFINITION = ("code", "macros", "inputs", "variables", "parameters", "keep")


def has_an_edit_between(history: History, node: str, old_run: int, new_run: int) -> bool:
    """Whether a node, or one that it was made from, was defined differently in the two runs. New rows are no edit."""
    waiting = [(node, old_run, new_run)]
    seen = set(waiting)
    while waiting:
        name, *runs = waiting.pop()
        old, new = (history.execution(run, name.rpartition("/")[2]) for run in runs)
        if old is None or new is None or old.run == new.run:
            continue
        if any(old.basis.digests.get(part, "") != new.basis.digests.get(part, "") for part in _DEFINITION):
            return True
        parents = new.basis.parents
        above = {(parent, run, parents[parent]) for parent, run in old.basis.parents.items() if parent in parents}
        waiting += above - seen
        seen |= above
    return False
