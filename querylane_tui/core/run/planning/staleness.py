"""Whether each node's published result still follows from the project as it is now."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.pending import without_superseded
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.arguments import Arguments, resolve_arguments
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import rows_in
from querylane_tui.store.records import Basis, Execution, Publication, now
from querylane_tui.store.state import Store

State = Literal["valid", "stale", "none"]
_Files = Literal["ignored", "recalled", "asked", "needed"]
"""How to learn of a server's files. Only where they are needed, for a run, may that run a secret's command."""
READ_WHOLE_UP_TO = 8 * 2**20
"""Source files up to this total are compared by content, larger ones by size and time."""
RESULT_IS_MISSING = "Its result file is missing"
CHANGES = {
    "engine": "It ran on another engine",
    "code": "Its code changed",
    "macros": "A macro that it uses changed",
    "inputs": "Its inputs were rewired",
    "variables": "A variable that it uses changed",
    "parameters": "Its parameters changed",
    "checks": "Its checks changed",
    "keep": "Its `keep` changed",
    "connections": "Its connection's settings changed",
    "files": "Its source file changed",
}


@dataclass(frozen=True)
class NodeState:
    state: State
    reason: str | None = None
    published: Execution | None = None
    failure: Execution | None = None
    pending_rows: int = 0
    waiting_rows: int = 0
    """The rows that were quarantined at this node, and that the user has yet to requeue or forget."""
    is_only_below_a_change: bool = False
    """Whether it is stale only because of the nodes above it, which may yet give it the same rows."""


def digests_of(node: Node, arguments: Arguments, key: bytes, *, with_files: bool = True) -> dict[str, str | None]:
    """Returns a digest of each thing that a node's result depends on.

    One is None if it can't be known here, such as a secret that only the scheduler has.
    """
    connections = sorted((name, sorted(each.values.items())) for name, each in arguments.connections.items())
    checks = [check.model_dump(exclude_defaults=True, exclude={"hint"}) for check in node.checks]
    sources = [resource for resource in arguments.resources.values() if isinstance(resource, SourceFiles)]
    parts: dict[str, object] = {
        "code": node.script.code,
        "inputs": (
            sorted((name, node.settings.inputs.get(name, name)) for name in node.script.inputs),
            node.settings.after,
        ),
        "variables": _ordered(arguments.variables),
        "parameters": _ordered(arguments.values),
        "checks": (_ordered(checks), node.settings.rows_from),
        "connections": None,
        "files": None,
    }
    if not arguments.missing_secrets:
        parts["connections"] = connections
    if with_files and not arguments.missing_secrets:
        parts["files"] = [_file_marks(source) for source in sources]
    digests: dict[str, str | None] = {"engine": node.engine or ""}
    digests |= {name: digest_of(part, key) for name, part in parts.items()}
    # These are empty where they don't apply, as they are for a result that has no such digest.
    digests["macros"] = digest_of([macro.code for macro in arguments.macros], key) if arguments.macros else ""
    digests["keep"] = digest_of(node.keep.model_dump(exclude_defaults=True), key) if node.keep else ""
    return digests


def digest_of(part: object, key: bytes) -> str | None:
    if part is None:
        return None
    return hashlib.blake2b(ascii(part).encode(), key=key, digest_size=10).hexdigest()


class ProjectStates:
    """The states of nodes in any job. Those of each job are worked out once, so they don't change between uses."""

    def __init__(
        self, environment: Environment, store: Store, *, asks_for: str = "", minds_new_files: bool = True
    ) -> None:
        """Servers are asked for the files of only the job `asks_for`. For other jobs, what the app has seen of them counts."""
        self._asks_for = asks_for
        self._environment = environment
        self._store = store
        self._minds_new_files = minds_new_files
        self._by_job: dict[str, dict[str, NodeState]] = {}

    def as_of_their_last_read(self) -> "ProjectStates":
        """Returns the states in which a file that waits to be loaded outdates nothing, as a new row in a database doesn't."""
        return ProjectStates(self._environment, self._store, minds_new_files=False)

    def of(self, job: Job) -> dict[str, NodeState]:
        if job.name not in self._by_job:
            self._by_job[job.name] = self._states(job, self.read_by(job), for_its_date=False)
        return self._by_job[job.name]

    def for_a_run(self, job: Job) -> dict[str, NodeState]:
        """A result made for another day is valid, unless a run for the environment's date is about to build on it."""
        return self._states(job, self.read_by(job), for_its_date=True)

    def read_by(self, job: Job) -> dict[str, NodeState]:
        """Returns the states of the other jobs' nodes that this job reads, by `job/node`."""
        names = [name for node in job.nodes.values() for name in node.foreign_parents]
        if any(name.partition("/")[0] not in self._by_job for name in names):
            for other in job.needs():
                self.of(other)
        found = {}
        for name in names:
            other_name, _, node = name.partition("/")
            found[name] = self._by_job[other_name][node]
        return found

    def _states(self, job: Job, foreign: Mapping[str, NodeState], *, for_its_date: bool) -> dict[str, NodeState]:
        environment = self._environment
        store = self._store
        publications = store.history.publications(environment.name, job.name)
        facts = store.progress(environment.name, job.name).deliveries()
        states: dict[str, NodeState] = {}
        known = {**foreign}
        unwritten = _UnwrittenRuns(
            store, [*(each.published for each in publications.values()), *(each.published for each in foreign.values())]
        )
        for name, node in job.nodes.items():
            publication = publications.get(name, Publication())
            published = publication.published
            failure = publication.failure
            minds_files = self._minds_new_files or not _reads_only_new_files(node, environment)
            files: _Files = "recalled" if minds_files else "ignored"
            if job.name == self._asks_for:
                files = "needed" if for_its_date else "asked"
            reason = _own_reason(job, node, publication, environment, store, files)
            inherited = _inherited_reason(node, published, known)
            behind = unwritten.follow(node, published, known)
            made_for = published.basis.run_date if published else None
            other_day = (
                f"It was made for {made_for}" if for_its_date and made_for not in (None, environment.run_date) else None
            )
            pending = rows_in(without_superseded(facts.pending_at(name)))
            if pending and not failure:
                reason = f"It has yet to get {counted(pending, 'row')}"
            is_only_below_a_change = bool(inherited) and not (reason or behind or other_day)
            reason = reason or inherited or behind or other_day
            if reason and published and published.basis.lender and not failure and reason != CHANGES["code"]:
                reason = f"It was made from the rows of {published.basis.lender}"
            state: State = "none" if published is None else "stale" if reason else "valid"
            waiting = facts.quarantined_at(name)
            states[name] = NodeState(state, reason, published, failure, pending, waiting, is_only_below_a_change)
            known[name] = states[name]
        return states


