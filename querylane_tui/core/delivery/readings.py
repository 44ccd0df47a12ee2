"""How a source's columns were read is recorded with each table that gets its rows, and so is in that table's ledger too."""

from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Writer
from querylane_tui.store.records import Readings


def readings_of(log: DeliveryLog, source: str) -> dict[str, Readings]:
    """Returns the source's readings by parameter. Each of its reads in this run adds to them."""
    if source not in log.readings:
        found: dict[str, Readings] = {}
        for writer in log.writers:
            if writer.node not in log.flags.reset and source in _sources_above(log, writer):
                for param, readings in _recorded(log, writer, source).items():
                    found[param] = readings | found.get(param, {})
        log.readings.setdefault(source, found)
    return log.readings[source]


def to_record(log: DeliveryLog, writer: Writer) -> dict[str, dict[str, Readings]]:
    """Returns the readings of the sources above a table, by node."""
    found = {source: readings_of(log, source) for source in _sources_above(log, writer)}
    return {
        source: {param: dict(each) for param, each in found[source].items()}
        for source in found
        if any(found[source].values())
    }


def _recorded(log: DeliveryLog, writer: Writer, source: str) -> dict[str, Readings]:
    recorded = log.destination(writer).calendar.readings
    renamed = [name for name in recorded if name not in log.job.nodes]
    return recorded.get(source) or (recorded[renamed[0]] if len(renamed) == 1 else {})


def _sources_above(log: DeliveryLog, writer: Writer) -> list[str]:
    if not writer.is_a_table:
        return []
    return [name for name in sorted({writer.node, *log.job.feeders([writer.node])}) if log.job.nodes[name].is_source]
