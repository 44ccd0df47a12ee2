"""What a session reads from, and writes to, beyond the job's own results."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.database_type import connect
from querylane_tui.core.connectors.databases.narrowing import Need, part_for
from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.file_exports import write_file
from querylane_tui.core.connectors.file_sources import FileReader
from querylane_tui.core.connectors.formats.gaps import gaps_among
from querylane_tui.core.connectors.journal import LAST_ROWS, SOURCE_KEYS, Journal, Offer
from querylane_tui.core.connectors.partitions import write_partitions
from querylane_tui.core.connectors.resource_settings import name_parts
from querylane_tui.core.connectors.resources import DatabaseTable, Destination, Request, Resource, SourceFiles
from querylane_tui.core.connectors.steady_types import with_last_types
from querylane_tui.core.engines.base import SessionScope
from querylane_tui.core.engines.duck.needs import need_of
from querylane_tui.core.engines.duck.rows import DuckRows
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.core.sql.scanner import scan
from querylane_tui.core.sql.statements import bind_native
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Column, Provenance, TableChange

if TYPE_CHECKING:
    from querylane_tui.core.connectors.databases.driver import Driver, Fetched


class ExternalIO:
    """Reads and writes a node's resources.

    The HTTP and database modules are imported only by a node that needs them.
    """

    def __init__(
        self,
        cursor: Cursor,
        work: SessionScope,
        scratch: Path,
        notes: list[str],
        cleanup: ExitStack,
        source_of: Callable[[str], str],
    ) -> None:
        """`source_of` returns what follows FROM for one of the node's inputs."""
        resources = work.resources
        self._source_of = source_of
        self._columns = work.columns
        self._readings = work.readings
        self.files = {
            name: FileReader(cursor, each, scratch / name, notes, work.readings.setdefault(name, {}))
            for name, each in resources.items()
            if isinstance(each, SourceFiles)
        }
        self._cursor = cursor
        self._resources = resources
        self._provenance = work.provenance
        self._scratch = scratch
        self._notes = notes
        self._cleanup = cleanup
        self._drivers: dict[str, Driver] = {}
        self._fetched: dict[str, dict[Need, str]] = {}
        self._numbers = count()

    def select(self, name: str) -> str:
        """Returns a query of a resource's rows."""
        resource = self._resources[name]
        if isinstance(resource, DatabaseTable):
            return self._table(resource.connection, name_parts(resource.settings.name), Need())
        if isinstance(resource, Request):
            from querylane_tui.core.connectors.http.reading import read_request

            rows = self._source_of(resource.for_each) if resource.for_each else None
            select, self._provenance[name] = read_request(
                self._cursor, resource, self._new_scratch_file(), self._notes, self._readings.setdefault(name, {}), rows
            )
        else:
            assert isinstance(resource, SourceFiles)
            select = self.files[name].select()
            self._provenance[name] = self.files[name].provenance
        if isinstance(resource, Request) or resource.settings.only:  # the same file always gives the same table
            last = self._columns.get(name, [])
            inferred = {column.name for column in last} - set(resource.settings.types)
            if inferred:
                select = with_last_types(self._cursor, select, last, inferred)
        return self._with_columns(name, select)

    def hand_over(self, name: str) -> None:
        """Gives the resource's files to DuckDB's own readers, which find them in a variable."""
        self._set_paths(name, list(self.files[name].paths_by_name().values()))

    def trace_own_readers(self, query: Query) -> None:
        """Finds the provenance of the files that the query gave to DuckDB's own readers."""
        is_json = any(token.keyword.startswith(("READ_JSON", "READ_NDJSON")) for token in scan(query.sql))
        for name in query.files:
            paths = self.files[name].paths_by_name()
            gaps = {}
            if len(paths) > 1:
                gaps = self._gaps_for(query, name, paths)
            self._provenance[name] = Provenance(is_json, is_json, gaps)

    def _gaps_for(self, query: Query, name: str, paths: Mapping[str, str]) -> dict[str, str]:
        """Finds the columns that only some files have.

        Only DuckDB knows how it read them, so the query is bound to each file alone.
        """
        every = [column for column, _ in self._cursor.describe(query.sql)]
        columns_by_file = {}
        for file, path in paths.items():
            self._set_paths(name, [path])
            try:
                columns_by_file[file] = [column for column, _ in self._cursor.describe(query.sql)]
            except NodeError as error:
                lacked = re.findall(r'column (?:named )?"(.+?)"', str(error))[:1]
                columns_by_file[file] = [column for column in every if column not in lacked]
        self.hand_over(name)
        return gaps_among(columns_by_file)

    def _set_paths(self, name: str, paths: list[str]) -> None:
        self._cursor.run(f"SET VARIABLE {identifier(name)} = ?", [paths[0] if len(paths) == 1 else paths])

    def _with_columns(self, name: str, select: str) -> str:
        """Gives an empty reply its last columns.

        It doesn't say what they are, and the queries below it must still bind.
        """
        now = self._layout(select)
        last = self._columns.get(name, [])
        fits = {column.name for column in now} <= {"value", *(column.name for column in last)}
        if last and last != now and fits and not self._cursor.run(f"SELECT 1 FROM ({select}) LIMIT 1"):
            return f"SELECT {', '.join(f'NULL::{column.type} AS {identifier(column.name)}' for column in last)} WHERE false"
        self._columns[name] = now
        return select

    def select_native(self, step: Step) -> str:
        def fetch(driver: "Driver") -> "Fetched":
            return driver.fetch(
                *bind_native(step, driver.placeholder, driver.quote), self._cursor, self._new_scratch_file()
            )

        return self._fetch(step.block.origin, self._connection(step.block.connection), fetch)

    def mirror(self, param: str, table: Sequence[str], query: Query) -> None:
        """Makes `{{ param }}.schema.table` exist in DuckDB, with what this query needs of it."""
        name = [DUCKDB.catalog(param), *map(identifier, table)]
        # Two spellings of one table are one view, which must then serve both.
        spellings = [each for other, each in query.remote if other == param and each[-1].lower() == table[-1].lower()]
        need = need_of(query.sql, [f"@{param}", *table]) if len(spellings) == 1 else Need()
        rows = self._table(self._connection(param), table, need)
        self._cursor.run(f"ATTACH IF NOT EXISTS ':memory:' AS {name[0]}")
        if len(table) > 1:
            self._cursor.run(f"CREATE SCHEMA IF NOT EXISTS {'.'.join(name[:2])}")
        self._cursor.run(f"CREATE OR REPLACE VIEW {'.'.join(name)} AS {rows}")

    def select_for(self, name: str, query: Query, path: Sequence[str]) -> str | None:
        """If the resource is a database's table, returns a query of what this query needs of it."""
        resource = self._resources.get(name)
        if not isinstance(resource, DatabaseTable):
            return None
        return self._table(resource.connection, name_parts(resource.settings.name), need_of(query.sql, path))

    def write(self, step: Step, delivery: Delivery, journal: Journal) -> None:
        cursor = self._cursor
        target = self._resources[step.target or ""]
        if isinstance(target, Destination) and not target.settings.partition_by:
            self._notes += write_file(cursor, step, target, delivery, journal)
            return
        if journal.copied_input:
            rows = self._source_of(journal.copied_input)
        else:
            # Compute all the rows first, so that a query which fails late hasn't sent its early rows.
            rows = f'temp."#out{next(self._numbers)}"'
            cursor.run_around(f"CREATE TEMP TABLE {rows} AS ", step.query)
        digest = DuckRows(cursor, rows, ()).digest
        if isinstance(target, Destination):
            self._notes += write_partitions(cursor, step, rows, target, delivery, journal)
        elif isinstance(target, Request):
            from querylane_tui.core.connectors.http.writing import send_rows

            (total,) = cursor.one(f"SELECT count(*) FROM {rows}")
            if journal.admit(Offer(total, digest)) != "skip":
                send_rows(cursor, rows, total, target, journal, self._notes)
        else:
            self._write_table(step, target, rows, digest, delivery, journal)

    def _write_table(
        self, step: Step, target: Resource, rows: str, digest: Callable[[], str], delivery: Delivery, journal: Journal
    ) -> None:
        from querylane_tui.core.connectors.databases.insertion import insertion_of
        from querylane_tui.core.connectors.databases.writing import Given, write_table

        connection, insertion = insertion_of(step, target)
        file = connection.path("path")
        if journal.is_trial and file and not Path(file).exists():  # connecting would create it
            journal.synced(TableChange(added=self._cursor.one(f"SELECT count(*) FROM {rows}")[0]))
            return
        driver = delivery.driver(connection, self._cursor.check_cancelled)
        keys = self._source_of(SOURCE_KEYS) if journal.has_keys else None
        given = Given(rows, digest, lambda: self._source_of(LAST_ROWS), keys)
        written = write_table(driver, self._cursor, given, insertion, self._new_scratch_file(), journal)
        if written:
            delivery.on_commit(connection, journal, in_ledger=written.in_ledger)
            self._notes += written.notes

    def _connection(self, param: str | None) -> Connection:
        connection = self._resources[param or ""]
        assert isinstance(connection, Connection)
        return connection

    def _table(self, connection: Connection, parts: Sequence[str], need: Need) -> str:
        key = f"table:{connection.name}.{'.'.join(parts)}"
        fetched = self._fetched.setdefault(key, {})

        def fetch(driver: "Driver") -> "Fetched":
            table = driver.require(parts)
            columns = {} if need == Need() else driver.comparable_columns(table)
            part = part_for(need, columns, driver.quote, driver.placeholder)
            if part is None:
                return driver.fetch_table(table, self._cursor, self._new_scratch_file())
            where = part.where.replace(driver.placeholder, "…").replace(" WHERE", ", where")
            self._notes.append(f"Fetched {len(part.columns):,} of {counted(len(columns), 'column')} of {table}{where}.")
            return driver.fetch_part(table, part, self._cursor, self._new_scratch_file())

        if Need() not in fetched and need not in fetched:
            fetched[need] = self._fetch(key, connection, fetch)
        return fetched.get(need) or fetched[Need()]

    def _fetch(self, key: str, connection: Connection, fetch: Callable[["Driver"], "Fetched"]) -> str:
        """Fetches rows from a database, and remembers their columns under `key`."""
        driver = self._driver(connection)
        with driver.working(self._cursor):
            select, inferred = fetch(driver)
        if inferred:
            select = with_last_types(self._cursor, select, self._columns.get(key, []), inferred)
            # Another of the node's queries may have fetched other columns of the table.
            every = {column.name: column for column in (*self._columns.get(key, []), *self._layout(select))}
            self._columns[key] = list(every.values())
        return select

    def _driver(self, connection: Connection) -> "Driver":

        if connection.name not in self._drivers:
            self._drivers[connection.name] = self._cleanup.enter_context(
                closing(connect(connection, self._scratch, writable=False))
            )
        return self._drivers[connection.name]

    def _layout(self, select: str) -> list[Column]:
        return [Column(column, str(type)) for column, type in self._cursor.describe(select)]

    def _new_scratch_file(self) -> Path:
        return self._scratch / str(next(self._numbers))