def node_states(job: Job, environment: Environment, store: Store) -> dict[str, NodeState]:
    return ProjectStates(environment, store, asks_for=job.name).of(job)


def changes_since(published: Execution, node: Node, environment: Environment, store: Store) -> set[str]:
    """Returns the ingredients of the node, apart from its files, that differ from those of a result."""
    arguments = resolve_arguments(node, replace(environment, run_date=published.basis.run_date or environment.run_date))
    digests = digests_of(node, arguments, store.digest_key, with_files=False)
    return {name for name, digest in digests.items() if digest not in (None, published.basis.digests.get(name, ""))}


def edit_since(job: Job, node: Node, published: Execution | None, environment: Environment, store: Store) -> str | None:
    """Returns how a node differs from the one that made a result, or why that result can't stand for it."""
    if published is None:
        return "It is new"
    sources = [
        each for each in resolve_arguments(node, environment).resources.values() if isinstance(each, SourceFiles)
    ]
    # The files of another environment needn't be on this machine.
    has_its_files = not node.is_incremental and all(not each.filesystem.is_remote and each.listing for each in sources)
    made_for = published.basis.run_date
    if made_for not in (None, environment.run_date):
        return f"It was made for {made_for}"
    return _own_reason(
        job, node, Publication(published), environment, store, "recalled" if has_its_files else "ignored"
    )


def has_its_inputs_rows(node: Node, published: Execution, results: Mapping[str, Execution]) -> bool:
    """Whether a result was made from the rows that these executions have."""
    parents = (*node.read_nodes, *node.foreign_parents)
    return all(was_made_from(node, published, parent, results[parent]) for parent in parents)


def was_made_from(node: Node, published: Execution, parent: str, execution: Execution) -> bool:
    if execution.run == published.basis.parents.get(parent):
        return True
    read = [source for source in node.read_tables.values() if source.node == parent]
    return bool(read) and all(published.basis.inputs.get(each.label) == execution.rows_of(each.output) for each in read)


def needs_its_rows_again(job: Job, source: str, environment: Environment, store: Store) -> bool:
    """Whether a source with nothing to read, or a plain node below it, has been edited or has failed since its result."""
    publications = store.history.publications(environment.name, job.name)
    below = (name for name, node in job.nodes.items() if not (node.is_export or node.keep))
    for name in (source, *(name for name in below if source in job.sources_of(name))):
        publication = publications.get(name, Publication())
        if publication.failure or publication.published is None or publication.published.basis.zone != job.zone:
            return True
        if changes_since(publication.published, job.nodes[name], environment, store):
            return True
    return False


def _reads_only_new_files(node: Node, environment: Environment) -> bool:
    if not node.is_incremental:
        return False
    resources = resolve_arguments(node, environment).resources.values()
    return all(each.settings.only == "new" for each in resources if isinstance(each, SourceFiles))


