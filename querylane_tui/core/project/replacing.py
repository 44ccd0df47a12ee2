"""Finds what would replace or repeat more rows than it knows: sums of a batch, and a whole kept table."""

from querylane_tui.core.connectors.write_modes import VALID_FROM, WriteMode
from querylane_tui.core.gates.checks import Unique
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Job, Node, node_of
from querylane_tui.core.project.linking import foreign_node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.sql.aggregates import sums_up
from querylane_tui.core.sql.computed_columns import computes

_NARROWING = {"WHERE", "JOIN", "GROUP", "LIMIT", "QUALIFY", "EXCEPT"}


def why_not_in_this_mode(job: Job, name: str, mode: WriteMode) -> str | None:
    """Says why an export or a kept table can't take its batches in this mode, if it has any and can't."""
    sources = job.sources_taken_by(name)
    if not sources:
        return None
    if mode.deletes and not (len(sources) == 1 and _knows_all_its_keys(job, sources[0])):
        return (
            f"{sources[0]} has only new rows, so 'deletes' can't tell which keys are gone."
            " That takes one source: a watermark on a database, or the new rows of a kept upsert."
        )
    # A kept table that replaces groups gives each one whole.
    kept = [job.nodes[node_of(source)].keep if source != node_of(source) else None for source in sources]
    if mode.by and all(keep and keep.by and set(keep.by) <= set(mode.by) for keep in kept):
        return None
    on_the_way = [job.nodes[each] for each in (name, *sorted(job.batch_feeders([name])))]
    for node in (each for each in on_the_way if mode.deletes and each.name != node_of(sources[0])):
        blocks = [block for block in node.script.blocks if block.role in ("output", "write")]
        for column in (each for each in mode.key or () if any(computes(block, each) for block in blocks)):
            return (
                f"{node.name} computes {column}, so 'deletes' can't look for it among the keys of {sources[0]}."
                " Give the new value another name, or sync the whole table."
            )
    summing = (node for node in on_the_way if (node.name == name or not node.keep) and _sums_up_a_batch(job, node))
    return mode.why_not_below(sources[0], next((node.name for node in summing), None))


def _knows_all_its_keys(job: Job, source: str) -> bool:
    node = job.nodes[node_of(source)]
    if source != node.name:
        return node.keep is not None and node.keep.mode == "upsert"
    types = [param.type for param in node.script.params.values()]
    reads_a_database = {"file", "request"}.isdisjoint(types) and not node.script.program
    return reads_a_database and types.count("watermark") == len(node.tracked) == 1


def _sums_up_a_batch(job: Job, node: Node) -> bool:
    if not job.sources_taken_by(node.name):
        return False
    whole = (node.script.inputs.keys() - set(job.batch_inputs_of(node.name)) - set(node.followed)) | node.whole_outputs
    blocks = (block for block in node.script.blocks if block.role in ("output", "write"))
    return any(sums_up(block, whole) for block in blocks if not _is_beside_the_table(node, block.name))


def _is_beside_the_table(node: Node, output: str) -> bool:
    """An output that comes after the kept one isn't among what the table is made from."""
    outputs = node.script.outputs
    return node.kept_output in outputs and outputs.index(output) > outputs.index(node.kept_output)


def whole_table_sent_by(job: Job, node: Node) -> str | None:
    """Returns the new rows' name of a kept table that this export writes whole, as it is."""
    writes = [block for block in node.script.blocks if block.role == "write"]
    if any(token.keyword in _NARROWING for block in writes for token in block.tokens):
        return None
    for source in node.all_inputs.values():
        owner = job.nodes.get(source.node) or foreign_node(job.upstream, source.node)
        if owner and owner.keep and source.output == owner.kept_output:
            return f"{source.node}.{owner.new_output}"
    return None


def usual_write_mode(job: Job, reference: str) -> dict[str, object]:
    """Returns the settings to propose for a table that is to get this output."""
    node = job.nodes[reference.partition(".")[0]]
    source = node.readable[reference]
    is_a_batch = source.output not in node.whole_outputs and (node.keep or job.sources_taken_by(node.name))
    if is_a_batch or job.is_of_one_day(source):
        return {"mode": "append"}
    if node.keep and source.output == node.kept_output and node.keep.key:
        key = [*node.keep.key, *([VALID_FROM] if node.keep.mode == "history" else [])]
        return {"mode": "sync", "key": key}
    for check in node.checks:
        if isinstance(check, Unique) and not check.where and (check.output or node.checkable[0]) == source.output:
            return {"mode": "sync", "key": list(check.fields)}
    return {"mode": "sync"}


def likely_destinations(job: Job, environment: Environment) -> list[str]:
    """Returns the databases, first those that the job writes, and last those that it only reads."""
    written: set[str] = set()
    read: set[str] = set()
    for node in (each for each in job.nodes.values() if not each.problems):
        (written if node.is_export else read).update(resolve_arguments(node, environment).connections)
    databases = [name for name, each in environment.connections.items() if each.is_database]
    return sorted(databases, key=lambda name: (name not in written, name in read))
