"""What a node on the cluster reads from, and writes to, beyond the job's own results.

URLs and the cluster's own tables stay on the cluster. All else goes through DuckDB on this machine.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.writing import insertion_of
from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.resource_settings import TableSettings, name_parts
from querylane_tui.core.connectors.resources import DatabaseTable, RemoteFiles, RemoteFolder, Resource, SourceFiles
from querylane_tui.core.connectors.tickets import Ticket
from querylane_tui.core.engines.base import Work
from querylane_tui.core.engines.duck.engine import DuckEngine
from querylane_tui.core.engines.duck.session import DuckSession
from querylane_tui.core.engines.spark import catalog, ferry, files
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.datatypes import columns_of, layout_of
from querylane_tui.core.engines.spark.dialect import identifier
from querylane_tui.core.engines.spark.warehouse import Place, parquet_view
from querylane_tui.core.sql import quoting
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.statements import bind_native
from querylane_tui.core.wording import counted


class Outside:
    def __init__(
        self,
        cluster: Cluster,
        local: DuckEngine,
        work: Work,
        spare: Place,
        notes: list[str],
        new_tables: catalog.NewTables,
    ) -> None:
        """`spare` takes the rows that are only on their way."""
        self._cluster = cluster
        self._local = local
        self._work = work
        self._spare = spare
        self._notes = notes
        self._new_tables = new_tables
        self._shared: list[SourceFiles] = []

    def table(self, name: str) -> str:
        """What a resource's rows are called on the cluster."""
        resource, cluster = self._work.resources[name], self._cluster
        if isinstance(resource, DatabaseTable) and self._is_the_cluster(resource.connection):
            return catalog.required_table(cluster, name_parts(resource.settings.name))
        view = None
        if isinstance(resource, RemoteFiles):
            view, self._work.provenance[name] = files.read_files(cluster, resource, self._notes)
        elif isinstance(resource, SourceFiles) and files.may_be_shared(resource):
            with self._local.session(Work({}, None, {name: resource})) as local:
                view = files.read_shared(cluster, resource, local.cursor)
            if view:
                self._shared.append(resource)
                self._notes.append(f"The cluster shares {resource.settings.path}, and read it as Parquet.")
        if view is None:
            return self._sent({name: resource}, lambda local: local.outside.select(name))
        self._work.columns[name] = layout_of(columns_of(cluster.frame(f"SELECT * FROM {view}").schema))
        return view

    def table_on(self, param: str, parts: Sequence[str]) -> str:
        """For `{{ param }}.schema.table`."""
        connection = self._work.resources[param]
        assert isinstance(connection, Connection)
        if self._is_the_cluster(connection):
            return catalog.required_table(self._cluster, parts)
        table = DatabaseTable(TableSettings(name=".".join(map(quoting.identifier, parts))), connection)
        return self._sent({param: table}, lambda local: local.outside.select(param))

    def native(self, step: Step) -> DataFrame:
        param = step.block.connection or ""
        if self._is_the_cluster(connection := self._work.resources[param]):
            return catalog.native_frame(self._cluster, *bind_native(step, "?", identifier))
        view = self._sent({param: connection}, lambda local: local.outside.select_native(step))
        return self._cluster.frame(f"SELECT * FROM {view}")

    def write(self, step: Step, frame: DataFrame, delivery: Delivery, ticket: Ticket, *, is_sorted: bool) -> None:
        param, cluster = step.target or "", self._cluster
        target = self._work.resources[param]
        if not isinstance(target, RemoteFolder) and not self._is_the_cluster(getattr(target, "connection", target)):
            with self._local.session(Work({}, None, {param: target})) as local:
                rows = Query(f"FROM {ferry.fetch(cluster, frame, local.cursor, step.query)}", step.query.lines[:1])
                try:
                    local.write(replace(step, query=rows), delivery, ticket)
                finally:
                    self._notes += local.notes
            return
        # Whole first: a query that fails late must not have touched its target.
        stored = self._spare.store(None, frame, step.query, is_sorted=is_sorted)
        if isinstance(target, RemoteFolder):
            name, (write, note) = target.settings.path, files.plan_write(cluster, stored, target)
        else:
            _, insertion = insertion_of(step, target)
            if not ticket.admit(stored.rows, lambda: catalog.digest_of(cluster, stored)):
                return
            if insertion.mode == "append" and stored.rows:
                ticket.review(catalog.facts_of(cluster, insertion.table))
            name, (write, note) = (
                ".".join(insertion.table),
                catalog.plan_insertion(cluster, stored, insertion, self._new_tables),
            )
        delivery.at_last(name, write, ticket)
        self._notes.append(note)

    def confirm_sources(self) -> None:
        for source in self._shared:
            source.confirm_unchanged()

    def _is_the_cluster(self, end: object) -> bool:
        return isinstance(end, Connection) and end.name == self._cluster.name

    def _sent(self, resources: Mapping[str, Resource], select: Callable[[DuckSession], str]) -> str:
        with self._local.session(Work({}, None, resources, self._work.columns, self._work.provenance)) as local:
            self._cluster.ask(lambda spark: None)  # before the reading, which may be long or send requests
            query, folder = select(local), self._spare.new_folder()
            schema, rows = ferry.send(self._cluster, local.cursor, query, folder, local.notes)
            self._notes += [*local.notes, f"Sent {counted(rows, 'row')} from this machine to {self._cluster.name}."]
        return parquet_view(self._cluster, folder, schema, is_empty=not rows)