def _own_reason(
    job: Job, node: Node, publication: Publication, environment: Environment, store: Store, files: _Files
) -> str | None:
    published = publication.published
    failure = publication.failure
    if failure:
        return f"Run {failure.run} failed"
    if published is None:
        return None
    arguments = resolve_arguments(node, replace(environment, run_date=published.basis.run_date or environment.run_date))
    problems = job.problems or node.problems or arguments.problems
    if problems:
        return f"It has a problem at {problems[0].file}:{problems[0].line}"
    try:
        with_files = files != "ignored" and _list_files(arguments, published, files)
    except NodeError as error:
        return environment.redactor(str(error).rstrip("."))
    for name, digest in digests_of(node, arguments, store.digest_key, with_files=with_files).items():
        if digest not in (None, published.basis.digests.get(name, "")):
            return CHANGES[name]
    if published.basis.zone != job.zone:
        return "The time zone of its schedule changed"
    version = published.basis.version
    if version and not all((store.results / each).exists() for each in version.results(published.result or "")):
        return "A part of its table is missing, which `querylane-tui restore` can put back"
    if not node.is_export and not (published.result and (store.results / published.result).exists()):
        return RESULT_IS_MISSING
    return None


def _list_files(arguments: Arguments, published: Execution, files: _Files) -> bool:
    """Returns whether the node's files on servers are known. Raises NodeError."""
    sources = [
        each for each in arguments.resources.values() if isinstance(each, SourceFiles) and each.filesystem.is_remote
    ]
    for source in sources:
        if arguments.missing_secrets:
            return False
        if files == "needed" or (files == "asked" and source.can_be_listed_unasked):
            _ = source.listing
        elif not source.recall_listing(datetime.fromisoformat(published.report.started_at or now())):
            return False
    return True


def _inherited_reason(node: Node, published: Execution | None, states: Mapping[str, NodeState]) -> str | None:
    if published is None:
        return None
    for parent in (*node.parents, *node.foreign_parents):
        state = states.get(parent)
        if state is None or state.published is None:
            return f"{parent} has no result"
        if state.state != "valid":
            return f"{parent} is stale"
        if not was_made_from(node, published, parent, state.published):
            return f"{parent} has run again" if parent in node.after else f"{parent} has new rows"
    return None


def basis_of(job: Job, node: Node, results: Mapping[str, Execution]) -> Basis:
    """Returns what a node is about to be made from, without its digests. `results` has the executions that it reads."""
    read = [source for source in node.read_tables.values() if source.node in results]
    return Basis(
        parents={name: results[name].run for name in (*node.parents, *node.foreign_parents) if name in results},
        inputs={source.label: results[source.node].rows_of(source.output) for source in read},
        zone=job.zone,
        token=secrets.token_hex(6),
    )


class _UnwrittenRuns:
    """Finds the exports and kept tables that have a write to make, although their inputs have the same rows.

    Another day is new work, and so is a run that didn't get as far as its writes.
    """

    def __init__(self, store: Store, published: Iterable[Execution | None]) -> None:
        self._unsuccessful = store.history.unsuccessful({each.run for each in published if each})
        self._latest: dict[str, tuple[int, str]] = {}
        """For each node, the latest such run of its own or above it, and the node that it is of."""

    def follow(self, node: Node, published: Execution | None, states: Mapping[str, NodeState]) -> str | None:
        """Takes the nodes in run order. Returns why this one is stale."""
        for name in node.foreign_parents:
            self._latest[name] = self._own(name, states[name].published)
        above = max(
            (self._latest.get(name, (0, "")) for name in (*node.read_nodes, *node.foreign_parents)), default=(0, "")
        )
        self._latest[node.name] = max(above, self._own(node.name, published))
        run, name = above
        if published and (node.is_export or node.keep) and run > published.run:
            return f"{name} has run again"
        return None

    def _own(self, name: str, published: Execution | None) -> tuple[int, str]:
        if published and (published.basis.run_date or published.run in self._unsuccessful):
            return published.run, name
        return 0, ""


def _ordered(value: object) -> object:
    """Sorts the keys of tables, so that tables which differ only in the order of their keys are equal."""
    if isinstance(value, dict):
        return sorted((key, _ordered(item)) for key, item in value.items())
    if isinstance(value, list):
        return [_ordered(item) for item in value]
    return value


def _file_marks(source: SourceFiles) -> object:
    """Returns what stands for a source's files: their content if they are small, or else their size and time."""
    try:
        found = source.listing
    except NodeError:
        return "unreadable"
    if (
        source.settings.only
        or source.filesystem.is_remote
        or sum(status.size for status in found.values()) > READ_WHOLE_UP_TO
    ):
        return [f"{name} {status.size} {status.modified_ns}" for name, status in found.items()]
    marks = []
    try:
        for name in found:
            with source.filesystem.open(name) as file:
                marks.append((name, hashlib.blake2b(file.read()).hexdigest()))
    except OSError:
        return "unreadable"
    return marks
