"""What a node on the cluster reads from, and writes to, beyond the job's own results.

URLs and the cluster's own tables stay on the cluster. All else goes through DuckDB on this machine.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.insertion import insertion_of
from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.journal import SOURCE_KEYS, Journal, Offer
from querylane_tui.core.connectors.resource_settings import TableSettings, name_parts
from querylane_tui.core.connectors.resources import (
    DatabaseTable,
    RemoteFiles,
    RemoteFolder,
    Resource,
    SourceFiles,
    database_of,
)
from querylane_tui.core.engines.base import SessionScope
from querylane_tui.core.engines.duck.engine import DuckEngine
from querylane_tui.core.engines.duck.session import DuckSession
from querylane_tui.core.engines.spark import arrow_transfer, catalog, files
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import columns_of, layout_of
from querylane_tui.core.engines.spark.dialect import identifier
from querylane_tui.core.engines.spark.warehouse import ResultWriter, parquet_view
from querylane_tui.core.sql import quoting
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.statements import bind_native
from querylane_tui.core.wording import counted


class SparkExternalIO:
    def __init__(
        self,
        cluster: Cluster,
        local: DuckEngine,
        work: SessionScope,
        temporary: ResultWriter,
        notes: list[str],
        new_tables: catalog.NewTables,
    ) -> None:
        """`temporary` is the result for rows that are only on their way."""
        self._cluster = cluster
        self._local = local
        self._work = work
        self._temporary = temporary
        self._notes = notes
        self._new_tables = new_tables
        self._shared: list[SourceFiles] = []

    def table(self, name: str) -> str:
        """Returns the name of a resource's rows on the cluster."""
        resource = self._work.resources[name]
        cluster = self._cluster
        if isinstance(resource, DatabaseTable) and self._is_the_cluster(resource.connection):
            return catalog.required_table(cluster, name_parts(resource.settings.name))
        view = None
        if isinstance(resource, RemoteFiles):
            view, self._work.provenance[name] = files.read_files(cluster, resource, self._notes)
        elif isinstance(resource, SourceFiles) and files.may_be_shared(resource):
            with self._local.session(SessionScope({}, None, {name: resource})) as local:
                view = files.read_shared(cluster, resource, local.cursor)
            if view:
                self._shared.append(resource)
                self._notes.append(f"The cluster shares {resource.settings.path}, and read it as Parquet.")
        if view is None:
            return self._sent({name: resource}, lambda local: local.external.select(name))
        self._work.columns[name] = layout_of(columns_of(cluster.frame(f"SELECT * FROM {view}").schema))
        return view

    def table_on(self, param: str, parts: Sequence[str]) -> str:
        """Returns the name on the cluster of a `{{ param }}.schema.table`."""
        connection = self._work.resources[param]
        assert isinstance(connection, Connection)
        if self._is_the_cluster(connection):
            return catalog.required_table(self._cluster, parts)
        table = DatabaseTable(TableSettings(name=".".join(map(quoting.identifier, parts))), connection)
        return self._sent({param: table}, lambda local: local.external.select(param))

    def native(self, step: Step) -> DataFrame:
        param = step.block.connection or ""
        connection = self._work.resources[param]
        if self._is_the_cluster(connection):
            return catalog.native_frame(self._cluster, *bind_native(step, "?", identifier))
        view = self._sent({param: connection}, lambda local: local.external.select_native(step))
        return self._cluster.frame(f"SELECT * FROM {view}")

    def write(
        self,
        step: Step,
        frame: DataFrame,
        delivery: Delivery,
        journal: Journal,
        *,
        is_sorted: bool,
        keys: DataFrame | None,
    ) -> None:
        """`keys` are those of the source, for a write with `deletes`."""
        param = step.target or ""
        cluster = self._cluster
        target = self._work.resources[param]
        if not isinstance(target, RemoteFolder) and not self._is_the_cluster(database_of(target)):
            with self._local.session(SessionScope({}, None, {param: target})) as local:
                rows = Query(
                    f"FROM {arrow_transfer.fetch(cluster, frame, local.cursor, step.query)}", step.query.lines[:1]
                )
                if keys is not None:
                    local.stage(SOURCE_KEYS, f"FROM {arrow_transfer.fetch(cluster, keys, local.cursor, step.query)}")
                try:
                    local.write(replace(step, query=rows), delivery, journal)
                finally:
                    self._notes += local.notes
            return
        # Compute all the rows first, so that a query which fails late hasn't touched its target.
        stored = self._temporary.store(None, frame, step.query, is_sorted=is_sorted)
        if isinstance(target, RemoteFolder):
            name = target.settings.path
            write, note = files.plan_write(cluster, stored, target)
        else:
            _, insertion = insertion_of(step, target)
            facts = catalog.facts_of(cluster, stored, insertion)
            if journal.admit(Offer(stored.rows, lambda: catalog.digest_of(cluster, stored), facts)) == "skip":
                return
            name = ".".join(insertion.table)
            write, note = catalog.plan_insertion(cluster, stored, insertion, self._new_tables, journal)
        delivery.at_last(name, write, journal)
        self._notes.append(note)

    def confirm_sources(self) -> None:
        for source in self._shared:
            source.confirm_unchanged()

    def _is_the_cluster(self, end: object) -> bool:
        return isinstance(end, Connection) and end.name == self._cluster.name

    def _sent(self, resources: Mapping[str, Resource], select: Callable[[DuckSession], str]) -> str:
        """Reads resources on this machine, and sends their rows to the cluster. Returns a view of them."""
        with self._local.session(SessionScope({}, None, resources, self._work.columns, self._work.provenance)) as local:
            self._cluster.ask(lambda spark: None)  # before the reading, which may be long or send requests
            query = select(local)
            folder = self._temporary.new_folder()
            schema, rows = arrow_transfer.send(self._cluster, local.cursor, query, folder, local.notes)
            self._notes += [*local.notes, f"Sent {counted(rows, 'row')} from this machine to {self._cluster.name}."]
        return parquet_view(self._cluster, folder, schema, is_empty=not rows)
